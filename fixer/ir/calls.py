"""Lowers calls, launches and overloaded operators."""

from __future__ import annotations

from collections.abc import Sequence

from tree_sitter import Node

from fixer.ir import construction, expressions, library, overloads, type_reading
from fixer.ir.functions import Function
from fixer.ir.known_types import DIM3
from fixer.ir.nodes import (
    Call,
    Expr,
    ExternalCall,
    FunctionName,
    IndirectCall,
    Launch,
    Unknown,
)
from fixer.ir.records import Record
from fixer.ir.scope import Argument, Found, Scope
from fixer.ir.types import FUNCTION, UNKNOWN, VOID, Form, Type
from fixer.program.declarations import Declaration, FunctionDeclaration
from fixer.syntax.nodes import NAME_NODES, name_parts, split_template
from fixer.syntax.view import Span

_CASTS = ("static_cast", "reinterpret_cast", "const_cast", "dynamic_cast")


def functions_in(declarations: Sequence[Declaration]) -> list[FunctionDeclaration]:
    return [each for each in declarations if isinstance(each, FunctionDeclaration)]


def lower_call(scope: Scope, node: Node, at: Span) -> Expr:
    children = node.named_children
    callee, argument_list = children[0], children[-1]
    arguments = expressions.lower_list(scope, argument_list)
    if len(children) == 3:
        return _launch(scope, callee, children[1], arguments, scope.view.span(argument_list), at)
    kind = callee.type
    if kind == "field_expression":
        return _method_call(scope, callee, arguments, at)
    if kind == "parenthesized_expression" and (inner := callee.named_child(0)) is not None:
        if (type := type_reading.type_named(scope, inner)) is not None and len(arguments) == 1:
            return expressions.cast(scope, arguments[0], type, scope.view.span(inner), at)
        callee, kind = inner, inner.type
    if kind in NAME_NODES or kind == "sized_type_specifier":
        return _named_call(scope, callee, arguments, at)
    return _call_value(scope, expressions.lower(scope, callee), arguments, at)


def _named_call(scope: Scope, callee: Node, arguments: list[Expr], at: Span) -> Expr:
    name_at = scope.view.span(callee)
    plain, template = split_template(callee)
    if template is not None and len(arguments) == 1 and scope.view.text_of(plain) in _CASTS:
        written = template.named_children[0]
        type = type_reading.template_argument(scope, written)
        type = type if isinstance(type, Type) else UNKNOWN
        return expressions.cast(scope, arguments[0], type, scope.view.span(written), at)
    meaning, name, template = type_reading.meaning_of(scope, callee)
    declarations = meaning.declarations if isinstance(meaning, Found) else []
    if meaning is None and "::" not in name and any(each.type.record for each in arguments):
        declarations = scope.in_namespaces(name, anywhere=True)
    if candidates := functions_in(declarations):
        holder = meaning.holder.record if isinstance(meaning, Found) and meaning.holder else None
        explicit = type_reading.template_arguments(scope, template)
        receiver = expressions.this_object(scope, Span(at.view, at.start, at.start)) if holder else None
        call = _project_call(scope, candidates, holder, receiver, arguments, explicit, name_at, at, "::" not in name)
        if call is not None:
            return call
    elif (built := type_reading.type_named(scope, callee)) is not None:
        if built.form in (Form.RECORD, Form.LIBRARY) or len(arguments) != 1:
            return construction.construct(scope, built, arguments, at)
        return expressions.cast(scope, arguments[0], built, name_at, at)
    elif meaning is not None:
        return _call_value(scope, expressions.lower(scope, callee), arguments, at)
    if name.startswith("cuda") and "::" not in name:
        arguments = [construction.as_handle(each) for each in arguments]
    return library.library_call(scope, name, arguments, type_reading.template_arguments(scope, template), name_at, at)


def _project_call(
    scope: Scope,
    candidates: list[FunctionDeclaration],
    holder: Record | None,
    receiver: Expr | None,
    arguments: list[Expr],
    explicit: Sequence[Argument],
    name_at: Span,
    at: Span,
    dispatches: bool = True,
) -> Expr | None:
    const_receiver = receiver is not None and receiver.type.const
    function, viable = overloads.pick(scope, candidates, holder, arguments, explicit, const_receiver)
    if function is None:
        if not viable and holder is None:
            return None
        for argument in arguments:
            expressions.note_write(scope, argument, argument)
        return ExternalCall(candidates[0].name, receiver, arguments, name_at, in_project=True, at=at, type=UNKNOWN)
    virtual = dispatches and holder is not None and holder.is_virtual(function.name)
    passed = construction.pass_arguments(scope, function, arguments)
    receiver = None if function.is_static else receiver
    return Call(function, receiver, passed, virtual, at=at, type=function.return_type.plain)


def _method_call(scope: Scope, callee: Node, arguments: list[Expr], at: Span) -> Expr:
    receiver = expressions.accessed_object(scope, callee)
    *qualifiers, last = name_parts(callee.named_children[-1])
    name_node, template = split_template(last)
    name, name_at = "".join(scope.view.text_of(name_node).split()), scope.view.span(name_node)
    record = receiver.type.record
    if record is None:
        return library.library_method(scope, receiver, name, arguments, name_at, at)
    if name.startswith("~"):
        return ExternalCall("~", receiver, [], name_at, at=at, type=VOID)
    if qualifiers:
        named = type_reading.type_named(scope, qualifiers[-1])
        if named is None or named.record is None:
            return ExternalCall(name, receiver, arguments, name_at, in_project=True, at=at, type=UNKNOWN)
        record = named.record
    member = record.find(name)
    if member is not None and name in record.fields:
        return _call_value(scope, expressions.lower(scope, callee), arguments, at)
    candidates = functions_in(member[1]) if member else []
    call = None
    if member is not None and candidates:
        explicit = type_reading.template_arguments(scope, template)
        call = _project_call(scope, candidates, member[0], receiver, arguments, explicit, name_at, at, not qualifiers)
    return call or ExternalCall(name, receiver, arguments, name_at, in_project=True, at=at, type=UNKNOWN)


def _call_value(scope: Scope, callee: Expr, arguments: list[Expr], at: Span) -> Expr:
    if callee.type.record is not None:
        call = overloaded(scope, "()", [callee, *arguments], at)
        return call or Unknown([callee, *arguments], at=at, type=UNKNOWN)
    for argument in arguments:
        expressions.note_write(scope, argument, argument)
    signature = callee.type.arguments[0] if callee.type.family == "function" and callee.type.arguments else callee.type
    signature = signature.pointee if isinstance(signature, Type) and signature.is_address else signature
    result = signature.target if isinstance(signature, Type) and signature.form is Form.FUNCTION else None
    result = result or UNKNOWN
    return IndirectCall(callee, arguments, result.form is Form.REFERENCE, at=at, type=result.plain)


def overloaded(scope: Scope, operator: str, operands: list[Expr], at: Span) -> Expr | None:
    """The call that an operator stands for, if the project overloads it for these operands."""
    name, first = "operator" + operator, operands[0]
    member = first.type.record.find(name) if first.type.record else None
    if member is not None:
        _, viable = overloads.pick(scope, functions_in(member[1]), member[0], operands[1:], (), first.type.const)
        if viable:
            return _project_call(scope, functions_in(member[1]), member[0], first, operands[1:], (), at, at)
    if operator in ("=", "()", "[]", "->"):
        return None
    key = name, scope.inclusion.unit, scope.namespace, *(each.type.key for each in operands)
    if key not in scope.model.memo:
        candidates = functions_in(scope.in_namespaces(name, anywhere=True))
        scope.model.memo[key] = overloads.pick(scope, candidates, None, operands)[0]
    chosen = scope.model.memo[key]
    if not isinstance(chosen, Function):
        return None
    return Call(
        chosen, None, construction.pass_arguments(scope, chosen, operands), at=at, type=chosen.return_type.plain
    )


def _launch(scope: Scope, callee: Node, shape: Node, arguments: list[Expr], argument_list: Span, at: Span) -> Expr:
    configuration = [expressions.lower(scope, each) for each in shape.named_children]
    configuration[:2] = [construction.convert(scope, each, DIM3) for each in configuration[:2]]
    configuration[3:] = map(construction.as_handle, configuration[3:])
    while callee.type == "parenthesized_expression" and callee.named_child_count:
        callee = callee.named_children[0]
    function = None
    if callee.type in NAME_NODES:
        meaning, _, template = type_reading.meaning_of(scope, callee)
        if isinstance(meaning, Found) and (candidates := functions_in(meaning.declarations)):
            explicit = type_reading.template_arguments(scope, template)
            function = overloads.pick(scope, candidates, None, arguments, explicit)[0]
            if function is None:
                return Launch(
                    Unknown([], at=at, type=UNKNOWN), configuration, arguments, argument_list, at=at, type=VOID
                )
    if function is None:
        kernel = expressions.lower(scope, callee)
    else:
        kernel = FunctionName(function, at=scope.view.span(callee), type=FUNCTION)
        arguments = construction.pass_arguments(scope, function, arguments)
    return Launch(kernel, configuration, arguments, argument_list, at=at, type=VOID)


def function_name(scope: Scope, found: Found, template: Node | None, at: Span) -> Expr:
    """A function named without being called."""
    candidates = functions_in(found.declarations)
    holder = found.holder.record if found.holder else None
    function = scope.model.function(candidates[0], holder, type_reading.template_arguments(scope, template))
    if all(scope.model.same_function(function, each) for each in candidates):
        return FunctionName(function, at=at, type=FUNCTION)
    return Unknown([], at=at, type=FUNCTION)
