"""Lowers names that stand for values: variables, members, enumerators and functions."""

from __future__ import annotations

from msgspec.structs import replace
from tree_sitter import Node

from fixer.ir import calls, construction, expressions, type_reading
from fixer.ir.known_types import CHAR, INT, parts_of
from fixer.ir.nodes import Construct, Expr, Integer, Member, Name, Storage, Text, Unknown, Variable
from fixer.ir.scope import Found, Scope
from fixer.ir.types import UNKNOWN, Form, Type, array_of, reference_to
from fixer.program.declarations import EnumeratorDeclaration, FunctionDeclaration, VariableDeclaration
from fixer.symbolic.numbers import ONE, ZERO, Num, literal, opaque
from fixer.syntax.nodes import has_token
from fixer.syntax.view import Span


def use(variable: Variable, at: Span) -> Name:
    name = Name(variable, at=at, type=variable.type.plain, constant=variable.constant)
    variable.uses.append(name)
    return name


def member(scope: Scope, object: Expr, name: str, at: Span) -> Expr:
    record = object.type.record
    if record is None:
        component = object.type.target if object.type.family in ("dim3", "tuple") else parts_of(object.type).get(name)
        type = component.with_const() if component and object.type.const else component
        return Member(object, name, at=at, type=type or UNKNOWN)
    field = record.fields.get(name)
    if field is not None:
        type = field.type.plain
        return Member(object, name, field, at=at, type=type.with_const() if object.type.const else type)
    found = record.find(name)
    if found is not None and not isinstance(found[1][0], FunctionDeclaration):
        return declared_value(scope, Found(found[1], found[0].scope), None, at)
    return Member(object, name, at=at, type=UNKNOWN)


def declared_value(scope: Scope, found: Found, template: Node | None, at: Span) -> Expr:
    first = found.declarations[0]
    if isinstance(first, FunctionDeclaration):
        return calls.function_name(scope, found, template, at)
    if isinstance(first, EnumeratorDeclaration) and len(found.declarations) == 1:
        value = _enumerator_value(scope.model.scope_of(first, found.holder), first)
        type_ = Type(Form.INTEGER, "::".join((*first.namespace, first.enum)), INT.size) if first.enum else INT
        return Integer(at.text, at=at, type=type_, constant=scope.model.named_constant(first, first.name, value))
    variables = [each for each in found.declarations if isinstance(each, VariableDeclaration)]
    if not variables or first.templates:
        return Unknown([], at=at, type=UNKNOWN)
    if first.owner is not None and first in first.owner.fields:
        object = expressions.this_object(scope, Span(at.view, at.start, at.start))
        known = object is not None and object.type.record is not None and first.name in object.type.record.fields
        return member(scope, object, first.name, at) if object and known else Unknown([], at=at, type=UNKNOWN)
    defining = next((each for each in variables if not has_token(each.node, b"extern")), variables[0])
    return use(global_variable(scope, defining, found.holder), at)


def _enumerator_value(scope: Scope, enumerator: EnumeratorDeclaration) -> Num:
    steps = 0
    current: EnumeratorDeclaration | None = enumerator
    while current is not None:
        if (value := current.node.child_by_field_name("value")) is not None:
            return (expressions.lower(scope, value).constant or opaque()) + literal(steps)
        current, steps = current.previous, steps + 1
    return literal(steps) - ONE if steps > 1 else ZERO


def global_variable(scope: Scope, declaration: VariableDeclaration, holder: Scope | None = None) -> Variable:
    model = scope.model
    # One with external linkage is the same variable in every unit that declares it.
    private = holder is not None or declaration.is_static or has_token(declaration.node, b"const")
    key = (declaration, holder) if private else (declaration.namespace, declaration.name)
    variable = model.globals.get(key)
    if variable is None:
        home = model.scope_of(declaration, holder)
        view, node = declaration.view, declaration.node
        spans = view.span(declaration.name_node), view.span(node), view.span(declaration.declarator)
        variable = model.globals[key] = Variable(declaration.name, UNKNOWN, Storage.GLOBAL, *spans)
        variable.spaces = view.cuda_qualifiers(node.start_byte, declaration.name_node.start_byte)
        variable.is_extern = has_token(node, b"extern") or (holder is not None and declaration.value is None)
        variable.type = type_reading.declared_type(home, node, declaration.declarator)
        if not node.has_error and not variable.is_extern:
            try:
                initialize(home, variable, declaration.value)
            except type_reading.MisparseError:
                variable.is_extern = True
    return variable


def initializer(scope: Scope, type: Type, value: Node | None, at: Span) -> Expr | None:
    """What builds an object of the type, from the syntax after its name: `= x`, `(a, b)`, `{a, b}` or nothing."""
    if value is None:
        return construction.default_construct(scope, type, at)
    if value.type != "argument_list":
        return construction.convert(scope, expressions.lower(scope, value), type)
    arguments = expressions.lower_list(scope, value)
    if type.form is Form.REFERENCE and arguments:
        return arguments[0]
    return construction.construct(scope, type, arguments, scope.view.span(value))


def initialize(scope: Scope, variable: Variable, value: Node | None) -> None:
    """Give a variable its initialiser, and with it what `auto` and `[]` left open."""
    type = variable.type
    if "auto" in type.key:
        if value is not None and value.type in ("argument_list", "initializer_list") and value.named_child_count == 1:
            value = value.named_children[0]
        source = expressions.lower(scope, value) if value is not None else Unknown([], at=variable.at, type=UNKNOWN)
        variable.type = type = deduced_type(type, source.type)
        built: Expr | None = construction.convert(scope, source, type)
    else:
        built = initializer(scope, type, value, variable.at)
    variable.initializer = built
    if built is None:
        return
    if type.form is Form.ARRAY and type.length is None:
        listed = isinstance(built, Construct) and "..." not in built.at.text
        length = literal(len(built.arguments)) if isinstance(built, Construct) and listed else opaque()
        variable.type = array_of(CHAR if isinstance(built, Text) else type.pointee, length)
    elif type.form is Form.REFERENCE and not type.plain.const:
        expressions.note_write(scope, built, built)
    elif type.const and type.form is Form.INTEGER and built.constant is not None and not variable.spaces:
        variable.constant = scope.model.named_constant(variable, variable.name, built.constant)


def deduced_type(pattern: Type, source: Type) -> Type:
    if pattern.form is Form.REFERENCE:
        return reference_to(source.with_const() if pattern.plain.const else source)
    return replace(source.decayed, const=pattern.const) if source is not UNKNOWN else UNKNOWN
