"""CUDA memory that is never released."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory import lifetimes
from fixer.memory.cuda_api import RELEASERS
from fixer.memory.events import Allocate, Copy, Frame, Launch, Leak, Loss, Release, Run
from fixer.memory.teardown import Forgotten, ForgottenRows, forgotten, forgotten_rows, skips_destructor
from fixer.memory.values import Region, Space
from fixer.preprocess.scanning import words_of
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import origin, quoted
from fixer.symbolic.numbers import ZERO, Kind
from fixer.syntax.view import Span

from . import vectors

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    explained: set[Region] = set()
    for member in forgotten(run):
        explained.update(member.regions)
        yield Fault(
            at=member.made.at,
            message=f"`{member.frame.function.name}` does not release `{member.holder.name}`, which is allocated here",
            trace=[(member.frame.body.declaration.name_at, "the release is missing from this function")],
            subjects=member.regions,
            repair=partial(_repair_member, run, member),
        )
    for rows in forgotten_rows(run):
        explained.update(rows.regions)
        table = rows.of_table
        yield Fault(
            at=table.expression.at,
            message=f"this releases the table {quoted(table.operand.expression)}, but not the rows that it points to",
            trace=origin(rows.made.region),
            subjects=rows.regions,
            repair=partial(_repair_rows, run, rows),
        )
    for fault in vectors.judge(run):
        explained.update(each for each in fault.subjects if isinstance(each, Region))
        yield fault
    groups: dict[object, list[Leak]] = {}
    for leak in run.of(Leak):
        if leak.region not in explained and not leak.region.spoiled and _is_proven(leak) and not _is_hidden(run, leak):
            site = leak.site
            # One exit gets one fix, for all that it loses.
            key = (site.frame, site.statement, site.loops, leak.loss) if leak.loss is not Loss.OVERWRITE else leak
            groups.setdefault(key, []).append(leak)
    for leaks in groups.values():
        lost = {each.region for each in leaks}
        if proven := [each for each in leaks if not each.region.many or _all_lost(run, each.region, lost)]:
            yield _fault(run, proven)


def _all_lost(run: Run, region: Region, lost: set[Region]) -> bool:
    """Each pass over a loop makes a region for its allocations, and a table keeps only the last."""
    made = region.allocation
    assert made is not None
    outer = made.site.loops[0].frame if made.site.loops else None
    akin = [each for each in run.of(Allocate) if each.expression is made.expression and each.site.loops]
    regions = [each.region for each in akin if each.site.loops[0].frame is outer]
    return bool(regions) and all(each in lost and not lifetimes.releases_of(each) for each in regions)


def _is_proven(leak: Leak) -> bool:
    """The path that loses the memory must be one that allocated it."""
    made = leak.region.allocation
    assert made is not None
    verdicts = [leak.state.decide(fact) for fact in made.site.facts]
    is_released = bool(lifetimes.releases_of(leak.region))
    if leak.loss is Loss.EXIT:
        body = leak.site.frame.body.block
        return not is_released and leak.site.statement in (body, *body.statements[-1:])
    if _handles_library_error(leak.site.statement):
        return False
    if (
        leak.loss is Loss.OVERWRITE
        and _is_under_test(leak.site.statement)
        and made.site.statement.at == leak.site.statement.at
    ):
        # An allocation under a test, such as of a counter that is not known, may well run only once.
        return all(any(each.kind is not Kind.OPAQUE for each in fact.free) for fact in leak.site.facts)
    if leak.loss is Loss.RETURN and is_released:
        return all(verdicts)
    return False not in verdicts


def _is_under_test(statement: nodes.Statement) -> bool:
    return any(isinstance(each, nodes.If) and not each.at.uses for each in nodes.ancestors(statement))


def _handles_library_error(statement: nodes.Statement) -> bool:
    """Calls of CUDA's libraries are taken to succeed, as the runtime's are."""
    tests = (each.condition for each in nodes.ancestors(statement) if isinstance(each, nodes.If))
    return any(re.search(r"!=\s*\w+_SUCCESS|==\s*(?:cudaError|CUDA_ERROR)", each.at.text) for each in tests)


def _is_hidden(run: Run, leak: Leak) -> bool:
    """Whether a library object that is returned may hold it, or a lambda or a vague release may release it."""
    made, frame = leak.region.allocation, leak.site.frame
    assert made is not None
    names = {place.region.variable.name for place, _ in lifetimes.homes_of(leak.region) if place.region.variable}
    returned = leak.site.statement.value if isinstance(leak.site.statement, nodes.Return) else None
    if (
        returned is not None
        and returned.type.form in (Form.LIBRARY, Form.UNKNOWN)
        and not returned.type.key.startswith("cu")
        and names.intersection(words_of(returned.at.text))
    ):
        return True
    run_lambdas = {each.function for each in run.frames}
    for node in nodes.walk(frame.body.block):
        if isinstance(node, nodes.Lambda) and node.function not in run_lambdas and names & set(words_of(node.at.text)):
            return True
    later = [each for each in run.of(Release) if made.site.tick < each.site.tick < leak.site.tick]
    if made.site.frame is not frame and any(map(skips_destructor, later)):
        return True
    operands = (each.operand for each in later if each.api in RELEASERS and each.operand.value != ZERO)
    vague = [each for each in operands if all(target.region.space is Space.UNKNOWN for target in each.targets)]
    if any(names.intersection(words_of(each.expression.at.text)) for each in vague):
        return True
    holders = {place.region for place, _ in lifetimes.homes_of(leak.region)}
    # What unseen code can reach is soon forgotten, though an object that was stored there lives on.
    objects = (each for each in holders if each.space is Space.HEAP and not lifetimes.releases_of(each))
    if any(place.region.is_out_of_hand for each in objects for place, _ in lifetimes.homes_of(each)):
        return True
    return bool(vague) and (made.site.frame is not frame or any(each.source.region in holders for each in run.of(Copy)))


def _name(region: Region, frame: Frame) -> str:
    homes = sorted(lifetimes.homes_of(region), key=lambda home: home[1].site.frame is not frame)
    for place, event in homes:
        if isinstance(event, Allocate) and event.destination is not None:
            written = nodes.uncast(event.destination.expression)
            if isinstance(written, nodes.Address):
                return quoted(written.operand)
        if place.region.variable is not None and not place.path:
            return f"`{place.region.variable.name}`"
    return "the allocation"


def _fault(run: Run, leaks: list[Leak]) -> Fault:
    leak = leaks[0]
    statement, function = leak.site.statement, leak.site.frame.function
    names = ", ".join(dict.fromkeys(_name(each.region, leak.site.frame) for each in leaks))
    at: Span = statement.at
    if leak.loss is Loss.OVERWRITE:
        message = f"this overwrites the only pointer to {names}, without a release"
    elif isinstance(statement, nodes.Jump):
        message = f"this `{statement.target}` skips the release of {names}"
    elif isinstance(statement, nodes.Evaluate):
        message = f"this `throw` skips the release of {names}"
    elif leak.loss is Loss.ITERATION:
        at, message = _made_at(leak), f"each pass of the loop allocates {names} again, without a release"
    elif isinstance(statement, nodes.Return) and statement not in leak.site.frame.body.block.statements[-1:]:
        message = f"this return skips the release of {names}"
    else:
        at, message = _made_at(leak), f"`{function.name}` ends without releasing {names}"
    return Fault(
        at=at,
        message=message,
        trace=[link for each in leaks for link in origin(each.region)],
        subjects=[each.region for each in leaks],
        repair=partial(_repair, run, leaks),
        event=leak,
        is_advice=leak.loss is Loss.EXIT or (leak.loss is Loss.RETURN and _ends_the_work(run, leak)),
    )


def _made_at(leak: Leak) -> Span:
    """The allocation, as the function that loses it asks for it."""
    made = leak.region.allocation
    assert made is not None
    calls = (each.call for each, _ in made.site.chain() if each.caller is leak.site.frame)
    return (next(calls, None) or made.expression).at


def _ends_the_work(run: Run, leak: Leak) -> bool:
    """Whether the function stands in for `main`: it runs once, releases nothing, and no GPU work follows it."""
    frame = leak.site.frame
    if (
        not run.from_main
        or leak.site.loops
        or isinstance(leak.site.statement, nodes.Evaluate)
        or lifetimes.releases_of(leak.region)
    ):
        return False
    made = [
        each for each in run.of(Allocate) if each.region.space is leak.region.space and each.site.statement_in(frame)
    ]
    if any(lifetimes.releases_of(each.region) for each in made):
        return False
    later = (each for each in (*run.of(Allocate), *run.of(Launch)) if each.site.tick > leak.site.tick)
    is_work = (each for each in later if not isinstance(each, Allocate) or each.region.space is leak.region.space)
    runs_once = sum(each.body is frame.body for each in run.frames) == 1
    return runs_once and all(each.site.statement_in(frame) for each in is_work)


def _repair(run: Run, leaks: list[Leak], patch: Patch) -> None:
    from .repair import plan

    plan(run, leaks, patch)


def _repair_member(run: Run, member: Forgotten, patch: Patch) -> None:
    from .members import plan

    plan(run, member, patch)


def _repair_rows(run: Run, rows: ForgottenRows, patch: Patch) -> None:
    from .members import release_rows

    release_rows(run, rows, patch)


RULE = Rule(group="bugs", phase=Phase.LIFETIME, summary="CUDA memory is lost without being released", judge_run=judge)
