"""Makes a grid cover its data, and guards the kernel against the threads that this adds."""

from __future__ import annotations

import re
from functools import partial

from fixer.ir import nodes
from fixer.ir.nodes import Binary, Expr
from fixer.ir.types import Form
from fixer.memory import origins
from fixer.memory.bounds import comparisons_in
from fixer.memory.dimensions import coverage_of
from fixer.memory.events import Launch, Run
from fixer.memory.origins import Origin
from fixer.memory.reaches import overruns_in
from fixer.repair.checks import check_launch
from fixer.repair.guards import keep_inside
from fixer.repair.kernel_lengths import launches_of
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.plans import first_that_works
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_of
from fixer.rewrite import expressions
from fixer.rules.wording import kernel_name
from fixer.symbolic.numbers import ONE, Kind, Num, Symbol
from fixer.symbolic.operations import divide

from .shapes import AXES, Flaw, Misshape, Shortfall, axis_origin, is_one

_OWN_AXES = "compute the grid's x from the length that the kernel's x runs over, and y likewise"


def rounded_up(length: str, divisor: str) -> str:
    if divisor.isdigit():
        return f"({expressions.binary(length, '+', str(int(divisor) - 1))}) / {divisor}"
    total = expressions.binary(expressions.binary(length, "+", expressions.tight(divisor)), "-", "1")
    return expressions.binary(total, "/", divisor)


def _is_division(expression: Expr) -> bool:
    return isinstance(expression, Binary) and expression.operator in ("/", ">>")


def division_origins(run: Run, launch: Launch, axis: int) -> list[Origin]:
    start = axis_origin(run, launch, launch.grid, axis)
    trail = next(origins.trails(run, start, _is_division), None) if start else None
    if trail is None:
        raise NoFix("the division could not be found; round it up, as in `(n + block - 1) / block`")
    return trail


def cover(patch: Patch, run: Run, misshape: Misshape) -> None:
    launch = misshape.launch
    wanted = {each.axis: each for each in misshape.shortfalls}
    limits: dict[Symbol, Num] = {}
    if misshape.flaw is Flaw.MIXED_AXES:
        _swap_axes(patch, run, launch)
        for axis in (0, 1):
            own, other = (coverage_of(launch.grid_sizes[each]) for each in (axis, 1 - axis))
            if own and other and (block := launch.block_indices[axis]):
                limits[block] = divide(other.length + own.divisor - ONE, own.divisor)
    for axis, shortfall in () if limits else wanted.items():
        per_block = launch.block_sizes[axis] or ONE
        if shortfall.is_truncated and shortfall.coverage is not None:
            per_block = shortfall.coverage.divisor
            _round_up(patch, run, launch, axis)
        else:
            _recompute(patch, run, launch, shortfall)
        if block := launch.block_indices[axis]:
            limits[block] = divide(shortfall.length + per_block - ONE, per_block)
    is_guarded = _guard(patch, run, launch, misshape, limits)
    for sibling in _sharing_the_grid(run, misshape):
        pairs = zip(launch.block_indices, sibling.block_indices, strict=False)
        grown = {theirs: limits[ours] for ours, theirs in pairs if theirs and ours and ours in limits}
        if sibling.frame is None or not (_guard(patch, run, sibling, misshape, grown) or comparisons_in(sibling)):
            patch.doubt = f"{kernel_name(sibling)} has the same grid, and may need a guard too"
        check_launch(patch, spot_of(sibling.site))
    titles = {Flaw.TRUNCATED: "Round the grid up", Flaw.MIXED_AXES: "Give each axis of the grid its own length"}
    patch.title = titles.get(misshape.flaw, "Compute the grid from the length")
    patch.title += ", and guard the kernel" if is_guarded else ""


def _guard(patch: Patch, run: Run, launch: Launch, misshape: Misshape, limits: dict[Symbol, Num]) -> bool:
    unknowns = [each for each in misshape.scenario.guessed if each.kind is Kind.OPAQUE]
    # A buffer with an element for each block grows with the grid.
    overruns = [
        each for each in overruns_in(launch, unknowns, limits) if not _follows_grid(run, launch, each.reach.extent)
    ]
    if overruns:
        keep_inside(patch, run, launch, overruns, limits)
    return bool(overruns)


def _sharing_the_grid(run: Run, misshape: Misshape) -> list[Launch]:
    """A launch of each other kernel whose grid grows when the same division is rounded up."""
    launch = misshape.launch
    divisions = {
        (each.axis, division_origins(run, launch, each.axis)[-1].expression)
        for each in misshape.shortfalls
        if each.is_truncated
    }
    found: dict[object, Launch] = {}
    for other in run.of(Launch):
        for axis, division in divisions:
            is_equal = other.grid_sizes[axis] == launch.grid_sizes[axis] and other not in launches_of(run, launch)
            start = axis_origin(run, other, other.grid, axis) if is_equal else None
            if start and any(each[-1].expression is division for each in origins.trails(run, start, _is_division)):
                found.setdefault(other.kernel and other.kernel.definition, other)
    return list(found.values())


def _follows_grid(run: Run, launch: Launch, extent: Num | None) -> bool:
    for axis, blocks in enumerate(launch.grid_sizes):
        if extent is not None and blocks is not None and not blocks.is_literal and extent.exact_quotient(blocks):
            start = axis_origin(run, launch, launch.grid, axis)
            holders = (each.holder for each in origins.chain(run, start)) if start else ()
            is_member = launch.grid.expression.type.family == "dim3" and nodes.variable_of(launch.grid.expression)
            if any(each is not None and len(each.uses) > 1 for each in (*holders, is_member or None)):
                return True
    return False


def _round_up(patch: Patch, run: Run, launch: Launch, axis: int) -> None:
    trail = division_origins(run, launch, axis)
    link, division = trail[-1], nodes.uncast(trail[-1].expression)
    assert isinstance(division, Binary)
    if any(each.at.written is None for each in (division, division.left, division.right)):
        coverage = coverage_of(launch.grid_sizes[axis])
        link = next((each for each in reversed(trail) if each.expression.at.written), link)
        if coverage is None or link.statement is None:
            raise NoFix("the division is in a macro's body; round it up there")
        speller = Speller(run, link.frame, link.statement, launch.state)
        patch.replace(link.expression.at, rounded_up(speller.number(coverage.length), speller.number(coverage.divisor)))
        return
    calls = {each.call for each in run.frames if each.function is link.frame.function}
    if len(calls) > 1 and launch.site.statement_in(link.frame) is None and not _only_sizes_grids(run, calls):
        patch.doubt = f"`{link.frame.function.name}` is also used for other things than grids"
    divisor = source(division.right.at)
    if division.operator == ">>":
        divisor = str(1 << int(divisor)) if divisor.isdigit() else expressions.binary("1", "<<", divisor)
    outer = nodes.uncast(trail[-2].expression) if len(trail) > 1 else None
    is_rounded = isinstance(outer, nodes.ExternalCall) and outer.name.startswith(("ceil", "floor"))
    whole = trail[-2].expression if is_rounded else division
    length = source(division.left.at)
    if division.type.form is Form.FLOAT:
        length, divisor = (
            source(nodes.uncast(each).at).removesuffix("f").removesuffix(".0")
            for each in (division.left, division.right)
        )
    patch.replace(whole.at, rounded_up(length, divisor))


def _only_sizes_grids(run: Run, calls: set[Expr | None]) -> bool:
    starts = (axis_origin(run, launch, launch.grid, axis) for launch in run.of(Launch) for axis in range(3))
    return calls <= {nodes.uncast(link.expression) for start in starts if start for link in origins.chain(run, start)}


def _recompute(patch: Patch, run: Run, launch: Launch, shortfall: Shortfall) -> None:
    """In the variable that holds the number of blocks, if it serves this launch alone; else at the launch."""
    start = axis_origin(run, launch, launch.grid, shortfall.axis)
    if start is None:
        _add_axis(patch, run, launch, shortfall)
        return
    link = start
    for each in origins.chain(run, start)[1:]:
        if each.holder is None or each.frame is not start.frame or len(each.holder.uses) > 1 or not each.statement:
            break
        link = each
    grid = nodes.variable_of(launch.grid.expression)
    users = {each.expression for each in run.of(Launch) if nodes.variable_of(each.grid.expression) is grid}
    if grid is not None and len(users) > 1 and all(map(is_one, launch.grid_sizes[1:])):
        link = Origin(launch.grid.expression, launch.site.frame)
    elif grid is not None and len(users) > 1:
        patch.doubt = f"other launches use `{grid.name}` too"
    for place in (link, start):
        speller = place.statement and Speller(run, place.frame, place.statement, launch.state)
        threads = _threads_text(launch, shortfall.axis, speller) if speller else None
        if speller and threads and (length := speller.try_number(shortfall.length)):
            patch.replace(place.expression.at, rounded_up(length, threads))
            return
    raise NoFix("the length has no name where the grid is computed; compute the number of blocks from it")


def _add_axis(patch: Patch, run: Run, launch: Launch, shortfall: Shortfall) -> None:
    """`dim3 grid(columns)` for a kernel that also has rows."""
    built = origins.chain(run, origins.origin_at(launch.site, launch.grid.expression))[-1]
    grid, axis = built.expression, shortfall.axis
    is_written = isinstance(grid, nodes.Construct) and len(grid.arguments) == axis and grid.at != grid.arguments[0].at
    if not is_written or not isinstance(grid, nodes.Construct) or built.statement is None:
        raise NoFix(f"give the grid a number of blocks on {AXES[axis]}, as in `(n + block - 1) / block`")
    speller = Speller(run, built.frame, built.statement, launch.state)
    threads = _threads_text(launch, axis, speller) or speller.number(launch.block_sizes[axis] or ONE)
    patch.suffix(grid.arguments[-1].at, f", {rounded_up(speller.number(shortfall.length), threads)}")


def _threads_text(launch: Launch, axis: int, speller: Speller) -> str | None:
    threads = launch.block_sizes[axis] or ONE
    return speller.try_number(threads) or (str(threads.value) if threads.value else None)


def _swap_axes(patch: Patch, run: Run, launch: Launch) -> None:
    first, second = (axis_origin(run, launch, launch.grid, axis) for axis in (0, 1))
    coverages = [coverage_of(each) for each in launch.grid_sizes[:2]]
    if first is None or second is None or first.frame is not second.frame or not all(coverages):
        raise NoFix(_OWN_AXES)
    plans = [partial(each, run, launch, first, second) for each in (_respell_axes, _trade_lengths)]
    first_that_works(patch, plans)


def _trade_lengths(run: Run, launch: Launch, first: Origin, second: Origin, patch: Patch) -> None:
    """In a helper that has returned, the lengths are known by their places: `div_up(rows, 16), div_up(columns, 8)`."""
    calls = [nodes.uncast(each.expression) for each in (first, second)]
    lengths = []
    for each in calls:
        while isinstance(each, (nodes.Call, Binary)):
            each = nodes.uncast(
                each.left if isinstance(each, Binary) else next(iter(each.arguments), launch.expression)
            )
        lengths.append(each)
    shapes = {re.sub(r"[\w.]+", "", each.at.text) for each in calls}
    callers = {each.call for each in run.frames if each.function is first.frame.function}
    if len(shapes) > 1 or not all(isinstance(each, (nodes.Name, nodes.Member)) for each in lengths):
        raise NoFix(_OWN_AXES)
    if len(callers) > 1:
        patch.doubt = f"other launches use `{first.frame.function.name}` too"
    for one, other in (lengths, lengths[::-1]):
        patch.replace(one.at, source(other.at))


def _respell_axes(run: Run, launch: Launch, first: Origin, second: Origin, patch: Patch) -> None:
    coverages = [coverage_of(each) for each in launch.grid_sizes[:2]]
    for axis, start in enumerate((first, second)):
        own, other = coverages[axis], coverages[1 - axis]
        link = [each for each in origins.chain(run, start) if each.frame is start.frame and each.statement][-1]
        assert own is not None and other is not None and link.statement is not None
        speller = Speller(run, link.frame, link.statement, launch.state)
        written = exact(link.expression.at)
        text = patch.file(written.path).text[written.start : written.end]
        old, new = speller.number(own.length), speller.number(other.length)
        mended, count = re.subn(rf"(?<![\w.>]){re.escape(old)}(?![\w.])", expressions.tight(new), text)
        if count and own.rounds_up:
            patch.replace(written, mended)
        else:
            patch.replace(written, rounded_up(new, speller.number(own.divisor)))
