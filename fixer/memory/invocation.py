"""Calls: a project function is interpreted in its caller's context; an unknown one forgets what it could change."""

from __future__ import annotations

from fixer.ir import construction, nodes
from fixer.ir.functions import Body, Function
from fixer.ir.known_types import is_grid_group
from fixer.ir.nodes import Expr
from fixer.ir.overloads import is_lvalue
from fixer.ir.types import Form, Type
from fixer.memory import (
    algorithms,
    cells,
    collecting,
    cuda_calls,
    declared,
    evaluation,
    execution,
    grid_groups,
    library_calls,
    objects,
    ownership,
    relocation,
    streams,
    variables,
)
from fixer.memory.events import Frame, Place, PointerCall, VirtualCall
from fixer.memory.machine import Activation, Exit, Machine, is_composite, member_of
from fixer.memory.state import gate_between, join, merge
from fixer.memory.values import CLASS, UNKNOWN, Built, Code, Pointer, Value
from fixer.symbolic.numbers import ONE, ZERO, Num, literal

MAX_CALL_DEPTH = 60
# After this many statements without a CUDA call, only functions in files that make such calls are entered.
IDLE_BUDGET = 1500
# A run that meets many calls whose overload cannot be picked, as in template metaprograms, has little left to prove.
UNRESOLVED_CALL_STEPS = 50
MAX_VIRTUAL_TARGETS = 4
MAX_CALLBACKS = 8


def call(m: Machine, expression: nodes.Call) -> Value:
    if m.run.settings.allocators and (made := declared.call(m, expression)) is not None:
        return made
    function = expression.function
    this: Place = UNKNOWN
    if expression.receiver is not None:
        this = variables.as_place(evaluation.place(m, expression.receiver))
    targets = _dispatch(m, expression, this) if expression.virtual else [function]
    bound = bind(m, function, expression.arguments)
    if not targets:
        return call_unseen(m, function, this, bound, expression)
    results = [invoke(m, target, this, bound, expression, expression.arguments) for target in targets]
    if function.name == "operator=" and function.record is not None and len(bound) == 1:
        given = function.parameter_types[0]
        if given.form is Form.REFERENCE and given.plain.record is function.record and bound[0] != this:
            transfer = nodes.Transfer.MOVE if given.rvalue else nodes.Transfer.COPY
            ownership.check_ownership(m, this, bound[0], given.plain, expression, "assignment", transfer)
    return results[0] if len(results) == 1 else UNKNOWN


def _dispatch(m: Machine, expression: nodes.Call, this: Place) -> list[Function]:
    """The functions that a virtual call may reach; none if the object's class is unknown."""
    receiver = expression.receiver
    if isinstance(receiver, nodes.Name) and receiver.variable.type.form is not Form.REFERENCE:
        return [expression.function]
    if isinstance(receiver, nodes.Member) and receiver.field and receiver.field.type.form is not Form.REFERENCE:
        return [expression.function]
    if receiver is not None:
        m.access(this, receiver, None, writes=False, reads=True)
    options = m.state.options(m.peek(member_of(this, CLASS), expression.function.return_type.pointee.pointee))
    built = tuple(each for each in options if isinstance(each, Built))
    if len(built) < len(options):
        return []
    if m.on_device or any(each.on_device for each in built):
        m.emit(VirtualCall(m.site(), expression, m.state.targets(this), built))
    overrides = dict.fromkeys(each.record.override_of(expression.function) for each in built)
    return (
        [each for each in overrides if each] if None not in overrides and len(overrides) <= MAX_VIRTUAL_TARGETS else []
    )


def converted(m: Machine, function: Function, arguments: list[Expr]) -> list[Expr]:
    """Where the callee is held in a variable, only the run knows which arguments are copied."""
    passed = list(arguments)
    for position, type_ in enumerate(function.parameter_types[: len(passed)]):
        if objects.needs_destruction(type_):
            passed[position] = construction.convert(m.frame.body.scope, passed[position], type_)
    return passed


def bind(m: Machine, function: Function, arguments: list[Expr], purpose: str = "argument") -> list[Value]:
    """Evaluate arguments: to a place for a reference or an object, else to a value."""
    bound: list[Value] = []
    types = function.parameter_types
    for position, argument in enumerate(arguments):
        type_ = types[position] if position < len(types) else argument.type
        if type_.form is Form.REFERENCE:
            bound.append(variables.as_place(evaluation.place(m, argument)))
        elif position >= len(types) - 1 and function.has_open_references and is_lvalue(argument):
            m.escape(evaluation.place(m, argument), argument)
            bound.append(UNKNOWN)
        elif objects.needs_destruction(type_):
            place = variables.new_place(m, type_)
            objects.initialize(m, place, argument, type_, purpose=purpose, parameter=(function, position))
            bound.append(place)
        else:
            bound.append(evaluation.value(m, argument))
    return bound


def invoke(
    m: Machine,
    function: Function,
    this: Place,
    bound: list[Value],
    expression: Expr,
    arguments: list[Expr],
    closure: Code | None = None,
) -> Value:
    if m.state.dead:
        return UNKNOWN
    body = function.body(m.on_device) if _may_enter(m, function) else None
    if body is None:
        m.escape(closure or UNKNOWN, expression)
        return call_unseen(m, function, this, bound, expression)
    caller = m.frame
    frame = Frame(function, body, m.on_device, caller, expression, arguments, m.statement, this)
    frame.depth = caller.depth + 1
    if closure is not None and closure.frame is not None:
        frame.captures, frame.this, frame.copies = closure.frame, closure.frame.this, dict(closure.copies)
    return enter(m, frame, bound)


def _may_enter(m: Machine, function: Function) -> bool:
    if m.steps > m.budget or m.frame.depth > MAX_CALL_DEPTH:
        m.run.is_complete = False
        return False
    if m.steps - m.last_cuda_step > IDLE_BUDGET and not m.on_device and not _mentions_cuda(function):
        m.run.is_complete = False
        return False
    frame: Frame | None = m.frame
    while frame is not None and frame.function is not function:
        frame = frame.caller
    return frame is None


def _mentions_cuda(function: Function) -> bool:
    definition = function.definition
    if definition is None:
        return False
    memo, key = function.model.memo, (_mentions_cuda, definition.view)
    if key not in memo:
        memo[key] = any(mark in definition.view.text for mark in ("cuda", "<<<", "cuMem"))
    return bool(memo[key])


def enter(m: Machine, frame: Frame, bound: list[Value]) -> Value:
    """Run a frame's body, and join the paths that return from it."""
    body: Body = frame.body
    m.tick += 1
    start, size = m.tick - 1, len(m.state.cells)
    outer = (m.frame, m.activation, m.statement) if frame.caller is not None else None
    m.frame, m.statement = frame, body.block
    m.activation = activation = Activation(Exit(0), first_allocation=len(m.allocations))
    if m.trial is None:
        m.run.frames.append(frame)
    for position, parameter in enumerate(body.parameters):
        source = frame.arguments[position] if position < len(frame.arguments) else None
        _bind_parameter(m, parameter, bound[position] if position < len(bound) else UNKNOWN, source)
    for extra in bound[len(body.parameters) :]:
        m.escape(extra, frame.arguments[-1])
    if frame.function.is_constructor:
        objects.run_initializers(m, frame)
    execution.run_statements(m, body.block)
    if not m.state.dead:
        m.statement = body.block
        execution.leave(m, activation.returns)
    result = _join_returns(m, activation.returns)
    streams.keep_started(m, [state for state, _ in activation.returns.paths], start)
    for variable, place in frame.places.items():
        if type(place) is Pointer and place.region.variable is variable:
            m.state.cells.pop(place.region, None)
    if outer is not None:
        collecting.collect(m, start, size, result)
        m.frame, m.activation, m.statement = outer
    return result


def _bind_parameter(m: Machine, parameter: nodes.Variable, given: Value, source: Expr | None) -> None:
    type_ = parameter.type
    if type_.form is Form.REFERENCE:
        m.frame.places[parameter] = m.unknown_pointer() if given is UNKNOWN else variables.as_place(given)
    elif is_composite(type_) and type(given) is Pointer:
        given.region.variable = parameter
        m.frame.places[parameter] = given
        if source is not None and not m.frame.function.is_kernel:
            m.activation.cleanups.append((given, type_, source))
    else:
        m.frame.places[parameter] = place = variables.new_place(m, type_, parameter)
        held = (
            m.identified(given, type_) if source is None else evaluation.named(m, given, type_, parameter.name, source)
        )
        m.state.cells[place.region] = {}
        m.poke(place, held, type_)


def _join_returns(m: Machine, returns: Exit) -> Value:
    if not returns.paths:
        m.state.dead = True
        return UNKNOWN
    m.state, result = returns.paths[-1]
    for state, returned in reversed(returns.paths[:-1]):
        gate, facts = gate_between(state, m.state)
        m.state = merge(state, m.state, gate)
        m.state.facts, result = facts, join(gate, returned, result)
    return result


def call_unseen(m: Machine, function: Function, this: Place, bound: list[Value], expression: Expr) -> Value:
    """A project function whose body is missing, recursive or over the budget."""
    m.escape(this, expression, writes=not function.declaration.is_const)
    types = function.parameter_types
    for position, given in enumerate(bound):
        m.escape(given, expression, writes=position >= len(types) or not _promises_const(types[position]))
    forget_globals(m, expression)
    return UNKNOWN


def _promises_const(type_: Type) -> bool:
    return type_.target is not None and type_.target.const


def forget_globals(m: Machine, expression: Expr) -> None:
    if m.on_device:
        return
    m.globals_are_unknown = True
    m.forget_exposed()
    m.state.pending = ()
    for variable, place in m.statics.items():
        if not variable.type.const and m.state.cells_of(place.region) != cells.UNKNOWN_CELLS:
            m.escape(place, expression)


def call_indirect(m: Machine, expression: nodes.IndirectCall) -> Value:
    callee = evaluation.value(m, expression.callee)
    options = m.state.options(callee)
    callees = tuple(each for each in options if isinstance(each, Code))
    if callees and m.on_device:
        m.emit(PointerCall(m.site(), expression, callees))
    if len(callees) == len(options) == 1:
        function = callees[0].function
        bound = bind(m, function, converted(m, function, expression.arguments))
        result = invoke(m, function, UNKNOWN, bound, expression, expression.arguments, callees[0])
        if (function.return_type.form is Form.REFERENCE) == expression.gives_reference:
            return result
        return UNKNOWN if expression.gives_reference else m.peek(result, function.return_type.plain)
    _call_each(m, expression)
    m.escape(callee, expression, writes=False)
    library_calls.call_unknown(m, expression, None, expression.arguments)
    forget_globals(m, expression)
    return UNKNOWN


def _call_each(m: Machine, expression: nodes.IndirectCall) -> None:
    """`for (int i = 0; i < count; i++) hooks[i].run(...)` calls each function of a short table, in order."""
    iteration = m.loops[-1] if m.loops and not m.on_device else None
    if iteration is None or iteration.frame is not m.frame or iteration.is_repeat:
        return
    loop = iteration.loop
    body = loop.body.statements if isinstance(loop.body, nodes.Block) else [loop.body]
    if len(body) != 1 or not isinstance(body[0], nodes.Evaluate) or body[0].expression is not expression:
        return
    step, test = loop.step, loop.condition
    counter = nodes.variable_of(step.target) if isinstance(step, nodes.Assign) and step.operator == "+" else None
    if counter is None or not isinstance(step, nodes.Assign) or not isinstance(test, nodes.Binary):
        return
    counts_up = counter.initializer and counter.initializer.constant == ZERO and step.value.constant == ONE
    is_tested = test.operator == "<" and nodes.variable_of(test.left) is counter
    if not (counts_up and is_tested and loop.at.holds(counter.at) and len(counter.writes) == 1):
        return
    count, place = evaluation.value(m, test.right), variables.place_of(m, counter)
    if not isinstance(count, Num) or count.value is None or count.value > MAX_CALLBACKS:
        return
    # The loop may pass here again, so the calls are seen but their effects stay unknown.
    outer = m.state.copy()
    for position in range(count.value):
        m.poke(place, literal(position), counter.type)
        if not isinstance(evaluation.value(m, expression.callee), Code):
            break
        call_indirect(m, expression)
    m.state = outer


def call_external(m: Machine, expression: nodes.ExternalCall) -> Value:
    if m.run.settings.allocators and (made := declared.call(m, expression)) is not None:
        return made
    if expression.in_project:
        m.steps += UNRESOLVED_CALL_STEPS
        library_calls.call_unknown(m, expression, expression.receiver, expression.arguments)
        forget_globals(m, expression)
        return UNKNOWN
    if expression.receiver is not None and expression.type.is_arithmetic and is_grid_group(expression.receiver.type):
        return grid_groups.count(m, expression.name)
    if expression.receiver is not None:
        return relocation.call_method(m, expression, expression.receiver)
    if expression.name == "swap" and len(expression.arguments) == 2:
        relocation.check_swap(m, expression)
    if expression.name.startswith("cu") and (result := cuda_calls.call(m, expression)) is not None:
        m.last_cuda_step = m.steps
        return result
    if expression.name.startswith("thrust::") and (result := algorithms.call(m, expression)) is not None:
        return result
    return library_calls.call(m, expression)
