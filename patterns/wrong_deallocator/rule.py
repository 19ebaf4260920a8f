"""Memory released by a call that does not match the one that allocated it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.memory import lifetimes
from fixer.memory.cuda_api import ALLOCATORS, RELEASERS
from fixer.memory.events import Release, Run
from fixer.memory.values import Region, Space
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import origin, quoted
from fixer.syntax.view import Span

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    for release in (*run.of(Release), *(event for _, event in run.in_kernels(Release))):
        regions = [each.region for each in release.operand.targets]
        wrong = [each for each in regions if lifetimes.mismatches(release, each, run.settings)]
        if len(wrong) < len(regions):
            wrong = [each for each in wrong if _always_reaches(release, each, regions)]
        if wrong and not wrong[0].spoiled and lifetimes.concerns_cuda(release, wrong[0]):
            yield _mismatch(run, release, wrong[0])
        elif _is_interior(release):
            yield _interior(run, release, regions[0])
        elif all(each.space is Space.UNKNOWN for each in regions):
            yield from _member_mismatch(run, release)
    for deletion in run.of(lifetimes.Deletion):
        region = deletion.operand.region
        if region is not None and _is_wrong_deleter(run, deletion, region):
            yield _mismatch(run, deletion, region)


def _is_wrong_deleter(run: Run, deletion: lifetimes.Deletion, region: Region) -> bool:
    """Memory that the program takes back from its smart pointer never reaches the deleter."""
    if region.spoiled or region.space is Space.DEVICE_HEAP or not lifetimes.mismatches(deletion, region, run.settings):
        return False
    bodies = {each.body for each in run.frames}
    calls = (each for body in bodies for each in nodes.walk(body.block) if isinstance(each, nodes.ExternalCall))
    return lifetimes.concerns_cuda(deletion, region) and not any(each.name == "release" for each in calls)


def _always_reaches(release: Release, region: Region, regions: list[Region]) -> bool:
    """Whether a branch picks among the allocations, and no test stands between them and the release."""
    made = [each.allocation for each in regions if each.allocation is not None]
    if len(made) < len(regions) or any(each.site.loops for each in made) or region.allocation is None:
        return False
    are_branches = len({each.site.facts for each in made}) == len(made)
    is_whole = len(lifetimes.releases_of(region)) == 1 and not region.is_out_of_hand
    return are_branches and is_whole and set(release.site.facts) < set(region.allocation.site.facts)


def _is_interior(release: Release) -> bool:
    """Beside a release of the start, this is a `double-free`."""
    pointer = release.operand.pointer
    if pointer is None or pointer.offset is None or (pointer.offset.value or 0) <= 0:
        return False
    made = pointer.region.allocation
    return made is not None and made.api in ALLOCATORS and lifetimes.releases_of(pointer.region) == [release]


def _interior(run: Run, release: Release, region: Region) -> Fault:
    def plan(patch: Patch) -> None:
        from .repair import release_start

        release_start(run, release, region, patch)

    return Fault(
        at=release.expression.at,
        message=f"`{release.api}` is given {quoted(release.operand.expression)}, which points inside its allocation",
        trace=origin(region),
        subjects=[region],
        repair=plan,
        note="keep the pointer that the allocation gave, and release that",
        event=release,
    )


def _mismatch(run: Run, release: Release, region: Region) -> Fault:
    right = next(iter(lifetimes.releasers(region, run.settings) or ()), "")
    if region.allocation is not None and right:
        side = " in device code" if region.space is Space.DEVICE_HEAP else ""
        problem = f"comes from `{region.allocation.api}`{side} and needs `{right}`{side or _on_host(release)}"
    elif region.container is not None:
        problem = "belongs to a container, which releases it itself"
    else:
        problem = f"is {region.space.value} and was never allocated"
    at, pointer = _place(run, release)
    return Fault(
        at=at,
        message=f"`{release.api}` is given {pointer}, which {problem}",
        trace=origin(region),
        subjects=[region],
        repair=partial(_repair, run, release, region, right),
        event=release,
    )


def _on_host(release: Release) -> str:
    return " on the host" if release.site.frame.on_device else ""


def _place(run: Run, release: Release) -> tuple[Span, str]:
    """The release; or the call of its wrapper, if the wrapper is right for other callers."""
    passed = [expression for _, expression in lifetimes.as_passed(release)]
    same_call = (each for each in run.of(Release) if each.expression.at == release.expression.at)
    regions = ((each, each.operand.region) for each in same_call)
    suits_others = any(region and not lifetimes.mismatches(each, region, run.settings) for each, region in regions)
    call = release.site.frame.call
    if suits_others and len(passed) > 1 and call is not None:
        return call.at, quoted(passed[1])
    return release.expression.at, quoted(passed[0])


def _member_mismatch(run: Run, release: Release) -> Iterator[Fault]:
    """No caller is in sight, but the class itself says what a private member holds."""
    field = lifetimes.named_field(release.operand.expression)
    made = lifetimes.member_allocation(field) if field is not None and not release.site.frame.on_device else None
    if made is None or release.api in ALLOCATORS[made.name].releasers:
        return
    if release.api in RELEASERS or release.api in lifetimes.HOST_RELEASES:
        spec = ALLOCATORS[made.name]
        pointer, right = quoted(release.operand.expression), spec.releasers[0]
        yield Fault(
            at=release.expression.at,
            message=f"`{release.api}` is given {pointer}, which comes from `{made.name}` and needs `{right}`",
            trace=[(made.at, f"{spec.space.value} is allocated here")],
            repair=partial(_repair, run, release, Region(spec.space), right),
            event=release,
        )


def _repair(run: Run, release: Release, region: Region, right: str, patch: Patch) -> None:
    from . import deleters, repair

    if isinstance(release, lifetimes.Deletion):
        deleters.plan(run, release, region, right, patch)
    elif isinstance(release.expression, nodes.Construct) or getattr(release.expression, "name", "") == "reset":
        deleters.give_deleter(release, release.expression, right, patch)
    else:
        repair.plan(run, release, region, right, patch)


RULE = Rule(group="bugs", phase=Phase.LIFETIME, summary="Memory is released by the wrong call", judge_run=judge)
