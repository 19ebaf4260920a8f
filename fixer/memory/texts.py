"""Short strings that come from literals. Each is held as a number that sorts as the string does."""

from __future__ import annotations

import re

from fixer.memory.machine import Machine
from fixer.memory.values import FILL, UNKNOWN, Aggregate, Pointer, Value
from fixer.symbolic.numbers import Num, literal

# The pseudo-field of a `std::string` that holds it.
TEXT = "#text"
_LONGEST = 40


def number_of(value: Value) -> Num | None:
    """For a `std::string`'s cells, or a pointer to a literal."""
    if type(value) is Aggregate:
        held = value.cells.get((TEXT,))
        return held if type(held) is Num and held.value is not None else None
    written = value.region.literal if type(value) is Pointer and value.at_start else None
    plain = re.fullmatch(r'"([ !#-\[\]-~]*)"', written.at.source or "") if written else None
    if plain is None or len(plain[1]) > _LONGEST:
        return None
    return literal(int.from_bytes(plain[1].encode().ljust(_LONGEST, b"\0")))


def string_of(number: Num | None) -> Aggregate:
    return Aggregate({(FILL,): UNKNOWN, (TEXT,): number or UNKNOWN})


def are_equal(left: Value, right: Value) -> Value:
    first, second = number_of(left), number_of(right)
    return UNKNOWN if first is None or second is None else literal(first == second)


def lose(m: Machine, string: Value) -> None:
    for place in m.state.targets(string):
        if (*place.key, TEXT) in m.state.cells_of(place.region):
            m.state.cells[place.region] = {**m.state.cells_of(place.region), (*place.key, TEXT): UNKNOWN}
