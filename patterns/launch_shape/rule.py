"""A launch's grid and block do not cover the data, or cannot be launched."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir.nodes import Expr
from fixer.memory import origins
from fixer.memory.events import Launch, Run
from fixer.memory.numbering import misnumberings, short_strides
from fixer.memory.origins import settled
from fixer.memory.scenarios import MAX_THREADS
from fixer.rules.catalog import wants_advice
from fixer.rules.rule import Fault, Link, ParsedFile, Phase, Rule
from fixer.rules.wording import calls_to, kernel_name, quoted
from fixer.symbolic.numbers import ONE
from fixer.symbolic.operations import evaluate

from .coverage import shortfalls_of
from .parts import dropped_remainder
from .shapes import (
    AXES,
    MAX_BLOCK_DEPTH,
    MAX_GRID_HEIGHT,
    Flaw,
    Misshape,
    axis_origin,
    commas_in,
    product_of,
    refusal_of,
)

if TYPE_CHECKING:
    from fixer.repair.patch import Patch

_CAUSES = {
    Flaw.TRUNCATED: "the division that gives the number of blocks rounds down",
    Flaw.MIXED_AXES: "the grid's x and y are computed from each other's lengths",
    Flaw.TOO_FEW_BLOCKS: "the grid has too few blocks",
    Flaw.BLOCK_IGNORED: "the kernel's index leaves out `blockIdx`",
}


def _judge(run: Run) -> Iterator[Fault]:
    for launch in run.of(Launch):
        misshape = None if launch.site.is_repeat else commas_in(run, launch) or refusal_of(launch)
        if misshape is None and not launch.site.is_repeat and launch.frame is not None:
            if wrong := list(misnumberings(launch)):
                yield _misnumbered(run, Misshape(Flaw.MISNUMBERED, launch, wrong[0].scenario, misnumberings=wrong))
                continue
            if fault := _short_stride(launch) or dropped_remainder(run, launch):
                yield fault
                continue
            misshape = shortfalls_of(run, launch)
        if misshape is not None:
            in_block = misshape.flaw in (Flaw.SWAPPED, Flaw.TOO_MANY_THREADS)
            at = misshape.commas[0] if misshape.commas else launch.block if in_block else launch.grid
            yield Fault(
                at=at.expression.at,
                message=_message(misshape),
                trace=_trace(run, misshape, at.expression),
                # A guard must not be planned against a buffer whose size is about to change.
                subjects=[launch, *{each.targets[0].region for each in launch.accesses if misshape.shortfalls}],
                repair=partial(_repair, run, misshape),
            )


def _misnumbered(run: Run, misshape: Misshape) -> Fault:
    launch, first = misshape.launch, misshape.misnumberings[0]
    block = " by ".join(
        str(evaluate(each, first.scenario.values)) for each in launch.block_sizes if each and each != ONE
    )
    return Fault(
        at=first.expression.at,
        message=f"{quoted(first.expression)} does not give each thread on {AXES[first.axis]} its own element,"
        f" in blocks of {block}{first.scenario}",
        trace=[(launch.expression.at, f"{kernel_name(launch)} is launched here")],
        subjects=[launch],
        repair=partial(_repair, run, misshape),
    )


def _short_stride(launch: Launch) -> Fault | None:
    for step, axis, scenario in short_strides(launch):
        return Fault(
            at=step.at,
            message=f"the loop starts at the index in the whole grid, but steps by {quoted(settled(step))}{scenario},"
            " so several threads process each element",
            trace=[(launch.expression.at, f"{kernel_name(launch)} is launched here")],
            subjects=[launch],
            repair=partial(_repair_stride, launch, step, axis),
        )
    return None


def _repair_stride(launch: Launch, step: Expr, axis: int, patch: Patch) -> None:
    from .repair import stride_over_grid

    stride_over_grid(patch, launch, step, axis)


def _trace(run: Run, misshape: Misshape, reported: Expr) -> list[Link]:
    launch = misshape.launch
    if misshape.commas:
        return [(launch.expression.at, "it shapes this launch")]
    links = calls_to(launch)
    for shortfall in misshape.shortfalls[:1]:
        start = axis_origin(run, launch, launch.grid, shortfall.axis)
        computed = origins.chain(run, start)[-1].expression.at if start else reported.at
        links += [] if reported.at.holds(computed) else [(computed, "the number of blocks is computed here")]
        links += [(shortfall.access.at, "the last elements never get here")] if shortfall.access else []
    return links


def _message(misshape: Misshape) -> str:
    launch, scenario = misshape.launch, misshape.scenario
    if misshape.flaw is Flaw.COMMA:
        return f"{quoted(misshape.commas[0].expression)} is the comma operator, so only its last number is used"
    if misshape.flaw is Flaw.TOO_MANY_BLOCKS:
        return f"the grid has more than {MAX_GRID_HEIGHT} blocks on y or z, so the launch fails"
    if misshape.shortfalls:
        first = misshape.shortfalls[0]
        axis = f" on {AXES[first.axis]}" if any(launch.block_indices[1:]) or any(launch.thread_indices[1:]) else ""
        whole = evaluate(first.length, scenario.values)
        return f"the launch covers {first.covered} of {whole} elements{axis}{scenario}: {_CAUSES[misshape.flaw]}"
    threads = product_of(launch.block_sizes, scenario) or 0
    if misshape.flaw is Flaw.SWAPPED:
        return f"the grid and the block are swapped, which gives {threads} threads a block{scenario}"
    if threads <= MAX_THREADS:
        return f"the block has more than {MAX_BLOCK_DEPTH} threads on z, so the launch fails"
    return f"the block has {threads} threads{scenario}, over the limit of {MAX_THREADS}, so the launch fails"


def _repair(run: Run, misshape: Misshape, patch: Patch) -> None:
    from .repair import reshape

    reshape(patch, run, misshape)


def _judge_file(file: ParsedFile) -> Iterator[Fault]:
    if wants_advice(file.settings):
        from .advice import fragile_launches

        yield from fragile_launches(file)


RULE = Rule(
    group="bugs",
    phase=Phase.LAUNCH,
    summary="A launch's grid does not cover the data, or its block is too large",
    judge_run=_judge,
    judge_file=_judge_file,
    trigger=r"<<\s*<",
)
