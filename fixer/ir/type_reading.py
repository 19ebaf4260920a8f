"""Reads type specifiers, declarators and qualified names."""

from __future__ import annotations

from tree_sitter import Node

from fixer.ir import expressions, overloads
from fixer.ir.known_types import INT, builtin_type, library_type
from fixer.ir.nodes import Variable
from fixer.ir.scope import Argument, Found, Meaning, Scope, template_parameters, unbound
from fixer.ir.types import UNKNOWN, Form, Type, argument_key, array_of, function_giving, pointer_to, reference_to
from fixer.program.declarations import AliasDeclaration, ClassDeclaration, Declaration, EnumDeclaration
from fixer.program.index import anonymous_name
from fixer.symbolic.numbers import Num, opaque
from fixer.syntax.nodes import CLASS_NODES, NAME_NODES, inner_declarator, name_parts, split_template

AUTO = Type(Form.UNKNOWN, "auto")
_KEYWORDS = frozenset({"int", "float", "double", "char", "bool", "void", "long", "short", "unsigned", "signed"})


class MisparseError(Exception):
    """The grammar guessed wrong where only name lookup can tell. The statement is parsed again with a hint."""

    def __init__(self, changes: dict[int, bytes], prefix: bytes = b"") -> None:
        self.changes = changes
        self.prefix = prefix


def meaning_of(scope: Scope, node: Node) -> tuple[Meaning, str, Node | None]:
    """What a possibly qualified name means, its text without template arguments, and those arguments."""
    if node.type in ("identifier", "type_identifier", "primitive_type"):
        name = scope.text[node.start_byte : node.end_byte]
        return scope.resolve(name), name, None
    *outer, last = name_parts(node)
    last, arguments = split_template(last)
    name = "".join(scope.view.text_of(last).split())
    qualifiers: tuple[str, ...] = ()
    holder: Type | None = None
    for part in outer:
        part, part_arguments = split_template(part)
        text = scope.view.text_of(part)
        meaning = _member(holder, text) if holder else scope.resolve(text, qualifiers)
        type = as_type(scope, meaning, part_arguments)
        qualifiers += (text,)
        if type is not None and type.form is not Form.INTEGER:
            holder = type
    meaning = _member(holder, name) if holder else scope.resolve(name, qualifiers)
    if arguments is not None and isinstance(meaning, (Variable, Num)):
        # `i < n && j > (m)` is no template; `>` has the precedence of `<` and cannot open one.
        raise MisparseError({arguments.start_byte: b">"})
    return meaning, "::".join((*qualifiers, name)), arguments


def _member(holder: Type, name: str) -> Meaning:
    member = holder.record.find(name) if holder.record else None
    if member is None:
        return holder.target if name == "value_type" else None
    return Found(member[1], member[0].scope)


def as_type(scope: Scope, meaning: Meaning, arguments: Node | None) -> Type | None:
    if isinstance(meaning, Type):
        if arguments is not None and meaning.record is not None and meaning.record.declaration.templates:
            return _class_type(scope, meaning.record.declaration, None, arguments)
        return meaning
    if not isinstance(meaning, Found):
        return None
    types = [each for each in meaning.declarations if isinstance(each, (ClassDeclaration, EnumDeclaration))]
    classes = [each for each in types if isinstance(each, ClassDeclaration)]
    if len(classes) == 1 and not classes[0].is_specialization:
        return _class_type(scope, classes[0], meaning.holder, arguments)
    if classes:
        return _specialized_type(scope, classes, meaning.holder, arguments)
    if types:
        return _enum_type(scope, types[0])
    alias = next((each for each in meaning.declarations if isinstance(each, AliasDeclaration)), None)
    return None if alias is None else _alias_type(scope, alias, meaning.holder, arguments)


def _specialized_type(
    scope: Scope, classes: list[ClassDeclaration], holder: Scope | None, arguments: Node | None
) -> Type:
    """Picks among a class template and its full specialisations. With a partial one the type stays unknown."""
    general = [each for each in classes if not each.is_specialization]
    special = [each for each in classes if each.is_specialization]
    if len(general) > 1 or any(each.templates and each.templates[-1].named_child_count for each in special):
        return UNKNOWN
    # The template itself may be declared and never defined.
    chosen, given = next(iter(general), None), template_arguments(scope, arguments)
    given = with_defaults(scope, chosen, holder, given) if chosen else given
    for each in special:
        name = each.node.child_by_field_name("name") or each.node
        written = template_arguments(scope.model.scope_of(each, holder), split_template(name_parts(name)[-1])[1])
        if len(written) != len(given) or not all(map(overloads.is_settled, (*written, *given))):
            return UNKNOWN
        chosen = each if list(map(argument_key, written)) == list(map(argument_key, given)) else chosen
    record = scope.model.record(chosen, given, holder) if chosen else None
    return UNKNOWN if record is None else record.type


def _enum_type(scope: Scope, declaration: Declaration) -> Type:
    base = declaration.node.child_by_field_name("base")
    underlying = INT if base is None else named_type(scope.model.scope_of(declaration), base)
    return Type(Form.INTEGER, "::".join((*declaration.namespace, declaration.name)), underlying.size)


def _class_type(scope: Scope, declaration: ClassDeclaration, holder: Scope | None, arguments: Node | None) -> Type:
    given = with_defaults(scope, declaration, holder, template_arguments(scope, arguments))
    record = scope.model.record(declaration, given, holder)
    return UNKNOWN if record is None else record.type


def with_defaults(
    scope: Scope, declaration: Declaration, holder: Scope | None, given: list[Argument]
) -> list[Argument]:
    """Template arguments, completed from the declaration's defaults."""
    for template in declaration.templates[-1:]:
        for parameter in template_parameters(declaration.view, template)[len(given) :]:
            if parameter.default is None:
                given.append(unbound(parameter))
            else:
                inner = scope.model.scope_of(declaration, holder).inside_alias(declaration, given)
                given.append(template_argument(inner, parameter.default))
    return given


def _alias_type(scope: Scope, alias: AliasDeclaration, holder: Scope | None, arguments: Node | None) -> Type:
    memo, key = scope.model.memo, (alias, holder)
    known = memo.get(key)
    if isinstance(known, Type):
        return known
    # Stands while the alias is read, which ends `typedef struct X X;` and cycles.
    memo[key] = builtin_type(alias.name) or library_type(alias.name)
    inner = scope.model.scope_of(alias, holder)
    if alias.templates:
        inner = inner.inside_alias(alias, with_defaults(scope, alias, holder, template_arguments(scope, arguments)))
    type = declared_type(inner, alias.specifiers, alias.declarator)
    if alias.templates:
        del memo[key]
        return type
    if holder is None:
        type = type.named("::".join((*alias.namespace, alias.name)))
    else:
        type = type.named(alias.name, holder.function or holder.record)
    memo[key] = type
    return type


def template_arguments(scope: Scope, arguments: Node | None) -> list[Argument]:
    return [] if arguments is None else [template_argument(scope, each) for each in arguments.named_children]


def template_argument(scope: Scope, node: Node) -> Argument:
    if node.type == "type_descriptor":
        name = node.child_by_field_name("type")
        if name is None or node.named_child_count > 1 or name.type not in NAME_NODES or not names_value(scope, name):
            return described_type(scope, node)
        node = name
    elif (node.type in NAME_NODES and not names_value(scope, node)) or node.type == "sized_type_specifier":
        return named_type(scope, node)
    return expressions.lower(scope, node).constant or opaque()


def names_value(scope: Scope, node: Node) -> bool:
    """Whether the name is known to be a variable, a constant or a function."""
    if node.type == "primitive_type":
        return False
    meaning, name, arguments = meaning_of(scope, node)
    if meaning is None:
        return scope.integer_macro(name, node.start_byte) is not None or name in expressions.THREAD_NAMES
    return as_type(scope, meaning, arguments) is None


def type_named(scope: Scope, node: Node) -> Type | None:
    """The type that a name in an expression stands for, if it is known to be one."""
    if node.type not in NAME_NODES and node.type != "sized_type_specifier":
        return None
    text = scope.text[node.start_byte : node.end_byte]
    if text in _KEYWORDS or node.type == "sized_type_specifier":
        return builtin_type(text)
    meaning, name, arguments = meaning_of(scope, node)
    if meaning is not None:
        return as_type(scope, meaning, arguments)
    return _unlisted_type(scope, name, arguments, must_be_known=True)


def _unlisted_type(scope: Scope, name: str, arguments: Node | None, must_be_known: bool) -> Type | None:
    builtin = builtin_type(name.removeprefix("std::"))
    if builtin is not None:
        return builtin.named(name) if builtin.alias else builtin
    if must_be_known and not (arguments and name.rpartition("::")[2] in expressions.CONTAINER_NAMES):
        return None
    given = template_arguments(scope, arguments)
    if name.endswith("conditional_t") and len(given) == 3 and isinstance(given[0], Num):
        chosen = None if given[0].value is None else given[1 if given[0].value else 2]
        return chosen if isinstance(chosen, Type) else UNKNOWN
    return library_type(name, tuple(given))


def named_type(scope: Scope, node: Node) -> Type:
    kind = node.type
    if kind in ("primitive_type", "sized_type_specifier"):
        builtin = builtin_type(scope.text[node.start_byte : node.end_byte])
        if builtin is not None:
            return builtin
    elif kind == "placeholder_type_specifier":
        return AUTO
    elif kind == "decltype":
        operand = node.named_child(0)
        return UNKNOWN if operand is None else expressions.lower(scope, operand).type
    elif kind in CLASS_NODES or kind == "enum_specifier":
        name = node.child_by_field_name("name")
        if name is not None:
            return named_type(scope, name)
        return INT if kind == "enum_specifier" else _anonymous_type(scope, node)
    meaning, text, arguments = meaning_of(scope, node)
    type = as_type(scope, meaning, arguments)
    return type or _unlisted_type(scope, text, arguments, must_be_known=False) or UNKNOWN


def _anonymous_type(scope: Scope, node: Node) -> Type:
    name = anonymous_name(node)
    index = scope.model.program.library.index_of(scope.view)
    meaning = Found(index.names[name]) if name in index.names else scope.resolve(name)
    return as_type(scope, meaning, None) or UNKNOWN


def described_type(scope: Scope, descriptor: Node) -> Type:
    return declared_type(scope, descriptor, descriptor.child_by_field_name("declarator"))


def specified_type(scope: Scope, specifiers: Node) -> Type:
    """The type ahead of the declarators, with its `const`."""
    node = specifiers.child_by_field_name("type")
    if node is None:
        return UNKNOWN
    type = named_type(scope, node)
    return type.with_const() if _is_const(scope, specifiers) else type


def _is_const(scope: Scope, node: Node) -> bool:
    if scope.text.find("const", node.start_byte, node.end_byte) < 0:
        return False
    return any(each.type == "type_qualifier" and each.text in (b"const", b"constexpr") for each in node.named_children)


def declared_type(scope: Scope, specifiers: Node, declarator: Node | None) -> Type:
    return apply_declarator(scope, specified_type(scope, specifiers), declarator)


def apply_declarator(scope: Scope, type: Type, declarator: Node | None, stop: Node | None = None) -> Type:
    while declarator is not None and declarator.type not in NAME_NODES and declarator != stop:
        kind = declarator.type.removeprefix("abstract_")
        if kind == "pointer_declarator":
            type = pointer_to(type)
            if _is_const(scope, declarator):
                type = type.with_const()
        elif kind == "reference_declarator":
            type = reference_to(type, scope.text.startswith("&&", declarator.start_byte))
        elif kind == "array_declarator":
            size = declarator.child_by_field_name("size")
            type = array_of(type, None if size is None else expressions.lower(scope, size).constant or opaque())
        elif kind == "function_declarator":
            type = function_giving(type)
        declarator = inner_declarator(declarator)
    return type


def parameter_type(scope: Scope, node: Node) -> Type:
    if node.type == "variadic_parameter_declaration":
        return UNKNOWN
    type = described_type(scope, node)
    if "auto" in type.key:
        return reference_to(UNKNOWN) if type.form is Form.REFERENCE else UNKNOWN
    return pointer_to(type) if type.form is Form.FUNCTION else type.decayed
