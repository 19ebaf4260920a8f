"""Runs statements: in order, with branches joined."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from fixer.ir import nodes
from fixer.ir.nodes import Statement
from fixer.ir.types import Form
from fixer.memory import cells, evaluation, leaks, loops, objects, streams, variables
from fixer.memory.machine import Exit, Machine
from fixer.memory.state import State, merge
from fixer.memory.values import UNKNOWN, Pointer, Value
from fixer.preprocess.scanning import find_word
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Num, opaque


def execute(m: Machine, statement: Statement) -> None:
    m.statement = statement
    m.steps += 1
    known = len(m.temporaries)
    _EXECUTORS[type(statement)](m, statement)
    while len(m.temporaries) > known:
        m.statement = statement
        objects.destroy(m, *m.temporaries.pop())


def unwind(m: Machine, depth: int) -> None:
    """Destroy the frame's objects from the newest down to `depth`, as leaving their scopes does."""
    for cleanup in reversed(m.activation.cleanups[depth:]):
        objects.destroy(m, *cleanup)


def scoped(m: Machine, statement: Statement, run: Callable[[], None]) -> None:
    depth = len(m.activation.cleanups)
    run()
    if len(m.activation.cleanups) > depth:
        m.statement = statement
        unwind(m, depth)
        del m.activation.cleanups[depth:]


def run_statements(m: Machine, block: nodes.Block) -> None:
    for statement in block.statements:
        if not m.state.dead or type(statement) is nodes.Label:
            execute(m, statement)


def _block(m: Machine, block: nodes.Block) -> None:
    known = len(m.allocations)
    scoped(m, block, lambda: run_statements(m, block))
    if len(m.allocations) > known and m.loops and m.loops[-1].frame is m.frame:
        leaks.check_block_end(m, m.allocations[known:], block)


def _declare(m: Machine, statement: nodes.Declare) -> None:
    for variable in statement.variables:
        variables.declare(m, variable)


def _evaluate(m: Machine, statement: nodes.Evaluate) -> None:
    expression = statement.expression
    if type(expression) is nodes.Assign and expression.type.form is Form.POINTER and m.allocations and not m.on_device:
        before = m.state.copy()
        evaluation.value(m, expression)
        leaks.check_assignment(m, expression, before)
    elif type(expression) is nodes.Throw and m.allocations and not statement.at.uses and _is_caught_by_caller(m):
        leave(m, Exit(0), is_throw=True)
    else:
        evaluation.value(m, expression)


def _is_caught_by_caller(m: Machine) -> bool:
    catches = [any(find_word(frame.body.block.at.text, "catch")) for frame, _ in m.site().chain()]
    return any(catches) and not catches[0]


def _if(m: Machine, statement: nodes.If) -> None:
    if statement.setup is not None:
        execute(m, statement.setup)
        m.statement = statement
    gate = evaluation.condition(m, statement.condition)
    verdict = m.state.decide(gate)
    if verdict is not None or m.state.dead:
        branch = statement.then if verdict else statement.otherwise
        if branch is not None and not m.state.dead:
            execute(m, branch)
        return
    other, start = m.state.copy(), m.tick
    m.state.assume(gate)
    execute(m, statement.then)
    taken, m.state = m.state, other
    other.assume(ONE - gate)
    if statement.otherwise is not None:
        execute(m, statement.otherwise)
    paths = [taken, m.state]
    m.state = merge(taken, m.state)
    streams.keep_started(m, paths, start)


def _switch(m: Machine, statement: nodes.Switch) -> None:
    tested = evaluation.value(m, statement.value)
    subject = tested if type(tested) is Num else opaque()
    gates: list[Num | None] = []
    for label, _ in statement.cases:
        case = None if label is None else evaluation.value(m, label)
        gates.append(None if case is None else operations.equal(subject, case if type(case) is Num else opaque()))
    no_match = reduce(operations.both, (ONE - gate for gate in gates if gate is not None), ONE)
    entry, after = m.state, Exit(len(m.activation.cleanups))
    m.activation.breaks.append(after)
    m.state = _only_if(entry, ZERO)
    for gate, (_, block) in zip(gates, statement.cases, strict=True):
        m.state = merge(m.state, _only_if(entry, no_match if gate is None else gate))
        run_statements(m, block)
    m.activation.breaks.pop()
    skipped = _only_if(entry, ZERO if None in gates else no_match)
    m.state = reduce(merge, [*(state for state, _ in after.paths), m.state, skipped])


def _only_if(state: State, gate: Num) -> State:
    branch = state.copy()
    verdict = state.decide(gate)
    branch.dead |= verdict is False
    if verdict is None:
        branch.assume(gate)
    return branch


def leave(m: Machine, target: Exit, result: Value = UNKNOWN, is_throw: bool = False) -> None:
    statement = m.statement
    m.results.append(result)
    unwind(m, target.cleanup_depth)
    m.results.pop()
    if not m.state.dead:
        m.statement = statement
        if target is m.activation.returns or is_throw:
            leaks.check_return(m, result)
        elif m.loops and isinstance(statement, nodes.Jump):
            leaks.check_jump(m, statement)
        target.paths.append((m.state.copy(), result))
    m.state.dead = True


def _return(m: Machine, statement: nodes.Return) -> None:
    result: Value = UNKNOWN
    returned, type_ = statement.value, m.frame.function.return_type
    cleanups = m.activation.cleanups
    if returned is not None and type_.form is Form.REFERENCE:
        result = variables.as_place(evaluation.place(m, returned))
    elif returned is not None:
        result = evaluation.value(m, returned)
        if type(result) is Num and type_.form is Form.INTEGER:
            evaluation.note_widening(m, result, type_, returned)
        if type_.form is not Form.UNKNOWN and result is not UNKNOWN:
            result = m.identified(result, type_)
        if isinstance(returned, nodes.Name) and objects.needs_destruction(type_):
            # The object lives on as the result.
            moved = variables.place_of(m, returned.variable)
            if isinstance(moved, Pointer) and type_.record is returned.type.record and not _is_elided(m, returned):
                objects.try_copy(m, moved, type_, returned, nodes.Transfer.MOVE, "result")
            m.activation.cleanups = [each for each in cleanups if each[0] is not moved]
    m.statement = statement
    leave(m, m.activation.returns, result)
    m.activation.cleanups = cleanups


def _is_elided(m: Machine, returned: nodes.Name) -> bool:
    """Compilers build a local in the caller's place if it is all that the function ever returns."""
    values = (each.value for each in nodes.walk(m.frame.body.block) if isinstance(each, nodes.Return) and each.value)
    is_local = returned.variable.storage is nodes.Storage.LOCAL
    return is_local and all(nodes.variable_of(each) is returned.variable for each in values)


def _jump(m: Machine, statement: nodes.Jump) -> None:
    targets = {"break": m.activation.breaks, "continue": m.activation.continues}.get(statement.target)
    if targets:
        leave(m, targets[-1])
    else:
        m.activation.labels.setdefault(statement.target, []).append(m.state.copy())
        m.state.dead = True


def _label(m: Machine, statement: nodes.Label) -> None:
    m.state = reduce(merge, m.activation.labels.pop(statement.name, []), m.state)
    jumps = (each for each in nodes.walk(m.frame.body.block) if isinstance(each, nodes.Jump))
    if any(jump.target == statement.name and jump.at.start > statement.at.start for jump in jumps):
        # A jump back makes a loop that is not followed, so nothing is known of what it changes.
        for variable, place in m.frame.places.items():
            if variable.writes and isinstance(place, Pointer):
                cells.forget(m.state, place)


_EXECUTORS: dict[type, Callable[[Machine, Any], object]] = {
    nodes.Block: _block,
    nodes.Declare: _declare,
    nodes.Evaluate: _evaluate,
    nodes.If: _if,
    nodes.Loop: lambda m, s: scoped(m, s, lambda: loops.run_loop(m, s)),
    nodes.Switch: _switch,
    nodes.Return: _return,
    nodes.Jump: _jump,
    nodes.Label: _label,
}
