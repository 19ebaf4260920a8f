"""`std::map` and `std::unordered_map`, for as long as every key that is added is known.

The entries are the elements of one region, numbered by their keys. Any other use makes the map unknown.
"""

from __future__ import annotations

from fixer.ir.nodes import Construct, Expr, ExternalCall
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Type
from fixer.memory import cells, evaluation, library_calls, objects, ownership, texts
from fixer.memory.machine import Machine
from fixer.memory.state import join
from fixer.memory.values import DATA, FILL, UNKNOWN, Aggregate, Pointer, Region, Space, Value
from fixer.symbolic.numbers import ONE, ZERO, Num, literal

_IS_PRESENT = "#present"
_ADDS = ("[]", "emplace", "try_emplace", "insert_or_assign")
_LOOKS_UP = ("at", "find", "count", "contains")


def _new_entries(m: Machine, place: Value, type_: Type) -> Region:
    region = Region(Space.HEAP, None, type_.target or UNKNOWN_TYPE, born=m.tick, container=type_)
    m.state.cells[region] = {(FILL,): ZERO}
    m.poke(place, Aggregate({(DATA,): Pointer(region), (FILL,): UNKNOWN}), type_)
    return region


def construct(m: Machine, place: Pointer, expression: Construct) -> None:
    region = _new_entries(m, place, expression.type)
    for item in expression.arguments:
        parts = item.arguments if isinstance(item, Construct) and expression.braced else []
        key = _key(evaluation.value(m, parts[0])) if len(parts) == 2 else None
        if key is None or len(expression.arguments) > cells.MAX_LISTED_ELEMENTS:
            m.escape(evaluation.value(m, item), expression)
            cells.forget(m.state, place)
        elif cells.load(m.state, (entry := Pointer(region, (key,), None)).field(_IS_PRESENT)) == ZERO:
            _add(m, entry, evaluation.value(m, parts[0]), parts[1])


def copy(m: Machine, place: Value, source: Value, type_: Type, expression: Expr) -> None:
    old = _entries(m, source)
    if old is None or objects.needs_destruction(old.type):
        m.escape(m.peek(source, type_), expression, writes=False)
        m.poke(place, UNKNOWN, type_)
    else:
        m.state.cells[_new_entries(m, place, type_)] = m.state.cells_of(old)


def _entries(m: Machine, place: Value) -> Region | None:
    held = cells.load(m.state, place.field(DATA)) if type(place) is Pointer and not m.on_device else None
    is_known = type(held) is Pointer and not held.region.many and m.state.cells_of(held.region).get((FILL,)) == ZERO
    return held.region if is_known and type(held) is Pointer else None


def _key(value: Value) -> Num | None:
    """A `const char*` key is compared by its address."""
    if type(value) is Num:
        return None if value.value is None else literal(value.value)
    return texts.number_of(value) if type(value) is Aggregate else None


def listed(m: Machine, place: Value) -> list[Pointer] | None:
    """The entries in the order of their keys, if it is certain which there are."""
    region = _entries(m, place)
    if region is None:
        return None
    marks = {key[0]: value for key, value in m.state.cells_of(region).items() if key[1:] == (_IS_PRESENT,)}
    keys = sorted(key for key, value in marks.items() if type(key) is int and value == ONE)
    return [Pointer(region, (literal(key),), None) for key in keys] if len(keys) == len(marks) else None


def call_method(m: Machine, call: ExternalCall, receiver: Expr) -> Value:
    if call.name in ("end", "cend", "size", "empty"):
        # What `find` gives for a missing key is held as null.
        return ZERO if "end" in call.name else UNKNOWN
    if call.name not in (*_ADDS, *_LOOKS_UP) or len(call.arguments) != 1 + (call.name in _ADDS):
        return library_calls.call_unknown(m, call, receiver, call.arguments)
    place, given = evaluation.place(m, receiver), evaluation.value(m, call.arguments[0])
    region, key = _entries(m, place), _key(given)
    if region is None or key is None:
        return _lose(m, call, receiver, place, given)
    entry = Pointer(region, (key,), None)
    is_present = cells.load(m.state, entry.field(_IS_PRESENT))
    verdict = m.state.decide(is_present) if type(is_present) is Num else None
    if call.name in ("count", "contains"):
        return is_present
    if call.name == "find" and type(is_present) is Num:
        return join(is_present, entry, ZERO) if verdict is None else entry if verdict else ZERO
    if call.name in _ADDS and (verdict is False or call.name == "insert_or_assign"):
        _add(m, entry, given, call.arguments[1])
    elif not verdict:
        return _lose(m, call, receiver, place, given)
    elif call.name in _ADDS and call.name != "[]":
        m.escape(evaluation.value(m, call.arguments[1]), call, writes=False)
    return entry if call.name in ("[]", "at") else UNKNOWN


def _add(m: Machine, entry: Pointer, key: Value, value: Expr) -> None:
    m.poke(entry.field("first"), key, UNKNOWN_TYPE)
    m.poke(entry.field(_IS_PRESENT), ONE, UNKNOWN_TYPE)
    objects.initialize_element(m, entry.field("second"), value, value.type)
    if objects.needs_destruction(value.type):
        ownership.leave_to_container(m, entry)


def _lose(m: Machine, call: ExternalCall, receiver: Expr, place: Value, key: Value) -> Value:
    """The entry that this gives may be any, and may be changed."""
    for value in (key, *(evaluation.value(m, each) for each in call.arguments[1:])):
        m.escape(value, call, writes=False)
    if call.name not in ("count", "contains"):
        m.escape(m.peek(place, receiver.type), call)
        m.poke(place, UNKNOWN, receiver.type)
    if call.name not in ("[]", "at"):
        return UNKNOWN
    entry = m.unknown_pointer()
    entry.region.is_borrowed = True
    return entry
