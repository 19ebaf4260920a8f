"""The host touches memory that a stream may still be using."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.nodes import Statement
from fixer.memory import streams
from fixer.memory.events import Frame, Launch, Race, Run
from fixer.repair.spots import common_frame, siblings
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import kernel_name, origin, quoted
from fixer.symbolic.numbers import Kind, Num

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    if run.expects_coherent_memory:
        return
    groups: dict[tuple[Frame, Statement, bool], list[Race]] = {}
    for race in run.of(Race):
        is_fault = _follows(race) and not (race.region.spoiled or _polls(race))
        place = _place_to_wait(race) if is_fault else None
        if place is None:
            continue
        # A wait that is already planned between the work and this access covers it too.
        covered = any(
            race.work.site.tick < other.site.tick and streams.identity(other.stream) is streams.identity(race.stream)
            for key, races in groups.items()
            if key != place
            for other in races
        )
        if not covered:
            groups.setdefault(place, []).append(race)
    for (frame, statement, behind), races in groups.items():
        yield _fault(run, frame, statement, behind, races)


def _follows(race: Race) -> bool:
    """Where the work runs under a condition, no test of its own may stand ahead of the access."""
    started, touched = (set(each.site.facts) for each in (race.work, race))

    def are_tests(facts: set[Num]) -> bool:
        return any(all(symbol.kind is not Kind.COUNTER for symbol in each.free) for each in facts)

    return not (are_tests(started - touched) and are_tests(touched - started))


def _polls(race: Race) -> bool:
    """A `volatile` access waits for the device by watching the memory."""
    variable = nodes.variable_of(nodes.root_of(race.expression))
    return "volatile" in race.expression.at.text + (variable.declaration.text if variable else "")


def _place_to_wait(race: Race) -> tuple[Frame, Statement, bool] | None:
    """Ahead of the outermost statement that holds the access and not the work; else behind the work's."""
    frame = common_frame(race.work.site, race.site)
    work, access = (each.statement_in(frame) for each in (race.work.site, race.site))
    if work is None or access is None:
        return None
    pair = siblings(work, access)
    if pair is None or pair[0] is pair[1]:
        return frame, work, True
    return (frame, pair[1], False) if pair[0].at.start < pair[1].at.start else (frame, pair[0], True)


def _fault(run: Run, frame: Frame, statement: Statement, behind: bool, races: list[Race]) -> Fault:
    race = races[0]
    calls = [each.call for each, _ in race.site.chain() if each.caller is frame and each.call is not None]
    worker = kernel_name(race.work) if isinstance(race.work, Launch) else "an asynchronous copy"
    verb, activity = ("writes", "using") if race.access.writes else ("reads", "writing")
    return Fault(
        at=(calls[0] if calls else race.expression).at,
        message=f"the host {verb} {quoted(race.expression)} while {worker} may still be {activity} that memory",
        trace=[
            *origin(race.region),
            (race.work.expression.at, "this returns before its work is done"),
            *([(race.expression.at, f"the host {verb} it here")] if calls else []),
        ],
        subjects=[each.region for each in races],
        repair=partial(_repair, run, frame, statement, behind, races),
        event=race,
    )


def _repair(run: Run, frame: Frame, statement: Statement, behind: bool, races: list[Race], patch: Patch) -> None:
    from .repair import plan

    plan(run, frame, statement, behind, races, patch)


RULE = Rule(
    group="bugs",
    phase=Phase.LIFETIME,
    summary="The host touches managed or pinned memory before its stream is waited for",
    judge_run=judge,
)
