"""Lowers expressions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from tree_sitter import Node

from fixer.ir import calls, construction, lambdas, library, named_values, traits, type_reading
from fixer.ir.known_types import (
    BOOL,
    CHAR,
    DIM3,
    DOUBLE,
    FLOAT,
    HOST_VECTORS,
    INT,
    LONG,
    MAPS,
    OPTIONAL,
    PAIR,
    SIZE,
    SMART_POINTERS,
    STRING_LITERAL,
    UNSIGNED,
    VECTORS,
    common_type,
)
from fixer.ir.nodes import (
    Address,
    Assign,
    Binary,
    Cast,
    Conditional,
    Construct,
    Delete,
    Designated,
    Expr,
    ExternalName,
    Index,
    Integer,
    Member,
    Name,
    New,
    Real,
    SizeOf,
    Text,
    This,
    Unary,
    Unknown,
    Variable,
)
from fixer.ir.scope import Found, Scope
from fixer.ir.types import UNKNOWN, VOID, Form, Type, array_of, pointer_to
from fixer.preprocess.macros import integer_value
from fixer.preprocess.scanning import words_of
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Num, literal, opaque
from fixer.syntax.nodes import NAME_NODES, split_template
from fixer.syntax.view import Span

THREAD_NAMES = ("threadIdx", "blockIdx", "blockDim", "gridDim")
CONTAINER_NAMES = (*VECTORS, *SMART_POINTERS, "array", "device_ptr", *MAPS, PAIR, "tuple", OPTIONAL)
COMPARISONS = frozenset({"<", ">", "<=", ">=", "==", "!=", "&&", "||"})
_INDEXED_ON_HOST = (*HOST_VECTORS, *SMART_POINTERS, "array", "string")
_SPELLED_OUT = {"and": "&&", "or": "||", "not": "!", "xor": "^", "bitand": "&", "bitor": "|", "not_eq": "!="}
_NULL_TYPE = pointer_to(VOID)


def lower(scope: Scope, node: Node) -> Expr:
    lowerer = unknown if node.has_error else _LOWERERS.get(node.type, unknown)
    return lowerer(scope, node, Span(scope.view, node.start_byte, node.end_byte))


def lower_list(scope: Scope, node: Node) -> list[Expr]:
    """Arguments or the items in braces, with each `pack...` spelled out. Those items all have the pack's span."""
    items = []
    for child in node.named_children:
        if (
            child.type != "parameter_pack_expansion"
            or scope.pack is None
            or scope.pack[0] not in words_of(scope.view.text_of(child))
        ):
            items.append(lower(scope, child))
        else:
            items += _expanded(scope, scope.pack, child.named_children[0], scope.view.span(child))
    return items


def _expanded(scope: Scope, pack: tuple[str, list[Variable]], pattern: Node, at: Span) -> list[Expr]:
    items = []
    for variable in pack[1]:
        scope.blocks.append({pack[0]: variable})
        items.append(lower(scope, pattern))
        items[-1].at = at
        scope.blocks.pop()
    return items


def unknown(scope: Scope, node: Node, at: Span) -> Expr:
    mentions: list[Expr] = []
    for word in dict.fromkeys(words_of(at.text)):
        variable = next((block[word] for block in reversed(scope.blocks) if word in block), None)
        if isinstance(variable, Variable):
            mentions.append(named_values.use(variable.part_of[0] if variable.part_of else variable, at))
            note_write(scope, mentions[-1], mentions[-1])
        elif scope.pack is not None and word == scope.pack[0]:
            mentions += [named_values.use(each, at) for each in scope.pack[1]]
        elif scope.record is not None and (word == "this" or scope.record.find(word)):
            mentions += filter(None, [this_object(scope, at)])
    return Unknown(mentions, at=at, type=UNKNOWN)


def note_write(scope: Scope, target: Expr, write: Expr) -> None:
    """Record that the expression may change the variable that the target is, or is a member of."""
    while isinstance(target, Member):
        target = target.object
    if isinstance(target, Name) and not target.variable.type.const:
        target.variable.writes.append(write)
        scope.writes.append((target.variable, write))


def this_object(scope: Scope, at: Span) -> Expr | None:
    if scope.record is None:
        return None
    const = scope.function is not None and scope.function.declaration.is_const
    type = scope.record.type.with_const(const)
    return Index(This(at=at, type=pointer_to(type)), None, at=at, type=type)


def _this(scope: Scope, node: Node, at: Span) -> Expr:
    return This(at=at, type=pointer_to(scope.record.type if scope.record else UNKNOWN))


def _name(scope: Scope, node: Node, at: Span) -> Expr:
    meaning, name, template = type_reading.meaning_of(scope, node)
    if isinstance(meaning, Variable):
        if meaning.part_of is not None:
            return named_values.member(scope, named_values.use(meaning.part_of[0], at), meaning.part_of[1], at)
        return named_values.use(meaning, at)
    if scope.pack is not None and name == scope.pack[0]:
        return unknown(scope, node, at)
    if isinstance(meaning, Num):
        return Integer(name, at=at, type=INT, constant=meaning)
    if isinstance(meaning, Found):
        return named_values.declared_value(scope, meaning, template, at)
    macro = scope.integer_macro(name, at.start)
    if macro is not None and macro.integer is not None:
        value = scope.model.named_constant(macro, name, literal(macro.integer))
        return Integer(name, at=at, type=_integer_type(macro.body.strip("() "), macro.integer), constant=value)
    if name == "warpSize":
        return Integer(name, at=at, type=INT, constant=scope.model.named_constant(name, name, literal(32)))
    if "is_" in name and (verdict := traits.verdict(scope, node)) is not None:
        return Integer(at=at, type=BOOL, constant=literal(verdict))
    return ExternalName(name, at=at, type=DIM3 if name in THREAD_NAMES else UNKNOWN)


def _integer_type(text: str, value: int) -> Type:
    suffix = text[len(text.rstrip("uUlL")) :].lower()
    unsigned = "u" in suffix or (text[1:2] in "xX" and value >= 1 << 31)
    if "l" in suffix or value >= 1 << (32 if unsigned else 31):
        return SIZE if unsigned else LONG
    return UNSIGNED if unsigned else INT


def _number(scope: Scope, node: Node, at: Span) -> Expr:
    text = at.text
    digits = text.lstrip("+-")
    value = integer_value(digits)
    if value is not None:
        return Integer(at=at, type=_integer_type(digits, value), constant=literal(-value if text[0] == "-" else value))
    try:
        return Real(float(text.rstrip("fFlL")), at=at, type=FLOAT if text[-1] in "fF" else DOUBLE)
    except ValueError:
        return Unknown([], at=at, type=DOUBLE)


def _character(scope: Scope, node: Node, at: Span) -> Expr:
    written = at.source or ""
    if len(written) != 3 or not written.isascii():
        return Unknown([], at=at, type=CHAR)
    return Integer(at=at, type=CHAR, constant=literal(ord(written[1])))


def _fold(scope: Scope, node: Node, at: Span) -> Expr:
    """`(f(pack), ...)`, and the like with an operator on numbers."""
    operator = scope.view.text_of(node.child_by_field_name("operator") or node)
    if scope.pack is None or node.named_child_count != 1 or operator not in (",", "+", "*", "&&", "||"):
        return unknown(scope, node, at)
    items = _expanded(scope, scope.pack, node.named_children[0], at)
    if not items or (operator != "," and not all(each.type.is_arithmetic for each in items)):
        return unknown(scope, node, at)
    type = BOOL if operator in COMPARISONS else items[-1].type
    return reduce(lambda left, right: Binary(operator, left, right, at=at, type=type), items)


def _keyword(scope: Scope, node: Node, at: Span) -> Expr:
    kind = node.type
    return Integer(at=at, type=_NULL_TYPE if kind == "null" else BOOL, constant=ONE if kind == "true" else ZERO)


def _parenthesized(scope: Scope, node: Node, at: Span) -> Expr:
    inner = node.named_child(0)
    if inner is None:
        return unknown(scope, node, at)
    expression = lower(scope, inner)
    # After `#define CELLS (W * H)`, the parentheses are part of what the user wrote as CELLS.
    if scope.view.passage.uses and expression.at.written is None and at.written is not None:
        expression.at = at
    return expression


def cast(scope: Scope, operand: Expr, type: Type, type_at: Span, at: Span) -> Expr:
    if type.form is not Form.REFERENCE and (type.record or operand.type.record):
        operand = construction.convert(scope, operand, type)
        if type.record is not None:
            return operand
    keeps_value = type.form in (Form.INTEGER, Form.POINTER) and (type.size or 0) >= 4
    return Cast(operand, type_at, at=at, type=type.plain, constant=operand.constant if keeps_value else None)


def _cast(scope: Scope, node: Node, at: Span) -> Expr:
    descriptor, value = node.named_children[0], node.named_children[-1]
    name = descriptor.child_by_field_name("type")
    if name is not None and descriptor.named_child_count == 1 and type_reading.names_value(scope, name):
        # `(n) - 1` is no cast.
        raise type_reading.MisparseError({node.start_byte: b" ", scope.text.index(")", descriptor.end_byte): b" "})
    type = type_reading.described_type(scope, descriptor)
    return cast(scope, lower(scope, value), type, scope.view.span(descriptor), at)


def _sizeof(scope: Scope, node: Node, at: Span) -> Expr:
    inner = node.named_children[-1]
    if inner.type == "parenthesized_expression" and inner.named_child_count:
        inner = inner.named_children[0]
    operand = None
    if inner.type == "type_descriptor":
        name = inner.child_by_field_name("type")
        if name is not None and name.type in NAME_NODES and type_reading.names_value(scope, name):
            operand = lower(scope, name)
            measured = operand.type
            for _ in range(at.text.count("[")):
                measured = measured.target or UNKNOWN
        else:
            measured = type_reading.described_type(scope, inner)
    elif inner.type in NAME_NODES and not type_reading.names_value(scope, inner):
        measured = type_reading.named_type(scope, inner)
    else:
        operand = lower(scope, inner)
        measured = UNKNOWN if isinstance(operand, Text) else operand.type
    size = opaque() if "..." in at.text else scope.model.size_of(measured)
    return SizeOf(measured, operand, scope.view.span(inner), at=at, type=SIZE, constant=size)


def arithmetic(operator: str, left: Expr, right: Expr, type: Type, at: Span) -> Expr:
    constant = None
    if left.constant is not None and right.constant is not None and type.form is Form.INTEGER:
        constant = operations.binary(operator, left.constant, right.constant)
    return Binary(operator, left, right, at=at, type=type, constant=constant)


def _is_class(expression: Expr) -> bool:
    return expression.type.record is not None or expression.type.family == "tuple"


def _binary(scope: Scope, node: Node, at: Span) -> Expr:
    left_node, token, right_node = node.children
    operator = scope.text[token.start_byte : token.end_byte]
    operator = _SPELLED_OUT.get(operator, operator)
    if operator in "*&-+" and left_node.type == "parenthesized_expression":
        name = left_node.named_children[0]
        if name.type in NAME_NODES and (type := type_reading.type_named(scope, name)) is not None:
            operand = _prefixed(scope, operator, lower(scope, right_node), Span(scope.view, token.start_byte, at.end))
            return cast(scope, operand, type, scope.view.span(name), at)
    left, right = lower(scope, left_node), lower(scope, right_node)
    if operator in ("&&", "||") and OPTIONAL in (left.type.family, right.type.family):
        left, right = (construction.convert(scope, each, BOOL) for each in (left, right))
    if _is_class(left) or _is_class(right):
        if call := calls.overloaded(scope, operator, [left, right], at):
            return call
        wanted = BOOL if operator in ("&&", "||") else _NULL_TYPE
        left, right = (
            construction.convert(scope, each, wanted) if operator != "<<" else each for each in (left, right)
        )
    if operator in COMPARISONS:
        type = BOOL
    elif left.type.is_address or left.type.family == "device_ptr":
        type = LONG if right.type.is_address else left.type.decayed
    elif right.type.is_address and operator == "+":
        type = right.type.decayed
    elif operator in ("<<", ">>"):
        type = common_type(left.type, INT)
        if operator == ">>" and type is UNKNOWN:
            note_write(scope, right, right)
    else:
        type = common_type(left.type, right.type)
    return arithmetic(operator, left, right, type, at)


def _comma(scope: Scope, node: Node, at: Span) -> Expr:
    left, right = (lower(scope, each) for each in node.named_children)
    return Binary(",", left, right, at=at, type=right.type)


def _unary(scope: Scope, node: Node, at: Span) -> Expr:
    token, operand = node.children
    return _prefixed(scope, _SPELLED_OUT.get(token.type, token.type), lower(scope, operand), at)


def _prefixed(scope: Scope, operator: str, operand: Expr, at: Span) -> Expr:
    if operator == "&":
        address = Address(operand, at=at, type=pointer_to(operand.type))
        note_write(scope, operand, address)
        return address
    if _is_class(operand) and (call := calls.overloaded(scope, operator, [operand], at)):
        return call
    if operator == "*":
        return _element(scope, operand, None, at)
    type = BOOL if operator == "!" else common_type(operand.type, INT)
    constant = None if operand.constant is None else operations.unary(operator, operand.constant)
    return Unary(operator, construction.convert(scope, operand, type), at=at, type=type, constant=constant)


def _element(scope: Scope, base: Expr, index: Expr | None, at: Span) -> Expr:
    if base.type.family in _INDEXED_ON_HOST:
        base = library.elements_of(scope, base)
    elif base.type.family in ("device_vector", "device_ptr", "universal_vector"):
        return library.library_method(scope, base, "[]", [index] if index else [], at, at)
    elif base.type.family in MAPS and index is not None:
        return library.library_method(scope, base, "[]", [index], at, at)
    elif base.type.family == OPTIONAL and index is None:
        return library.library_method(scope, base, "value", [], at, at)
    elif base.type.record is not None:
        base = construction.convert(scope, base, _NULL_TYPE)
    elif base.type.pointee.form is Form.FUNCTION and index is None:
        return base
    return Index(base, index, at=at, type=base.type.pointee)


def _subscript(scope: Scope, node: Node, at: Span) -> Expr:
    base_node, indices = node.named_children
    if base_node.type == "call_expression" and base_node.children[0].type == "primitive_type":
        # `float (*rows)[N]` is a declaration; a storage class in front makes the parser see that.
        raise type_reading.MisparseError({}, b"register ")
    if indices.named_child_count != 1:
        return unknown(scope, node, at)
    base, index = lower(scope, base_node), lower(scope, indices.named_children[0])
    if base.type.record is not None and (call := calls.overloaded(scope, "[]", [base, index], at)):
        return call
    return _element(scope, base, index, at)


def accessed_object(scope: Scope, node: Node) -> Expr:
    """The object of `a.b` or `a->b`."""
    base_node, token = node.children[:2]
    base = lower(scope, base_node)
    if token.type == ".":
        return base
    if base.type.record is not None:
        base = calls.overloaded(scope, "->", [base], base.at) or base
    return _element(scope, base, None, base.at)


def _field(scope: Scope, node: Node, at: Span) -> Expr:
    name_node, template = split_template(node.named_children[-1])
    if template is not None:
        raise type_reading.MisparseError({template.start_byte: b">"})
    return named_values.member(scope, accessed_object(scope, node), scope.view.text_of(name_node), at)


def _assignment(scope: Scope, node: Node, at: Span) -> Expr:
    target_node, token, value_node = node.children
    target, value = lower(scope, target_node), lower(scope, value_node)
    operator = token.type[:-1]
    if construction.is_bare_list(value):
        value = construction.convert(scope, value, target.type)
    if _is_class(target):
        call = calls.overloaded(scope, token.type, [target, value], at)
        if call is not None and getattr(call, "function", None) and call.function.is_user_written:  # type: ignore[attr-defined]
            return call
    if not operator and value.type.key != target.type.key:
        value = construction.convert(scope, value, target.type)
    assign = Assign(operator, target, value, at=at, type=target.type)
    note_write(scope, target, assign)
    return assign


def _update(scope: Scope, node: Node, at: Span) -> Expr:
    first, second = node.children
    token, operand = (second, first) if first.is_named else (first, second)
    target = lower(scope, operand)
    one = Integer(at=at, type=INT, constant=ONE)
    if target.type.record is not None:
        call = calls.overloaded(scope, token.type, [target, one] if first.is_named else [target], at)
        return call or Unknown([target], at=at, type=target.type)
    assign = Assign(token.type[0], target, one, first.is_named, at=at, type=target.type)
    note_write(scope, target, assign)
    return assign


def _conditional(scope: Scope, node: Node, at: Span) -> Expr:
    if node.named_child_count != 3:
        return unknown(scope, node, at)
    condition, then, otherwise = (lower(scope, each) for each in node.named_children)
    type = common_type(then.type, otherwise.type)
    if type is UNKNOWN:
        type = (otherwise if then.constant is not None else then).type.decayed
    constant = None
    if condition.constant is not None and condition.constant.value is not None:
        constant = (then if condition.constant.value else otherwise).constant
    return Conditional(
        construction.convert(scope, condition, BOOL), then, otherwise, at=at, type=type, constant=constant
    )


def _list(scope: Scope, node: Node, at: Span) -> Expr:
    return Construct(None, lower_list(scope, node), braced=True, at=at, type=UNKNOWN)


def _designated(scope: Scope, node: Node, at: Span) -> Expr:
    value = lower(scope, node.named_children[-1])
    return Designated(scope.view.text_of(node.named_children[0]).lstrip(". "), value, at=at, type=value.type)


def _compound_literal(scope: Scope, node: Node, at: Span) -> Expr:
    name, items = node.named_children[0], node.named_children[-1]
    read = type_reading.described_type if name.type == "type_descriptor" else type_reading.named_type
    return construction.construct(scope, read(scope, name), [lower(scope, x) for x in items.named_children], at, True)


def _new(scope: Scope, node: Node, at: Span) -> Expr:
    type_node, declarator = node.child_by_field_name("type"), node.child_by_field_name("declarator")
    arguments, placement = node.child_by_field_name("arguments"), node.child_by_field_name("placement")
    if type_node is None:
        return unknown(scope, node, at)
    type = type_reading.named_type(scope, type_node)
    for _ in range(scope.text.count("*", type_node.end_byte, declarator.start_byte) if declarator else 0):
        type = pointer_to(type)
    lengths = []
    while declarator is not None:
        lengths.append(lower(scope, declarator.named_children[0]))
        declarator = declarator.named_child(1) if declarator.named_child_count > 1 else None
    for length in reversed(lengths[1:]):
        type = array_of(type, length.constant or opaque())
    built = array_of(type, None) if lengths else type
    if arguments is None:
        initializer = construction.default_construct(scope, built, at)
    else:
        items = lower_list(scope, arguments)
        initializer = construction.construct(scope, built, items, at, braced=arguments.type == "initializer_list")
    place = None
    if placement is not None and placement.named_child_count and "nothrow" not in scope.view.text_of(placement):
        place = lower(scope, placement.named_children[0])
    own_new = type.record.find("operatornew[]" if lengths else "operatornew") if type.record else None
    allocator = own_new[0].methods(own_new[1][0].name)[:1] if own_new else []
    count = lengths[0] if lengths else None
    return New(count, initializer, place, *allocator, at=at, type=pointer_to(type))


def _delete(scope: Scope, node: Node, at: Span) -> Expr:
    operand = node.named_children[-1]
    is_array = "[" in scope.text[at.start : operand.start_byte]
    return Delete(lower(scope, operand), is_array, at=at, type=VOID)


_LOWERERS: dict[str, Callable[[Scope, Node, Span], Expr]] = {
    **dict.fromkeys(("identifier", "type_identifier", "qualified_identifier"), _name),
    **dict.fromkeys(("template_function", "template_type"), _name),
    **dict.fromkeys(("true", "false", "null"), _keyword),
    **dict.fromkeys(("unary_expression", "pointer_expression"), _unary),
    **dict.fromkeys(
        ("string_literal", "concatenated_string", "raw_string_literal"),
        lambda scope, node, at: Text(at=at, type=STRING_LITERAL),
    ),
    "char_literal": _character,
    "fold_expression": _fold,
    "call_expression": lambda scope, node, at: calls.lower_call(scope, node, at),
    "lambda_expression": lambda scope, node, at: lambdas.lower_lambda(scope, node, at),
    "this": _this,
    "number_literal": _number,
    "parenthesized_expression": _parenthesized,
    "cast_expression": _cast,
    "sizeof_expression": _sizeof,
    "binary_expression": _binary,
    "comma_expression": _comma,
    "subscript_expression": _subscript,
    "field_expression": _field,
    "assignment_expression": _assignment,
    "update_expression": _update,
    "conditional_expression": _conditional,
    "initializer_list": _list,
    "initializer_pair": _designated,
    "compound_literal_expression": _compound_literal,
    "new_expression": _new,
    "delete_expression": _delete,
}
