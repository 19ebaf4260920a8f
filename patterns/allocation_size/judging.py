"""Decides which sizes are wrong. A size is blamed only if a use proves it, and a correction then fits that use."""

from __future__ import annotations

from msgspec import Struct

from fixer.ir.types import Form, Type
from fixer.memory.events import Access, Copy, Event, Fill, Launch, Run
from fixer.memory.reaches import host_reach
from fixer.memory.values import PAGEABLE, Pointer, Region
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num
from fixer.symbolic.operations import exceeds, same_value

from .evidence import Evidence, Measure, intended_size, is_only_write, measure
from .sizes import Correction, Sized, Slip, corrections, linear_pitches, measures_handle

_UNINITIALISED = ("malloc", "new[]", "cudaMalloc", "cudaMallocAsync", "cudaMallocHost", "cudaHostAlloc", "cuMemAlloc")


class Mistake(Struct, eq=False):
    sized: Sized
    # None if the source does not say what the size should be.
    correction: Correction | None
    # The use that shows it, and how far that use reaches.
    proof: Event | None = None
    use: Measure | None = None
    doubt: str = ""


class Judge:
    def __init__(self, run: Run, sizes: list[Sized]) -> None:
        self.model = run.model
        self.sizes = sizes
        self.evidence = Evidence(run, sizes)
        self.allocations = {each.regions[0]: each for each in sizes if each.allocates}
        self.mistakes: dict[Sized, Mistake] = {}

    def judge(self) -> list[Mistake]:
        for region, sized in self.allocations.items():
            if sized.rows is None and not sized.event.site.is_repeat and self._is_cuda_matter(region):
                self._keep(self._slip_in_allocation(sized, region))
        transfers = [each for each in self.sizes if not each.allocates and not each.event.site.is_repeat]
        for sized in transfers:
            if not isinstance(sized.event, Access) or any(self._is_cuda_matter(each) for each in sized.regions):
                self._keep(self._pitched(sized) if sized.rows else self._overrun(sized) or self._short(sized))
        for region, sized in self.allocations.items():
            if sized not in self.mistakes and sized.rows is None and not sized.event.site.is_repeat:
                self._keep(self._length_of_allocation(sized, region))
        return sorted(self.mistakes.values(), key=lambda each: each.sized.event.site.tick)

    def _keep(self, mistake: Mistake | None) -> None:
        if mistake is not None:
            self.mistakes.setdefault(mistake.sized, mistake)

    def _is_cuda_matter(self, region: Region) -> bool:
        copies = self.evidence.transfers.get(region, ())
        return region.space not in PAGEABLE or any(not isinstance(each.event, Access) for each in copies)

    def _extent(self, sized: Sized, region: Region) -> Num | None:
        """As it will be once the allocation is mended."""
        allocation = self.allocations.get(region)
        mistake = self.mistakes.get(allocation) if allocation and allocation.rows is None else None
        return mistake.correction.size if mistake and mistake.correction else sized.extent_of(region)

    def _room(self, sized: Sized, side: Pointer | None) -> Num | None:
        if side is None or side.offset is None or any(isinstance(step, str) for step in side.path):
            return None
        extent = self._extent(sized, side.region)
        return None if extent is None else extent - side.offset

    def _slip_in_allocation(self, sized: Sized, region: Region) -> Mistake | None:
        declared = [each for each in sized.elements if each.byte_size != 1]
        if declared and not any(corrections(self.model, sized, declared[0])):
            return None
        reaches = (reach for _, reach in self.evidence.transfer_reaches(region) if reach.end != sized.size)
        copies = [use for reach in reaches if (use := measure(reach, sized.size))]
        for uses in (copies, self.evidence.accesses(region, sized.size, beyond=True)):
            for use in uses:
                elements = declared or list(filter(None, [use.element])) if use.exceeds(sized.size) else []
                fitting = [
                    each
                    for element in elements
                    for each in corrections(self.model, sized, element)
                    if use.suggests(sized.size, each.size) and not any(copy.exceeds(each.size) for copy in copies)
                ]
                exact = [each for each in fitting if use.equals(each.size)]
                if exact or (fitting and not self._is_confirmed(sized, region) and not measures_handle(sized.size)):
                    return Mistake(sized, (exact or fitting)[0], use.reach.event, use)
        return None

    def _is_confirmed(self, allocation: Sized, region: Region) -> bool:
        """Whether it is copied whole to or from a buffer whose size was written another way, and is the same."""
        for transfer in self.evidence.transfers.get(region, ()):
            for other in transfer.regions:
                extent = transfer.extent_of(other)
                if extent is not None and extent != allocation.size and same_value(extent, allocation.size):
                    return True
        return False

    def _overrun(self, sized: Sized) -> Mistake | None:
        """A transfer that goes past the end of one of its buffers."""
        overruns = []
        for side in filter(None, sized.sides):
            extent = self._extent(sized, side.region)
            reach = host_reach(sized.event, side, sized.size, extent)
            if extent is not None and reach is not None and _may_exceed(reach.end, extent):
                overruns += [use for use in [measure(reach, extent)] if use is not None and use.exceeds(extent)]
        if not overruns:
            return None
        use, rooms = overruns[0], [room for side in sized.sides if (room := self._room(sized, side))]
        if len({each.byte_size for each in sized.elements}) > 1 and len(overruns) == 1:
            return Mistake(sized, None, sized.event, use)
        for each in corrections(self.model, sized, sized.elements[0]) if sized.elements else ():
            if self._fills(each.size, rooms):
                return Mistake(sized, each, sized.event, use)
        if self._is_step(sized, use.reach.target) and sized.element and isinstance(sized.event, (Copy, Fill)):
            return Mistake(sized, Correction(Slip.CHUNK, sized.size, sized.element), sized.event, use)
        starts = all(side is None or side.offset == ZERO for side in sized.sides)
        if not starts or not rooms or any(each.kind is Kind.COUNTER for each in sized.size.free):
            return Mistake(sized, None, sized.event, use)
        if len(overruns) == len(sized.sides) and self._fills(rooms[0], rooms):
            slip = Slip.HANDLE if measures_handle(sized.size) else Slip.LENGTH
            if not any(self._is_used_to(each.reach.target.region, sized.size) for each in overruns):
                return Mistake(sized, Correction(slip, rooms[0], sized.element), sized.event, use)
        return self._blame_either(sized, use)

    @staticmethod
    def _is_step(sized: Sized, side: Pointer) -> bool:
        """Whether a loop moves through the buffer by the very size of the transfer."""
        parts = (side.offset.split(loop.counter) for loop in sized.event.site.loops if side.offset)
        return any(each and same_value(each[0], sized.size) for each in parts)

    def _blame_either(self, transfer: Sized, use: Measure) -> Mistake:
        """One buffer is smaller than a transfer. Its other uses say which of the two is right."""
        region, extent = use.reach.target.region, use.reach.extent
        assert extent is not None
        allocation = self.allocations.get(region)
        if extent.value == 0 and allocation is None:
            return self._empty_vector(transfer, use)
        whole = (each for each in self.evidence.transfers[region] if same_value(each.size, extent))
        others = [each for each in whole if allocation is None or not clears_at_birth(each, allocation)]
        needs_more = self._is_used_to(region, transfer.size)
        if allocation is None or (not needs_more and (others or self._is_used_to(region, extent))):
            doubt = "the buffer may be too small instead" if allocation is None and needs_more else ""
            if allocation is None and not self._is_used_to(region, extent) and not others:
                doubt = "the buffer may be too small instead"
            correction = Correction(Slip.LENGTH, extent, transfer.element)
            return Mistake(transfer, correction, transfer.event, use, doubt)
        slip = Slip.HANDLE if measures_handle(allocation.size) else Slip.LENGTH
        correction = Correction(slip, transfer.size, transfer.element)
        return Mistake(allocation, correction, transfer.event, use)

    def _empty_vector(self, transfer: Sized, use: Measure) -> Mistake:
        region = use.reach.target.region
        if region.allocation is None or region.container is None or transfer.sides[0] != use.reach.target:
            return Mistake(transfer, None, transfer.event, use)
        made = region.allocation
        sized = Sized(made, made.state, made.expression, ZERO, [Pointer(region)], [region.type])
        return Mistake(sized, Correction(Slip.EMPTY, transfer.size, region.type), transfer.event, use)

    def _is_used_to(self, region: Region, size: Num) -> bool:
        return any(each.equals(size) for each in self.evidence.accesses(region, size))

    @staticmethod
    def _fills(size: Num, rooms: list[Num]) -> bool:
        return any(same_value(size, each) for each in rooms) and not any(exceeds(size, each) for each in rooms)

    def _short(self, sized: Sized) -> Mistake | None:
        """A transfer that moves only the start of what it was meant to."""
        if (shared := self._slip_of_its_allocation(sized)) is not None:
            return Mistake(sized, shared)
        rooms = [room for side in sized.sides if (room := self._room(sized, side))]
        larger = [each for each in rooms if not same_value(each, sized.size)]
        if len({each.byte_size for each in sized.elements}) != 1 or (rooms and not larger):
            return None
        element, target = sized.elements[0], sized.sides[0]
        if (isinstance(sized.event, Fill) and sized.size == ONE) or (element.record and element.record.is_polymorphic):
            return None
        if measures_handle(sized.size) and larger and not any(map(_holds_address, sized.elements)):
            smallest = next((each for each in larger if self._fills(each, larger)), larger[0])
            candidates = [Correction(Slip.HANDLE, smallest, element)]
        else:
            candidates = list(corrections(self.model, sized, element))
        for each in candidates:
            is_part = each.slip is Slip.ELEMENT and element.record and each.size == self.model.size_of(element)
            if _takes_low_bytes(sized, each, rooms):
                continue
            if is_part and not (target and is_only_write(sized, target.region)):
                continue
            grows = exceeds(each.size, sized.size) or (each.slip is Slip.HANDLE and sized.size.value is None)
            if grows and self._was_meant(sized, each, rooms) and self.evidence.is_read_beyond(sized):
                small = [
                    region for region in sized.regions if exceeds(each.size, self._extent(sized, region) or each.size)
                ]
                allocations = [self.allocations.get(region) for region in small]
                if all(other is not None and _is_alike(other, sized) for other in allocations):
                    for other in filter(None, allocations):
                        self._keep(Mistake(other, each))
                    return Mistake(sized, each)
        return self._leaves_unwritten(sized, rooms)

    def _slip_of_its_allocation(self, sized: Sized) -> Correction | None:
        """A transfer that has the very size of a faulty allocation was meant for the whole buffer."""
        for allocation in filter(None, map(self.allocations.get, sized.regions)):
            mistake = self.mistakes.get(allocation)
            correction = mistake.correction if mistake and allocation.size == sized.size else None
            if correction is None or correction.slip in (Slip.LENGTH, Slip.HANDLE):
                continue
            fits = not any(exceeds(correction.size, self._room(sized, side) or correction.size) for side in sized.sides)
            if fits and len({each.byte_size for each in sized.elements}) < 2:
                return correction
        return None

    def _was_meant(self, sized: Sized, correction: Correction, rooms: list[Num]) -> bool:
        """Whether the corrected size is that of a buffer, of the step between chunks, or of what is read next."""
        size = correction.size
        # A bare number may be a quarter of the buffer by chance.
        if any(size == each if sized.size.is_literal else same_value(size, each) for each in rooms):
            return True
        if correction.slip is Slip.LITERAL or sized.size.is_literal:
            return False
        for side in filter(None, sized.sides):
            for loop in sized.event.site.loops:
                parts = side.offset.split(loop.counter) if side.offset else None
                if parts and same_value(parts[0], size):
                    return True
        target = sized.sides[0]
        if target is None or target.offset != ZERO or not is_only_write(sized, target.region):
            return False
        return any(each.equals(size) for each in self.evidence.accesses(target.region, size, sized.event))

    def _leaves_unwritten(self, sized: Sized, rooms: list[Num]) -> Mistake | None:
        """Both buffers have one size, and all of the destination is read, though nothing else ever writes it."""
        target = sized.sides[0]
        if len(rooms) < 2 or target is None or not same_value(*rooms) or not _may_exceed(rooms[0], sized.size):
            return None
        region = target.region
        if (
            sized.event.site.loops
            or region.escaped
            or not region.allocation
            or region.allocation.api not in _UNINITIALISED
        ):
            return None
        for use in self.evidence.accesses(region, rooms[0], sized.event):
            if use.equals(rooms[0]) and use.exceeds(sized.size) and is_only_write(sized, region, use.reach.event):
                return Mistake(sized, Correction(Slip.LENGTH, rooms[0], sized.elements[0]), use.reach.event)
        return None

    def _pitched(self, sized: Sized) -> Mistake | None:
        """The width of a 2-D transfer, the pitch of its linear side and the width of its pitched allocation."""
        assert sized.rows is not None
        pitched = [made for made in map(self.allocations.get, sized.regions) if made is not None and made.rows]
        widths = [self._corrected(each) for each in pitched]
        rooms = [room for side in sized.sides if (room := self._room(sized, side))]
        if sized.element is None or len({each.byte_size for each in sized.elements}) > 1:
            return None
        mistake, width = None, sized.size
        for each in corrections(self.model, sized, sized.element):
            whole = any(same_value(each.size * sized.rows, room) for room in rooms)
            if (whole or any(same_value(each.size, other) for other in widths)) and each.slip is not Slip.LITERAL:
                mistake, width = Mistake(sized, each), each.size
        for other in (*pitched, *linear_pitches(sized)):
            for each in corrections(self.model, other, sized.element):
                if exceeds(width, other.size) and same_value(each.size, width):
                    self._keep(Mistake(other, each, sized.event))
        return mistake

    def _corrected(self, sized: Sized) -> Num:
        mistake = self.mistakes.get(sized)
        return mistake.correction.size if mistake and mistake.correction else sized.size

    def _length_of_allocation(self, sized: Sized, region: Region) -> Mistake | None:
        """A buffer that a kernel uses up to a length of its own, and whose size nothing else vouches for."""
        is_shared = isinstance(sized.event, Launch)
        is_single = measures_handle(sized.size) or sized.size == self.model.size_of(region.type)
        if region.space in PAGEABLE and not (is_single and self._is_cuda_matter(region)):
            return None
        if region in self.evidence.transfers and not is_single:
            return None
        uses = [each for each in self.evidence.accesses(region, sized.size, beyond=True) if each.exceeds(sized.size)]
        if not is_single and sized.size.terms:
            # Two unknown numbers, such as the buffer's length and the grid's, may well be equal.
            uses = [each for each in uses if not each.unknowns - sized.size.free]
        use = max(uses, key=lambda each: each.samples[0][1], default=None)
        size = None if use is None else intended_size(use, counts_threads=is_shared)
        if use is None or (size is None and not is_shared):
            return None
        slip = Slip.HANDLE if measures_handle(sized.size) else Slip.LENGTH
        return Mistake(sized, None if size is None else Correction(slip, size, use.element), use.reach.event, use)


def _may_exceed(end: Num, extent: Num) -> bool:
    """False where the two are the same, and where an unknown number that may be 0 makes the difference."""
    excess = (end - extent).folded()
    if excess.value is not None:
        return excess.value > 0
    unrelated = any(each.kind is Kind.OPAQUE for each in excess.free - extent.free)
    return not unrelated and any(count > 0 for count in excess.terms.values())


def clears_at_birth(transfer: Sized, allocation: Sized) -> bool:
    """A helper that zeroes whatever it allocates does not vouch for the size that it was given."""
    frame = transfer.event.site.frame
    allocates = allocation.event.site.statement_in(frame) is not None
    return isinstance(transfer.event, Fill) and allocates and frame.caller is not None


def _is_alike(allocation: Sized, transfer: Sized) -> bool:
    sizes = {each.byte_size for each in (*allocation.elements, *transfer.elements)}
    return allocation.size == transfer.size and bool(allocation.elements) and len(sizes) == 1


def _holds_address(element: Type) -> bool:
    is_opaque = element.form is Form.LIBRARY and not element.size
    return element.form is Form.POINTER or element.alias == "CUdeviceptr" or is_opaque


def _takes_low_bytes(sized: Sized, correction: Correction, rooms: list[Num]) -> bool:
    """A narrower integer is read from an array into a variable that was cleared for it."""
    variable = sized.sides[0].region.variable if sized.sides[0] else None
    if variable is None or variable.type.form is not Form.INTEGER or variable.initializer is None:
        return False
    is_from_array = any(exceeds(each, correction.size) for each in rooms)
    return correction.slip is Slip.ELEMENT and variable.initializer.constant == ZERO and is_from_array
