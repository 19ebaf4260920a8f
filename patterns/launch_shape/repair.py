"""Chooses the repair for a misshapen launch, and makes those that need no new grid or block size."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.nodes import Binary, Expr
from fixer.memory import origins
from fixer.memory.bounds import comparisons_in
from fixer.memory.chunking import Chunking
from fixer.memory.dimensions import looks_swapped
from fixer.memory.events import Copy, Fill, Launch, Operand, Run
from fixer.memory.numbering import Misnumbering
from fixer.memory.origins import Origin
from fixer.preprocess.macros import Macro
from fixer.repair.checks import check_launch
from fixer.repair.chunks import declare_length
from fixer.repair.kernel_code import declares_shared_memory
from fixer.repair.macros import are_all_uses
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_of
from fixer.rewrite import expressions
from fixer.rules.wording import kernel_name
from fixer.source.file import Range

from .blocks import globalise, shrink_block
from .grids import cover, rounded_up
from .shapes import AXES, Flaw, Misshape

_SIZE = r"((?:->|[\w.*&]|\([^()\n]*\))+)"
_SHAPE = rf"<<<\s*{_SIZE}\s*,\s*{_SIZE}\s*(?:,|>>>)"


def reshape(patch: Patch, run: Run, misshape: Misshape) -> None:
    launch, flaw = misshape.launch, misshape.flaw
    if flaw is Flaw.COMMA:
        for each in misshape.commas:
            _construct(patch, each)
        patch.title = "Construct the dim3 from all its numbers"
    elif flaw is Flaw.SWAPPED:
        _swap(patch, run, launch)
        patch.title = "Give the grid first, then the block"
        if not looks_swapped(launch) and declares_shared_memory(run, launch):
            patch.doubt = "the block may be too large instead"
    elif flaw is Flaw.TOO_MANY_THREADS:
        shrink_block(patch, run, launch)
        patch.title = "Use smaller blocks"
    elif flaw is Flaw.TOO_MANY_BLOCKS:
        raise NoFix("put the longest axis on x, or cap the grid and let the kernel stride over it")
    elif flaw is Flaw.BLOCK_IGNORED:
        globalise(patch, run, launch, misshape.shortfalls[0].axis)
        patch.title = "Add the block's offset to the index"
    elif flaw is Flaw.MISNUMBERED:
        for wrong in misshape.misnumberings:
            _renumber(patch, wrong)
    else:
        cover(patch, run, misshape)
    check_launch(patch, spot_of(launch.site))


def _construct(patch: Patch, origin: Origin) -> None:
    written = exact(origin.expression.at)
    ahead = patch.scan(written.path).code[: written.start + 1]
    opening = re.search(r"(\bdim3\s+\w+)?(\s*=\s*)?\(\s*\S?$", ahead[-200:])
    if opening is None:
        raise NoFix("write `dim3(x, y)`")
    base = len(ahead) - len(ahead[-200:])
    if opening[1] and opening[2]:
        patch.replace(Range(written.path, base + opening.start(2), base + opening.end(2)), "")
    elif opening[1] or (not opening[2] and re.search(r"[\w>]\s*$", ahead[: base + opening.start()])):
        raise NoFix("write `dim3(x, y)`, with one pair of parentheses")
    else:
        at = base + opening.start() + opening[0].index("(")
        patch.replace(Range(written.path, at, at), "dim3")


def _renumber(patch: Patch, wrong: Misnumbering) -> None:
    """In the user's own order, if only a name is wrong."""
    block, size, thread = (f"{name}.{AXES[wrong.axis]}" for name in ("blockIdx", "blockDim", "threadIdx"))
    names = [block if "blockIdx" in e.at.text else thread if "threadIdx" in e.at.text else size for e in wrong.parts]
    products = (each for each in nodes.walk(wrong.expression) if isinstance(each, Binary) and each.operator == "*")
    factors = [name for each in products for name, e in zip(names, wrong.parts, strict=True) if each.at.holds(e.at)]
    if sorted(factors) == [size, block]:
        for part, name in zip(wrong.parts, names, strict=True):
            patch.replace(part.at, name)
    else:
        patch.replace(nodes.uncast(wrong.expression).at, f"{block} * {size} + {thread}")
    patch.title = "Number the threads across the grid"


def stride_over_grid(patch: Patch, launch: Launch, step: Expr, axis: int) -> None:
    variable = nodes.variable_of(step)
    written = origins.settled(step) if variable is not None and len(variable.uses) == 1 else step
    patch.replace(written.at, f"blockDim.{AXES[axis]} * gridDim.{AXES[axis]}")
    patch.title = "Step by the size of the whole grid"
    check_launch(patch, spot_of(launch.site))


def cover_remainder(patch: Patch, run: Run, launch: Launch, given: Operand, chunking: Chunking) -> None:
    """The parts grow by one, and the last one gets what is left."""
    division = nodes.uncast(origins.chain(run, origins.origin_at(launch.site, given.expression))[-1].expression)
    if not isinstance(division, Binary) or division.operator != "/" or division is given.expression:
        raise NoFix("let the last part take the remainder")
    patch.replace(division.at, rounded_up(source(division.left.at), source(division.right.at)))
    events = [e for e in run.events if isinstance(e, (Launch, Copy, Fill)) and chunking.loop in e.site.loops]
    name = declare_length(patch, run, events[0], chunking)
    for event in events:
        if event.site.frame is not launch.site.frame:
            raise NoFix("a function that the loop calls works on the parts too; give it the length of each")
        for operand in event.arguments if isinstance(event, Launch) else [event.size]:
            unit = operand.number and operand.number.exact_quotient(chunking.length)
            if unit and chunking.loop.counter not in unit.free:
                speller = Speller(run, event.site.frame, event.site.statement, event.state)
                patch.replace(operand.expression.at, expressions.product(name, speller.number(unit)))
        if isinstance(event, Launch):
            check_launch(patch, spot_of(event.site))
            if not any(each.right == chunking.length for each in comparisons_in(event)):
                patch.doubt = f"{kernel_name(event)} may need a guard for the shorter last part"
    patch.title = "Round the parts up, and give the last one what is left"


def _swap(patch: Patch, run: Run, launch: Launch) -> None:
    first, second = launch.grid.expression, launch.block.expression
    macro = _macro_with_shape(launch)
    at = macro.at if macro else None
    shape = re.compile(_SHAPE).search(patch.scan(at.path).code, at.start, at.end) if at else None
    if macro and at and shape:
        patch.replace(Range(at.path, *shape.span(1)), shape[2])
        patch.replace(Range(at.path, *shape.span(2)), shape[1])
        swapped = (each for each in run.of(Launch) if _macro_with_shape(each) is macro and looks_swapped(each))
        if not are_all_uses(patch, macro, {each.grid.expression.at.around for each in swapped}):
            patch.doubt = f"other uses of `{macro.name}` may need the order that it has"
        elif re.search(r"(?i)grid|blocks", shape[1]):
            patch.doubt = f"`{macro.name}` names the grid first, so the values may be swapped where they are set"
    else:
        patch.replace(first.at, source(second.at))
        patch.replace(second.at, source(first.at))


def _macro_with_shape(launch: Launch) -> Macro | None:
    """The macro in whose body the grid is written, if that body has just this launch."""
    macro = launch.grid.expression.at.macro
    return macro if macro and macro.body.count("<<<") == 1 else None
