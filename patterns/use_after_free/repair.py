"""Lets memory live until its last use."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory import lifetimes
from fixer.memory.events import Allocate, Event, Frame, Release, Run
from fixer.memory.values import Region
from fixer.repair import naming, releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import common_frame, spot_in


def plan(run: Run, region: Region, release: Release, uses: list[Event], patch: Patch) -> None:
    frame = common_frame(release.site, *(each.site for each in uses))
    inner = [each for each, _ in release.site.chain()]
    if any(each.function.is_destructor for each in inner[: inner.index(frame)]):
        _name_temporary(release, uses, frame, patch)
        return
    if _refresh_copy(run, release, uses, patch):
        return
    spot = releases.removable(run, release, frame, releases.is_made_again)
    if spot is None:
        releases.move_past(patch, run, release, uses, region)
    else:
        patch.title = "Remove the early release"
        releases.remove(patch, spot)


def _refresh_copy(run: Run, release: Release, uses: list[Event], patch: Patch) -> bool:
    """The memory was replaced by a new allocation, and a local still holds the old address."""
    first = uses[0]
    replacements = [
        each
        for each in run.of(Allocate)
        if release.site.tick < each.site.tick < first.site.tick and each.previous == release.operand.pointer
    ]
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


def _name_temporary(release: Release, uses: list[Event], frame: Frame, patch: Patch) -> None:
    """An owner that has no name dies with its statement. With one, it lives to the end of the block."""
    owner = next(each.call for each, _ in release.site.chain() if each.caller is frame)
    statement = release.site.statement_in(frame)
    block = statement.parent if statement else None
    later = [each.site.statement_in(frame) for each in uses]
    is_inside = isinstance(block, nodes.Block) and all(each and block.at.holds(each.at) for each in later)
    is_plain = isinstance(statement, (nodes.Evaluate, nodes.Declare)) and not re.search(
        r"\?|&&|\|\|", statement.at.text
    )
    if owner is None or statement is None or not (is_inside and is_plain and statement.at.holds(owner.at)):
        raise NoFix("the object that owns the memory dies first; let it live until the last use")
    spot = spot_in(frame, statement)
    type_ = owner.type.target if owner.type.record is None and owner.type.target else owner.type
    word = naming.words_in(owner.function.name if isinstance(owner, nodes.Call) else type_.key.partition("<")[0])[-1]
    name = patch.fresh(frame.body, word, "owner", "kept")
    patch.title = "Keep the owner in a variable"
    made = source(owner.at)
    # Without guaranteed elision, `auto b = Buffer(n)` would need a copy constructor.
    patch.before(spot, f"auto{'&&' * (owner.type.record is not None)} {name} = {made};", declares=True)
    patch.replace(owner.at, name)
