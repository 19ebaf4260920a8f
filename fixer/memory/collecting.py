"""Drops what a finished call left in the state and nothing can reach, so that states stay small."""

from __future__ import annotations

from fixer.memory.machine import Machine
from fixer.memory.state import pointers_in
from fixer.memory.values import Region, Space, Value
from fixer.symbolic.numbers import Num

# Fewer new regions than this are not worth a walk over the state.
MIN_GARBAGE = 12
_COLLECTED = (Space.STACK, Space.HEAP, Space.THREAD, Space.SHARED, Space.UNKNOWN)


def collect(m: Machine, start_tick: int, size_before: int, result: Value) -> None:
    cells = m.state.cells
    if len(cells) - size_before < MIN_GARBAGE:
        return
    young = {region for region in cells if region.born > start_tick and region.space in _COLLECTED}
    # A heap object that unseen code has adopted still holds what it owns.
    young -= {each for each in young if each.is_out_of_hand and each.space is Space.HEAP and each.container is None}
    young -= {place.region for place, _, _ in m.temporaries}
    pending: list[Region] = [region for region in cells if region not in young]
    pending += [pointer.region for pointer in pointers_in(result)]
    young.difference_update(pending)
    while pending and young:
        for value in cells.get(pending.pop(), {}).values():
            if type(value) is not Num:
                for pointer in pointers_in(value):
                    if pointer.region in young:
                        young.remove(pointer.region)
                        pending.append(pointer.region)
    for region in young:
        contents = cells.pop(region)
        # Unknown memory may well outlive the call, and with it what it holds.
        for value in contents.values() if region.space is Space.UNKNOWN else ():
            for pointer in pointers_in(value):
                pointer.region.escaped = True
    if not young.isdisjoint(m.state.extents):
        m.state.extents = {region: size for region, size in m.state.extents.items() if region not in young}
