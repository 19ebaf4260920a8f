"""Lets memory live until its last use."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory import cells, lifetimes
from fixer.memory.cuda_api import ALLOCATORS
from fixer.memory.events import Allocate, Copy, Event, Frame, Release, Run
from fixer.memory.values import Pointer, Region
from fixer.repair import releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import common_frame, spot_in

from .owners import prolong
from .rebinding import rebind


def plan(run: Run, region: Region, release: Release, uses: list[Event], patch: Patch) -> None:
    frame = common_frame(release.site, *(each.site for each in uses))
    inner = [each for each, _ in release.site.chain()]
    if _refresh_copy(run, release, uses, patch):
        return
    if isinstance(release, lifetimes.Expiry) or any(
        each.function.is_destructor for each in inner[: inner.index(frame)]
    ):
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
    # A copy from the old memory into the new wants the old address.
    carried = {each.destination.region for each in uses if isinstance(each, Copy)}
    if not replacements or any(each.region in carried for each in replacements):
        return False
    frame = common_frame(release.site, replacements[0].site, *(each.site for each in uses))
    region, renewal = release.operand.region, replacements[-1].site.statement_in(frame)
    assert region is not None and renewal is not None
    homes = (_retaking(place, event, frame, renewal) for place, event in lifetimes.homes_of(region))
    copies = list(filter(None, homes))
    if not copies and _refresh_member(release, replacements[-1], region, patch):
        return True
    if not copies and rebind(run, region, release, replacements[-1], first, patch):
        return True
    if len(copies) != 1:
        raise NoFix("the memory was replaced by a new allocation; take the pointer again after that")
    name, value = copies[0]
    patch.title = f"Take `{name}` again from the new allocation"
    patch.after(spot_in(frame, renewal), f"{name} = {source(value.at)};")
    return True


def _refresh_member(release: Release, made: Allocate, region: Region, patch: Patch) -> bool:
    """A method replaces one member's memory, and another member still holds what the constructor took from it."""
    frames = [each for each, _ in release.site.chain() if made.site.statement_in(each) and each.function.record]
    for place, event in lifetimes.homes_of(region):
        builder, value = event.site.frame, event.expression
        frame = next((each for each in frames if each.this == builder.this), None)
        names = (each for each in nodes.walk(value) if isinstance(each, nodes.Name))
        if frame is None or not builder.function.is_constructor or not isinstance(frame.this, Pointer) or any(names):
            continue
        path = place.path[len(frame.this.path) :]
        is_own = place.region is frame.this.region and all(isinstance(each, str) for each in path)
        is_stale = region in (each.region for each in release.state.targets(cells.load(release.state, place)))
        last = max((made, release), key=lambda each: each.site.tick).site.statement_in(frame)
        is_read = any(isinstance(each, nodes.This) for each in nodes.walk(value))
        if is_own and is_stale and is_read and last is not None:
            name = ".".join(map(str, path))
            patch.title = f"Take `{name}` again from the new allocation"
            patch.after(spot_in(frame, last), f"{name} = {source(value.at)};")
            return True
    return False


def _retaking(place: Pointer, event: Event, frame: Frame, renewal: nodes.Statement) -> tuple[str, nodes.Expr] | None:
    """A local, or a member of a local struct, that was initialised with the address; and what gave it."""
    variable, value = place.region.variable, event.expression
    if variable is None or variable.initializer is None or event.site.frame is not frame or variable.type.const:
        return None
    is_alive = variable.declarator.end < renewal.at.start < variable.scope_end
    if not is_alive or any(isinstance(each, nodes.New) for each in nodes.walk(value)):
        return None
    if not place.path:
        is_own = value is variable.initializer and variable.type.form is Form.POINTER and not variable.writes
        return (variable.name, value) if is_own else None
    field, built = lifetimes.field_at(place), variable.initializer
    if len(place.path) > 1 or field is None or field.type.const or variable.writes:
        return None
    is_listed = isinstance(built, nodes.Construct) and built.constructor is None and value in built.arguments
    return (f"{variable.name}.{field.name}", value) if is_listed else None
