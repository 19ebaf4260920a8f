"""Memory that is released twice."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.memory import lifetimes
from fixer.memory.events import Frame, Leak, Loss, Release, Run, StaleUse, Store
from fixer.memory.values import Pointer, Region
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import calls_to, origin, quoted

if TYPE_CHECKING:
    from fixer.repair.patch import Patch

_REPORTS = ("printf", "fprintf", "puts", "perror", "cudaGetErrorString")


def judge(run: Run) -> Iterator[Fault]:
    # A release that comes too early is the cause of both faults, and `use-after-free` reports it.
    used = {each.region for each in run.of(StaleUse) if not isinstance(each.use, Release)}
    # So is an assignment in a loop that should have been a swap, and `leak` reports that.
    merging = {each.site.statement for each in run.of(Leak) if each.loss is Loss.OVERWRITE and each.site.loops}
    stores = (each for each in run.of(Store) if each.site.statement in merging) if merging else ()
    used |= {each.value.region for each in stores if isinstance(each.value, Pointer)}
    for second in (*run.of(Release), *run.of(lifetimes.Expiry)):
        if len(second.operand.targets) > 1:
            yield from _through_alias(second)
        region = second.operand.region
        ended = second.state.ended.get(region) if region is not None else None
        if region is None or ended is None or region in used or region.many or region.spoiled:
            continue
        first = ended.release
        if first.operand.region is not region or second.state.is_live(region) or ended.condition is None:
            continue
        if any(lifetimes.mismatches(each, region, run.settings) for each in (first, second)):
            continue
        if not lifetimes.concerns_cuda(first, region):
            continue
        is_certain = second.state.release_of(region) is not None
        if second.state.resolve(second.operand.value) == second.operand.pointer and (
            is_certain or _falls_through(first, second)
        ):
            yield _fault(run, region, first, second)


def _through_alias(second: Release) -> Iterator[Fault]:
    """Which buffer it is may be unknown, as after swaps in a loop, while two variables surely hold the same one."""
    region = second.operand.targets[0].region
    for first in region.history:
        if not isinstance(first, Release) or first.site.tick >= second.site.tick or first.api != second.api:
            continue
        is_named = all(nodes.variable_of(each.operand.expression) for each in (first, second))
        is_straight = first.site.frame is second.site.frame and first.site.facts == second.site.facts
        if first.operand.value is second.operand.value and is_named and is_straight and not second.site.loops:
            yield Fault(
                at=second.expression.at,
                message=f"{quoted(second.operand.expression)} is released a second time",
                trace=[(first.expression.at, "the same memory is first released here")],
                subjects=[each.region for each in second.operand.targets],
                repair=partial(_remove, second),
            )
            return


def _remove(release: Release, patch: Patch) -> None:
    from fixer.repair.patch import NoFix
    from fixer.repair.spots import keeps_status, spot_of

    spot = spot_of(release.site)
    if keeps_status(spot):
        raise NoFix("the release's status is kept; remove the call")
    patch.title = "Remove the extra release"
    patch.replace_statement(spot, "")


def _falls_through(first: Release, second: Release) -> bool:
    """Whether a branch that only reports and releases runs on into a release that no test guards."""
    if first.site.frame is not second.site.frame or first.site.loops or second.site.loops:
        return False
    if isinstance(first, lifetimes.Expiry):
        return False
    if not set(second.site.facts) < set(first.site.facts):
        return False
    holders = [each for each in nodes.ancestors(first.site.statement) if not each.at.holds(second.site.statement.at)]
    if not holders or not isinstance(holders[-1], nodes.If):
        return False
    test = holders[-1]
    branch = test.then if test.then.at.holds(first.site.statement.at) else test.otherwise
    later = [each for each in nodes.walk(branch or test) if each.at.start > first.expression.at.end]
    calls = (each for each in later if isinstance(each, (nodes.Call, nodes.ExternalCall, nodes.Unknown, nodes.Jump)))
    return all(lifetimes.released_operand(each) or getattr(each, "name", "") in _REPORTS for each in calls)


def _outer_calls(release: Release, other: Release) -> list[Frame]:
    """The calls that lead to one release and not to the other, outermost last."""
    shared = {frame for frame, _ in other.site.chain()}
    return [frame for frame, _ in release.site.chain() if frame not in shared]


def _fault(run: Run, region: Region, first: Release, second: Release) -> Fault:
    # A wrapper is right for one of the two, so the place is its call. A destructor runs unasked, and is not to blame.
    is_implicit = any(each.function.is_destructor for each in _outer_calls(second, first))
    is_implicit |= isinstance(second, lifetimes.Expiry)
    blamed, other = (first, second) if is_implicit else (second, first)
    calls = _outer_calls(blamed, other)
    pointer = quoted(list(lifetimes.as_passed(blamed))[-1][1] if calls else blamed.operand.expression)
    if is_implicit:
        how = f"here, and again by {'its smart pointer' if isinstance(second, lifetimes.Expiry) else 'a destructor'}"
    elif first.expression is second.expression and second.site.is_repeat:
        how = "again on the loop's next pass"
    else:
        how = "a second time"
    return Fault(
        at=((calls[-1].call if calls else None) or blamed.expression).at,
        message=f"{pointer} is released {how}",
        trace=[
            *origin(region),
            *calls_to(other),
            (other.expression.at, f"it is {'also' if is_implicit else 'first'} released here"),
        ],
        subjects=[region],
        repair=partial(_repair, run, region, first, second),
        event=second,
    )


def _repair(run: Run, region: Region, first: Release, second: Release, patch: Patch) -> None:
    from .repair import plan

    plan(run, region, first, second, patch)


RULE = Rule(group="bugs", phase=Phase.LIFETIME, summary="Memory is released twice", judge_run=judge)
