"""Stages one argument, by its kind: a pointer, an object passed by value, or something already on the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from msgspec.structs import replace

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form, Type
from fixer.memory.reach import Reached, Root
from fixer.memory.values import Pointer
from fixer.repair import naming
from fixer.repair.givens import Given, base_of, has_effects, is_same_root, staged_regions
from fixer.repair.lengths import Length, Measurer
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import Spot
from fixer.repair.staging import Stager
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ZERO, Num


def stage_given(stager: Stager, given: Given, givens: list[Given], names: dict[object, str]) -> None:
    patch, window = stager.patch, stager.window
    peers = [each.root for each in givens if is_same_root(given, each)]
    root = replace(
        peers[0], tree=reduce(Reached.merged, (each.tree for each in peers)), is_reference=given.root.is_reference
    )
    regions = tuple(staged_regions(root))
    for other in givens:
        shared = staged_regions(other.root).items() if other.root not in peers else ()
        if any(region in regions and (is_written or staged_regions(root)[region]) for region, is_written in shared):
            raise NoFix("two arguments lead to the same host memory, which the kernel writes")
    if not given.is_replaced:
        if regions not in names:
            names[regions] = _device_object(stager, root, given)
            stager.resident(root, names[regions])
        return
    expression = given.handover.expression
    rivals = {each.handover.expression.at.text for each in givens if each.root in peers}
    base = base_of(expression, window, len(rivals) > 1 or not window.keeps(expression))
    if not window.keeps(base):
        raise NoFix(f"`{source(base.at)}` changes before the launch is reached")
    text = source(base.at)
    if root.tree.links and has_effects(base):
        text = _name_result(stager, given, base, naming.host_name)
    if text not in names:
        if regions in names and any(staged_regions(root).values()):
            raise NoFix("two arguments point into the same host memory, which the kernel writes")
        names[text] = names[regions] = (
            _stage_value(stager, root, base, text)
            if not root.tree.links
            else _stage_pointer(stager, root, base, text, base is nodes.uncast(expression))
        )
    for use in _uses_in_lambda(given.root, base):
        patch.replace(use.at, names[text])


def _device_object(stager: Stager, root: Root, given: Given) -> str:
    speller, start = stager.speller, root.tree.links[0].target
    variable = start.region.variable
    if root.argument is None and variable is not None:
        if speller.scope.resolve(variable.name) is None:
            raise NoFix(f"`{variable.name}` is not in scope where its host object is")
        return variable.name
    expression = given.handover.expression
    if stager.window.covers(expression) and has_effects(expression):
        name = _name_result(stager, given, expression, naming.device_name)
        stager.patch.replace(expression.at, name)
        return name
    named = next(speller.pointers_to(start), None)
    if named is None:
        return (
            source(expression.at)
            if stager.window.covers(expression) and stager.window.keeps(expression)
            else speller.pointer(start)
        )
    if named.type.pointee.key == root.tree.type.key or named.type.family:
        return named.text
    cast = "static_cast" if named.type.pointee.form is Form.VOID else "reinterpret_cast"
    return f"{cast}<{speller.type(root.tree.type.with_const(False))}*>({named.text})"


def _name_result(stager: Stager, given: Given, call: Expr, name_for: Callable[[Patch, Spot, str], str]) -> str:
    """A call that does work must run once, ahead of the staging."""
    if stager.window.first.moved_to(given.handover.statement) != stager.window.first or not call.type.is_address:
        raise NoFix("the argument is made by a call inside the loop; give it a name first")
    record = call.type.pointee.record
    name = name_for(stager.patch, stager.spot, "_".join(naming.words_in(record.name)) if record else "data")
    stager.steps.upload.append(f"{stager.speller.type(call.type.with_const(False))} {name} = {source(call.at)};")
    return name


def _uses_in_lambda(root: Root, base: Expr) -> list[Expr]:
    variable = nodes.variable_of(base)
    if root.captured_by is None or variable is None:
        return [base]
    if not root.captured_by.function.declaration.at.text.replace(" ", "").startswith("[=]"):
        raise NoFix("the lambda names what it captures; capture a device copy")
    function, maker = root.captured_by.function, root.captured_by.captures
    variables = maker.body.variables if maker and "host" in function.spaces else []
    holders = (each for each in variables if each.initializer and each.initializer.at.holds(base.at))
    if any(len(each.uses) > 1 for each in holders):
        raise NoFix("the host may call the lambda too; give the device one of its own")
    return [each for each in variable.uses if root.captured_by.body.block.at.holds(each.at)]


def _stage_value(stager: Stager, root: Root, base: Expr, text: str) -> str:
    record = root.tree.type.record
    assert record is not None
    if isinstance(base, (nodes.Construct, nodes.Call)):
        stem = record.name[0].lower() + record.name[1:]
        name = stager.patch.fresh(stager.spot.body, stem, f"h_{stem}")
        stager.steps.upload.append(f"const {stager.speller.type(root.tree.type.with_const(False))} {name} = {text};")
        text = name
    return stager.by_value(root, text)


def _stage_pointer(stager: Stager, root: Root, base: Expr, text: str, is_whole: bool) -> str:
    speller, tree = stager.speller, root.tree
    is_object = root.is_reference and base.type.form is not Form.POINTER
    if is_object and not isinstance(base, (nodes.Name, nodes.Member, nodes.Index)):
        raise NoFix("the argument is a temporary; take it by value")
    host = expressions.address_of(text) if is_object else text
    element: Type = base.type if is_object else base.type.pointee
    actual = tree.type.record
    if actual and element.record and actual is not element.record and actual.derives_from(element.record):
        element = tree.type
        if tree.children:
            host = f"static_cast<{speller.type(element.with_const(base.type.pointee.const))}*>({host})"
    is_row_of_table = element.form is Form.ARRAY and not any(each.path_to_host() for each in tree.children)
    if tree.children and element.key != tree.type.key and not is_row_of_table:
        raise NoFix("the argument is cast to another type on its way to the kernel")
    starts = [link.target if is_whole else Pointer(link.target.region, (ZERO,)) for link in tree.links]
    if not is_whole and not any(each.text == text for start in starts for each in speller.pointers_to(start)):
        raise NoFix(f"`{text}` does not point to the start of its allocation")
    measurer = stager.lengths.measurer(_container_data(base) or host, element)
    if base.type.form is Form.ARRAY and base.type.length is not None and not isinstance(base, nodes.Text):
        length = _array_length(measurer, base.type.length, is_walked=bool(tree.children) and not is_row_of_table)
    elif is_whole and _is_one_object(speller, tree, base, element):
        length = Length(speller.size_of(element), "1")
    else:
        length, *others = {stager.lengths.of_argument(measurer, tree, start) for start in starts}
        if others:
            raise NoFix(f"`{text}` may point to buffers of different lengths")
    name = stager.buffer(root, host, element, length)
    return expressions.dereferenced(name) if is_object else name


def _array_length(measurer: Measurer, elements: Num, is_walked: bool) -> Length:
    """The count is spelled only if a loop will need it."""
    size = f"sizeof({measurer.text})"
    if not is_walked:
        return Length(size, "")
    count = measurer.speller.try_number(elements) or f"{size} / sizeof({expressions.element(measurer.text, '0')})"
    return replace(measurer.of_count(count), size=size)


def _is_one_object(speller: Speller, tree: Reached, base: Expr, element: Type) -> bool:
    if not tree.is_single or element.form is Form.VOID or element.key != tree.type.key:
        return False
    extents = {speller.state.extent_of(region) for region in tree.regions}
    return (
        bool(element.record) or isinstance(base, nodes.Address) or extents <= {None, speller.run.model.size_of(element)}
    )


def _container_data(expression: Expr) -> str | None:
    """`v.data()` for `&v[0]`."""
    element = expression.operand if isinstance(expression, nodes.Address) else None
    if not isinstance(element, nodes.Index) or element.index is None or element.index.constant != ZERO:
        return None
    container = element.base.receiver if isinstance(element.base, nodes.ExternalCall) else None
    return expressions.member(source(container.at), "data()") if container else None
