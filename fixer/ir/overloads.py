"""Picks the function that a call means, and deduces its template arguments. A doubt picks nothing."""

from __future__ import annotations

from collections.abc import Sequence

from tree_sitter import Node

from fixer.ir import type_reading
from fixer.ir.functions import Function
from fixer.ir.nodes import Call, Cast, Conditional, Construct, Expr, Index, IndirectCall, Member, Name, Unknown
from fixer.ir.records import Record
from fixer.ir.scope import Argument, Scope, template_parameters, unbound
from fixer.ir.types import Form, Type, argument_key, pack_of, reference_to
from fixer.program.declarations import FunctionDeclaration
from fixer.program.index import CONVERSION
from fixer.symbolic.numbers import Num
from fixer.syntax.nodes import split_template

EXACT, UNSURE, STANDARD, USER_DEFINED = 0, 2, 3, 8


def is_lvalue(expression: Expr) -> bool:
    if isinstance(expression, Call):
        result = expression.function.return_type
        return result.form is Form.REFERENCE and not result.rvalue
    if isinstance(expression, IndirectCall):
        return expression.gives_reference
    if isinstance(expression, Conditional):
        return expression.type.record is not None and is_lvalue(expression.then) and is_lvalue(expression.otherwise)
    if isinstance(expression, Cast):
        return expression.type_at is not None and expression.type_at.text.rstrip().endswith("&")
    return isinstance(expression, (Name, Member, Index))


def pick(
    scope: Scope,
    candidates: Sequence[FunctionDeclaration],
    record: Record | None,
    arguments: Sequence[Expr],
    explicit: Sequence[Argument] = (),
    const_receiver: bool = False,
) -> tuple[Function | None, bool]:
    """The best match, and whether any candidate could match at all."""
    if specializations := [each for each in candidates if each.is_specialization]:
        general = [each for each in candidates if not each.is_specialization]
        chosen, viable = pick(scope, general, record, arguments, explicit, const_receiver)
        return chosen and _specialized(scope, chosen, specializations), viable or not general
    ranked: list[tuple[tuple[int, bool], Function]] = []
    for candidate in candidates:
        if len(arguments) > len(candidate.parameters) and not candidate.is_variadic:
            continue
        if explicit and not candidate.templates:
            continue
        deduced = _deduce(scope, candidate, record, arguments, explicit) if candidate.templates else ()
        function = scope.model.function(candidate, record, deduced)
        if not all(default_argument(function, at) for at in range(len(arguments), len(candidate.parameters))):
            continue
        costs = [cost(each, type) for each, type in zip(arguments, function.parameter_types, strict=False)]
        if None not in costs:
            total = 2 * sum(filter(None, costs)) + (candidate.is_const != const_receiver)
            ranked.append(((total, bool(candidate.templates)), function))
    if not ranked:
        return None, False
    best = min(rank for rank, _ in ranked)
    first, *rivals = (function for rank, function in ranked if rank == best)
    if not all(scope.model.same_function(first, rival.declaration) for rival in rivals):
        return None, True
    if sum(each.declaration.body is not None and bool(each.declaration.templates) for each in (first, *rivals)) > 1:
        # They differ in a constraint, such as `enable_if`.
        return None, True
    return next((each for each in (first, *rivals) if each.declaration.body is not None), first), True


def _specialized(scope: Scope, general: Function, specializations: list[FunctionDeclaration]) -> Function | None:
    """The explicit specialisation for the function's template arguments, else the function itself."""
    if not general.declaration.templates:
        return general
    if not all(map(is_settled, general.arguments)):
        return None
    wanted, signature = list(map(argument_key, general.arguments)), [each.key for each in general.parameter_types]
    matches = []
    for declaration in specializations:
        function = scope.model.function(declaration, general.record)
        written = type_reading.template_arguments(function.outer, split_template(declaration.name_node)[1])
        if not all(map(is_settled, (*written, *function.parameter_types))):
            return None
        same_parameters = [each.key for each in function.parameter_types] == signature
        if same_parameters and list(map(argument_key, written)) == wanted[: len(written)]:
            matches.append(function)
    return next((each for each in matches if each.declaration.body is not None), matches[0] if matches else general)


def is_settled(argument: Argument) -> bool:
    """Whether two arguments that are both so, and have different keys, are certainly different."""
    if isinstance(argument, Num):
        return argument.value is not None
    if argument.form in (Form.POINTER, Form.REFERENCE, Form.ARRAY) and argument.target is not None:
        return is_settled(argument.target)
    return "?" not in argument.key and not _is_unresolved(argument) and argument.family in ("", "tuple")


def default_argument(function: Function, position: int) -> tuple[FunctionDeclaration, object] | None:
    """The declaration that gives this parameter a default (or makes it a pack), and that default's node."""
    own = function.declaration
    if own.parameters[position].type == "variadic_parameter_declaration":
        return own, None
    for declaration in [own] if own.body is None or function.record else function.declarations:
        if (default := declaration.parameters[position].child_by_field_name("default_value")) is not None:
            return declaration, default
    return None


def cost(argument: Expr, parameter: Type) -> int | None:
    """How far the argument is from the parameter's type; None if it cannot be passed."""
    given, wanted = argument.type, parameter.plain
    if wanted.form is not Form.ARRAY:
        given = given.decayed
    if isinstance(argument, Construct) and given.form is Form.UNKNOWN:
        return UNSURE
    if parameter.form is Form.REFERENCE and given.record is not None and given.key == wanted.key:
        if is_lvalue(argument):
            return None if parameter.rvalue and not wanted.alias else int(wanted.const != given.const)
        return EXACT if parameter.rvalue else 1
    if "?" in given.key or "?" in wanted.key:
        return UNSURE
    if parameter.form is Form.REFERENCE and given.key == wanted.key and given.form is not Form.POINTER:
        return int(wanted.const != (given.const or not is_lvalue(argument)))
    if given.key == wanted.key:
        return int(given.pointee.const != wanted.pointee.const)
    if wanted.record is not None:
        if given.record is not None and given.record.derives_from(wanted.record):
            return STANDARD
        converts = any(
            each.parameters and not each.has(b"explicit") for each in wanted.record.declared(wanted.record.name)
        )
        return USER_DEFINED if converts or _converts_itself(given) or _is_unresolved(given) else None
    if given.record is not None:
        return (
            USER_DEFINED if _converts_itself(given) or _is_unresolved(wanted) or wanted.family == "optional" else None
        )
    if _is_unresolved(given) or _is_unresolved(wanted):
        return STANDARD
    if given.is_arithmetic and wanted.is_arithmetic:
        return STANDARD + (given.form is not wanted.form)
    if wanted.form is Form.POINTER:
        return _pointer_cost(argument, given, wanted.pointee)
    if (
        wanted.key == "bool"
        or wanted.family in ("string", "dim3", "half", "__half", "optional")
        or given.family == "__half"
    ):
        return USER_DEFINED
    if wanted.family == given.family != "tuple" or (argument.constant is not None and wanted.size == 8):
        return STANDARD
    return None


def _pointer_cost(argument: Expr, given: Type, pointee: Type) -> int | None:
    if given.form is Form.FUNCTION or (argument.constant is not None and argument.constant.value == 0):
        return STANDARD
    if given.form is not Form.POINTER:
        return None
    source = given.pointee
    derived = source.record is not None and pointee.record is not None and source.record.derives_from(pointee.record)
    loose = Form.VOID in (source.form, pointee.form) or _is_unresolved(source) or _is_unresolved(pointee)
    similar = source.form is pointee.form and (source.form is Form.ARRAY or source.size == pointee.size)
    return STANDARD if derived or loose else USER_DEFINED if similar and source.record is None else None


def _converts_itself(type: Type) -> bool:
    return type.record is not None and (type.record.find(CONVERSION) is not None or not type.record.is_complete)


def _is_unresolved(type: Type) -> bool:
    return type.form is Form.LIBRARY and type.size is None and type.target is None


def _deduce(
    scope: Scope,
    candidate: FunctionDeclaration,
    record: Record | None,
    arguments: Sequence[Expr],
    explicit: Sequence[Argument],
) -> list[Argument]:
    parameters = template_parameters(candidate.view, candidate.templates[-1])
    generic = scope.model.function(candidate, record)
    placeholders = [generic.signature_scope.bindings.get(each.name) for each in parameters]
    found: dict[object, Argument] = {}
    for argument, pattern in zip(arguments, generic.parameter_types, strict=False):
        by_reference = pattern.form is Form.REFERENCE
        _match(
            generic, pattern.plain, argument.type if by_reference else argument.type.decayed.with_const(False), found
        )
    deduced = list(explicit)
    for parameter, placeholder in list(zip(parameters, placeholders, strict=True))[len(deduced) :]:
        value = found.get(placeholder.key if isinstance(placeholder, Type) else placeholder)
        if value is None and parameter.default is not None:
            inner = generic.outer.inside_alias(candidate, deduced)
            value = type_reading.template_argument(inner, parameter.default)
        deduced.append(value or (Type(Form.UNKNOWN, "?") if parameter.is_type else unbound(parameter)))
    if (
        candidate.ends_in_pack
        and len(explicit) < len(parameters)
        and "..." in _last_text(candidate, candidate.templates[-1])
    ):
        packed = arguments[len(candidate.parameters) - 1 :]
        written = _last_text(candidate, candidate.parameter_list)
        if "<" not in written and not any("..." in each.at.text and isinstance(each, Unknown) for each in packed):
            deduced[-1] = pack_of([_packed_type(each, "&" in written) for each in packed])
    return deduced


def _last_text(declaration: FunctionDeclaration, parameter_list: Node) -> str:
    return declaration.view.text_of(parameter_list.named_children[-1])


def _packed_type(argument: Expr, by_reference: bool) -> Type:
    return (
        reference_to(argument.type) if by_reference and is_lvalue(argument) else argument.type.decayed.with_const(False)
    )


def _match(generic: Function, pattern: Argument, actual: Argument, found: dict[object, Argument]) -> None:
    if isinstance(pattern, Num) or isinstance(actual, Num):
        if isinstance(pattern, Num) and isinstance(actual, Num):
            found.setdefault(pattern, actual)
    elif _is_placeholder(generic, pattern):
        if actual.form is not Form.UNKNOWN:
            found.setdefault(pattern.key, actual.with_const(False) if pattern.const else actual)
    elif pattern.arguments:
        for each, other in zip(pattern.arguments, actual.arguments, strict=False):
            _match(generic, each, other, found)
    elif pattern.target is not None and actual.target is not None and actual.is_address:
        _match(generic, pattern.target, actual.target, found)
        if pattern.length is not None and actual.length is not None:
            _match(generic, pattern.length, actual.length, found)


def _is_placeholder(generic: Function, pattern: Type) -> bool:
    """By its name, as templates share the `View<T>` that the first of them mentioned."""
    bound = generic.signature_scope.bindings.get(pattern.key)
    is_own = isinstance(bound, Type) and bound.alias_scope is generic and bound.key == pattern.key
    return is_own and pattern.target is None and not pattern.arguments
