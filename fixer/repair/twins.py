"""Finds the copy of some memory that the program already keeps on the other side."""

from __future__ import annotations

from msgspec import Struct

from fixer.memory.events import Allocate, Copy, Event, Operand, Run, Site
from fixer.memory.state import State
from fixer.memory.usage import Usage, between, points_into, usages
from fixer.memory.values import DEVICE_ONLY, PAGEABLE, Pointer, Region, Space
from fixer.symbolic.numbers import ZERO

_HOST = (*PAGEABLE, Space.PINNED)


class Twin(Struct, frozen=True):
    pointer: Pointer
    # The copy that ties the two together, and its operand that names the twin.
    copy: Copy
    operand: Operand


def _partner(copy: Copy, pointer: Pointer) -> Twin | None:
    own, other = (
        (copy.source, copy.destination) if points_into(copy.source, pointer.region) else (copy.destination, copy.source)
    )
    mine, theirs = own.pointer, other.pointer
    if (
        mine is None
        or theirs is None
        or copy.rows is not None
        or (mine.path != pointer.path and not (mine.at_start and pointer.at_start))
    ):
        return None
    opposite = DEVICE_ONLY if pointer.region.space in _HOST else _HOST
    return Twin(theirs, copy, other) if theirs.region.space in opposite else None


def _is_written(region: Region, since: Event, until: Event) -> bool:
    """A kernel's write to host memory is the fault itself, and does not count."""
    sound = (each for each in between(region, since, until) if not (each.by_device and region.space in PAGEABLE))
    return any(each.writes and _is_certain(each) for each in sound)


def twin_of(pointer: Pointer, at: Event, reads: bool, writes: bool, must_be_current: bool = False) -> Twin | None:
    """The twin that code which uses the wrong side at `at` must have meant.

    One that is read was copied to or from this memory, which has not changed since. One that is only written is
    copied over this memory next.
    """
    region = pointer.region
    copies = [usage.event for usage in usages(region) if isinstance(usage.event, Copy)]
    twins = [twin for copy in copies if (twin := _partner(copy, pointer)) and not region.many]
    twins = [twin for twin in twins if _exists_at(twin.pointer.region, at)]
    earlier = [each for each in twins if each.copy.site.tick < at.site.tick and not _is_written(region, each.copy, at)]
    later = [
        each for each in twins if each.copy.site.tick > at.site.tick and points_into(each.copy.destination, region)
    ]
    if writes and later and (not reads or not earlier or _same(later[0], earlier)):
        is_fresh = all(
            isinstance(each.event, Allocate) or not each.writes for each in usages(region) if each.tick < at.site.tick
        )
        if not reads or earlier or is_fresh:
            return later[0]
    # One that has not been used since its copy is the one that was left out.
    untouched = [each for each in earlier if not any(between(each.pointer.region, each.copy, at))]
    unchanged = [each for each in earlier if not _is_written(each.pointer.region, each.copy, at)]
    idle = [
        each
        for each in untouched
        if not any(
            usage.tick > at.site.tick and at.site.statement is usage.event.site.statement_in(at.site.frame)
            for usage in usages(each.pointer.region)
        )
    ]
    if must_be_current:
        return next(iter(unchanged[-1:]), None)
    if not (unchanged or reads is False) and len({each.pointer.region for each in earlier}) == 1:
        # The other side has gone on from the copy, and this side's stale contents cannot be what was meant.
        return earlier[-1]
    return next(iter((idle or untouched or unchanged)[-1:]), None)


def vector_twin_of(run: Run, host: Region, at: Event, state: State) -> tuple[Pointer, Site] | None:
    """The one Thrust device vector that was built from the host memory, if neither has changed since."""
    found = []
    for made in run.of(Allocate):
        device = made.region
        is_vector = device.container is not None and device.space is Space.DEVICE and _exists_at(device, at)
        if (
            not is_vector
            or state.extent_of(device) != state.extent_of(host)
            or device.type.key != host.type.element.key
        ):
            continue
        own = [each for region in (host, device) for each in usages(region) if _is_part_of(each.event, made)]
        later = (each for region in (host, device) for each in between(region, made, at) if each not in own)
        is_copy = any(each.reads and each.event in host.history for each in own)
        # Thrust's algorithms count as calls that may write.
        if is_copy and not any(each.writes and (each.event in device.history or _is_certain(each)) for each in later):
            found.append((Pointer(device, (ZERO,)), made.site))
    return found[0] if len(found) == 1 else None


def _is_part_of(event: Event, made: Allocate) -> bool:
    return event.site.frame is made.site.frame and made.expression.at.holds(event.expression.at)


def _is_certain(usage: Usage) -> bool:
    return getattr(usage.event, "certain", True)


def _same(twin: Twin, others: list[Twin]) -> bool:
    return any(each.pointer.region is twin.pointer.region for each in others)


def _exists_at(region: Region, at: Event) -> bool:
    state = getattr(at, "state", None)
    return region.born < at.site.tick and not region.many and (state is None or state.is_live(region))


def is_copied_back(region: Region, at: Event) -> bool:
    """Whether a copy overwrites the region before anything else reads it."""
    for usage in usages(region):
        if usage.tick > at.site.tick and usage.event.site.statement_in(at.site.frame) is not at.site.statement:
            if usage.writes and isinstance(usage.event, Copy):
                return True
            if usage.reads and _is_certain(usage):
                return False
    return True
