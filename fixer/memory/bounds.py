"""Works out which limits on a kernel's indices would keep its threads inside their buffers."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from fixer.ir.nodes import Loop
from fixer.memory.dimensions import Dimension, ThreadIndex, coverage_of, dimensions_of, global_index, thread_indices
from fixer.memory.events import Launch
from fixer.memory.indices import Compared
from fixer.memory.reaches import Overrun, overrun_of, reach_of, reaches_in
from fixer.memory.values import Space
from fixer.memory.witness import NO_LIMITS, Limits, maximise
from fixer.symbolic.numbers import ONE, Kind, Num, Symbol
from fixer.symbolic.operations import less, same_value


class Bound(Struct, eq=False):
    """`index < length` must hold."""

    index: ThreadIndex
    # Ways to say the length, the best first.
    lengths: list[Num]
    # The overruns that it is needed for.
    overruns: list[Overrun]
    # Why it is only a likely reading.
    doubt: str = ""
    # The length is shortened to suit an access such as `a[i + 1]`.
    is_shifted: bool = False

    @property
    def condition(self) -> Num:
        return less(self.index.value, self.lengths[0])


def comparisons_in(launch: Launch) -> list[Compared]:
    return [each for each in launch.events if type(each) is Compared]


def guards_of(launch: Launch, overruns: Sequence[Overrun]) -> list[Compared]:
    """The comparisons that decide whether the accesses happen."""
    deciding = {atom for each in overruns for guard in each.reach.guards for atom in guard.atoms()}
    tests = (each for each in comparisons_in(launch) if next(each.outcome.atoms(), None) in deciding)
    return list({each.expression: each for each in tests}.values())


def rounded_unknowns(launch: Launch) -> list[Symbol]:
    """Unknown numbers that the grid is rounded up for, which says that they need not divide evenly."""
    covered = (each for each in map(coverage_of, launch.grid_sizes) if each is not None and each.rounds_up)
    symbols = (symbol for each in covered for symbol in each.length.free | each.divisor.free)
    # A loop that sets a length, as one over the command line does, may also have checked it.
    return [each for each in symbols if each.kind is Kind.OPAQUE and not isinstance(each.about, Loop)]


def is_cured(overruns: Sequence[Overrun], guards: Sequence[Num], limits: Limits = NO_LIMITS) -> bool:
    return not any(overrun_of(each.reach, each.scenario, guards, limits) for each in overruns)


def one_too_many(launch: Launch, overruns: Sequence[Overrun]) -> list[Compared]:
    """The fewest `<=` tests that end the overruns when they are made strict."""
    strict = {}
    for test in guards_of(launch, overruns):
        operator = getattr(test.expression, "operator", "")
        index, length = (test.left, test.right) if operator in ("<=", ">") else (test.right, test.left)
        # A test such as `0 < i` keeps out other threads than the one at the end.
        is_edge = any(each.value_of(index) == each.value_of(length) for each in overruns)
        if is_edge and all(
            each.kind is not Kind.COUNTER for each in length.free - {each.counter for each in launch.site.loops}
        ):
            strict[test] = less(index, length)
    if not strict or not is_cured(overruns, list(strict.values())):
        return []
    for test in list(strict):
        if is_cured(overruns, [guard for other, guard in strict.items() if other is not test]):
            del strict[test]
    return list(strict)


def bounds_for(
    launch: Launch, overruns: Sequence[Overrun], limits: Limits = NO_LIMITS, indices: list[ThreadIndex] | None = None
) -> list[Bound]:
    """Empty if no limit on the kernel's index variables, or on `indices`, ends the overruns."""
    if any(each.reach.target.region.space is Space.SHARED for each in overruns):
        return []
    indices = indices or thread_indices(launch)
    uses: dict[ThreadIndex, list[tuple[Overrun, Dimension]]] = {}
    for overrun in overruns:
        for dimension in dimensions_of(overrun.reach, indices, overrun.point):
            uses.setdefault(dimension.index, []).append((overrun, dimension))
    for shifted in (False, True):
        found = [each for index in indices if index in uses and (each := _bound(launch, index, uses[index], shifted))]
        bounds = [each for each in found if _is_needed(launch, each, limits) or _has_others_length(launch, each, found)]
        if bounds and is_cured(overruns, [each.condition for each in bounds], limits):
            return sorted(bounds, key=lambda each: each.index.variable.at.start)
    # The index may reach the access through a division, as in `row = i / width`.
    for index in indices:
        bound = _bound(launch, index, [], False, overruns)
        if bound and _is_needed(launch, bound, limits) and is_cured(overruns, [bound.condition], limits):
            return [bound]
    return []


def _has_others_length(launch: Launch, bound: Bound, bounds: list[Bound]) -> bool:
    """`x < height && y < width`: the test of one axis is too strict, and overruns nothing."""
    tested = [each.right for each in guards_of(launch, bound.overruns) if each.left == bound.index.value]
    is_right = any(same_value(each, bound.lengths[0]) for each in tested)
    return not is_right and any(same_value(each, other.lengths[0]) for each in tested for other in bounds)


def _bound(
    launch: Launch,
    index: ThreadIndex,
    uses: list[tuple[Overrun, Dimension]],
    shifted: bool,
    others: Sequence[Overrun] = (),
) -> Bound | None:
    overruns = [*(overrun for overrun, _ in uses), *others]
    sample = overruns[0]
    room: dict[int, Num] = {}
    for _, dimension in uses:
        if dimension.length is not None and (shifted or dimension.is_aligned):
            room.setdefault(sample.value_of(dimension.length) or 0, dimension.length)
    room.pop(0, None)
    is_global = index.axis is not None and index.value == global_index(launch, index.axis)
    coverage = coverage_of(launch.grid_sizes[index.axis]) if is_global and index.axis is not None else None
    meant = coverage and sample.value_of(coverage.length)
    if not room:
        return Bound(index, [coverage.length], overruns) if coverage and meant else None
    least = min(room)
    bound = Bound(index, [room[least]], overruns, is_shifted=shifted)
    if coverage and meant and meant <= least:
        bound.lengths.append(coverage.length)
    if shifted:
        bound.doubt = "the last threads read a neighbour that does not exist, and now do nothing at all"
    elif meant != least and _serves_a_longer_buffer(launch, index, least, sample):
        bound.doubt = "the kernel also uses a longer buffer, whose last elements the guard leaves out"
    return bound


def _serves_a_longer_buffer(launch: Launch, index: ThreadIndex, length: int, sample: Overrun) -> bool:
    """Whether the threads from `length` on have work to do: they write somewhere that exists."""
    stores = (each for each in launch.accesses if each.writes and each.targets[0].region.space is not Space.SHARED)
    reaches = [reach_of(each, launch) for each in stores]
    lengths = [[each.length for each in dimensions_of(reach, [index], sample.point)] for reach in reaches if reach]
    if len(lengths) == len(reaches) and all(
        each and each[0] and sample.value_of(each[0]) == length for each in lengths
    ):
        return False
    globals_ = (each for each in reaches_in(launch) if each.target.region.space is not Space.SHARED)
    found = (each for reach in globals_ for each in dimensions_of(reach, [index], sample.point))
    return any(each.is_aligned and each.length and (sample.value_of(each.length) or 0) > length for each in found)


def _is_needed(launch: Launch, bound: Bound, limits: Limits) -> bool:
    index = bound.index
    excess = index.value + ONE - bound.lengths[0]
    for overrun in bound.overruns:
        point = maximise(excess, overrun.reach.guards, overrun.scenario.values, limits)
        if point is not None and (Overrun(overrun.reach, overrun.scenario, point).value_of(excess) or 0) > 0:
            return True
    # An axis that happens to divide evenly is guarded too, if the grid is rounded up for other lengths.
    coverage = coverage_of(launch.grid_sizes[index.axis]) if index.axis is not None else None
    is_tested = any(index.value in (each.left, each.right) for each in guards_of(launch, bound.overruns))
    return coverage is not None and coverage.rounds_up and len(bound.lengths) > 1 and not is_tested
