"""Adds releases where the last pointer to memory goes away."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.nodes import Statement
from fixer.ir.types import Form
from fixer.memory import cells, lifetimes
from fixer.memory.events import Allocate, Frame, Leak, Loss, Release, Run
from fixer.memory.values import Pointer, Region, Space
from fixer.repair import releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import Spot, spot_in, spot_of
from fixer.symbolic.numbers import ZERO
from fixer.syntax.view import Span

from .holders import holders_in, made_in, start_null
from .overwrites import mend_overwrite


def plan(run: Run, leaks: list[Leak], patch: Patch) -> None:
    leak = leaks[0]
    patch.title = "Release the memory"
    if len(leaks) == 1 and _name_argument(leak, patch):
        return
    if leak.loss is Loss.OVERWRITE:
        mend_overwrite(run, leak, patch)
    elif isinstance(leak.site.statement, (nodes.Return, nodes.Jump, nodes.Evaluate)):
        _at_exit(run, leaks, leak.site.statement, patch)
    else:
        statement = leak.site.statement
        _at_end(run, leaks, statement.body if isinstance(statement, nodes.Loop) else statement, patch)


def _name_argument(leak: Leak, patch: Patch) -> bool:
    """In `use(upload(values))` the memory has no name, and serves that one statement."""
    frame, region = leak.site.frame, leak.region
    chain = region.allocation.site.chain() if region.allocation else []
    maker = next((each for each, _ in chain if each.caller is frame), None)
    call, statement = (maker.call, maker.call_statement) if maker else (None, None)
    if not isinstance(call, nodes.Call) or not isinstance(statement, nodes.Evaluate) or not call.type.is_address:
        return False
    users = (each for each in nodes.walk(statement) if isinstance(each, (nodes.Launch, nodes.Call)))
    if not any(call in each.arguments for each in users) or re.search(r"\?|&&|\|\|", statement.at.text):
        return False
    used = (each for each in region.history if not isinstance(each, Leak))
    if call.type.pointee.const or any(each.site.statement_in(frame) is not statement for each in used):
        return False
    spot, name = spot_in(frame, statement), patch.fresh(frame.body, "d_argument", "d_temporary")
    patch.before(spot, f"auto {name} = {source(call.at)};", declares=True)
    patch.replace(call.at, name)
    patch.after(spot, releases.release_statement(patch, spot, region, name))
    return True


def _lost(leaks: list[Leak]) -> list[Region]:
    """One region for all that a loop put into a table."""
    return list({each.expression if each.region.many else each.region: each.region for each in leaks}.values())


def _at_exit(run: Run, leaks: list[Leak], statement: Statement, patch: Patch) -> None:
    leak = leaks[0]
    frame, spot = leak.site.frame, spot_in(leak.site.frame, statement)
    if spot.statement is not statement:
        raise NoFix("a macro leaves the function here; let an object own the memory, or release it in the macro")
    regions = _lost(leaks)
    usual = _usual_releases(run, leak, regions)
    lines = [releases.text_of(patch, each) for each in usual]
    for region in regions:
        if not any(releases.runs_under(release, each) for release in lifetimes.releases_of(region) for each in usual):
            if not made_in(region, frame).parent or _is_in_scope(region, frame, statement):
                lines.append(_release(run, leak, region, spot, patch))
            else:
                _in_own_block(run, leak, region, patch)
    if not lines:
        return
    is_needed = any(event.site.statement_in(frame) is statement for each in regions for event in each.history)
    value = statement.value if isinstance(statement, nodes.Return) else None
    reads = value is not None and any(isinstance(each, (nodes.Index, nodes.Call)) for each in nodes.walk(value))
    if is_needed or (reads and len(usual) > len(regions)):
        releases.add_behind(patch, spot, "\n".join(lines))
    else:
        patch.before(spot, "\n".join(lines))


def _is_in_scope(region: Region, frame: Frame, statement: Statement) -> bool:
    holders = holders_in(region, frame)
    return not holders or any(each.scope_end >= statement.at.end or each in frame.body.parameters for each in holders)


def _usual_releases(run: Run, leak: Leak, regions: list[Region]) -> list[Spot]:
    """The statements with which the function's other paths release the same memory, and its host buffers too."""
    frame, here = leak.site.frame, leak.site.statement
    loop = leak.site.loops[-1] if isinstance(here, nodes.Jump) else None

    def is_lost(release: Release) -> bool:
        region = release.operand.region
        if region is None or region in regions:
            return region is not None or release.operand.value == ZERO
        made = region.allocation
        if made is None or region.space is not Space.HEAP or region.is_out_of_hand or not leak.state.is_live(region):
            return False
        is_own = made.site.tick < leak.site.tick and made.site.statement_in(frame) is not None
        holders = [each.region for each in leak.state.holders_of(region)]
        is_local = all(each.variable in frame.places or each.space is Space.HEAP for each in holders)
        returned = nodes.variable_of(here.value) if isinstance(here, nodes.Return) and here.value else None
        is_returned = returned is not None and any(each.variable is returned for each in holders)
        in_pass = loop is None or loop in made.site.loops
        return is_own and is_local and in_pass and not is_returned and all(map(leak.state.decide, made.site.facts))

    by_statement: dict[Statement, list[Release]] = {}
    for release in run.of(Release):
        statement = release.site.statement_in(frame)
        if statement is not None and (loop is None or loop in release.site.loops):
            by_statement.setdefault(statement, []).append(release)
    spots: list[Spot] = []
    done: set[Region | None] = set()
    for made in reversed(by_statement.values()):
        spot = releases.release_spot(made[0], frame)
        released = {each.operand.region for each in made} - {None}
        if spot is None or not released or released & done or not all(map(is_lost, made)):
            continue
        in_other_loop = any(each.frame is frame and each not in leak.site.loops for each in made[0].site.loops)
        if releases.is_valid_at(spot, here) and not in_other_loop and _reads_the_same(leak, made[0], spot):
            spots.insert(0, spot)
            done |= released
    return spots


def _reads_the_same(leak: Leak, release: Release, spot: Spot) -> bool:
    """Whether the statement's variable points to the same memory at the exit, and the statement sets no status."""
    pointer = list(lifetimes.as_passed(release))[-1][1]
    variable, region = nodes.variable_of(pointer), release.operand.region
    if isinstance(getattr(spot.statement, "expression", None), nodes.Assign) or region is None:
        return False
    is_own = variable is not None and variable in leak.site.frame.places
    return not is_own or any(each.region.variable is variable for each in leak.state.holders_of(region))


def _release(run: Run, leak: Leak, region: Region, spot: Spot, patch: Patch) -> str:
    frame = leak.site.frame
    if region.many:
        return _release_table(region, spot, patch)
    made = made_in(region, frame)
    is_optional = not all(map(leak.state.decide, region.allocation.site.facts if region.allocation else ()))
    unset = any(each.initializer is None for each in holders_in(region, frame)[:1])
    if is_optional and unset and made.parent is not None and not made.parent.at.holds(spot.statement.at):
        for variable in holders_in(region, frame)[:1]:
            start_null(variable, patch)
    if isinstance(leak.site.statement, nodes.Loop):
        region = _successor(run, region)
    pointer = _traded(run, leak, region) or releases.name_of(run, region, frame, spot.statement, leak.state)
    return releases.release_statement(patch, spot, region, pointer)


def _traded(run: Run, leak: Leak, region: Region) -> str:
    """The local that the region was allocated into, if it trades places only with others that are lost here too."""
    frame = leak.site.frame
    variable = next(iter(holders_in(region, frame)), None)
    place = frame.places[variable] if variable is not None else None
    if variable is None or not isinstance(place, Pointer) or variable.type.form is not Form.POINTER:
        return ""
    lost = {
        each.region for each in run.of(Leak) if each.site.frame is frame and each.site.statement is leak.site.statement
    }
    held = {each.region for each in leak.state.targets(cells.load(leak.state, place))}
    return variable.name if len(held) > 1 and held <= lost else ""


def _successor(run: Run, region: Region) -> Region:
    """What the same code allocated in the loop's next pass, which the variables hold by now."""
    made = region.allocation
    assert made is not None
    statements = [each for _, each in made.site.chain()]
    later = (
        each for each in run.of(Allocate) if each.site.tick > made.site.tick and each.expression is made.expression
    )
    return next((each.region for each in later if [own for _, own in each.site.chain()] == statements), region)


def _release_table(region: Region, spot: Spot, patch: Patch) -> str:
    """A loop like the one that filled the table."""
    made = region.allocation
    assert made is not None
    address = nodes.uncast(made.destination.expression) if made.destination else None
    loop = made.site.loops[-1].loop
    refusal = NoFix("a loop makes these allocations; release each of them in a loop")
    if not isinstance(address, nodes.Address) or made.site.frame.body is not spot.body or len(made.site.loops) > 1:
        raise refusal
    is_plain = isinstance(loop.setup, nodes.Declare) and not loop.leaves_early and "continue" not in loop.at.text
    table = nodes.variable_of(nodes.root_of(address))
    if not is_plain or table is None or table.scope_end < spot.statement.at.end or loop.condition is None:
        raise refusal
    bounds = (each.variable for each in nodes.walk(loop.condition) if isinstance(each, nodes.Name))
    if loop.at.holds(table.at) or any(each.writes for each in bounds if not loop.at.holds(each.at)):
        raise refusal
    if loop.body not in (owner := spot_of(made.site).statement, owner.parent) or table.type.form is Form.POINTER:
        raise refusal
    header = source(Span(loop.at.view, loop.at.start, loop.body.at.start))
    return f"{header} {{\n    {releases.release_statement(patch, spot, region, source(address.operand.at))}\n}}"


def _at_end(run: Run, leaks: list[Leak], block: Statement, patch: Patch) -> None:
    leak = leaks[0]
    frame = leak.site.frame
    last = block.statements[-1] if isinstance(block, nodes.Block) and block.statements else block
    for region in _lost(leaks):
        if not _is_in_scope(region, frame, last):
            _in_own_block(run, leak, region, patch)
            continue
        spot = spot_in(frame, last)
        patch.after(spot, _release(run, leak, region, spot, patch))


def _in_own_block(run: Run, leak: Leak, region: Region, patch: Patch) -> None:
    """The pointer is declared in an inner block, so the release goes at the end of that."""
    frame = leak.site.frame
    holder = holders_in(region, frame)[-1]
    blocks = (each for each in nodes.ancestors(made_in(region, frame)) if isinstance(each, nodes.Block))
    block = next(each for each in blocks if each.at.holds(holder.at))
    spot = spot_in(frame, block.statements[-1])
    if holder.type.record is not None or len([each for each in run.of(Leak) if each.region is region]) > 1:
        raise NoFix("the pointer's block ends earlier; release the memory there")
    patch.after(spot, releases.release_statement(patch, spot, region, holder.name))
