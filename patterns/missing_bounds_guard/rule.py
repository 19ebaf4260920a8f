"""Some thread of a launch reads or writes outside a buffer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.memory.bounds import bounds_for, guards_of, one_too_many, rounded_unknowns
from fixer.memory.dimensions import looks_swapped, thread_symbols
from fixer.memory.events import Access, Launch, Run
from fixer.memory.numbering import misnumberings
from fixer.memory.reaches import Overrun, overrun_of, overruns_in
from fixer.memory.scenarios import PITCH, ROUND
from fixer.memory.values import PAGEABLE
from fixer.rules.catalog import wants_advice
from fixer.rules.rule import Fault, ParsedFile, Phase, Rule
from fixer.rules.wording import kernel_name, origin, quoted
from fixer.symbolic.operations import evaluate

from .rows import Misstep, missteps_in, spills_in

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def _judge(run: Run) -> Iterator[Fault]:
    reported = set()
    for launch in run.of(Launch):
        if launch.frame is None or launch.site.is_repeat or launch.frame.body.declaration in reported:
            continue
        if looks_swapped(launch) or any(misnumberings(launch)):
            continue
        if missteps := missteps_in(launch):
            reported.add(launch.frame.body.declaration)
            yield _misstep_fault(launch, missteps)
            continue
        found = overruns_in(launch, rounded_unknowns(launch))
        overruns = [each for each in found if each.reach.target.region.space not in PAGEABLE]
        overruns = [each for each in overruns if not each.scenario.guessed] or _from_the_tail(launch, overruns)
        spills = [] if overruns else spills_in(launch)
        if overruns or spills:
            reported.add(launch.frame.body.declaration)
            yield _fault(run, launch, overruns or spills, bool(spills))


def _misstep_fault(launch: Launch, missteps: list[Misstep]) -> Fault:
    first = missteps[0]
    rows, columns = (evaluate(each.right, first.scenario.values) for each in (first.row, first.column))
    return Fault(
        at=first.reach.event.expression.at,
        message=f"{quoted(first.reach.event.expression)} steps by {quoted(first.stride)} from row to row"
        f"{first.scenario}, but the buffer has {rows} rows of {columns}",
        trace=[*origin(first.reach.target.region), (launch.expression.at, f"{kernel_name(launch)} is launched here")],
        subjects=[launch, *(each.reach.target.region for each in missteps)],
        repair=partial(_repair_strides, launch, missteps),
    )


def _from_the_tail(launch: Launch, overruns: list[Overrun]) -> list[Overrun]:
    """For guessed lengths, those that a guard explains. The rest may need inputs that no user would combine."""
    if not overruns or one_too_many(launch, overruns):
        return overruns
    if _match_the_grid(launch, overruns):
        return overruns
    unknowns = rounded_unknowns(launch)
    kept = []
    for overrun in overruns:
        reach = overrun.reach
        even = reach.scenarios(reach.extent or reach.end, unknowns=unknowns, samples=ROUND)
        if not any(overrun_of(reach, each) for each in even):
            kept.append(overrun)
    return kept if 0 < len(kept) < len(overruns) and _match_the_grid(launch, kept) else []


def _match_the_grid(launch: Launch, overruns: list[Overrun]) -> bool:
    """Whether the grid was rounded up for the very lengths that the buffers have."""
    bounds = bounds_for(launch, overruns)
    return bool(bounds) and all(len(each.lengths) > 1 and not each.doubt for each in bounds)


def _fault(run: Run, launch: Launch, overruns: list[Overrun], in_rows: bool) -> Fault:
    first = min(overruns, key=lambda each: each.reach.event.expression.at.start)
    reach, access = first.reach, first.reach.event
    assert isinstance(access, Access) and reach.extent is not None
    size = first.value_of(reach.end - reach.start) or 1
    element, length = ((first.value_of(each) or 0) // size for each in (reach.start, reach.extent))
    own = thread_symbols(launch)
    tests = [each.expression for each in guards_of(launch, [first]) if each.outcome.free & own]
    cause = "its guard lets too much through" if tests else "nothing stops the surplus threads"
    if not reach.start.free & own:
        cause = "the buffer is too short for it"
    if any(each.name == PITCH for each in reach.extent.free):
        where = "past the end of its buffer"
    else:
        where = f"element {element} of {length}"
    if in_rows:
        where, cause = f"column {element} of {length}", "the surplus threads of one row land in the next"
    verb = "writes" if access.writes or in_rows else "reads"
    return Fault(
        at=access.expression.at,
        message=f"{quoted(access.expression)} {verb} {where}{first.scenario}: {cause}",
        trace=[
            *origin(reach.target.region),
            (launch.expression.at, f"{kernel_name(launch)} is launched here"),
            *((each.at, "this is the guard") for each in tests[:1]),
        ],
        subjects=[launch, *(each.reach.target.region for each in overruns)],
        repair=partial(_repair, run, launch, overruns),
    )


def _repair(run: Run, launch: Launch, overruns: list[Overrun], patch: Patch) -> None:
    from .repair import mend

    mend(patch, run, launch, overruns)


def _repair_strides(launch: Launch, missteps: list[Misstep], patch: Patch) -> None:
    from .repair import mend_strides

    mend_strides(patch, launch, missteps)


def _judge_file(file: ParsedFile) -> Iterator[Fault]:
    if wants_advice(file.settings):
        from .advice import inclusive_guards

        yield from inclusive_guards(file)


RULE = Rule(
    group="bugs",
    phase=Phase.LAUNCH,
    summary="A kernel's threads go past the end of a buffer",
    judge_run=_judge,
    judge_file=_judge_file,
    trigger=r"blockIdx",
)
