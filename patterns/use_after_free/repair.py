"""Lets memory live until its last use."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory import lifetimes
from fixer.memory.cuda_api import ALLOCATORS
from fixer.memory.events import Allocate, Event, Release, Run
from fixer.memory.values import Region
from fixer.repair import releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import common_frame, spot_in

from .owners import prolong


def plan(run: Run, region: Region, release: Release, uses: list[Event], patch: Patch) -> None:
    frame = common_frame(release.site, *(each.site for each in uses))
    inner = [each for each, _ in release.site.chain()]
    if _refresh_copy(run, release, uses, patch):
        return
    if any(each.function.is_destructor for each in inner[: inner.index(frame)]):
        prolong(release, uses, frame, patch)
        return
    spot = releases.removable(run, release, frame, releases.is_made_again)
    if spot is None:
        releases.move_past(patch, run, release, uses, region)
    else:
        patch.title = "Remove the early release"
        releases.remove(patch, spot)


def _is_renewal(made: Allocate, release: Release, use: Event) -> bool:
    """Whether one call or assignment, such as `buffer = Buffer(n)`, both makes the new memory and releases the old."""
    frame, old = common_frame(release.site, use.site), release.operand.region
    statement = release.site.statement_in(frame)
    if old is None or old.allocation is None or old.allocation.site.statement_in(frame) is statement:
        return False
    is_alike = made.region is not old and made.expression.at == old.allocation.expression.at
    return is_alike and isinstance(statement, nodes.Evaluate) and made.site.statement_in(frame) is statement


def _refresh_copy(run: Run, release: Release, uses: list[Event], patch: Patch) -> bool:
    """The memory was replaced by a new allocation, and a local still holds the old address."""
    first = uses[0]
    earlier = [each for each in run.of(Allocate) if each.site.tick < first.site.tick and each.api in ALLOCATORS]
    replacements = [
        each for each in earlier if each.site.tick > release.site.tick and each.previous == release.operand.pointer
    ]
    replacements = replacements or [each for each in earlier if _is_renewal(each, release, first)]
    if not replacements:
        return False
    frame = common_frame(release.site, replacements[0].site, *(each.site for each in uses))
    region, renewal = release.operand.region, replacements[-1].site.statement_in(frame)
    assert region is not None and renewal is not None
    homes = [(place.region.variable, event) for place, event in lifetimes.homes_of(region) if not place.path]
    copies = [
        (variable, event)
        for variable, event in homes
        if variable is not None
        and event.site.frame is frame
        and event.expression is variable.initializer
        and variable.type.form is Form.POINTER
        and not (variable.type.const or variable.writes)
        and variable.declarator.end < renewal.at.start < variable.scope_end
        and not any(isinstance(each, nodes.New) for each in nodes.walk(event.expression))
    ]
    if len(copies) != 1:
        raise NoFix("the memory was replaced by a new allocation; take the pointer again after that")
    variable, event = copies[0]
    patch.title = f"Take `{variable.name}` again from the new allocation"
    patch.after(spot_in(frame, renewal), f"{variable.name} = {source(event.expression.at)};")
    return True
