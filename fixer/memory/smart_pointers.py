"""`unique_ptr` and `shared_ptr`. Their memory is released when the last one in sight dies, unless it has escaped."""

from __future__ import annotations

import re

from fixer.ir.functions import Body
from fixer.ir.nodes import Expr, ExternalCall, Lambda, walk
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form, Type, pointer_to
from fixer.memory import allocation, cells, deleters, evaluation, invocation, objects, ownership
from fixer.memory.events import Release
from fixer.memory.lifetimes import Expiry
from fixer.memory.machine import Machine, member_of
from fixer.memory.state import Ended, pointers_in
from fixer.memory.values import DATA, FILL, UNKNOWN, Aggregate, Pointer, Region, Value
from fixer.symbolic.numbers import ONE, ZERO, Num

_POINTER = pointer_to(UNKNOWN_TYPE)
_DELETE = "delete"


def adopt(m: Machine, place: Value, type_: Type, arguments: list[Expr], expression: Expr) -> None:
    given = evaluation.value(m, arguments[0]) if arguments else ZERO
    if type(given) is Aggregate:
        # Another smart pointer, to a derived class or of the other kind. An aliasing one has a second argument.
        m.escape(given, expression, writes=False)
        m.poke(member_of(place, DATA), given.cells.get((DATA,), UNKNOWN) if len(arguments) == 1 else UNKNOWN, _POINTER)
        return
    held = m.identified(given, pointer_to(type_.target or UNKNOWN_TYPE))
    is_raw = bool(arguments) and arguments[0].type.form is Form.POINTER
    releaser = deleters.note(m, type_, held, arguments, expression) if is_raw else ""
    for pointer in pointers_in(held):
        # Memory that is adopted twice may be a view with a deleter that does nothing.
        pointer.region.escaped |= bool(pointer.region.releaser) or not releaser
        pointer.region.releaser = releaser
    m.poke(member_of(place, DATA), held, _POINTER)


def call_method(m: Machine, call: ExternalCall, receiver: Expr) -> Value:
    """`get`, `release` or `reset`."""
    place = evaluation.place(m, receiver)
    held = m.peek(member_of(place, DATA), call.type)
    if call.name != "get":
        # The new pointer may be worked out from the old one, so that is released last.
        adopt(m, place, receiver.type, call.arguments, call)
        if call.name != "reset" or not _let_go(m, held, None, receiver.type, call, receiver):
            for pointer in pointers_in(held):
                pointer.region.escaped = True
        if len(call.arguments) == len(receiver.type.arguments) == 1 and type(place) is Pointer:
            ownership.note_default_deleter(m, place, call)
    return held


def destroy(m: Machine, place: Pointer, type_: Type, expression: Expr) -> bool:
    """Whether it is known what becomes of the memory."""
    return _let_go(m, cells.load(m.state, place.field(DATA)), place, type_, expression, expression)


def _let_go(m: Machine, held: Value, place: Pointer | None, type_: Type, expression: Expr, owner: Expr) -> bool:
    """`place` is the smart pointer, if it still holds the address."""
    if type(held) is not Pointer or m.on_device:
        return held == ZERO
    region = held.region
    if region.escaped or region.many or not region.releaser or not held.at_start:
        return False
    if type_.family == "shared_ptr" and _is_kept_alive(m.frame.body):
        region.escaped = True
        return False
    earlier = m.state.release_of(region)
    if not m.state.is_live(region) and (type(earlier) is not Release or m.trial is not None):
        return False
    element = type_.target or UNKNOWN_TYPE
    is_object = region.releaser == _DELETE and region.extent == m.model.size_of(region.type)
    if (
        not is_object
        and element.record is not None
        and (objects.needs_destruction(element) or element.record.is_polymorphic)
    ):
        return False
    if place is not None:
        cells.store(m.state, place.field(DATA), ZERO)
    if _is_still_owned(m, region):
        return True
    if is_object and earlier is None:
        objects.destroy(m, held, objects.dynamic_type(m, held, element), expression)
    expiry = Expiry(m.site(), expression, m.state.copy(), region.releaser, m.operand(owner, held))
    if earlier is None:
        m.state.ended = {**m.state.ended, region: Ended(expiry, ONE)}
    else:
        m.emit(expiry, region)
    return True


def _is_kept_alive(body: Body) -> bool:
    """Whether a lambda captures a `shared_ptr` by name. Its body need not use that, and then no copy is seen."""
    names = {each.name for each in body.variables if each.type.plain.family == "shared_ptr"}
    closures = (each for each in walk(body.block) if type(each) is Lambda) if names else ()
    return any(names.intersection(re.findall(r"\w+", each.at.text.partition("]")[0])) for each in closures)


def _is_still_owned(m: Machine, region: Region) -> bool:
    results = (each.cells.items() for each in m.results if type(each) is Aggregate)
    returned = (value for items in results for key, value in items if key[-1:] == (DATA,))
    if any(pointer.region is region for value in returned for pointer in pointers_in(value)):
        return True
    return any(holder.path[-1:] == (DATA,) for holder in m.state.holders_of(region))


def make(m: Machine, expression: ExternalCall) -> Value:
    element = expression.type.target or UNKNOWN_TYPE
    made = expression.type_arguments[0]
    is_array = isinstance(made, Type) and made.form is Form.ARRAY
    count = m.identified(evaluation.value(m, expression.arguments[0]), objects.COUNT) if is_array else ONE
    extent = count * m.model.size_of(element) if isinstance(count, Num) else None
    # `make_unique` calls a class's own `operator new`, which may give any kind of memory; `make_shared` does not.
    record = element.record if expression.name == "make_unique" else None
    own_new = record.find("operatornew[]" if is_array else "operatornew") if record else None
    pointer: Value
    if own_new and (functions := own_new[0].methods(own_new[1][0].name)):
        given = invocation.invoke(m, functions[0], UNKNOWN, [extent or UNKNOWN], expression, [expression])
        pointer = m.identified(given, pointer_to(element))
    elif own_new or (record is not None and not record.is_complete):
        pointer = m.unknown_pointer()
    else:
        pointer = allocation.allocate(m, expression, expression.name, extent, element, None, ZERO)
    for held in pointers_in(pointer) if own_new else ():
        # The class's own `operator delete`, which is not followed, releases it.
        held.region.escaped = True
    if type(pointer) is Pointer and not own_new:
        pointer.region.releaser = _DELETE
    if not is_array:
        objects.initialize(m, pointer, expression.arguments[0], element)
    return Aggregate({(DATA,): pointer, (FILL,): UNKNOWN})
