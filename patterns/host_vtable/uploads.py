"""Builds an uploaded object on the device, from its constructor's arguments or else from its bytes."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.records import Record
from fixer.memory import cells
from fixer.memory.copying import element_type
from fixer.memory.events import Copy, Release, Run
from fixer.memory.usage import usages
from fixer.memory.values import CLASS, Built
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import common_frame, spot_in, spot_of
from fixer.repair.transfers import nested
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.symbolic.operations import exceeds, same_value

from .copies import classes_of, memcpy_statement, object_count, plain_statement, pointer_as, require_copyable
from .kernels import Kernels
from .rule import Crossing


def _fit_allocation(run: Run, copy: Copy, records: list[Record], patch: Patch) -> None:
    """Room for the derived class, where the base's size was asked for."""
    for made in (target.region.allocation for target in copy.destination.targets):
        size = made.size if made else None
        if made is None or size is None or size.number is None:
            continue
        count = object_count(run, copy, records[0])
        needs = [run.model.size_of(each.type) * count if count else run.model.size_of(each.type) for each in records]
        measured = (each for each in nodes.walk(size.expression) if isinstance(each, nodes.SizeOf))
        sliced = [each for each in measured if _is_base_of(each.measured.record, records)]
        if sliced and made.site.frame.function.arguments and sliced[0].measured.alias_scope:
            raise NoFix("a template copies the object as its base class; give it the derived class")
        sizes = [f"sizeof({spell_type(each.type, made.site.frame.body.scope)})" for each in records] if sliced else []
        if len(sizes) > 1:
            patch.need_include(made.expression.at.around.path, "<algorithm>")
            sizes = [f"std::max({sizes[0]}, {sizes[1]})" if len(sizes) == 2 else f"std::max({{{', '.join(sizes)}}})"]
        if sliced:
            patch.replace(sliced[0].at, sizes[0])
        elif any(exceeds(each, size.number) for each in needs):
            if count or len(records) > 1:
                raise NoFix("the device buffer is too small for the derived class")
            patch.replace(size.expression.at, f"sizeof({spell_type(records[0].type, made.site.frame.body.scope)})")


def _is_base_of(base: Record | None, records: list[Record]) -> bool:
    return base is not None and any(each is not base and each.derives_from(base) for each in records)


def construct(run: Run, copies: list[Copy], patch: Patch) -> None:
    """A kernel runs the same constructor, for an object that has not changed since."""
    copy = copies[0]
    spot, records, origin = plain_statement(copy), classes_of(copy), copy.source.pointer
    built = origin and cells.load(copy.state, origin.field(CLASS))
    if len(copies) > 1 or origin is None or not isinstance(built, Built) or object_count(run, copy, records[0]):
        raise NoFix("it is not one object")
    made, record = built.by.expression, built.record
    changed = any(
        each.writes and each.tick > built.by.site.tick and not isinstance(each.event, Release)
        for each in usages(origin.region)
    )
    if not isinstance(made, nodes.Construct) or made.transfer or changed or built.by.site.frame is not copy.site.frame:
        raise NoFix("the object has changed since it was built")
    constructor = made.constructor
    if record.arguments or not _is_built_on_device(record, constructor) or (constructor is None and made.arguments):
        raise NoFix("its constructor does not run on the device")
    arguments = [each for each in made.arguments if made.at.holds(each.at)]
    for argument in arguments:
        steady = (
            isinstance(each, (nodes.Integer, nodes.Real, nodes.Unary, nodes.Binary))
            or (
                isinstance(each, nodes.Name)
                and not each.variable.writes
                and each.variable in Speller(run, copy.site.frame, spot.statement, copy.state).variables()
            )
            for each in nodes.walk(argument)
        )
        if not argument.type.is_arithmetic or not all(steady):
            raise NoFix("the constructor's arguments are not plain numbers")
    _fit_allocation(run, copy, records, patch)
    kernels = Kernels(patch, spot, copy.stream)
    launch = kernels.construct(
        record,
        constructor,
        pointer_as(copy.destination.expression, record, spot),
        [source(each.at) for each in arguments],
    )
    patch.replace_statement(spot, "\n".join(launch))
    variable = origin.region.variable
    if variable is not None and len(variable.uses) == 1 and not _does_more_than_set_members(record):
        declaration = next(
            (
                each
                for each in nodes.walk(spot.body.block)
                if isinstance(each, nodes.Declare) and each.variables == [variable]
            ),
            None,
        )
        if declaration is not None:
            patch.remove(spot.moved_to(declaration).written)
    if record.destructor is not None and "device" in record.destructor.spaces and _does_more_than_set_members(record):
        _destroy_before_free(copy, record, patch)


def _does_more_than_set_members(record: Record) -> bool:
    """When one is built or destroyed."""
    methods = (*record.methods(record.name), *filter(None, [record.destructor]))
    bodies = filter(None, (each.body(device=False) for each in methods))
    calls = (nodes.Call, nodes.ExternalCall, nodes.New, nodes.Delete, nodes.Unknown)
    own = any(
        isinstance(node, calls)
        or (isinstance(node, nodes.Name) and node.variable.storage is nodes.Storage.GLOBAL and node.constant is None)
        for body in bodies
        for node in nodes.walk(body.block)
    )
    return own or any(map(_does_more_than_set_members, record.parts()))


def _is_built_on_device(record: Record, constructor: Function | None) -> bool:
    declared = [
        each
        for each in record.methods(record.name)
        if each.is_user_written and (each is constructor or constructor is None)
    ]
    if constructor is not None and declared:
        return all("device" in each.spaces for each in declared)
    return not declared and all(_is_built_on_device(part, None) for part in record.parts())


def _destroy_before_free(copy: Copy, record: Record, patch: Patch) -> None:
    region = copy.destination.region
    for release in (
        {each.expression: each for each in region.history if isinstance(each, Release)}.values() if region else ()
    ):
        spot = spot_of(release.site)
        launch = Kernels(patch, spot, None).destroy(record, pointer_as(release.operand.expression, record, spot))
        patch.before(spot, "\n".join(launch))


def rebuild(run: Run, copies: list[Copy], patch: Patch) -> None:
    """The bytes go up as before, at their full size, and a kernel copy-constructs the object from them."""
    copy = copies[0]
    spot = memcpy_statement(copy)
    is_exact = all(classes_of(each) == [element_type(each.source).element.record] for each in copies)
    records = (
        classes_of(copy) if is_exact else list(dict.fromkeys(record for each in copies for record in classes_of(each)))
    )
    for record in (each for one in copies for each in classes_of(one)):
        require_copyable(record)
    count = object_count(run, copy, records[0])
    for each in copies if not is_exact else copies[:1]:
        _fit_allocation(run, each, records, patch)
    kernels = Kernels(patch, spot, copy.stream)
    speller = Speller(run, copy.site.frame, spot.statement, copy.state)
    if len(records) > 1:
        if count:
            raise NoFix("objects of different classes cannot lie in one array")
        _rebuild_by_class(copy, records, kernels, patch)
        return
    [record] = records
    # In a template the class is named as the source has it, so that each instance gets its own.
    static = element_type(copy.source).element
    name = spell_type((static if is_exact else record.type).with_const(False), spot.body.scope)
    one = run.model.size_of(record.type)
    if (
        copy.size.number is not None and not same_value(copy.size.number, one * count if count else one)
    ) or not is_exact:
        patch.replace(
            copy.size.expression.at, expressions.product(speller.number(count) if count else "1", f"sizeof({name})")
        )
    destination = nodes.uncast(copy.destination.expression)
    if (
        count
        and destination.type.pointee.record is not record
        and not same_value(one, run.model.size_of(destination.type.pointee))
    ):
        raise NoFix(
            "the kernel would step through the derived objects by the size of their base; pass it the derived class"
        )
    pointer = pointer_as(destination, record, spot).replace(
        f"<{spell_type(record.type, spot.body.scope)}*>", f"<{name}*>"
    )
    patch.after(spot, "\n".join(kernels.rebuild(pointer, speller.number(count) if count else "")))


def rebuild_before_launch(run: Run, crossings: list[Crossing], patch: Patch) -> None:
    """For an upload in a template that carries other types too, as a buffer class's constructor does."""
    for crossing in crossings:
        copy, launch = crossing.uploads[-1], crossing.launch
        [record, *others] = classes_of(copy)
        if others or record is not element_type(copy.source).element.record or copy.destination.pointer is None:
            raise NoFix("a template copies the object as its base class; give it the derived class")
        require_copyable(record)
        frame = common_frame(copy.site, launch.site)
        statement = launch.site.statement_in(frame)
        if statement is None or statement is copy.site.statement_in(frame):
            raise NoFix("one statement both uploads the object and uses it; upload it first")
        spot, speller = spot_in(frame, statement), Speller(run, frame, statement, launch.state)
        count, name = object_count(run, copy, record), spell_type(record.type, frame.body.scope)
        pointer = next(speller.pointers_to(copy.destination.pointer), None)
        if pointer is None:
            raise NoFix("the device copy has no name ahead of the launch; rebuild it in a kernel after the upload")
        text = pointer.text if pointer.type.pointee.key == record.type.key else f"({name}*){pointer.text}"
        lines = Kernels(patch, spot, copy.stream and launch.stream).rebuild(
            text, speller.number(count) if count else ""
        )
        patch.before(spot, "\n".join(lines))


def _rebuild_by_class(copy: Copy, records: list[Record], kernels: Kernels, patch: Patch) -> None:
    """Only the running program knows which class each object has."""
    spot = plain_statement(copy)
    host, device = (source(nodes.uncast(each.expression).at) for each in (copy.source, copy.destination))
    branches = []
    for position, record in enumerate(records):
        name = spell_type(record.type, spot.body.scope)
        body = [
            kernels.transfers.upload(device, host, f"sizeof({name})"),
            *kernels.rebuild(pointer_as(copy.destination.expression, record, spot), ""),
        ]
        test = f"if (dynamic_cast<const {name}*>({host}))"
        branches += nested(test if not position else "else" if position == len(records) - 1 else f"else {test}", body)
    patch.replace_statement(spot, " ".join(branches))
