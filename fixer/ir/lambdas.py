"""Lowers lambdas, with the copies that their captures make."""

from __future__ import annotations

from tree_sitter import Node

from fixer.ir import construction, expressions, named_values, nodes, statements, type_reading
from fixer.ir.functions import Body, Function
from fixer.ir.nodes import Expr, Lambda, Name, Storage, Variable
from fixer.ir.scope import Scope
from fixer.ir.types import UNKNOWN, Form, function_giving, reference_to
from fixer.program.declarations import FunctionDeclaration, Surroundings
from fixer.syntax.view import Span


def lower_lambda(scope: Scope, node: Node, at: Span) -> Expr:
    signature, body_node = node.child_by_field_name("declarator"), node.child_by_field_name("body")
    if body_node is None:
        return expressions.unknown(scope, node, at)
    captures = node.children[0]
    declaration = FunctionDeclaration("lambda", node, Surroundings(scope.view, scope.namespace, None, "public"))
    declaration.declarator = declaration.function_declarator = signature or captures
    declaration.name_node, declaration.body, declaration.scopes = captures, body_node, ()
    declaration.spaces = scope.view.cuda_qualifiers(at.start, body_node.start_byte)
    function = Function(declaration, None, (), scope)
    function.is_lambda = True
    _read_result(scope, function, signature)
    inner = scope.inside_function(function, declaration)
    named = [
        _named_capture(scope, each, at) for each in captures.named_children if each.type == "lambda_capture_initializer"
    ]
    inner.blocks = [*scope.blocks, {each.name: each for each in named}]
    inner.writes, inner.pack = scope.writes, scope.pack
    body = statements.lower_body(function, declaration, inner)
    if body is None:
        return expressions.unknown(scope, node, at)
    function.set_body(body)
    function.parameter_types = [each.type for each in body.parameters]
    used = [each for each in _outer_variables(body, at) if each not in named]
    copies = [*_copies(scope, captures, used), *((each, each.initializer) for each in named if each.initializer)]
    return Lambda(function, copies, [*used, *named], at=at, type=function_giving(function.return_type))


def _read_result(scope: Scope, function: Function, signature: Node | None) -> None:
    written = (
        next((each for each in signature.children if each.type == "trailing_return_type"), None) if signature else None
    )
    result = type_reading.described_type(scope, written.named_children[-1]) if written else type_reading.AUTO
    if "auto" in result.key:
        function.deduce_result(result)
    else:
        function.return_type = result


def _named_capture(scope: Scope, capture: Node, at: Span) -> Variable:
    """`[name = value]` or `[&name = value]`."""
    name, value = (capture.named_children[end] for end in (0, -1))
    whole = scope.view.span(capture)
    type = reference_to(type_reading.AUTO) if whole.text.startswith("&") else type_reading.AUTO
    variable = Variable(scope.view.text_of(name), type, Storage.LOCAL, scope.view.span(name), whole, whole)
    variable.scope_end = at.end
    named_values.initialize(scope, variable, value)
    return variable


def _outer_variables(body: Body, at: Span) -> list[Variable]:
    found: dict[Variable, None] = {}
    for node in nodes.walk(body.block):
        used = [node.variable] if isinstance(node, Name) else node.uses if isinstance(node, Lambda) else ()
        found.update((each, None) for each in used if each.storage in (Storage.LOCAL, Storage.PARAMETER))
    return [each for each in found if not at.holds(each.at) and each.constant is None]


def _copies(scope: Scope, captures: Node, used: list[Variable]) -> list[tuple[Variable, Expr]]:
    """Each variable that is captured by value, with what builds the closure's copy."""
    items = captures.children
    default = next((each for each in items if each.type == "lambda_default_capture"), None)
    by_value = default if default is not None and default.text == b"=" else None
    listed = {
        scope.view.text_of(item): None if before.type == "&" else item
        for before, item in zip(items, items[1:], strict=False)  # noqa: RUF007
        if item.type == "identifier"
    }
    copies = []
    for variable in used:
        written, type = listed.get(variable.name, by_value), variable.type.plain
        if written is not None and type.form is not Form.ARRAY and type is not UNKNOWN:
            source = Name(variable, at=scope.view.span(written), type=type)
            copies.append((variable, construction.convert(scope, source, type.with_const(False))))
    return copies
