"""Lambdas as values: the copies that they hold, and what a library may do with one."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Variable
from fixer.ir.types import Form
from fixer.memory import evaluation, invocation, objects, ownership, variables
from fixer.memory.machine import Machine
from fixer.memory.values import UNKNOWN, Code, Pointer


def create(m: Machine, expression: nodes.Lambda) -> Code:
    copies: dict[Variable, Pointer] = {}
    for variable, source in expression.copies:
        if variable.type.form is Form.REFERENCE and source is variable.initializer:
            if type(referent := variables.as_place(evaluation.place(m, source))) is Pointer:
                copies[variable] = referent
        elif _may_differ(expression, variable):
            copies[variable] = place = variables.new_place(m, variable.type.plain, variable)
            # It lives as long as the closure does, which is not followed.
            place.region.born = 0
            m.state.cells[place.region] = {}
            objects.initialize(m, place, source, variable.type.plain, purpose="capture")
            if objects.needs_destruction(variable.type.plain):
                ownership.leave_to_container(m, place)
    reached = []
    for variable in expression.uses:
        if type(used := copies.get(variable) or variables.place_of(m, variable)) is Pointer:
            reached.append((used, any(expression.at.holds(write.at) for write in variable.writes)))
    return Code(expression.function, expression, m.on_device, m.frame, tuple(copies.items()), tuple(reached))


def _may_differ(expression: nodes.Lambda, variable: Variable) -> bool:
    """A device lambda is launched where it is made, so a variable that stays as it is can stand for its copy."""
    if "device" not in expression.function.spaces or expression.at.holds(variable.at):
        return True
    return any(write.at.end > expression.at.start for write in variable.writes)


def run_callback(m: Machine, callback: Code, expression: Expr) -> None:
    """A library may run the lambda any number of times, so what it assigns is unknown afterwards."""
    if callback.frame is not None and "device" not in callback.function.spaces and not m.on_device:
        outer = m.state.copy()
        invocation.invoke(m, callback.function, UNKNOWN, [], expression, [], callback)
        m.state = outer
    m.escape(callback, expression)
