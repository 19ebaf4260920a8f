"""The entry to this room: a model of a program whose types and bodies are lowered as they are asked for."""

from __future__ import annotations

from tree_sitter import Node

from fixer.ir import named_values, statements, type_reading
from fixer.ir.functions import Body, Function
from fixer.ir.model import Model
from fixer.ir.nodes import Expr, Unknown
from fixer.ir.records import Field
from fixer.ir.scope import Scope
from fixer.ir.types import UNKNOWN, VOID, Type, pointer_to
from fixer.program.declarations import FunctionDeclaration
from fixer.program.index import CONVERSION
from fixer.program.program import Program

# Each lowers a body that may never run, and template libraries declare nearly every result `auto`.
MAX_DEDUCTIONS = 24


class _Reader:
    """Outside a statement there is nothing to parse again, so a misparse there gives an unknown."""

    def __init__(self) -> None:
        self._deductions = 0

    def named_type(self, scope: Scope, node: Node) -> Type:
        try:
            return type_reading.named_type(scope, node)
        except type_reading.MisparseError:
            return UNKNOWN

    def declared_type(self, scope: Scope, specifiers: Node, declarator: Node | None) -> Type:
        try:
            return UNKNOWN if specifiers.has_error else type_reading.declared_type(scope, specifiers, declarator)
        except type_reading.MisparseError:
            return UNKNOWN

    def parameter_type(self, scope: Scope, node: Node) -> Type:
        try:
            return UNKNOWN if node.has_error else type_reading.parameter_type(scope, node)
        except type_reading.MisparseError:
            return UNKNOWN

    def return_type(self, function: Function) -> Type:
        declaration, scope = function.declaration, function.signature_scope
        if declaration.name == CONVERSION:
            type = self.declared_type(scope, declaration.name_node, None)
            for _ in range(declaration.name_at.text.count("*")):
                type = pointer_to(type)
            return type
        if declaration.node.child_by_field_name("type") is None:
            return VOID
        for child in declaration.function_declarator.children:
            if child.type == "trailing_return_type":
                descriptor = child.named_children[-1]
                return self.declared_type(scope, descriptor, descriptor.child_by_field_name("declarator"))
        try:
            base = type_reading.specified_type(scope, declaration.node)
            type = type_reading.apply_declarator(scope, base, declaration.declarator, declaration.function_declarator)
        except type_reading.MisparseError:
            return UNKNOWN
        return self._deduced_result(function, type) if "auto" in type.key else type

    def _deduced_result(self, function: Function, pattern: Type) -> Type:
        function.deduce_result(pattern)
        head = function.declaration.view.text[function.declaration.node.start_byte : function.declaration.name_at.start]
        if "decltype" in head or pattern.rvalue or self._deductions >= MAX_DEDUCTIONS:
            function.result_pattern = None
        else:
            self._deductions += 1
            function.body(device=True)
        return function.return_type

    def field_initializer(self, scope: Scope, field: Field) -> Expr | None:
        declaration = field.declaration
        at = declaration.view.span(declaration.name_node)
        try:
            if not declaration.node.has_error:
                return named_values.initializer(scope, field.type, declaration.value, at)
        except type_reading.MisparseError:
            pass
        return Unknown([], at=at, type=field.type)

    def body(self, function: Function, declaration: FunctionDeclaration) -> Body | None:
        try:
            return statements.lower_body(function, declaration, function.outer.inside_function(function, declaration))
        except type_reading.MisparseError:
            return None


def model_of(program: Program) -> Model:
    return Model(program, _Reader())
