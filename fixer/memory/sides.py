"""Which side the operands of a copy are on, and which way their histories say that the data should go."""

from __future__ import annotations

from math import inf

from msgspec import Struct

from fixer.ir import nodes
from fixer.memory.events import Access, Allocate, Copy, Event, Fill, Launch, Operand, Release, Run
from fixer.memory.reach import is_pageable, shares_host_memory
from fixer.memory.state import State
from fixer.memory.usage import Usage, points_into, usages
from fixer.memory.values import DEVICE_ONLY, FILL, PAGEABLE, UNDEFINED, Region, Space
from fixer.symbolic.numbers import ZERO


def is_on_device(operand: Operand) -> bool:
    return bool(operand.targets) and all(each.region.space in DEVICE_ONLY for each in operand.targets)


def is_on_host(run: Run, operand: Operand) -> bool:
    """Whether the device cannot reach it. Pinned and managed memory may stand on either side of a copy."""
    return (
        not shares_host_memory(run)
        and bool(operand.targets)
        and all(is_pageable(each.region) for each in operand.targets)
    )


def claims(copy: Copy) -> tuple[tuple[Operand, bool | None], ...]:
    """Each operand, and whether the call says that it is on the device."""
    return (copy.destination, copy.to_device), (copy.source, copy.from_device)


def misplaced(run: Run, copy: Copy) -> list[Operand]:
    """The operands that are not where the call says."""
    return [
        operand
        for operand, said in claims(copy)
        if said is not None
        and operand is not copy.symbol
        and (is_on_host(run, operand) if said else is_on_device(operand))
    ]


def likely_on_device(run: Run, copy: Copy, operand: Operand) -> bool | None:
    """Where an operand is, by its allocation or else by how the rest of the program treats it."""
    spaces = {each.region.space for each in operand.targets}
    if spaces and spaces <= {*PAGEABLE, Space.PINNED}:
        return False
    if operand is copy.symbol or (spaces and spaces <= {*DEVICE_ONLY, Space.SYMBOL}):
        return True
    region = operand.region
    if region is None or region.space is not Space.UNKNOWN:
        return None
    said: set[bool | None] = set()
    for event in region.history:
        if type(event) is Access and event.certain:
            said.add(event.site.frame.on_device)
        elif type(event) is Copy and not misplaced(run, event):
            said.update(side for each, side in claims(event) if points_into(each, region))
    said.discard(None)
    return said.pop() if len(said) == 1 else None


def is_unwritten(state: State, region: Region) -> bool:
    return region.space is not Space.UNKNOWN and all(each is UNDEFINED for each in state.cells_of(region).values())


def is_blank(state: State, region: Region) -> bool:
    """Never written, or only zeroed."""
    held = state.cells_of(region).items()
    return all(value is UNDEFINED or (value == ZERO and key[-1:] in ((FILL,), (0,), ())) for key, value in held)


def is_exclusive(state: State, other: Event) -> bool:
    """Whether the event lies on a branch that was not taken on the way to the state."""
    return any(state.decide(fact) is False for fact in other.site.facts)


class Timeline(Struct):
    """One operand's memory before and after a call."""

    is_unwritten: bool = False
    last_write: Usage | None = None
    # The next event that needs what the memory holds, if one comes before it is overwritten.
    next_use: Event | None = None
    # Whether code outside the run may still read it.
    outlives: bool = False

    @property
    def written_at(self) -> int:
        return self.last_write.tick if self.last_write else 0

    @property
    def is_cleared(self) -> bool:
        """Buffers are often zeroed just ahead of their upload, which says nothing about where the data is."""
        event = self.last_write.event if self.last_write else None
        return type(event) is Fill and event.byte.value == ZERO

    @property
    def holds_host_data(self) -> bool:
        return self.last_write is not None and self.last_write.by_host_code

    @property
    def needed_at(self) -> float | None:
        return self.next_use.site.tick if self.next_use else inf if self.outlives else None


def timeline(run: Run, call: Copy | Fill, operand: Operand, partner: Operand | None = None) -> Timeline:
    """Earlier copies to and from the `partner` do not count as writes, as they leave the two alike."""
    regions = [each.region for each in operand.targets]
    line = Timeline(bool(regions) and all(is_unwritten(call.state, each) for each in regions), outlives=not regions)
    for region in regions:
        for usage in usages(region):
            event = usage.event
            if line.written_at < usage.tick < call.site.tick and usage.writes and type(event) is not Allocate:
                is_exchange = type(event) is Copy and partner is not None and _touches(event, partner)
                if not is_exchange and not is_exclusive(call.state, event):
                    line.last_write = usage
        following = _next_event(run, call, region)
        if following is None:
            line.outlives |= region.escaped or not (run.from_main or region.space is Space.STACK)
        elif _needs(following, region) and (line.needed_at or inf) > following.site.tick:
            line.next_use = following
    return line


def _touches(copy: Copy, operand: Operand) -> bool:
    return any(points_into(each, target.region) for each, _ in claims(copy) for target in operand.targets)


def _next_event(run: Run, call: Copy | Fill, region: Region) -> Event | None:
    for event in region.history:
        if event.site.tick <= call.site.tick or event.expression is call.expression or is_exclusive(call.state, event):
            continue
        if type(event) is Copy and misplaced(run, event):
            continue
        if type(event) is Release and _is_error_path(call, event):
            continue
        if type(event) in (Access, Copy, Fill, Launch, Release) or hasattr(event, "writes"):
            return event
    return None


def _is_error_path(call: Event, release: Release) -> bool:
    conditional = any(isinstance(each, nodes.If) for each in nodes.ancestors(release.site.statement))
    return conditional and len(release.site.facts) > len(call.site.facts)


def _needs(event: Event, region: Region) -> bool:
    if type(event) is Copy:
        return points_into(event.source, region)
    if type(event) is Access:
        return event.reads or event.site.frame.on_device
    return type(event) not in (Fill, Release)


class Flow(Struct, frozen=True):
    """Whether the data should go from the destination to the source, and whether all the evidence agrees."""

    is_reversed: bool
    is_certain: bool = True


def intended_flow(run: Run, copy: Copy) -> Flow:
    into, out_of = (
        timeline(run, copy, copy.destination, copy.source),
        timeline(run, copy, copy.source, copy.destination),
    )
    if into.is_unwritten != out_of.is_unwritten:
        return Flow(out_of.is_unwritten)
    if (into.needed_at is None) != (out_of.needed_at is None):
        # A download that wipes out the host's fresh data with nothing newer is no more likely than an upload.
        is_stale = is_on_device(copy.source) and not out_of.written_at and into.written_at > 0
        return Flow(into.needed_at is None, into.needed_at is None or not is_stale)
    # Data goes from where it was made last to where it is needed first.
    votes = set()
    if into.written_at != out_of.written_at:
        votes.add(into.written_at > out_of.written_at)
    if into.needed_at is not None and out_of.needed_at is not None and into.needed_at != out_of.needed_at:
        sooner = out_of.needed_at < into.needed_at
        user, other = (out_of, into) if sooner else (into, out_of)
        return Flow(sooner, votes <= {sooner} or (user.is_cleared and other.holds_host_data))
    return Flow(True in votes, bool(votes))


def overwrites_result(run: Run, copy: Copy) -> Access | None:
    """The kernel's write that a well-formed upload wipes out unread, just before the host reads its own stale data."""
    device, host = copy.destination.region, copy.source.region
    if device is None or host is None or device.space is not Space.DEVICE or device.escaped or device.many:
        return None
    if host.space not in (*PAGEABLE, Space.PINNED, Space.UNKNOWN) or not copy.to_device or copy.from_device:
        return None
    if copy.site.is_repeat:
        return None
    history = list(usages(device))
    before = [each for each in history if each.tick < copy.site.tick]
    results = [each for each in before if each.by_device and each.writes]
    if not results or type(made := results[-1].event) is not Access or not made.certain:
        return None
    if any(not each.by_device and each.tick > made.site.tick for each in before) or is_exclusive(copy.state, made):
        return None
    source = timeline(run, copy, copy.source, copy.destination)
    is_read = type(source.next_use) is Access and not source.next_use.site.frame.on_device
    if is_read and source.is_unwritten:
        return made
    later = [each for each in history if each.tick > made.site.tick and each.event is not copy]
    ends = (each for each in later if type(each.event) in (Fill, Release) and each.event.site.facts == copy.site.facts)
    end = next(ends, None)
    readers = [each for each in later if each.reads and not _same_launch(each.event, made)]
    readers = [each for each in readers if end is None or each.tick < end.tick or _is_partial(end.event, device)]
    loops = [each.loop for each in copy.site.loops]
    readers += [each for each in before if each.reads and any(other.loop in loops for other in each.event.site.loops)]
    # In a loop, the next pass may go on from the result that should have been fetched.
    if readers and not (copy.site.loops and is_blank(copy.state, host) and all(each.by_device for each in readers)):
        return None
    if not (run.from_main or type(history[-1].event) is Release) or not run.is_complete:
        return None
    is_stale = source.written_at < made.site.tick or is_blank(copy.state, host)
    return made if is_stale and (is_read or (source.next_use is None and host.space is Space.UNKNOWN)) else None


def _is_partial(write: Event, region: Region) -> bool:
    return type(write) is Fill and write.size.value != region.extent


def _same_launch(one: Event, other: Event) -> bool:
    kernels = [
        next((frame for frame, _ in each.site.chain() if frame.function.is_kernel), None) for each in (one, other)
    ]
    return kernels[0] is kernels[1]


def fetches_nothing(run: Run, copy: Copy) -> Access | None:
    """The kernel's read of memory that nothing wrote, and that a well-formed copy put over real data."""
    device, host = copy.source.region, copy.destination.region
    if device is None or host is None or device.space is not Space.DEVICE or copy.to_device is None:
        return None
    if not is_unwritten(copy.state, device) or is_unwritten(copy.state, host) or device.many or copy.site.is_repeat:
        return None
    later = (each.event for each in usages(device) if each.tick > copy.site.tick)
    use = next((each for each in later if each.expression is not copy.expression), None)
    if type(use) is not Access or not (use.certain and use.reads and use.site.frame.on_device):
        return None
    # Between two device buffers, the data may just as well be copied for the sake of the destination.
    is_needed = copy.to_device and timeline(run, copy, copy.destination).next_use is not None
    return None if is_needed or is_exclusive(copy.state, use) else use
