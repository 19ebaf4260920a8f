"""Lowers statements and function bodies."""

from __future__ import annotations

from collections.abc import Callable

from tree_sitter import Node

from fixer.ir import construction, expressions, named_values, type_reading
from fixer.ir.functions import Body, Function
from fixer.ir.known_types import BOOL, parts_of
from fixer.ir.nodes import (
    Block,
    Declare,
    Evaluate,
    Expr,
    If,
    Jump,
    Label,
    Loop,
    Name,
    Return,
    Statement,
    Storage,
    Switch,
    Throw,
    Variable,
)
from fixer.ir.records import Field, Record
from fixer.ir.scope import Found, Scope
from fixer.ir.types import UNKNOWN, VOID, Form, Type
from fixer.program.declarations import FunctionDeclaration, Surroundings
from fixer.program.index import Index
from fixer.syntax.nodes import CLASS_NODES, declared_name, has_token, split_template
from fixer.syntax.view import Span

MAX_REPARSES = 8
_COMPOUND = frozenset(
    {"compound_statement", "if_statement", "for_statement", "for_range_loop", "while_statement", "do_statement"}
    | {"switch_statement", "try_statement", "labeled_statement"}
)


def lower_statement(scope: Scope, node: Node) -> Statement:
    at = Span(scope.view, node.start_byte, node.end_byte)
    changes: dict[int, bytes] = {}
    prefix, depth = b"", len(scope.blocks)
    current: Node | None = node
    for _ in range(MAX_REPARSES):
        if current is None or _is_damaged(current):
            break
        try:
            return _LOWERERS.get(current.type, _unknown)(scope, current, at)
        except type_reading.MisparseError as misparse:
            del scope.blocks[depth:]
            changes |= misparse.changes
            prefix = prefix or misparse.prefix
            block = scope.view.reparse(node, prefix, b"", changes)
            current = block.named_child(0) if block is not None and block.named_child_count == 1 else None
    return _unknown(scope, node, at)


def _is_damaged(node: Node) -> bool:
    """Whether the parser stumbled in the statement itself, rather than in one nested in it."""
    if not node.has_error or node.type == "compound_statement":
        return False
    if node.type not in _COMPOUND:
        return True
    nested = ("statement", "_loop", "else_clause", "catch_clause")
    return any(child.has_error and not child.type.endswith(nested) for child in node.children)


def _unknown(scope: Scope, node: Node, at: Span) -> Statement:
    statement = Evaluate(expressions.unknown(scope, node, at), at=at)
    if node.type == "declaration":
        for declarator in node.children_by_field_name("declarator"):
            if (name := declared_name(declarator)[0]) is not None:
                scope.declare(scope.view.text_of(name), _variable(scope, node, declarator, name, UNKNOWN))
    return statement


def _adopt(parent: Statement, *children: Statement | None) -> Statement:
    for child in children:
        if child is not None:
            child.parent = parent
    return parent


def _close(scope: Scope, end: int) -> None:
    for meaning in scope.blocks.pop().values():
        if isinstance(meaning, Variable):
            meaning.scope_end = end


def _sequence(scope: Scope, nodes: list[Node], at: Span) -> Block:
    statements: list[Statement] = []
    for node in nodes:
        while node.type == "labeled_statement" and node.named_child_count == 2:
            label = node.named_children[0]
            statements.append(Label(scope.view.text_of(label), at=scope.view.span(label)))
            node = node.named_children[1]
        statements.append(lower_statement(scope, node))
    block = Block(statements, at=at)
    _adopt(block, *statements)
    return block


def _block(scope: Scope, node: Node, at: Span) -> Block:
    scope.blocks.append({})
    block = _sequence(scope, node.named_children, at)
    _close(scope, at.end)
    return block


def _nested(scope: Scope, node: Node | None, at: Span) -> Statement:
    if node is None:
        return Block([], at=at)
    scope.blocks.append({})
    statement = lower_statement(scope, node)
    _close(scope, node.end_byte)
    return statement


def _expression(scope: Scope, node: Node, at: Span) -> Statement:
    inner = node.named_child(0) if node.named_child_count else None
    return Block([], at=at) if inner is None else Evaluate(expressions.lower(scope, inner), at=at)


def _variable(scope: Scope, specifiers: Node, declarator: Node, name: Node, type: Type) -> Variable:
    view = scope.view
    spans = view.span(name), view.span(specifiers), view.span(declarator)
    return Variable(view.text_of(name), type, Storage.LOCAL, *spans)


def _local_declarations(scope: Scope, node: Node, at: Span) -> Statement:
    """Types, aliases and prototypes declared inside a function."""
    index = Index(scope.view)
    index.add(node, Surroundings(scope.view, scope.namespace, None, "public"), ())
    for name, declarations in index.names.items():
        if not any(declaration in index.variables or declaration in index.functions for declaration in declarations):
            scope.declare(name, Found(declarations, scope))
    return Block([], at=at)


def _declaration(scope: Scope, node: Node, at: Span) -> Statement:
    type_node = node.child_by_field_name("type")
    if type_node is not None and type_node.type in (*CLASS_NODES, "enum_specifier"):
        _local_declarations(scope, type_node, at)
    base = type_reading.specified_type(scope, node)
    declarators = node.children_by_field_name("declarator")
    head = scope.text[scope.view.leading_start(at.start) : declarators[0].start_byte if declarators else at.start]
    variables = []
    for declarator in declarators:
        name, function = declared_name(declarator)
        if name is not None and name.type == "structured_binding_declarator":
            return _bindings(scope, node, declarator, name, at)
        if name is None or name.type != "identifier":
            return _unknown(scope, node, at)
        value = declarator.child_by_field_name("value") or node.child_by_field_name("value")
        if function is not None:
            value = _as_arguments(scope, function)
            if value is None:
                continue
        type = type_reading.apply_declarator(scope, base, declarator, stop=function)
        variable = _variable(scope, node, declarator, name, type)
        if "__" in head:
            variable.spaces = scope.view.cuda_qualifiers(at.start, declarators[0].start_byte)
        is_static = "static" in head and has_token(node, b"static")
        if (is_static or "thread_local " in head) and not variable.spaces:
            variable.storage = Storage.STATIC
        variable.is_extern = "extern" in head and has_token(node, b"extern")
        scope.declare(variable.name, variable)
        named_values.initialize(scope, variable, value)
        variables.append(variable)
    return Declare(variables, at=at)


def _bindings(scope: Scope, node: Node, declarator: Node, names: Node, at: Span) -> Statement:
    """`auto [grid, block] = shape(n)`."""
    whole = _variable(scope, node, declarator, names, type_reading.declared_type(scope, node, declarator))
    named_values.initialize(scope, whole, declarator.child_by_field_name("value"))
    return Declare([whole], at=at) if _name_parts(scope, whole, names) else _unknown(scope, node, at)


def _name_parts(scope: Scope, whole: Variable, names: Node) -> bool:
    """Declares the names of a structured binding. If its members are not known they stay unknown too."""
    type = whole.type.plain
    parts = parts_of(type)
    if type.record is not None and type.record.is_complete and not type.record.find("get"):
        parts = {name: field.type for name, field in type.record.fields.items()}
    is_known = len(parts) == names.named_child_count
    whole.name = ""
    scope.variables.append(whole)
    for position, name in enumerate(names.named_children):
        at = scope.view.span(name)
        binding = Variable(at.text, UNKNOWN, Storage.LOCAL, at, whole.declaration, whole.declarator)
        if is_known:
            part = list(parts)[position]
            binding.type, binding.part_of = parts[part], (whole, part)
            whole.bindings.append(binding)
        scope.declare(binding.name, binding)
    return is_known


def _as_arguments(scope: Scope, function: Node) -> Node | None:
    """The arguments of `dim3 block(x, y)`, which the grammar reads as a prototype; None for a real prototype."""
    parameters = function.child_by_field_name("parameters")
    first = parameters.named_child(0) if parameters is not None and parameters.named_child_count else None
    name = first.child_by_field_name("type") if first is not None else None
    if parameters is None or first is None or name is None:
        return None
    if type_reading.type_named(scope, name) is not None and "(" not in scope.view.text_of(first):
        return None
    block = scope.view.reparse(parameters, b"x=g", b";", {})
    call = block and block.named_children[0].named_children[0].child_by_field_name("right")
    return call.child_by_field_name("arguments") if call else None


def _condition(scope: Scope, clause: Node | None) -> tuple[Statement | None, Expr | None]:
    """The declaration that an `if` or `while` may open with, and what it tests."""
    if clause is None:
        return None, None
    setup = None
    if clause.type == "condition_clause":
        first = clause.child_by_field_name("initializer")
        setup = None if first is None else lower_statement(scope, first.named_children[0])
        clause = clause.child_by_field_name("value") or clause
    if clause.type == "declaration":
        setup = lower_statement(scope, clause)
        if not isinstance(setup, Declare) or not setup.variables:
            return setup, expressions.unknown(scope, clause, setup.at)
        return setup, named_values.use(setup.variables[0], setup.variables[0].at)
    return setup, construction.convert(scope, expressions.lower(scope, clause), BOOL)


def _if(scope: Scope, node: Node, at: Span) -> Statement:
    scope.blocks.append({})
    setup, condition = _condition(scope, node.child_by_field_name("condition"))
    then = _nested(scope, node.child_by_field_name("consequence"), at)
    alternative = node.child_by_field_name("alternative")
    otherwise = None if alternative is None else _nested(scope, alternative.named_children[-1], at)
    _close(scope, at.end)
    condition = condition or expressions.unknown(scope, node, at)
    return _adopt(If(setup, condition, then, otherwise, at=at), setup, then, otherwise)


def _loop(scope: Scope, node: Node, at: Span) -> Statement:
    scope.blocks.append({})
    setup = item = sequence = None
    if (first := node.child_by_field_name("initializer")) is not None:
        is_statement = first.type == "declaration"
        span = scope.view.span(first)
        setup = lower_statement(scope, first) if is_statement else Evaluate(expressions.lower(scope, first), at=span)
    if node.type == "for_range_loop":
        item, sequence = _range(scope, node)
    known_writes, known_exits = len(scope.writes), scope.exits
    declared, condition = _condition(scope, node.child_by_field_name("condition"))
    update = node.child_by_field_name("update")
    step = None if update is None else expressions.lower(scope, update)
    body = _nested(scope, node.child_by_field_name("body"), at)
    _close(scope, at.end)
    setup, writes, leaves = setup or declared, scope.writes[known_writes:], scope.exits > known_exits
    loop = Loop(setup, condition, step, body, node.type != "do_statement", writes, leaves, item, sequence, at=at)
    return _adopt(loop, setup, body)


def _range(scope: Scope, node: Node) -> tuple[Variable | None, Expr]:
    source, declarator = node.child_by_field_name("right") or node, node.child_by_field_name("declarator")
    sequence = expressions.lower(scope, source)
    name = declared_name(declarator)[0]
    if declarator is None or name is None:
        return None, sequence
    listed = getattr(sequence, "arguments", None) if construction.is_bare_list(sequence) else None
    element = listed[0].type if listed else sequence.type.target or UNKNOWN
    element = element.with_const() if sequence.type.const else element
    if sequence.type.record and (ends := sequence.type.record.range_ends(sequence.type.const)):
        element = ends[0].return_type.pointee
    type = type_reading.declared_type(scope, node, declarator)
    if "auto" in type.key:
        type = named_values.deduced_type(type, element)
    item = _variable(scope, declarator, declarator, name, type)
    if name.type != "structured_binding_declarator":
        scope.declare(item.name, item)
    elif not _name_parts(scope, item, name):
        return None, expressions.unknown(scope, source, sequence.at)
    return item, sequence


def _switch(scope: Scope, node: Node, at: Span) -> Statement:
    scope.blocks.append({})
    value = _condition(scope, node.child_by_field_name("condition"))[1] or expressions.unknown(scope, node, at)
    cases: list[tuple[Expr | None, Block]] = []
    for case in node.named_children[-1].named_children:
        label = case.child_by_field_name("value")
        nodes = case.named_children[label is not None :] if case.type == "case_statement" else [case]
        test = None if label is None else expressions.lower(scope, label)
        cases.append((test, _sequence(scope, nodes, scope.view.span(case))))
    _close(scope, at.end)
    return _adopt(Switch(value, cases, at=at), *(block for _, block in cases))


def _return(scope: Scope, node: Node, at: Span) -> Statement:
    scope.exits += 1
    if not node.named_child_count:
        return Return(None, at=at)
    value = expressions.lower(scope, node.named_children[0])
    result = _result(scope.function, value.type) if scope.function else UNKNOWN
    # A local returned by name is moved or built in place; it is not copied.
    is_local = isinstance(value, Name) and value.variable.storage in (Storage.LOCAL, Storage.PARAMETER)
    if isinstance(value, Name) and is_local and value.variable.type.key == result.key:
        return Return(value, at=at)
    return Return(construction.convert(scope, value, result), at=at)


def _result(function: Function, given: Type) -> Type:
    """The first `return` says what `auto` stands for. If a later one differs, as `if constexpr` allows, none does."""
    known, pattern = function.return_type, function.result_pattern
    if pattern is not None and given.form is not Form.UNKNOWN:
        deduced = named_values.deduced_type(pattern, given)
        if known.plain is UNKNOWN:
            function.return_type = deduced
        elif known.key != deduced.key:
            function.deduce_result(pattern)
            function.result_pattern = None
    return function.return_type


def _jump(scope: Scope, node: Node, at: Span) -> Statement:
    label = node.child_by_field_name("label")
    target = node.type.removesuffix("_statement") if label is None else scope.view.text_of(label)
    scope.exits += target != "continue"
    return Jump(target, at=at)


def _try(scope: Scope, node: Node, at: Span) -> Statement:
    body = _nested(scope, node.child_by_field_name("body"), at)
    return _adopt(Block([body], at=at), body)


_LOWERERS: dict[str, Callable[[Scope, Node, Span], Statement]] = {
    **dict.fromkeys(("for_statement", "for_range_loop", "while_statement", "do_statement"), _loop),
    **dict.fromkeys(("break_statement", "continue_statement", "goto_statement"), _jump),
    **dict.fromkeys(("type_definition", "alias_declaration", "enum_specifier", *CLASS_NODES), _local_declarations),
    **dict.fromkeys(
        ("using_declaration", "static_assert_declaration", "namespace_alias_definition", "attributed_statement"),
        lambda scope, node, at: Block([], at=at),
    ),
    "throw_statement": lambda scope, node, at: Evaluate(Throw(at=at, type=VOID), at=at),
    "compound_statement": _block,
    "expression_statement": _expression,
    "declaration": _declaration,
    "if_statement": _if,
    "switch_statement": _switch,
    "return_statement": _return,
    "try_statement": _try,
}


def _parameters(scope: Scope, nodes: list[Node]) -> list[Variable]:
    parameters = []
    for node in nodes:
        declarator = node.child_by_field_name("declarator")
        name = declared_name(declarator)[0]
        parameter = _variable(scope, node, declarator or node, name or node, type_reading.parameter_type(scope, node))
        parameter.storage = Storage.PARAMETER
        if name is None:
            parameter.name = ""
        else:
            scope.declare(parameter.name, parameter)
        parameters.append(parameter)
    return parameters


def _pack(scope: Scope, node: Node, types: list[Type]) -> list[Variable]:
    at = scope.view.span(node)
    variables = [Variable("", type, Storage.PARAMETER, at, at, at) for type in types]
    scope.variables += variables
    scope.pack = at.text.rpartition("...")[2].strip(), variables
    return variables


def lower_body(function: Function, declaration: FunctionDeclaration, scope: Scope) -> Body | None:
    node = declaration.body
    if node is None or declaration.parameter_list.has_error or _includes_code(scope, node):
        return None
    scope.blocks.append({})
    if function.pack is None:
        parameters = _parameters(scope, declaration.parameters)
    else:
        parameters = _parameters(scope, declaration.parameters[:-1])
        parameters += _pack(scope, declaration.parameters[-1], function.pack)
    initializers = []
    if function.is_constructor and function.record is not None:
        initializers = _initializers(scope, function.record, declaration)
    block = _sequence(scope, [node], scope.view.span(node)) if node.type == "try_statement" else None
    block = block or _block(scope, node, scope.view.span(node))
    _close(scope, node.end_byte)
    return Body(declaration, scope, parameters, initializers, block, scope.variables)


def _includes_code(scope: Scope, body: Node) -> bool:
    written = scope.view.span(body).around
    return any(written.start < directive.start < written.end for directive, _, _ in scope.inclusion.includes)


def _initializers(scope: Scope, record: Record, declaration: FunctionDeclaration) -> list[tuple[Field | None, Expr]]:
    lists = [child for child in declaration.node.children if child.type == "field_initializer_list"]
    written = {
        scope.view.text_of(split_template(item.named_children[0])[0]).rpartition("::")[2].partition("<")[0]: item
        for each in lists
        for item in each.named_children
        if item.named_child_count > 1
    }

    def build(name: str, type: Type) -> Expr | None:
        value = written[name].named_children[-1] if name in written else None
        return named_values.initializer(scope, type, value, declaration.name_at)

    if record.name in written:
        return [(None, built) for built in [build(record.name, record.type)] if built]
    parts: list[tuple[Field | None, Expr | None]] = [(None, build(base.name, base.type)) for base in record.bases]
    for field in record.own_fields:
        parts.append((field, build(field.name, field.type) if field.name in written else record.initializer_of(field)))
    return [(field, built) for field, built in parts if built is not None]
