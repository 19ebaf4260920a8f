"""The ways in which a grid and a block can be wrong, and those that show without the kernel's code."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct

from fixer.ir import nodes
from fixer.memory import origins
from fixer.memory.dimensions import Coverage, coverage_of, looks_swapped
from fixer.memory.events import Launch, Operand, Run
from fixer.memory.numbering import Misnumbering
from fixer.memory.origins import Origin
from fixer.memory.reaches import overruns_in, reaches_in
from fixer.memory.scenarios import MAX_THREADS, Scenario, scenarios
from fixer.memory.values import Space
from fixer.symbolic.numbers import Num
from fixer.symbolic.operations import evaluate, same_value

AXES = "xyz"
MAX_BLOCK_DEPTH = 64
MAX_GRID_HEIGHT = 65_535
_LARGE = ((2000, 300, 70, 50, 22, 14), (1_000_000, 300, 70, 50, 22, 14))


class Flaw(Enum):
    COMMA = 1
    SWAPPED = 2
    TOO_MANY_THREADS = 3
    TOO_MANY_BLOCKS = 4
    TRUNCATED = 5
    MIXED_AXES = 6
    TOO_FEW_BLOCKS = 7
    BLOCK_IGNORED = 8
    MISNUMBERED = 9


class Shortfall(Struct):
    """On one axis, the threads end before the data does."""

    axis: int
    length: Num
    scenario: Scenario
    covered: int
    coverage: Coverage | None
    # One that the missing threads would make.
    access: nodes.Expr | None = None

    @property
    def is_truncated(self) -> bool:
        coverage = self.coverage
        return coverage is not None and not coverage.rounds_up and same_value(coverage.length, self.length)


class Misshape(Struct):
    flaw: Flaw
    launch: Launch
    scenario: Scenario = Scenario({}, [])
    shortfalls: list[Shortfall] = []
    commas: list[Origin] = []
    misnumberings: list[Misnumbering] = []


def axis_origin(run: Run, launch: Launch, operand: Operand, axis: int) -> Origin | None:
    call = launch.expression
    if isinstance(call, nodes.ExternalCall) and call.name == "cuLaunchKernel":
        return origins.origin_at(launch.site, call.arguments[axis + (1 if operand is launch.grid else 4)])
    return origins.member(run, origins.origin_at(launch.site, operand.expression), AXES[axis])


def commas_in(run: Run, launch: Launch) -> Misshape | None:
    commas = [each for operand in (launch.grid, launch.block) if (each := _comma(run, launch, operand))]
    return Misshape(Flaw.COMMA, launch, commas=commas) if commas else None


def _comma(run: Run, launch: Launch, operand: Operand) -> Origin | None:
    """`dim3 block = (16, 16)`."""
    sizes = launch.grid_sizes if operand is launch.grid else launch.block_sizes
    first = axis_origin(run, launch, operand, 0) if is_one(sizes[1]) else None
    expression = first and first.expression
    is_comma = isinstance(expression, nodes.Binary) and expression.operator == ","
    return first if is_comma and expression and not _assigns(expression) else None


def _assigns(expression: nodes.Expr) -> bool:
    return any(isinstance(each, nodes.Assign) for each in nodes.walk(expression))


def product_of(sizes: tuple[Num | None, ...], scenario: Scenario) -> int | None:
    total = 1
    for size in sizes:
        value = None if size is None else evaluate(size, scenario.values)
        if value is None:
            return None
        total *= value
    return total


def is_one(size: Num | None) -> bool:
    return size is not None and size.value == 1


def _needs_its_block_size(launch: Launch) -> bool:
    """Whether a swap does harm: the kernel overruns, or its shared array has an element for each of the grid's."""
    [blocks, *_], rounded = launch.grid_sizes, coverage_of(launch.block_sizes[0])
    arrays = (each.targets[0].region for each in launch.accesses if each.targets[0].region.space is Space.SHARED)
    lengths = (each.type.length for each in arrays if each.type.length is not None)
    is_sized = blocks is not None and any(same_value(each, blocks) for each in lengths)
    return rounded is not None and rounded.rounds_up and (is_sized or bool(overruns_in(launch)))


def refusal_of(launch: Launch) -> Misshape | None:
    """A launch that CUDA does not start. Of the inputs, only the length of the data is taken to be large."""
    block, grid = launch.block_sizes, launch.grid_sizes
    known = [each for each in block if each is not None]
    if all(each.value is not None for each in known) and (product_of(block, Scenario({}, [])) or 0) <= MAX_THREADS:
        if block[2] is not None and (block[2].value or 0) > MAX_BLOCK_DEPTH:
            return Misshape(Flaw.TOO_MANY_THREADS, launch)
        if any(each is not None and (each.value or 0) > MAX_GRID_HEIGHT for each in grid[1:]):
            return Misshape(Flaw.TOO_MANY_BLOCKS, launch)
        if looks_swapped(launch) and _needs_its_block_size(launch):
            return Misshape(Flaw.SWAPPED, launch)
        return None
    swapped = looks_swapped(launch)
    spans_data = all(map(is_one, grid)) and any(
        reach.extent is not None and reach.extent.exact_quotient(known[0]) for reach in reaches_in(launch) if known
    )
    # A kernel with shared memory is written for one block, and its input is then the number of threads.
    spans_data &= all(each.targets[0].region.space is not Space.SHARED for each in launch.accesses)
    is_unchecked = not any(fact.free & size.free for fact in launch.site.facts for size in known)
    for scenario in scenarios(launch.site, known, launch, samples=_LARGE):
        if (product_of(block, scenario) or 0) > MAX_THREADS:
            small_grid = (product_of(grid, scenario) or MAX_THREADS + 1) <= MAX_THREADS
            if swapped and small_grid:
                return Misshape(Flaw.SWAPPED, launch, scenario)
            if not scenario.guessed or (spans_data and is_unchecked):
                is_named_grid = "grid" in launch.block.expression.at.text.lower() or _is_count_of_blocks(launch)
                flaw = Flaw.SWAPPED if is_named_grid and small_grid else Flaw.TOO_MANY_THREADS
                return Misshape(flaw, launch, scenario)
    return None


def _is_count_of_blocks(launch: Launch) -> bool:
    """`<<<256, 4096>>>`: a usual block size in the grid's place, and no relation between the two."""
    grid = launch.grid_sizes[0]
    return grid is not None and coverage_of(grid) is None and grid.value in (32, 64, 128, 256, 512, 1024)
