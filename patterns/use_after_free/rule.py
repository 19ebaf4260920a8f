"""Memory that is used after it was released."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.memory import lifetimes
from fixer.memory.events import Copy, Event, Launch, NullUse, Release, Run, StaleUse
from fixer.memory.values import Region
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import calls_to, origin, quoted
from fixer.symbolic.numbers import ZERO

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def _null_uses(run: Run) -> Iterator[StaleUse]:
    """Copies and kernels that are given a pointer which was released, and then set to null."""
    events: list[Copy | Launch] = [*run.of(Copy), *run.of(Launch)]
    for event in events:
        if isinstance(event, Copy):
            operands = [event.destination, event.source] if event.size.value != ZERO else []
        else:
            operands = event.arguments if any(isinstance(each, NullUse) for each in event.events) else []
        for operand in (each for each in operands if each.value == ZERO and each.expression.type.is_address):
            text = nodes.uncast(operand.expression).at.text
            for release in reversed(run.of(Release)):
                passed = (nodes.uncast(each).at.text for _, each in lifetimes.as_passed(release))
                region, frames = release.operand.region, [frame for frame, _ in release.site.chain()]
                if (
                    region
                    and event.site.frame in frames
                    and event.state.release_of(region) is release
                    and text in passed
                ):
                    if not event.site.facts or set(event.site.facts) <= set(release.site.facts) or event.site.is_repeat:
                        yield StaleUse(event.site, event.expression, region, release, event)
                    break


def judge(run: Run) -> Iterator[Fault]:
    by_region: dict[Region, list[StaleUse]] = {}
    for stale in (*run.of(StaleUse), *(_null_uses(run) if run.of(Release) else ())):
        if not isinstance(stale.use, Release) and not stale.region.spoiled:
            by_region.setdefault(stale.region, []).append(stale)
    causes: dict[nodes.Expr, set[nodes.Expr]] = {}
    for first, *_ in by_region.values():
        causes.setdefault(first.expression, set()).add(first.release.expression)
    for region, (first, *others) in by_region.items():
        release = first.release
        if lifetimes.mismatches(release, region, run.settings) or not lifetimes.concerns_cuda(release, region):
            continue
        frames = [frame for frame, _ in first.site.chain()]
        launch = next((each.call for each in frames if each.function.is_kernel), None)
        at = (launch or first.expression).at
        # Faults that meet in one helper are told apart by the calls that lead there.
        if len(causes[first.expression]) > 1:
            shared = {frame for frame, _ in release.site.chain()}
            at = next((each.call.at for each in reversed(frames) if each.call and each not in shared), at)
        again = ", on the loop's next pass" if first.site.is_repeat and not release.site.is_repeat else ""
        user = "a kernel uses" if launch else "this uses"
        owner = lifetimes.expired_local(release)
        name = f"`{owner.name}`" if owner else quoted(list(lifetimes.as_passed(release))[-1][1])
        name = f"the memory of {name}" if isinstance(release, lifetimes.Expiry) else name
        is_unnamed = isinstance(release, lifetimes.Expiry) and getattr(release.expression, "name", "") != "reset"
        how = "it is released when the owner that is made here dies" if is_unnamed else "it is released here"
        yield Fault(
            at=at,
            message=f"{user} {name} after it was released{again}",
            trace=[
                *origin(region),
                *calls_to(release),
                (release.expression.at, how),
                *([(first.expression.at, "the kernel uses it here")] if launch else []),
            ],
            subjects=[region],
            repair=partial(_repair, run, region, release, [each.use for each in (first, *others)]),
            event=first,
        )


def _repair(run: Run, region: Region, release: Release, uses: list[Event], patch: Patch) -> None:
    from .repair import plan

    plan(run, region, release, uses, patch)


RULE = Rule(group="bugs", phase=Phase.LIFETIME, summary="Memory is used after it was released", judge_run=judge)
