"""Shrinks a block that has too many threads, and spreads its work over the grid."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.memory import origins
from fixer.memory.dimensions import coverage_of
from fixer.memory.events import Launch, Run
from fixer.memory.scenarios import MAX_THREADS
from fixer.preprocess.macros import Macro
from fixer.repair.kernel_code import builtin_uses, declares_shared_memory, device_nodes, needs_all_threads
from fixer.repair.kernel_lengths import host_speller, launches_of
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.source.file import Range
from fixer.symbolic.numbers import ONE, Num, Symbol
from fixer.symbolic.operations import same_value

from .grids import division_origins, rounded_up
from .shapes import AXES, axis_origin, is_one

_USUAL_SIDES = {1: 256, 2: 16, 3: 8}


def shrink_block(patch: Patch, run: Run, launch: Launch) -> None:
    axes = [axis for axis, size in enumerate(launch.block_sizes) if not is_one(size)]
    if all(map(is_one, launch.grid_sizes)):
        _split_single_block(patch, run, launch, axes)
        return
    for axis in axes:
        size, coverage = launch.block_sizes[axis], coverage_of(launch.grid_sizes[axis])
        strides = builtin_uses(device_nodes(run, launch), "gridDim", AXES[axis])
        if size is None or size.value is None or not (strides or (coverage and same_value(coverage.divisor, size))):
            raise NoFix(f"use at most {MAX_THREADS} threads a block, and compute the grid from the block's size")
        side = min(size.value, MAX_THREADS if len(axes) == 1 else 32 if len(axes) == 2 else 8)
        patch.replace(_literal_behind(run, launch, axis, size), str(side))
        if coverage is not None and (coverage.divisor != size or size.is_literal):
            trail = division_origins(run, launch, axis)
            length = host_speller(run, launch).number(coverage.length)
            link = [each for each in trail if each.frame is launch.site.frame][-1]
            patch.replace(link.expression.at, rounded_up(length, str(side)))
    if _assumes_block_size(run, launch):
        patch.doubt = "the kernel may depend on the old number of threads"


def _assumes_block_size(run: Run, launch: Launch) -> bool:
    values = {each.value for each in launch.block_sizes if each is not None and not is_one(each)}
    # A named constant shrinks with the block.
    literals = (
        each.constant for each in device_nodes(run, launch) if isinstance(each, nodes.Integer) and not each.name
    )
    return any(each is not None and each.value in values for each in literals)


def _literal_behind(run: Run, launch: Launch, axis: int, size: Num) -> Range:
    atom = size.atom
    if isinstance(atom, Symbol) and isinstance(atom.about, Macro) and atom.about.at is not None:
        at = atom.about.at
        text = run.model.program.sources.scan(at.path).code[at.start : at.end]
        if found := re.search(rf"\b{atom.value}\b", text):
            return Range(at.path, at.start + found.start(), at.start + found.end())
    start = axis_origin(run, launch, launch.block, axis)
    link = origins.chain(run, start)[-1] if start else None
    while link is not None and isinstance(picked := nodes.uncast(link.expression), nodes.Conditional):
        # The other arm serves other launches, and stays.
        arms = [each for each in (picked.then, picked.otherwise) if each.constant and same_value(each.constant, size)]
        link = origins.chain(run, origins.Origin(arms[0], link.frame))[-1] if arms else None
    last = link.expression if link else None
    if last is None or last.constant is None or (isinstance(last, nodes.Integer) and last.name):
        raise NoFix(f"use at most {MAX_THREADS} threads a block")
    return exact(last.at)


def _split_single_block(patch: Patch, run: Run, launch: Launch, axes: list[int]) -> None:
    """`<<<1, n>>>` becomes blocks of a usual size. The next round adds the guard, if the kernel has none."""
    shared, code = declares_shared_memory(run, launch), device_nodes(run, launch)
    if shared or needs_all_threads(run, launch) or not isinstance(launch.expression, nodes.Launch):
        raise NoFix(f"the kernel is written for one block, which holds at most {MAX_THREADS} threads")
    side, speller = str(_USUAL_SIDES[len(axes)]), host_speller(run, launch)
    counts, sides = [], []
    for axis in range(axes[-1] + 1):
        start = axis_origin(run, launch, launch.block, axis) if axis in axes else None
        is_here = start is not None and launch.expression.at.holds(start.expression.at)
        length = source(start.expression.at) if start and is_here else speller.number(launch.block_sizes[axis] or ONE)
        counts.append(rounded_up(length, side) if axis in axes else "1")
        sides.append(side if axis in axes else "1")
        if axis in axes and not builtin_uses(code, "blockIdx", AXES[axis]):
            globalise(patch, run, launch, axis)
    if builtin_uses(code, "blockDim") and not builtin_uses(code, "blockIdx"):
        raise NoFix("the kernel takes the block's size for the length; pass the length, and use several blocks")
    for operand, sizes in ((launch.grid, counts), (launch.block, sides)):
        text = sizes[0] if len(sizes) == 1 else f"dim3({', '.join(sizes)})"
        variable = nodes.variable_of(operand.expression)
        built = variable.initializer if variable is not None and len(variable.uses) == 1 else None
        if isinstance(built, nodes.Construct) and built.arguments and operand is launch.block and len(sizes) > 1:
            for argument, size in zip(built.arguments, sizes, strict=False):
                patch.replace(argument.at, size)
            patch.replace(launch.grid.expression.at, f"dim3({', '.join(counts)})")
        else:
            patch.replace(operand.expression.at, text)


def globalise(patch: Patch, run: Run, launch: Launch, axis: int) -> None:
    """Turn the kernel's one use of `threadIdx` into the index in the whole grid."""
    assert launch.frame is not None
    name, block = AXES[axis], launch.frame.body.block
    uses = [each for each in builtin_uses(nodes.walk(block), "threadIdx", name) if isinstance(each, nodes.Member)]
    everywhere = builtin_uses(device_nodes(run, launch), "threadIdx", name)
    whole = [each.initializer for each in launch.frame.body.variables if each.initializer in uses]
    if needs_all_threads(run, launch) or not uses or len(everywhere) != len(uses):
        raise NoFix(f"use `blockIdx.{name} * blockDim.{name} + threadIdx.{name}` as the index")
    index = f"blockIdx.{name} * blockDim.{name} + threadIdx.{name}"
    for use in uses:
        is_alone = use in whole or use.at.view.text[use.at.start - 1] + use.at.view.text[use.at.end] == "[]"
        patch.replace(use.at, index if is_alone else f"({index})")
    others = (each for each in launches_of(run, launch) if each.expression is not launch.expression)
    if any(not is_one(each.grid_sizes[axis]) and each.grid_sizes[axis] != launch.grid_sizes[axis] for each in others):
        patch.doubt = "another launch of the kernel has several blocks, which now work on different elements"
