"""Notices when the last pointer to a live CUDA allocation goes away."""

from __future__ import annotations

from fixer.ir.nodes import (
    Assign,
    Binary,
    Block,
    Expr,
    If,
    Jump,
    Loop,
    Name,
    Statement,
    Storage,
    Switch,
    This,
    Variable,
    ancestors,
    walk,
)
from fixer.ir.types import Form
from fixer.memory import cells, objects
from fixer.memory.events import Leak, Loss, Store
from fixer.memory.lifetimes import homes_of
from fixer.memory.machine import Machine
from fixer.memory.state import State, pointers_in
from fixer.memory.values import EVERY, Pointer, Region, Space, Value
from fixer.symbolic.numbers import Kind

_LASTING = (Storage.GLOBAL, Storage.STATIC)


def _candidates(m: Machine, regions: list[Region]) -> list[Region]:
    if m.trial is not None or m.on_device or m.state.dead:
        return []
    state = m.state
    live = (
        each
        for each in regions
        if each in state.cells and not (each.is_out_of_hand or each.spoiled) and state.is_live(each)
    )
    return [each for each in live if each.many or not any(_is_blurred(state, place) for place, _ in homes_of(each))]


def _is_blurred(state: State, place: Pointer) -> bool:
    """An element may keep its pointer through a store at an unknown index, which the analysis takes to replace it."""
    is_element = any(not isinstance(step, str) for step in place.path)
    return EVERY in place.key or (is_element and any(EVERY in key for key in state.cells_of(place.region)))


def _report(m: Machine, region: Region, loss: Loss) -> None:
    if region.allocation is not None:
        m.emit(Leak(m.site(), region.allocation.expression, m.state.copy(), region, loss))


def _is_destroyed_unseen(holder: Region) -> bool:
    """The destructors of statics, and of what a smart pointer holds, are not followed."""
    is_unseen = holder.space is Space.STATIC or holder.is_out_of_hand or holder.container is not None
    return is_unseen and objects.needs_destruction(holder.type)


def check_return(m: Machine, result: Value) -> None:
    candidates = _candidates(m, m.allocations[m.activation.first_allocation :])
    if not candidates:
        return
    frame = m.frame
    if frame.caller is None and m.run.from_main:
        for region in candidates:
            if not any(_is_destroyed_unseen(each.region) for each in m.state.holders_of(region)):
                _report(m, region, Loss.EXIT)
        return
    dying = {
        place.region
        for variable, place in frame.places.items()
        if isinstance(place, Pointer) and place.region.variable is variable
    }
    held = {pointer.region for pointer in pointers_in(result)}
    for holder, contents in m.state.cells.items():
        if holder not in dying and m.state.release_of(holder) is None:
            held.update(pointer.region for value in contents.values() for pointer in pointers_in(value))
    for region in candidates:
        if region not in held:
            _report(m, region, Loss.RETURN)
            # On this path it is dealt with, so callers do not report it again.
            del m.state.cells[region]


def check_iteration(m: Machine, allocated_before: list[Region], loop: Loop) -> None:
    """After a second iteration, nothing may point to what the first one allocated."""
    for region in _candidates(m, allocated_before):
        if not region.many and not any(m.state.holders_of(region)):
            m.statement = loop
            _report(m, region, Loss.ITERATION)
            del m.state.cells[region]


def _die_with(holders: list[Variable | None], scope: Statement) -> bool:
    return all(each is not None and each.storage is Storage.LOCAL and scope.at.holds(each.at) for each in holders)


def check_block_end(m: Machine, allocated: list[Region], block: Block) -> None:
    """Inside a loop, a block's variables die in each pass."""
    for region in _candidates(m, allocated):
        holders = [each.region.variable for each in m.state.holders_of(region)]
        if holders and not region.many and _die_with(holders, block):
            m.statement = block
            _report(m, region, Loss.ITERATION)
            del m.state.cells[region]


def check_jump(m: Machine, jump: Jump) -> None:
    """`break` and `continue` end the lives of the variables of the loop's body."""
    iteration = m.loops[-1]
    targets = (Loop, Switch) if jump.target == "break" else (Loop,)
    if next((each for each in ancestors(jump) if isinstance(each, targets)), None) is not iteration.loop:
        return
    for region in _candidates(m, [each for each in m.allocations if each.born > iteration.first_tick]):
        holders = [each.region.variable for each in m.state.holders_of(region)]
        is_inner = _die_with(holders, iteration.loop.body)
        if holders and not region.many and (is_inner or _is_overwritten_next(m, region, jump, holders)):
            _report(m, region, Loss.ITERATION)
            del m.state.cells[region]


def _is_overwritten_next(m: Machine, region: Region, jump: Jump, holders: list[Variable | None]) -> bool:
    """Whether the one local that holds it is next used by the same allocation, in the next pass."""
    body, variable = m.loops[-1].loop.body, holders[0]
    made = region.allocation.site.statement_in(m.frame) if region.allocation else None
    if jump.target != "continue" or len(holders) > 1 or variable is None or made is None:
        return False
    is_confined = all(made.at.start <= use.at.start < body.at.end for use in variable.uses)
    is_fresh = all(map(m.state.decide, region.allocation.site.facts)) if region.allocation else False
    return variable.storage is Storage.LOCAL and variable.type.form is Form.POINTER and is_confined and is_fresh


def check_assignment(m: Machine, assignment: Assign, before: State) -> None:
    stored = m.run.events[-1] if m.run.events else None
    if isinstance(stored, Store) and stored.expression is assignment and EVERY not in stored.place.key:
        check_overwrite(m, cells.load(before, stored.place))


def check_overwrite(m: Machine, previous: Value) -> None:
    """A pointer was just replaced."""
    if isinstance(previous, Pointer) and previous.region in m.allocations and not previous.region.many:
        for region in _candidates(m, [previous.region]):
            if any(m.state.holders_of(region)):
                continue
            if _may_be_ruled_out(m, region):
                region.escaped = True
            else:
                _report(m, region, Loss.OVERWRITE)
                del m.state.cells[region]


def _may_be_ruled_out(m: Machine, region: Region) -> bool:
    """Whether an open test of lasting state, such as `if (calls == 0)`, may say that the memory does not exist."""
    known = region.allocation.site.facts if region.allocation else ()
    symbols = (symbol for fact in m.state.facts if fact not in known for symbol in fact.free)
    if not any(each.kind is Kind.OPAQUE for each in symbols):
        return False
    around = (each for _, statement in m.site().chain() for each in ancestors(statement) if each is not statement)
    tests = (each.condition for each in around if isinstance(each, If) and not each.at.uses)
    parts = (part for each in tests if not _compares_sizes(each) for part in walk(each))
    return any(
        isinstance(each, This) or (isinstance(each, Name) and each.variable.storage in _LASTING) for each in parts
    )


def _compares_sizes(test: Expr) -> bool:
    """`size == capacity` or `wanted > capacity` asks for more room, and is meant to hold again."""
    if not isinstance(test, Binary) or test.operator not in ("==", "!=", "<", "<=", ">", ">="):
        return False
    return all(each.constant is None and each.type.form is Form.INTEGER for each in (test.left, test.right))
