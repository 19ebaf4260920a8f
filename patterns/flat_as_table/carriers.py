"""The variables, members and results of type `T**` that a buffer passes through, and every use of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.functions import Body, Function
from fixer.ir.nodes import Expr, Variable
from fixer.ir.records import Field
from fixer.ir.types import Form, Type
from fixer.memory.events import Frame, Run
from fixer.repair.patch import NoFix
from fixer.rules.wording import quoted
from fixer.source.file import Range
from fixer.symbolic.numbers import ZERO
from fixer.syntax.view import Span

Carrier = Variable | Field | Function
BY_HAND = "make the pointer flat, and index it as `row * width + column`"


def depth_of(type_: Type) -> int:
    return 1 + depth_of(type_.pointee) if type_.plain.form is Form.POINTER and type_ is type_.plain else 0


def type_argument(call: Expr) -> Span | None:
    """The `T` in `buffer.as<T>()`: a cast in the form of a call, whose function other types use too."""
    if not isinstance(call, nodes.Call) or len(call.function.arguments) != 1:
        return None
    found = re.search(rf"\b{re.escape(call.function.name)}\s*<([^<>()]+)>\s*\(", call.at.text)
    given, result = call.function.arguments[0], call.function.return_type
    if found is None or not isinstance(given, Type) or given.key not in (result.key, result.pointee.key):
        return None
    return Span(call.at.view, call.at.start + found.start(1), call.at.start + found.end(1))


def carrier_of(expression: nodes.Node) -> Carrier | None:
    if not isinstance(expression, Expr) or depth_of(expression.type) < 2:
        return None
    if isinstance(expression, nodes.Name):
        return expression.variable
    if isinstance(expression, nodes.Call):
        return None if type_argument(expression) else expression.function

    return expression.field if isinstance(expression, nodes.Member) else None


def type_of(carrier: Carrier) -> Type:
    return carrier.return_type if isinstance(carrier, Function) else carrier.type


def place_of(carrier: Carrier) -> Range:
    """The same for each instance of a template."""
    if isinstance(carrier, Variable):
        return carrier.at.around
    if isinstance(carrier, Function):
        return (carrier.definition or carrier.declaration).name_at.around
    return carrier.declaration.view.span(carrier.declaration.name_node).around


class Use(Struct, eq=False):
    """A carrier's name, with the subscripts that follow it, innermost first."""

    body: Body
    expression: Expr
    subscripts: list[nodes.Index]
    parent: nodes.Node

    @property
    def whole(self) -> Expr:
        return self.subscripts[-1] if self.subscripts else self.expression


class Web:
    """All that must change type together with the carriers that it starts from."""

    def __init__(self, run: Run, tables: list[Expr]) -> None:
        self.frames: dict[Body, list[Frame]] = {}
        for frame in run.frames:
            self.frames.setdefault(frame.body, []).append(frame)
        flows = [
            (target, value, carrier_of(nodes.uncast(value)))
            for target, value in self._flows()
            if depth_of(type_of(target).plain) > 1
        ]
        self.carriers = {place_of(each): each for each in filter(None, map(carrier_of, tables))}
        # Casts that are indexed on the spot.
        self.casts = {each.at for each in tables if isinstance(each, nodes.Cast)}
        linked = [(target, given) for target, _, given in flows if given is not None]
        size = 0
        while size != len(self.carriers):
            size = len(self.carriers)
            for pair in linked:
                if any(place_of(each) in self.carriers for each in pair):
                    self.carriers |= {place_of(each): each for each in pair if place_of(each) not in self.carriers}
        self.links = [(target, given) for target, given in linked if self.holds(target)]
        self.values = [value for target, value, _ in flows if self.holds(target)]
        self.uses = list(self._uses())
        for value in self.values:
            is_cast = isinstance(value, nodes.Cast) or type_argument(value)
            if not (is_cast or carrier_of(value) or value.constant == ZERO or _is_braces(value)):
                raise NoFix(f"{quoted(value)} gives a table too; change it to a flat pointer by hand")

    def holds(self, carrier: Carrier | None) -> bool:
        return carrier is not None and place_of(carrier) in self.carriers

    def has(self, table: Expr) -> bool:
        return self.holds(carrier_of(table)) or (isinstance(table, nodes.Cast) and table.at in self.casts)

    def _roots(self, body: Body) -> list[nodes.Node]:
        return [body.block, *(value for _, value in body.initializers)]

    def _flows(self) -> Iterator[tuple[Carrier, Expr]]:
        for body, frames in self.frames.items():
            for frame in frames:
                yield from zip(body.parameters, frame.arguments, strict=False) if _passes_typed(frame) else ()
            yield from ((field, value) for field, value in body.initializers if field is not None)
            yield from ((each, each.initializer) for each in body.variables if each.initializer is not None)
            for node in (each for root in self._roots(body) for each in nodes.walk(root)):
                if isinstance(node, nodes.Assign) and not node.operator and (target := carrier_of(node.target)):
                    yield target, node.value
                elif isinstance(node, nodes.Return) and node.value is not None:
                    yield frames[0].function, node.value
                elif isinstance(node, nodes.Construct) and node.type.record and not (node.constructor or node.transfer):
                    yield from zip(node.type.record.fields.values(), node.arguments, strict=False)
                elif isinstance(node, nodes.ExternalCall) and node.name == "swap":
                    yield from zip(filter(None, map(carrier_of, node.arguments[:1])), node.arguments[1:], strict=False)

    def _uses(self) -> Iterator[Use]:
        for body in self.frames:
            walked = [node for root in self._roots(body) for node in nodes.walk(root)]
            found = [each for each in walked if isinstance(each, Expr) and self.has(each)]
            parents = {child: node for node in walked for child in nodes.children(node)} if found else {}
            for expression in found:
                use = Use(body, expression, [], parents.get(expression, body.block))
                while (
                    isinstance(use.parent, nodes.Index)
                    and use.parent.base is use.whole
                    and use.whole.type.form is Form.POINTER
                ):
                    use.subscripts.append(use.parent)
                    use.parent = parents.get(use.parent, body.block)
                yield use


def _is_braces(value: Expr) -> bool:
    return isinstance(value, nodes.Construct) and not value.arguments


def _passes_typed(frame: Frame) -> bool:
    """A table of arguments, as `cuLaunchKernel` takes, ties no types together unless it lists typed tables."""
    if not isinstance(frame.call, nodes.ExternalCall):
        return True
    pairs = zip(frame.body.parameters, frame.arguments, strict=False)
    return all(carrier_of(given) is not None for parameter, given in pairs if depth_of(parameter.type) > 1)
