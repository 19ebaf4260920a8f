"""What a file declares, as written: no type is resolved here."""

from __future__ import annotations

import re
from functools import cached_property

from tree_sitter import Node

from fixer.syntax.nodes import has_token
from fixer.syntax.view import Span, View

Namespace = tuple[str, ...]


class Surroundings:
    """Where a declaration stands."""

    __slots__ = ("access", "namespace", "owner", "view")

    def __init__(self, view: View, namespace: Namespace, owner: ClassDeclaration | None, access: str) -> None:
        self.view = view
        self.namespace = namespace
        self.owner = owner
        self.access = access


class Declaration:
    def __init__(self, name: str, node: Node, where: Surroundings, templates: tuple[Node, ...] = ()) -> None:
        self.name = name
        self.node = node
        self.view = where.view
        self.namespace = where.namespace
        self.owner = where.owner
        self.access = where.access
        # The `template <...>` parameter lists ahead of it, outermost first.
        self.templates = templates

    @property
    def at(self) -> Span:
        return self.view.span(self.node)

    @property
    def outer_node(self) -> Node:
        """The declaration with its `template <...>` lines."""
        return (self.templates and self.templates[0].parent) or self.node


class AliasDeclaration(Declaration):
    """A `typedef` or `using`. `specifiers` is the node whose `type` field the declarator applies to."""

    specifiers: Node
    declarator: Node | None


class EnumDeclaration(Declaration):
    pass


class EnumeratorDeclaration(Declaration):
    previous: EnumeratorDeclaration | None
    enum: str


class VariableDeclaration(Declaration):
    declarator: Node
    name_node: Node
    value: Node | None
    scopes: Namespace

    @cached_property
    def is_static(self) -> bool:
        return has_token(self.node, b"static")


class FunctionDeclaration(Declaration):
    declarator: Node
    function_declarator: Node
    name_node: Node
    # The qualifiers of an out-of-line name: `Grid` in `void Grid::run()`.
    scopes: Namespace
    is_specialization: bool
    # The class that a friend function is written in.
    friend_of: ClassDeclaration | None = None

    @cached_property
    def body(self) -> Node | None:
        return self.node.child_by_field_name("body") if self.node.type == "function_definition" else None

    @cached_property
    def parameter_list(self) -> Node:
        return self.function_declarator.child_by_field_name("parameters") or self.function_declarator

    @cached_property
    def parameters(self) -> list[Node]:
        nodes = [node for node in self.parameter_list.named_children if node.type.endswith("parameter_declaration")]
        return [] if len(nodes) == 1 and nodes[0].text == b"void" else nodes

    @cached_property
    def is_variadic(self) -> bool:
        return "..." in self.view.text_of(self.parameter_list)

    @property
    def ends_in_pack(self) -> bool:
        return bool(self.parameters) and self.parameters[-1].type == "variadic_parameter_declaration"

    @cached_property
    def spaces(self) -> frozenset[str]:
        """Its CUDA qualifiers, such as `host`, `device` and `global`."""
        return self.view.cuda_qualifiers(self._start, self.name_node.start_byte)

    @property
    def _start(self) -> int:
        """Qualifiers may stand ahead of `friend`."""
        outer = self.node.parent if self.friend_of is not None else None
        return (outer or self.node).start_byte

    @cached_property
    def is_const(self) -> bool:
        return has_token(self.function_declarator, b"const")

    @cached_property
    def is_virtual(self) -> bool:
        overrides = any(child.type == "virtual_specifier" for child in self.function_declarator.children)
        return overrides or self.has(b"virtual")

    @cached_property
    def special_body(self) -> str:
        """`default` or `delete`, for a function that is defined as such."""
        tail = self.view.text[self.declarator.end_byte : self.node.end_byte] if self.body is None else ""
        return tail.strip("=; \t\r\n")

    @cached_property
    def is_damaged(self) -> bool:
        """Whether the parser stumbled in or just ahead of the signature, as an unknown qualifier macro makes it."""
        text, start = self.view.text, self._start
        if re.search(r"[A-Z]{2}", text[self.view.leading_start(start) : start]):
            return True
        if re.search(r"[A-Z_]*(?:HOST|DEVICE|KERNEL)[A-Z_]*\s+\w", text[start : self.name_node.start_byte]):
            return True
        before = self.outer_node.prev_sibling
        if before is not None and before.has_error and before.type != "function_definition":
            return True
        return any(child.has_error for child in self.node.children if child.type != "compound_statement")

    def has(self, keyword: bytes) -> bool:
        return has_token(self.node, keyword)

    @property
    def name_at(self) -> Span:
        return self.view.span(self.name_node)


class ClassDeclaration(Declaration):
    is_specialization: bool
    # Both are filled in by the index.
    members: dict[str, list[Declaration]]
    fields: list[VariableDeclaration]

    @property
    def is_union(self) -> bool:
        return self.node.type == "union_specifier"

    @property
    def default_access(self) -> str:
        return "private" if self.node.type == "class_specifier" else "public"

    @property
    def body(self) -> Node:
        return self.node.child_by_field_name("body") or self.node

    @property
    def base_names(self) -> list[Node]:
        clauses = [child for child in self.node.children if child.type == "base_class_clause"]
        return [name for clause in clauses for name in clause.named_children if name.type != "access_specifier"]
