"""Follows an argument outwards through the calls that are under way. `origins` also follows what has finished."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Statement, Storage
from fixer.memory.events import Frame, Site


class Handover(Struct, frozen=True):
    """An expression that gives a pointer to a kernel, or to a function that hands it on as it is."""

    frame: Frame
    statement: Statement
    expression: Expr


def reassigns(write: Expr, variable: nodes.Variable) -> bool:
    return not isinstance(write, nodes.Assign) or nodes.variable_of(write.target) is variable


def _given_part(frame: Frame, used: Expr) -> Expr | None:
    """For a member of a parameter: what the caller builds it from in the call itself, as in `add({data, n})`."""
    parameter = nodes.variable_of(used.object) if isinstance(used, nodes.Member) else None
    given = dict(zip(frame.body.parameters, frame.arguments, strict=False)).get(parameter) if parameter else None
    if parameter is None or parameter.writes or not isinstance(used, nodes.Member) or used.field is None:
        return None
    if not isinstance(given, nodes.Construct) or given.transfer or given.type.record is not used.field.owner:
        return None
    if given.constructor is None:
        part = dict(zip(used.field.owner.fields, given.arguments, strict=False)).get(used.name)
        return None if isinstance(part, nodes.Designated) else part
    body = given.constructor.body(device=False)
    if body is None or body.block.statements:
        return None
    source = next((nodes.variable_of(value) for field, value in body.initializers if field is used.field), None)
    return dict(zip(body.parameters, given.arguments, strict=False)).get(source) if source else None


def handovers(site: Site, expression: Expr) -> Iterator[Handover]:
    """From the expression itself outwards, through the calls whose parameter or unchanged object it merely is."""
    chain = site.chain()
    for position, (frame, statement) in enumerate(chain):
        yield Handover(frame, statement, expression)
        variable, whole = nodes.variable_of(expression), nodes.uncast(nodes.uncopied(expression))
        if position + 1 < len(chain) and (part := _given_part(frame, whole)):
            expression = part
            continue
        is_self = isinstance(whole, nodes.Index) and whole.index is None and isinstance(whole.base, nodes.This)
        if (
            is_self
            and isinstance(frame.call, nodes.Call)
            and frame.call.receiver
            and frame.function.declaration.is_const
        ):
            expression = frame.call.receiver
            continue
        if variable is None or variable.storage is not Storage.PARAMETER or position + 1 == len(chain):
            return
        index = frame.body.parameters.index(variable) if variable in frame.body.parameters else len(frame.arguments)
        if index >= len(frame.arguments) or any(
            reassigns(write, variable) and not write.at.holds(expression.at) for write in variable.writes
        ):
            return
        expression = frame.arguments[index]
