"""The lives of objects: construction, copying, assignment, destruction, `new` and `delete`."""

from __future__ import annotations

import re
from functools import cache

from fixer.ir import nodes
from fixer.ir.construction import copier, transfer_of
from fixer.ir.known_types import MAPS, SMART_POINTERS, VECTORS, parts_of
from fixer.ir.nodes import Construct, Expr, Transfer
from fixer.ir.records import Record
from fixer.ir.types import Form, Type
from fixer.memory import allocation, cells, containers, evaluation, invocation, maps, ownership, products, variables
from fixer.memory.events import Event, Frame, Store
from fixer.memory.machine import Machine, is_composite, member_of
from fixer.memory.values import CLASS, DATA, FILL, UNKNOWN, Aggregate, Built, Choice, Pointer, Space, Value
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, literal, of


def needs_destruction(type_: Type) -> bool:
    element = type_.element
    if element.record is not None:
        return _has_destructor(element.record)
    if element.family in products.FAMILIES:
        return any(map(needs_destruction, parts_of(element).values()))
    return element.family in SMART_POINTERS or (element.family in (*VECTORS, *MAPS) and element.target is not None)


@cache
def _has_destructor(record: Record) -> bool:
    own = record.destructor is not None and record.destructor.is_user_written
    return own or any(map(_has_destructor, record.bases)) or any(needs_destruction(f.type) for f in record.own_fields)


def forget_classes() -> None:
    _has_destructor.cache_clear()


def temporary(m: Machine, expression: Expr) -> Pointer:
    if isinstance(expression, nodes.ExternalCall) and (element := containers.device_element(m, expression)):
        return element
    place = variables.new_place(m, expression.type)
    initialize(m, place, expression, expression.type)
    if isinstance(expression, (nodes.ExternalCall, nodes.IndirectCall, nodes.Unknown)) and not m.on_device:
        # It may give a reference to memory of any kind.
        place.region.space, place.region.extent, place.region.is_borrowed = Space.UNKNOWN, None, True
    if needs_destruction(expression.type) and not isinstance(expression, nodes.ExternalCall):
        m.temporaries.append((place, expression.type, expression))
    return place


def constructed_value(m: Machine, expression: Construct) -> Value:
    place = variables.new_place(m, expression.type)
    _construct(m, place, expression, "variable", None)
    built = cells.snapshot(m.state, place)
    m.state.cells.pop(place.region, None)
    return built


def initialize(
    m: Machine,
    place: Value,
    expression: Expr,
    type_: Type,
    name: str = "?",
    purpose: str = "variable",
    parameter: ownership.Parameter = None,
) -> None:
    if isinstance(expression, Construct) and isinstance(place, Pointer):
        _construct(m, place, expression, purpose, parameter)
    elif type_.form is Form.REFERENCE:
        m.poke(place, variables.as_place(evaluation.place(m, expression)), type_)
    elif type_.form is Form.ARRAY:
        evaluation.value(m, expression)
        for target in m.state.targets(place):
            cells.forget(m.state, target)
    else:
        held = evaluation.named(m, evaluation.value(m, expression), type_, name, expression)
        m.poke(place, held, type_)
        if type(held) is Pointer and type(place) is Pointer and not m.on_device:
            m.emit(Store(m.site(), expression, place, expression, held), held.region)


def initialize_element(m: Machine, place: Pointer, expression: Expr, type_: Type) -> None:
    """A library's constructor takes a temporary by reference, and moves from it."""
    initialize(m, place, expression, type_, purpose="element")
    is_temporary = isinstance(expression, (Construct, nodes.Call)) and not getattr(expression, "transfer", None)
    if is_temporary and type_.record is not None and re.match(r"[\w:<>]+\s*[({]", expression.at.text):
        try_copy(m, place, type_, expression, Transfer.MOVE, "element")


def every_element(array: Pointer) -> Pointer:
    return Pointer(array.region, (*array.path, of(Symbol("element", Kind.COUNTER))), None, array.route)


def _construct(m: Machine, place: Pointer, expression: Construct, purpose: str, parameter: ownership.Parameter) -> None:
    type_ = expression.type
    if expression.transfer is not None:
        source = evaluation.place(m, expression.arguments[0])
        copy_object(m, place, source, type_, expression, purpose, expression.transfer, parameter)
    elif type_.record is not None:
        _construct_record(m, place, expression, type_.record)
    elif type_.form in (Form.ARRAY, Form.UNKNOWN) or type_.family == "array":
        _construct_array(m, place, expression)
    elif type_.family in products.FAMILIES:
        products.construct(m, place, expression)
    elif type_.family in MAPS and type_.target is not None and not m.on_device:
        maps.construct(m, place, expression)
    else:
        containers.construct(m, place, expression)
        if type_.family in SMART_POINTERS and len(expression.arguments) == len(type_.arguments) == 1:
            ownership.note_default_deleter(m, place, expression)
        elif type_.family == "vector" and expression.braced and expression.arguments:
            # The elements are copied out of the list, which is then destroyed.
            for first in m.state.targets(cells.load(m.state, place.field(DATA))):
                relocate(m, first, first.region.type, expression, Transfer.COPY)


def _construct_array(m: Machine, place: Pointer, expression: Construct) -> None:
    element = expression.type.target or expression.type
    items = expression.arguments
    if expression.zeroes or items:
        cells.forget(m.state, place, ZERO if len(items) <= cells.MAX_LISTED_ELEMENTS else UNKNOWN)
    if items and not any(isinstance(each, nodes.Designated) for each in items):
        for position, item in enumerate(items[: cells.MAX_LISTED_ELEMENTS if len(items) < 256 else 0]):
            slot = Pointer(place.region, (*place.path, literal(position)), None)
            initialize(m, slot, item, element if element.form is not Form.UNKNOWN else item.type, purpose="element")
    elif items:
        cells.forget(m.state, place)
    elif element.element.record is not None:
        each = Construct(expression.constructor, [], None, expression.zeroes, at=expression.at, type=element)
        known = len(m.allocations)
        _construct(m, every_element(place), each, "element", None)
        for region in m.allocations[known:]:
            region.many = True


def _construct_record(m: Machine, place: Pointer, expression: Construct, record: Record) -> None:
    if expression.constructor is not None:
        bound = invocation.bind(m, expression.constructor, expression.arguments)
        place.region.tracked = True
        invocation.invoke(m, expression.constructor, place, bound, expression, expression.arguments)
    else:
        if expression.zeroes:
            m.poke(place, Aggregate({(FILL,): ZERO}), record.type)
        _construct_members(m, place, record, expression)
    stamp_class(m, place, record, expression)


def _construct_members(m: Machine, place: Pointer, record: Record, expression: Construct) -> None:
    given = dict(zip(record.fields, expression.arguments, strict=False))
    if any(isinstance(each, nodes.Designated) for each in expression.arguments):
        given = {each.name: each.value for each in expression.arguments if isinstance(each, nodes.Designated)}
    if "" in given:
        initialize(m, place, given[""], record.bases[0].type)
    elif not record.is_complete or any(base.declared(base.name) for base in record.bases):
        cells.forget(m.state, place)
        return
    for field in record.own_fields if "" in given else record.fields.values():
        name = field.name
        source = given.get(name) or field.owner.initializer_of(field)
        if source is not None:
            this = m.frame.this
            m.frame.this = this if name in given else place
            initialize(m, place.field(name), source, field.type, name)
            m.frame.this = this


def stamp_class(m: Machine, place: Value, record: Record, expression: Expr) -> None:
    if record.is_polymorphic:
        m.poke(member_of(place, CLASS), Built(record, m.on_device, Event(m.site(), expression)), _NO_TYPE)


_NO_TYPE = Type(Form.UNKNOWN, "?")


def run_initializers(m: Machine, frame: Frame) -> None:
    for field, source in frame.body.initializers:
        if field is None:
            initialize(m, frame.this, source, source.type)
        else:
            initialize(m, member_of(frame.this, field.name), source, field.type, field.name)


def copy_object(
    m: Machine,
    place: Pointer,
    source: Value,
    type_: Type,
    expression: Expr,
    purpose: str,
    transfer: Transfer = Transfer.COPY,
    parameter: ownership.Parameter = None,
) -> None:
    """Build an object from another of its type."""
    argument = expression.arguments[0] if isinstance(expression, Construct) else expression
    m.access(source, argument, m.model.size_of(type_), writes=False, reads=True)
    if type(source) is Choice and transfer is Transfer.COPY and type_.record is not None:
        for each in m.state.targets(source):
            try_copy(m, each, type_, expression, transfer, purpose)
    take_over(m, place, source, type_, expression, transfer)
    ownership.check_ownership(m, place, source, type_, expression, purpose, transfer, parameter)


def take_over(
    m: Machine, place: Value, source: Value, type_: Type, expression: Expr, transfer: Transfer, assigning: bool = False
) -> None:
    record = type_.record
    if record is None:
        if type_.family in products.FAMILIES:
            products.transfer(m, place, source, type_, expression, transfer)
        elif type_.family in MAPS and transfer is Transfer.COPY:
            maps.copy(m, place, source, type_, expression)
        else:
            containers.transfer(m, place, source, type_, expression, transfer)
        return
    written = copier(record, "operator=" if assigning else record.name, transfer)
    if written is not None:
        by_value = written.parameter_types[0].form is not Form.REFERENCE
        given = m.peek(source, type_) if by_value else variables.as_place(source)
        invocation.invoke(m, written, variables.as_place(place), [given], expression, [expression])
    else:
        own_class = m.peek(member_of(place, CLASS), _NO_TYPE) if assigning and record.is_polymorphic else None
        m.poke(place, m.peek(source, type_), type_)
        if own_class is not None:
            m.poke(member_of(place, CLASS), own_class, _NO_TYPE)
        for base in record.bases:
            if copier(base, "operator=" if assigning else base.name, transfer):
                take_over(m, place, source, base.type, expression, transfer, assigning)
        for name, field in record.fields.items():
            if is_composite(field.type) and (field.type.record or needs_destruction(field.type)):
                take_over(
                    m, member_of(place, name), member_of(source, name), field.type, expression, transfer, assigning
                )
    if not assigning:
        stamp_class(m, place, record, expression)


def relocate(m: Machine, element: Pointer, type_: Type, expression: Expr, how: Transfer | None = None) -> None:
    """A vector grows, moving its elements where it safely can; or it is filled with copies of one."""
    record = type_.record
    if record is not None:
        # Elements that were added one by one have cells of their own, and the first stands for them.
        first = Pointer(element.region, (*element.path[:-1], ZERO), None)
        if any(key[: len(first.path)] == first.key for key in m.state.cells_of(element.region)):
            element = first
        mover = record.special(record.name, rvalue=True)
        declared_copy = record.special(record.name, rvalue=False)
        copyable = declared_copy is not None and declared_copy.declaration.special_body != "delete"
        moves = mover is None or not copyable or "noexcept" in mover.declaration.at.text
        transfer = how or (Transfer.MOVE if moves else Transfer.COPY)
        try_copy(m, element, type_, expression, transfer, "repeat" if how else "growth")


def try_copy(m: Machine, source: Pointer, type_: Type, expression: Expr, transfer: Transfer, purpose: str) -> None:
    """Judge a copy whose result the analysis does not keep."""
    if needs_destruction(type_) and m.trial is None:
        outer, m.state = m.state, m.state.copy()
        place = variables.new_place(m, type_)
        m.trial = []
        take_over(m, place, source, type_, expression, transfer)
        m.trial = None
        ownership.check_ownership(m, place, source, type_, expression, purpose, transfer)
        m.state = outer


def assign(m: Machine, expression: nodes.Assign) -> Value:
    type_ = expression.target.type
    if not needs_destruction(type_) and not (type_.record and type_.record.is_polymorphic):
        assigned = evaluation.value(m, expression.value)
        m.store(evaluation.place(m, expression.target), assigned, expression.target)
        return assigned
    source = evaluation.place(m, expression.value)
    place = evaluation.place(m, expression.target)
    transfer = transfer_of(expression.value) or Transfer.MOVE
    m.access(source, expression.value, None, writes=False, reads=True)
    m.access(place, expression.target, None, writes=True, reads=False)
    take_over(m, place, source, type_, expression, transfer, assigning=True)
    ownership.check_ownership(m, place, source, type_, expression, "assignment", transfer)
    for target in m.state.targets(place):
        if target.region.container is not None:
            ownership.leave_to_container(m, target)
    return m.peek(place, type_)


def destroy(m: Machine, place: Value, type_: Type, expression: Expr) -> None:
    if m.state.dead or not isinstance(place, Pointer) or not needs_destruction(type_):
        return
    if type_.form is Form.ARRAY:
        destroy(m, every_element(place), type_.pointee, expression)
    elif type_.record is None:
        containers.destroy(m, place, type_, expression)
    else:
        record = type_.record
        if record.destructor is not None and record.destructor.is_user_written:
            place.region.tracked = True
            invocation.invoke(m, record.destructor, place, [], expression, [])
        for field in reversed(record.own_fields):
            destroy(m, place.field(field.name), field.type, expression)
        for base in reversed(record.bases):
            destroy(m, place, base.type, expression)


def dynamic_type(m: Machine, place: Value, static: Type) -> Type:
    """The class whose destructor `delete` runs."""
    record = static.record
    if record is None or not record.is_polymorphic:
        return static
    built = m.peek(member_of(place, CLASS), _NO_TYPE)
    return built.record.type if isinstance(built, Built) and has_virtual_destructor(record) else static


def has_virtual_destructor(record: Record) -> bool:
    own = record.destructor is not None and record.destructor.declaration.is_virtual
    return own or any(map(has_virtual_destructor, record.bases))


def new(m: Machine, expression: nodes.New) -> Value:
    element = expression.type.pointee
    count = ONE if expression.count is None else m.identified(evaluation.value(m, expression.count), COUNT)
    size = count * m.model.size_of(element) if isinstance(count, Num) else None
    if expression.placement is not None:
        pointer = evaluation.value(m, expression.placement)
        m.access(pointer, expression.placement, size, writes=True, reads=False)
    elif expression.allocator is not None:
        pointer = invocation.invoke(m, expression.allocator, UNKNOWN, [size or UNKNOWN], expression, [expression])
        pointer = m.identified(pointer, expression.type)
    elif element.record is not None and not element.record.is_complete:
        pointer = m.unknown_pointer()
    else:
        pointer = allocation.allocate(m, expression, "new" if expression.count is None else "new[]", size, element)
    if expression.initializer is not None:
        for target in m.state.targets(pointer)[:1]:
            where = target if expression.count is None else cells.whole_array(target)
            initialize(m, where, expression.initializer, expression.initializer.type)
    return pointer


COUNT = Type(Form.INTEGER, "unsigned long", 8, unsigned=True)


def delete(m: Machine, expression: nodes.Delete) -> Value:
    operand = m.operand(expression.operand, evaluation.value(m, expression.operand))
    type_ = expression.operand.type.pointee
    target = operand.pointer
    if target is not None and target.region.space is not Space.DEVICE and m.state.is_live(target.region):
        where = every_element(cells.whole_array(target)) if expression.is_array else target
        destroy(m, where, dynamic_type(m, where, type_), expression)
    own_delete = (
        type_.record.find("operatordelete[]" if expression.is_array else "operatordelete") if type_.record else None
    )
    if own_delete is not None:
        for function in own_delete[0].methods(own_delete[1][0].name)[:1]:
            invocation.invoke(m, function, UNKNOWN, [operand.value], expression, [expression.operand])
    else:
        allocation.release(m, expression, "delete[]" if expression.is_array else "delete", operand)
    return UNKNOWN
