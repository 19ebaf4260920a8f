"""Works out which objects would release a piece of memory, by trying their destructors."""

from __future__ import annotations

from fixer.ir.functions import Function
from fixer.ir.nodes import Construct, Expr, ExternalCall, Transfer
from fixer.ir.types import Form, Type
from fixer.memory import cells, objects
from fixer.memory.events import Event, ObjectCopy, Release
from fixer.memory.machine import Machine
from fixer.memory.state import pointers_in
from fixer.memory.values import DATA, Pointer, Region, Space, Value

Parameter = tuple[Function, int] | None
_CUDA_OWNED = (Space.DEVICE, Space.MANAGED, Space.PINNED)


def check_ownership(
    m: Machine,
    place: Value,
    source: Value,
    type_: Type,
    expression: Expr,
    purpose: str,
    transfer: Transfer,
    parameter: Parameter = None,
) -> None:
    """Try destroying both objects. Memory that both would release is owned twice."""
    record = type_.record
    if record is None or m.on_device or m.trial is not None or not objects.needs_destruction(type_):
        return
    if not isinstance(place, Pointer) or not isinstance(source, Pointer):
        return
    doubly_owned: list[tuple[Region, Release]] = []
    shared = {each.region for each in pointers_in(cells.snapshot(m.state, place))}
    if any(region.space in _CUDA_OWNED and not region.spoiled for region in shared):
        outer, m.state = m.state, m.state.copy()
        first, second = (_releases_of(m, each, type_, expression) for each in (place, source))
        m.state = outer
        doubly_owned = [(region, release) for region, release in second.items() if region in first]
        for region, _ in doubly_owned:
            region.spoiled = True
    doubly_owned = [each for each in doubly_owned if each[0].space in _CUDA_OWNED]
    if purpose == "variable" and not _dies_first(m, place.region, source.region):
        purpose = "stored"
    m.emit(ObjectCopy(m.site(), expression, record, transfer, purpose, source, doubly_owned, parameter))


def _dies_first(m: Machine, copy: Region, source: Region) -> bool:
    """Whether the copy is a local that is younger than its source, which is no temporary."""
    if copy.space is not Space.STACK or copy.variable is None:
        return False
    if source.variable in m.frame.places and copy.variable not in m.frame.places:
        return False
    return source.space is not Space.STACK or (source.variable is not None and source.born <= copy.born)


def _releases_of(m: Machine, place: Pointer, type_: Type, expression: Expr) -> dict[Region, Release]:
    """What the object's destructor is certain to release."""
    events: list[Event] = []
    m.trial = events
    facts = len(m.state.facts)
    objects.destroy(m, place, type_, expression)
    m.trial = None
    releases = [each for each in events if isinstance(each, Release) and len(each.site.facts) <= facts]
    return {each.operand.region: each for each in releases if each.operand.region is not None}


def leave_to_container(m: Machine, elements: Pointer) -> None:
    """A container's elements are not told apart, so nothing is proven about when their memory is released."""
    for pointer in pointers_in(cells.snapshot(m.state, elements)):
        pointer.region.escaped = True


def note_default_deleter(m: Machine, pointer: Pointer, expression: Construct | ExternalCall) -> None:
    """A smart pointer with no deleter of its own will `delete` what it is given."""
    if expression.arguments[0].type.form is Form.LIBRARY:
        # Another smart pointer brings its deleter along.
        return
    operand = m.operand(expression.arguments[0], cells.load(m.state, pointer.field(DATA)))
    record = operand.expression.type.pointee.record
    has_own_delete = record is not None and (record.find("operatordelete") or not record.is_complete)
    if operand.region is not None and operand.region.space in _CUDA_OWNED and not has_own_delete:
        m.emit(Release(m.site(), expression, m.state.copy(), "delete", operand))
