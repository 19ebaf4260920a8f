"""A Thrust algorithm that runs on the device is a launch, of unknown shape, of the functor that it is given."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.nodes import Expr, ExternalCall
from fixer.ir.types import Form
from fixer.memory import evaluation, invocation, launching, library_calls, objects, variables
from fixer.memory.events import Launch, Operand
from fixer.memory.machine import Machine, routed
from fixer.memory.values import UNKNOWN, Aggregate, Code, Value

_NO_SHAPE = (None, None, None)
_DEVICE_POLICIES = ("thrust::device", "thrust::cuda::par")


def call(m: Machine, expression: ExternalCall) -> Value | None:
    """None if it is no such call."""
    arguments = expression.arguments
    functors = [each for each in arguments[1:] if _runs_on_device(each)]
    if len(functors) != 1 or m.on_device or m.trial is not None or not _selects_device(arguments[0]):
        return None
    [functor] = functors
    operand = m.operand(functor, evaluation.value(m, functor))
    library_calls.call_unknown(m, expression, None, [each for each in arguments if each is not functor])
    if m.steps < m.budget:
        _run(m, expression, operand)
    m.escape(operand.value, expression, keeps=False)
    return UNKNOWN


def _selects_device(first: Expr) -> bool:
    """A policy, or an iterator."""
    return first.type.family == "device_ptr" or first.at.text.partition(".")[0] in _DEVICE_POLICIES


def _operator(functor: Expr) -> Function | None:
    methods = functor.type.record.methods("operator()") if functor.type.record else []
    return methods[0] if len(methods) == 1 and not objects.needs_destruction(functor.type) else None


def _runs_on_device(argument: Expr) -> bool:
    variable = nodes.variable_of(argument)
    made = variable.initializer if variable and argument.type.form is Form.FUNCTION else argument
    function = made.function if isinstance(made, nodes.Lambda) else _operator(argument)
    return function is not None and "device" in function.spaces


def _run(m: Machine, expression: ExternalCall, functor: Operand) -> None:
    held, shape = functor.value, Operand(expression, UNKNOWN)
    function = held.function if type(held) is Code else _operator(functor.expression)
    if function is None or type(held) not in (Code, Aggregate):
        return
    launch = Launch(
        m.site(), expression, m.state.copy(), None, [functor], shape, shape, _NO_SHAPE, _NO_SHAPE, None, None
    )
    launching.announce(m, launch)
    m.thread_values = {}
    with launching.on_device(m, launch):
        this = variables.new_place(m, functor.expression.type)
        m.poke(this, routed(held, None, None, (), 0), functor.expression.type)
        invocation.invoke(m, function, this, [], expression, [], held if type(held) is Code else None)
