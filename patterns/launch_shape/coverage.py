"""Finds the axes on which a launch has fewer threads than its kernel has elements."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from fixer.ir import nodes
from fixer.memory import origins
from fixer.memory.bounds import comparisons_in
from fixer.memory.dimensions import Coverage, coverage_of, dimensions_of, global_index, thread_indices
from fixer.memory.events import Access, Copy, Launch, Run
from fixer.memory.reaches import Reach, reaches_in
from fixer.memory.scenarios import Scenario, scenarios
from fixer.memory.values import Space
from fixer.symbolic.numbers import ONE, Kind, Num, Operation, Symbol, literal, of
from fixer.symbolic.operations import divide, evaluate, same_value

from .shapes import AXES, Flaw, Misshape, Shortfall, axis_origin


def shortfalls_of(run: Run, launch: Launch) -> Misshape | None:
    shortfalls = [each for axis in range(3) if (each := _shortfall(run, launch, axis))]
    if not shortfalls or _is_warm_up(run, launch):
        return None
    first = shortfalls[0]
    if first.covered == 0 or all(each.is_truncated for each in shortfalls):
        flaw = Flaw.TRUNCATED if first.is_truncated else Flaw.TOO_FEW_BLOCKS
    elif not _uses_block_index(launch, first.axis):
        flaw = Flaw.BLOCK_IGNORED
    else:
        flaw = Flaw.MIXED_AXES if _has_mixed_axes(launch, first) else Flaw.TOO_FEW_BLOCKS
    return Misshape(flaw, launch, first.scenario, shortfalls)


def _is_warm_up(run: Run, launch: Launch) -> bool:
    """Whether what it works on in place is uploaded afresh for the next launch, with nothing fetched."""
    later = (each for each in run.events if each.site.tick > launch.site.tick)
    copies = [each for each in takewhile(lambda each: type(each) is not Launch, later) if type(each) is Copy]
    written = {each.targets[0].region for each in launch.accesses if each.writes}
    is_uploaded = any(each.to_device and each.destination.region in written for each in copies)
    return is_uploaded and not launch.site.loops and not any(each.from_device is not False for each in copies)


def _uses_block_index(launch: Launch, axis: int) -> bool:
    if launch.block_indices[axis] is None:
        return launch.frame is not None and f"blockIdx.{AXES[axis]}" in launch.frame.body.block.at.text
    return any(launch.block_indices[axis] in each.start.free for each in reaches_in(launch))


def _has_mixed_axes(launch: Launch, shortfall: Shortfall) -> bool:
    other = coverage_of(launch.grid_sizes[1 - shortfall.axis]) if shortfall.axis < 2 else None
    return shortfall.coverage is not None and other is not None and same_value(other.length, shortfall.length)


def _shortfall(run: Run, launch: Launch, axis: int) -> Shortfall | None:
    blocks, threads, thread = launch.grid_sizes[axis], launch.block_sizes[axis], launch.thread_indices[axis]
    if blocks is None or threads is None or (thread is None and launch.block_indices[axis] is None):
        return None
    coverage = coverage_of(blocks)
    if coverage is None and (blocks.value is None or threads.value is None):
        return None
    if coverage is None and blocks.value is not None:
        coverage = _folded_division(run, launch, axis)
    for length in _lengths(launch, axis, coverage):
        shortfall = _uncovered(run, launch, axis, length, coverage)
        if shortfall is not None and not _is_finished_elsewhere(run, launch, shortfall):
            return shortfall
    return None


def _folded_division(run: Run, launch: Launch, axis: int) -> Coverage | None:
    """`1000 / 256`, whose value has kept no trace of the division."""
    start, blocks = axis_origin(run, launch, launch.grid, axis), launch.grid_sizes[axis]
    last = nodes.uncast(origins.chain(run, start)[-1].expression) if start else None
    if isinstance(last, nodes.Binary) and last.operator == "/" and last.left.constant and last.right.constant:
        rounds_up = isinstance(last.left, nodes.Binary) and last.left.operator in "+-"
        if blocks is not None and last.constant is not None and not rounds_up:
            return Coverage(last.left.constant, last.right.constant, False)
    return None


def _lengths(launch: Launch, axis: int, coverage: Coverage | None) -> Iterator[Num]:
    """What the threads of an axis may be meant to cover: what the grid divides, and what the kernel tests."""
    if coverage is not None and not coverage.rounds_up:
        yield coverage.length
    whole = global_index(launch, axis)
    is_partial = coverage.rounds_up if coverage else not _uses_block_index(launch, axis)
    thread = launch.thread_indices[axis]
    own = [whole, of(thread)] if is_partial and thread else [whole]
    for test in comparisons_in(launch):
        is_upper = getattr(test.expression, "operator", "") in ("<", ">=")
        if is_upper and test.left in own and not any(each.kind is Kind.COUNTER for each in test.right.free):
            is_covered = coverage is not None and coverage.rounds_up and same_value(coverage.length, test.right)
            if not (
                is_covered and test.left == whole and coverage and same_value(coverage.divisor, _block(launch, axis))
            ):
                yield test.right


def _block(launch: Launch, axis: int) -> Num:
    return launch.block_sizes[axis] or ONE


def _uncovered(run: Run, launch: Launch, axis: int, length: Num, coverage: Coverage | None) -> Shortfall | None:
    """Proven where a buffer has exactly that length on the axis, and the kernel reaches it by the index alone."""
    blocks, reaches = launch.grid_sizes[axis] or ONE, reaches_in(launch)
    is_quotient = coverage is not None and not coverage.rounds_up and length == coverage.length
    per_block = coverage.divisor if coverage and is_quotient else _block(launch, axis)
    spread = _uses_block_index(launch, axis)
    if not spread and not _is_made_for(blocks, per_block, length, coverage):
        return None
    reached = blocks * per_block if spread else per_block
    in_ceil = is_quotient and _is_in_ceil(run, launch, axis)
    unknowns = [each for each in length.free | per_block.free if each.kind is Kind.OPAQUE] if in_ceil else []
    for scenario in scenarios(launch.site, (length, reached), launch, unknowns):
        wanted, covered = evaluate(length, scenario.values), evaluate(reached, scenario.values)
        related = coverage is not None and same_value(coverage.length, length)
        if wanted is None or covered is None or not 0 <= covered < wanted:
            continue
        shortfall = Shortfall(axis, length, scenario, covered, coverage)
        if scenario.guessed and not related and not _has_mixed_axes(launch, shortfall):
            continue
        sized = [each for each in reaches if _spans(each, shortfall, per_block)]
        finished = {each.target.region for each in reaches if sized and _reaches_the_end(each, scenario)}
        sized = [] if any(_writes(each) and each.target.region in finished for each in sized) else sized
        sized = [each for each in sized if each.target.region not in finished]
        if sized and not _may_go_farther(launch, sized, axis):
            shortfall.access = sized[0].event.expression
            return shortfall
    return None


def _is_made_for(blocks: Num, threads: Num, length: Num, coverage: Coverage | None) -> bool:
    """Whether the grid has just enough blocks for the length."""
    if coverage is not None:
        return coverage.rounds_up and same_value(coverage.length, length)
    return bool(threads.value and length.value and blocks.value == -(-length.value // threads.value))


def _writes(reach: Reach) -> bool:
    return isinstance(reach.event, Access) and reach.event.writes


def _reaches_the_end(reach: Reach, scenario: Scenario) -> bool:
    """Exactly the end: a kernel without a guard on another axis goes past it by accident."""
    size = evaluate(reach.extent, scenario.values) if reach.extent and reach.start.value is None else None
    return size is not None and reach.farthest(scenario.values) == size


def _is_in_ceil(run: Run, launch: Launch, axis: int) -> bool:
    start = axis_origin(run, launch, launch.grid, axis)
    links = origins.chain(run, start) if start else []
    return any(getattr(nodes.uncast(each.expression), "name", "").startswith("ceil") for each in links)


def _spans(reach: Reach, shortfall: Shortfall, per_block: Num) -> bool:
    """Whether each block of the axis has its own `per_block` of the buffer's `length` elements."""
    launch, axis, values = reach.launch, shortfall.axis, shortfall.scenario.values
    assert launch is not None
    if reach.target.region.space is Space.SHARED:
        return False
    block, thread = launch.block_indices[axis], launch.thread_indices[axis]
    point = {each: 0 if each.kind is Kind.COUNTER else 1000 for each in reach.end.free} | values
    if reach.extent is not None:
        point = dict.fromkeys(reach.extent.free, 1000) | point
    for each in dimensions_of(reach, thread_indices(launch), point):
        if each.index.axis == axis and each.is_aligned:
            is_whole = each.index.value == global_index(launch, axis) or block not in reach.start.free
            if is_whole and same_value(per_block, _block(launch, axis)):
                # The length of a buffer of unknown size, or of several planes, is vouched for by the kernel's own test.
                is_tested = any(test.right == shortfall.length for test in comparisons_in(launch))
                if each.length is None or (is_tested and shortfall.is_truncated):
                    return is_tested
                return same_value(each.length, shortfall.length)
    parts = reach.start.split(block) if block and thread in reach.start.free else None
    if parts is None or reach.extent is None or not parts[0].terms:
        return False
    return same_value(parts[0] * shortfall.length, reach.extent * per_block)


def _may_go_farther(launch: Launch, sized: list[Reach], axis: int) -> bool:
    """Whether some thread may make up for the missing ones: by a stride over the grid, or by doing the rest."""
    assert launch.frame is not None
    bodies = {launch.frame.body, *(each.site.frame.body for each in launch.events)}
    if any(f"gridDim.{AXES[axis]}" in each.block.at.text or "this_grid" in each.block.at.text for each in bodies):
        return True
    regions = {each.target.region for each in sized}
    own = launch.block_indices[axis], launch.thread_indices[axis]
    for access in launch.accesses:
        offset = access.targets[0].offset
        is_elsewhere = offset is None or (offset.value is None and offset.free.isdisjoint(own))
        if access.targets[0].region in regions and access.writes and is_elsewhere:
            return True
    loops = {each for reach in sized for each in reach.event.site.loops if each.frame.on_device}
    return any(_walks_the_axis(each.counter, reach, launch, axis) for each in loops for reach in sized)


def _walks_the_axis(counter: Symbol, reach: Reach, launch: Launch, axis: int) -> bool:
    """Whether a loop takes a thread from its own element to others of the same axis, beyond its block's share."""
    tests = (each.left for each in comparisons_in(launch))
    is_in_index = any(counter in each.free and launch.thread_indices[axis] in each.free for each in tests)
    coverage = coverage_of(launch.grid_sizes[axis])
    has_share = coverage is not None and not same_value(coverage.divisor, _block(launch, axis))
    return counter in reach.start.free and is_in_index and not has_share


def _is_finished_elsewhere(run: Run, launch: Launch, shortfall: Shortfall) -> bool:
    """Whether other code starts where this launch ends, or knows the remainder."""
    regions = {each.target.region for each in reaches_in(launch)}
    coverage, covered = shortfall.coverage, shortfall.covered
    marks: set[object] = set()
    if coverage is not None and not coverage.rounds_up:
        marks = {divide(coverage.length, coverage.divisor).atom}

    def tells(number: Num | None) -> bool:
        if number is None or coverage is None:
            return False
        for atom in number.atoms():
            if isinstance(atom, Operation) and atom.operator == "%" and atom.operands[0] == coverage.length:
                return True
        return any(atom in marks for term in number.terms for atom in term) and number.atom is None

    for event in run.events:
        if isinstance(event, Launch):
            offsets = [each.offset for argument in event.arguments for each in argument.targets]
            numbers = [*offsets, *(each.number for each in event.arguments), *event.block_sizes]
            if event is launch:
                numbers = [each.number for each in event.arguments]
            elif event.expression is launch.expression and event.site.frame is launch.site.frame:
                continue
            shares = any(each.region in regions for argument in event.arguments for each in argument.targets)
            # A warm-up, or a first part: the same kernel is launched on the same buffer with a grid of its own.
            is_rerun = event.kernel is launch.kernel and event.grid_sizes != launch.grid_sizes
            if shares and is_rerun and not shortfall.is_truncated and coverage is None:
                return True
            starts_there = event is not launch and covered > 0 and _starts_at(event, covered, shortfall)
            if shares and (starts_there or any(map(tells, numbers))):
                return True
        elif isinstance(event, (Access, Copy)) and event.site.tick > launch.site.tick:
            targets = event.targets if isinstance(event, Access) else event.destination.targets
            if any(tells(each.offset) for each in targets) or (isinstance(event, Copy) and _is_prefix(event, covered)):
                return True
    return bool(launch.site.loops) and coverage is None and _moves_with_the_loop(launch)


def _starts_at(launch: Launch, covered: int, shortfall: Shortfall) -> bool:
    for reach in reaches_in(launch):
        point = dict.fromkeys(reach.start.free, 0) | shortfall.scenario.values
        start, size = evaluate(reach.start, point), evaluate(reach.end - reach.start, point)
        if start is not None and size and start // size == covered:
            return True
    return False


def _is_prefix(copy: Copy, covered: int) -> bool:
    """Whether the host takes back just what was computed."""
    region, size = copy.source.region, copy.size.number
    each = region.type.element.byte_size if region else None
    return bool(copy.from_device and size and each and covered and same_value(size, literal(covered * each)))


def _moves_with_the_loop(launch: Launch) -> bool:
    counters = {each.counter for each in launch.site.loops}
    return any(each.start.free & counters for each in reaches_in(launch))
