"""Leaves one release where there were two."""

from __future__ import annotations

from functools import partial

from fixer.ir import nodes
from fixer.ir.overloads import is_lvalue
from fixer.ir.types import Form
from fixer.memory import lifetimes, mentions
from fixer.memory.events import Frame, Release, Run
from fixer.memory.values import Pointer, Region
from fixer.repair import releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.plans import first_that_works, works
from fixer.repair.references import mark_parameter
from fixer.repair.spelling import Speller
from fixer.repair.spots import common_frame, spot_in, spot_of
from fixer.symbolic.numbers import ZERO

from .borrowers import spare_borrower

_SHARED = "two pointers share this memory; let one of them own it, and release only that one"


def plan(run: Run, region: Region, first: Release, second: Release, patch: Patch) -> None:
    frame = common_frame(first.site, second.site)
    if isinstance(first, lifetimes.Expiry) or isinstance(second, lifetimes.Expiry):
        _leave_to_smart_pointer(run, first, second, frame, patch)
        return
    if [each for _, each in first.site.chain()] == [each for _, each in second.site.chain()]:
        _release_once(run, region, first, second, patch)
        return
    this = first.site.frame.this
    is_same_call = first.expression is second.expression and not first.site.frame.function.is_destructor
    is_member = lifetimes.named_field(first.operand.expression) is not None
    if is_same_call and is_member and isinstance(this, Pointer) and this == second.site.frame.this:
        # A method that is called twice is mended once, for all of its callers.
        _reset(first, second, patch)
        return
    if _keep_lost_reset(first, second, patch) or _retarget(run, second, region, patch):
        return
    if spare_borrower(run, region, first, second, frame, patch):
        return
    is_by_method = first.site.frame is not frame and any(
        lifetimes.named_field(each) for _, each in lifetimes.as_passed(first)
    )
    has_one_owner = all(sum(bool(each.path) for each in one.state.holders_of(region)) == 1 for one in (first, second))
    if is_by_method and has_one_owner and works(run, partial(_reset, first, second)):
        # Dropping the call would also drop what the method is for: to release early.
        _reset(first, second, patch)
        return
    is_inside = first.operand.pointer is not None and not first.operand.pointer.at_start
    is_first_optional = not set(second.site.facts).issuperset(first.site.facts)
    is_second_optional = not set(first.site.facts).issuperset(second.site.facts)
    spare_second = (
        None if is_inside or is_first_optional else releases.removable(run, second, frame, releases.is_repeated)
    )
    spare_first = None if is_second_optional else releases.removable(run, first, frame, releases.is_made_again)
    if spare := spare_second or spare_first:
        patch.title = "Remove the extra release"
        releases.remove(patch, releases.with_loop(spare))
    else:
        first_that_works(patch, [partial(_disown, run, region, second, frame), partial(_reset, first, second)])


def _leave_to_smart_pointer(run: Run, first: Release, second: Release, frame: Frame, patch: Patch) -> None:
    """A smart pointer's release is no statement, so only the other one can go."""
    by_hand = second if isinstance(first, lifetimes.Expiry) else first
    owned = [each.operand.region for each in (first, second, *run.of(lifetimes.Expiry))]
    # What `get()` gives is the smart pointer's in every call, unless the function takes it back.
    taken = (getattr(each, "name", "") == "release" for each in nodes.walk(by_hand.site.frame.body.block))
    is_borrowed = getattr(nodes.uncast(by_hand.operand.expression), "name", "") == "get" and not any(taken)
    outermost = by_hand.site.frame if is_borrowed else frame
    spot = releases.removable(run, by_hand, outermost, lambda each: each.operand.region in owned)
    if spot is None or not (is_borrowed or _is_always_adopted(run, by_hand, first.operand.region)):
        raise NoFix("a smart pointer owns this memory; leave the release to it")
    patch.title = "Leave the release to the smart pointer"
    releases.remove(patch, spot)


def _is_always_adopted(run: Run, by_hand: Release, region: Region | None) -> bool:
    """Whether no test stands before the smart pointer that does not stand before the release too."""
    deletions = (each for each in run.of(lifetimes.Deletion) if each.operand.region is region)
    return all(set(by_hand.site.facts).issuperset(each.site.facts) for each in deletions)


def _keep_lost_reset(first: Release, second: Release, patch: Patch) -> bool:
    """A helper sets its own copy of the pointer to null, where it means the caller's."""
    frame, passed = first.site.frame, [each for _, each in lifetimes.as_passed(first)]
    parameter = nodes.variable_of(passed[0])
    if parameter is None or len(passed) < 2 or parameter.type.form is not Form.POINTER:
        return False
    resets = [each for each in parameter.writes if isinstance(each, nodes.Assign) and each.value.constant == ZERO]
    is_wanted = _home(passed[1]) in {_home(each) for _, each in lifetimes.as_passed(second)} - {None}
    if not is_wanted or not any(nodes.variable_of(each.target) is parameter for each in resets):
        return False
    position, function = frame.body.parameters.index(parameter), frame.function
    for body, call in mentions.calls_of(patch.model, function):
        given = call.arguments[position] if isinstance(call, nodes.Call) else None
        if given is None or not is_lvalue(given) or given.type.const or body.scope.view.file.suffix == ".c":
            return False
        if body.declaration.is_const or not (function.arguments or given.type.key == parameter.type.key):
            return False
    if mentions.unread_users(patch.model, function.declaration):
        return False
    patch.title = f"Pass `{parameter.name}` by reference, so that the caller's pointer is reset"
    mark_parameter(patch, function, position, "&")
    return True


def _disown(run: Run, region: Region, second: Release, frame: Frame, patch: Patch) -> None:
    """Two objects share the memory, and one function releases all that each holds. The second lets go of it first."""
    statement = second.site.statement_in(frame)
    call = statement.expression if isinstance(statement, nodes.Evaluate) else None
    if statement is None or not isinstance(call, nodes.Call):
        raise NoFix(_SHARED)
    spot = spot_in(frame, statement)
    alike = (each for each in run.of(Release) if each.expression is second.expression)
    given = (source(each.at).lstrip("&*") for each in (call.receiver, *call.arguments) if each and each.at.written)
    prefixes = tuple(each + access for each in given for access in (".", "->"))
    holders = Speller(run, frame, statement, second.state).pointers_to(Pointer(region, (ZERO,)))
    own = [each for each in holders if each.place and each.text.startswith(prefixes) and not each.type.const]
    is_always_spare = all(releases.is_repeated(each) for each in alike if releases.runs_under(each, spot))
    is_const = any(each.type.const or each.type.pointee.const for each in (call.receiver, *call.arguments) if each)
    homes = {place for place, _ in lifetimes.homes_of(region) if place.path}
    if len(own) != 1 or homes <= {own[0].place} or is_const or not is_always_spare:
        raise NoFix(_SHARED)
    patch.title = f"Let go of `{own[0].text}`, which another pointer owns"
    patch.before(spot, f"{own[0].text} = {patch.style(spot.written.path).null};")


def _release_once(run: Run, region: Region, first: Release, second: Release, patch: Patch) -> None:
    """A loop makes the release in each pass."""
    frame = first.site.frame
    own = releases.release_spot(first, frame)
    whole = releases.with_loop(own) if own is not None else None
    if whole is None or own is None or whole.statement is own.statement:
        releases.move_past(patch, run, first, [second], region)
    elif releases.is_made_again(first):
        patch.title = "Remove the loop of releases"
        releases.remove(patch, whole)
    else:
        patch.title = "Release the whole allocation once"
        name = releases.name_of(run, region, frame, whole.statement, first.state)
        patch.replace_statement(whole, releases.release_statement(patch, whole, region, name))


def _retarget(run: Run, second: Release, region: Region, patch: Patch) -> bool:
    """Among a function's releases one name stands twice and one not at all."""
    frame = second.site.frame
    forgotten = [
        each
        for each in lifetimes.never_released(run)
        if second.api in (lifetimes.releasers(each, run.settings) or ())
        and second.state.is_live(each)
        and all(event.site.tick < second.site.tick for event in each.history)
        and each.allocation is not None
        and region.allocation is not None
        and each.allocation.site.loops == region.allocation.site.loops
    ]
    same_call = [each for each in run.of(Release) if each.expression is second.expression]
    if (
        len(forgotten) != 1
        or not all(map(releases.is_repeated, same_call))
        or second.operand.expression.at.written is None
    ):
        return False
    if lifetimes.releases_of(region)[0].site.frame is not frame:
        return False
    try:
        name = releases.name_of(run, forgotten[0], frame, second.site.statement, second.state)
    except NoFix:
        return False
    guard = releases.release_spot(second, frame)
    if guard is None or isinstance(guard.statement, nodes.If) or len(list(releases.with_reset(guard, second))) > 1:
        return False
    patch.title = f"Release `{name}`, which nothing releases, instead"
    patch.replace(nodes.uncast(second.operand.expression).at, name)
    return True


def _reset(first: Release, second: Release, patch: Patch) -> None:
    """Both releases read one variable or member, so a null there makes the second harmless."""
    chain = first.site.chain()
    wanted = {_home(each) for _, each in lifetimes.as_passed(second)} - {None}
    for depth, pointer in lifetimes.as_passed(first):
        pointer = nodes.uncast(pointer)
        frame, statement = chain[depth]
        variable = nodes.variable_of(pointer)
        is_copy = variable in frame.body.parameters and variable is not None and variable.type.plain is variable.type
        is_gone = (
            variable is not None and variable.storage is nodes.Storage.LOCAL and second.site.statement_in(frame) is None
        )
        is_copy |= any(variable in each.copies for each, _ in second.site.chain())
        if _home(pointer) in wanted and not is_copy and not is_gone and not pointer.type.const:
            # After a derived class's destructor, that of its base still reads the member.
            field = lifetimes.named_field(pointer)
            is_inherited = field is not None and field.owner is not frame.function.record
            if frame.function.declaration.is_const or (frame.function.is_destructor and not is_inherited):
                break
            spot = spot_in(frame, statement) if depth else spot_of(first.site)
            name = source(pointer.at)
            null = patch.style(spot.written.path).null if pointer.type.is_address else "0"
            patch.title = f"Reset `{name}` once it is released"
            patch.after(spot, f"{name} = {null};")
            return
    raise NoFix(_SHARED)


def _home(pointer: nodes.Expr) -> object:
    pointer = nodes.uncast(pointer)
    while isinstance(pointer, nodes.Index):
        pointer = pointer.base
    return lifetimes.named_field(pointer) or nodes.variable_of(pointer)
