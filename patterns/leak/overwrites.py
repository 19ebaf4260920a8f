"""Releases memory before its only pointer is overwritten, or swaps the two pointers."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.memory import lifetimes
from fixer.memory.events import Allocate, Frame, Leak, Release, Run, Store
from fixer.memory.values import UNDEFINED, Pointer
from fixer.repair import releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import Spot, spot_in
from fixer.repair.type_spelling import spell_type
from fixer.symbolic.numbers import ZERO

from .holders import made_in, start_null


def mend_overwrite(run: Run, leak: Leak, patch: Patch) -> None:
    frame, statement, region = leak.site.frame, leak.site.statement, leak.region
    spot = spot_in(frame, statement)
    renewals = [each for each in run.of(Allocate) if each.site.statement.at == statement.at and each.destination]
    own = next((each for each in renewals if each.site.frame is frame), None)
    assignment = getattr(statement, "expression", None)
    if own is not None and own.destination is not None:
        target = nodes.uncast(own.destination.expression)
        if isinstance(target, nodes.Address) and _is_wrapper(frame, target.operand):
            own = None
        if own is None or not isinstance(target, nodes.Address):
            _overwritten_by_call(run, leak, patch)
            return
        pointer = target.operand
    elif isinstance(assignment, nodes.Assign):
        pointer = assignment.target
        if _repeats_old_value(run, leak, assignment):
            _swap(run, spot, assignment, patch)
            return
        if any(event.site.statement_in(frame) is statement for event in lifetimes.uses_of(region)):
            raise NoFix("the new value is made from the old memory; keep the old pointer, and release it afterwards")
    else:
        raise NoFix("release the old memory before the pointer is overwritten")
    _release_ahead(run, leak, spot, pointer, renewals, patch)


def _repeats_old_value(run: Run, leak: Leak, assignment: nodes.Assign) -> bool:
    """In a loop, assigning memory from before the loop would make the next pass release that."""
    earlier = (each for each in reversed(run.of(Store)) if each.site.tick < leak.site.tick)
    stored = next((each for each in earlier if each.expression is assignment), None)
    if not leak.site.loops:
        return False
    start = leak.site.loops[-1].first_tick
    return stored is None or not isinstance(stored.value, Pointer) or stored.value.region.born <= start


def _swap(run: Run, spot: Spot, assignment: nodes.Assign, patch: Patch) -> None:
    pair = assignment.target, assignment.value
    if not all(isinstance(each, (nodes.Name, nodes.Member)) for each in pair) or pair[0].type.key != pair[1].type.key:
        raise NoFix("keep the old pointer, and release it after the loop")
    released = {nodes.uncast(each.operand.expression).at.text for each in run.of(Release)}
    if not released.issuperset(each.at.text for each in pair):
        patch.doubt = "the two buffers may not be meant to trade places"
    patch.title = "Swap the two buffers"
    target, value = (source(each.at) for each in pair)
    spare = patch.fresh(spot.body, "previous", "spare")
    code = f"{spell_type(pair[0].type, spot.body.scope)} {spare} = {target};"
    patch.before(spot, code, declares=True)
    patch.after(spot, f"{value} = {spare};")


def _is_wrapper(frame: Frame, pointer: nodes.Expr) -> bool:
    return nodes.variable_of(pointer) in frame.body.parameters


def _overwritten_by_call(run: Run, leak: Leak, patch: Patch) -> None:
    """A helper allocates into its argument, so the caller releases what that held."""
    frame = leak.site.frame
    caller, statement = frame.caller, frame.call_statement
    if caller is None or statement is None or leak.region.allocation is None:
        raise NoFix("release the old memory before the pointer is overwritten")
    renewals = [each for each in run.of(Allocate) if each.site.frame.call is frame.call and each.destination]
    places = [each.destination.pointer for each in renewals if each.site.frame is frame and each.destination]
    for argument in map(nodes.uncast, frame.arguments):
        pointer = argument.operand if isinstance(argument, nodes.Address) else argument
        variable = nodes.variable_of(pointer)
        if variable is not None and caller.places.get(variable) in places:
            _release_ahead(run, leak, spot_in(caller, statement), pointer, renewals, patch)
            return
    raise NoFix("release the old memory before the pointer is overwritten")


def _release_ahead(
    run: Run, leak: Leak, spot: Spot, pointer: nodes.Expr, renewals: list[Allocate], patch: Patch
) -> None:
    region, made = leak.region, leak.region.allocation
    assert made is not None
    variable, field = nodes.variable_of(pointer), lifetimes.named_field(pointer)
    loops = [each for each in made.site.loops if each not in leak.site.loops and each.loop.at.holds(spot.statement.at)]
    if loops and variable is not None and _free_each_pass(run, leak, loops[0].loop, loops[0].frame, variable, patch):
        return
    previous = [each.previous for each in renewals]
    if not renewals and made.site.statement_in(leak.site.frame) is leak.site.statement:
        previous = [UNDEFINED if variable is not None and variable.initializer is None else ZERO]
    for each in renewals:
        held = each.previous
        if isinstance(held, Pointer) and (not each.state.is_live(held.region) or held.region.space is not region.space):
            raise NoFix("the pointer does not always hold live memory of this kind here; release it where it does")
    if UNDEFINED in previous:
        if variable is not None and variable.initializer is None and variable.storage is nodes.Storage.LOCAL:
            start_null(variable, patch)
        elif field is not None and field.owner.declared(field.owner.name) and field.declaration.value is None:
            view = field.declaration.view
            patch.suffix(view.span(field.declaration.declarator), " = nullptr")
        else:
            raise NoFix("the pointer is not set the first time; start it as null, and release it here")
    patch.before(spot, releases.release_statement(patch, spot, region, source(pointer.at)))


def _free_each_pass(
    run: Run, leak: Leak, loop: nodes.Loop, frame: Frame, variable: nodes.Variable, patch: Patch
) -> bool:
    """Where nothing needs the memory after its pass, it is released at the end of each, and not after the loop."""
    made = made_in(leak.region, frame)
    body = loop.body
    if not isinstance(body, nodes.Block) or spot_in(frame, made).statement.parent is not body:
        return False
    if variable.storage is not nodes.Storage.LOCAL or loop.leaves_early or "continue" in body.at.text:
        return False
    finals = [
        each
        for each in run.of(Release)
        if each.site.frame is frame and nodes.variable_of(each.operand.expression) is variable
    ]
    spots = [each for release in finals if (each := releases.release_spot(release, frame))]
    elsewhere = (use.at for use in variable.uses if not (made.at.start <= use.at.start < body.at.end))
    if len(spots) > 1 or not all(any(each.statement.at.holds(at) for each in spots) for at in elsewhere):
        return False
    if len([place for place, _ in lifetimes.homes_of(leak.region) if place.region.variable in frame.places]) > 1:
        return False
    last = spot_in(frame, body.statements[-1])
    patch.title = "Release the memory in each pass"
    for each in spots:
        releases.remove(patch, each)
    code = (
        releases.text_of(patch, spots[0])
        if spots
        else releases.release_statement(patch, last, leak.region, variable.name)
    )
    patch.after(last, code)
    return True
