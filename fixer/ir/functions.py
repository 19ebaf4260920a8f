"""Functions, with their template arguments bound. A body is found and lowered when it is first asked for."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.ir.nodes import Block, Expr, Variable
from fixer.ir.records import Field, Record
from fixer.ir.types import PACK, UNKNOWN, Form, Type, reference_to
from fixer.program.declarations import FunctionDeclaration

if TYPE_CHECKING:
    from fixer.ir.scope import Argument, Scope


class Body(Struct, eq=False):
    declaration: FunctionDeclaration
    scope: Scope
    parameters: list[Variable]
    # For a constructor: what builds each base (no field) and member, in order.
    initializers: list[tuple[Field | None, Expr]]
    block: Block
    variables: list[Variable]


class Function:
    def __init__(
        self, declaration: FunctionDeclaration, record: Record | None, arguments: tuple[Argument, ...], outer: Scope
    ) -> None:
        self.declaration = declaration
        self.name = declaration.name
        self.record = record
        self.arguments = arguments
        self.model = outer.model
        self.outer = outer
        self.is_lambda = False
        # `auto` or `auto&`, while the `return` statements are still to say what that stands for.
        self.result_pattern: Type | None = None
        self._bodies: dict[bool, Body | None] = {}

    def __repr__(self) -> str:
        return self.name if self.record is None else f"{self.record.name}::{self.name}"

    @cached_property
    def signature_scope(self) -> Scope:
        return self.outer.inside_function(self, self.declaration)

    @cached_property
    def parameter_types(self) -> list[Type]:
        types = [self.model.reader.parameter_type(self.signature_scope, each) for each in self.declaration.parameters]
        return types if self.pack is None else types[:-1] + self.pack

    @property
    def pack(self) -> list[Type] | None:
        """The types in its parameter pack, if a call has said what they are."""
        last = self.arguments[-1] if self.arguments else None
        is_pack = isinstance(last, Type) and last.family == PACK
        return (
            [each for each in last.arguments if isinstance(each, Type)] if is_pack and isinstance(last, Type) else None
        )

    @cached_property
    def has_open_references(self) -> bool:
        """Whether it ends in a pack of references that may be written through, and whose types are not known."""
        declaration = self.declaration
        written = declaration.view.text_of(declaration.parameters[-1]) if declaration.ends_in_pack else ""
        return self.pack is None and "&" in written and not written.startswith("const")

    @cached_property
    def return_type(self) -> Type:
        return self.model.reader.return_type(self)

    def deduce_result(self, pattern: Type) -> None:
        self.result_pattern = pattern
        self.return_type = reference_to(UNKNOWN) if pattern.form is Form.REFERENCE else UNKNOWN

    @cached_property
    def definition(self) -> FunctionDeclaration | None:
        return self.declaration if self.declaration.body is not None else self.model.definition_of(self)

    @cached_property
    def declarations(self) -> list[FunctionDeclaration]:
        """Every prototype in the program so far, and the definition."""
        return self.model.declarations_of(self)

    @cached_property
    def spaces(self) -> frozenset[str]:
        own = self.declaration.spaces
        return own if own or self.is_lambda else frozenset().union(*(each.spaces for each in self.declarations))

    @property
    def is_kernel(self) -> bool:
        return "global" in self.declaration.spaces

    @property
    def is_constructor(self) -> bool:
        return self.record is not None and self.name == self.record.name

    @property
    def is_destructor(self) -> bool:
        return self.name.startswith("~")

    @property
    def is_static(self) -> bool:
        return self.declaration.has(b"static")

    @property
    def is_user_written(self) -> bool:
        return self.declaration.special_body not in ("default", "delete")

    def body(self, device: bool) -> Body | None:
        """The body as the device pass or the host pass of the compiler sees it."""
        if device not in self._bodies:
            self._bodies[device] = None
            self._bodies[device] = self.model.body_of(self, device)
        return self._bodies[device]

    def set_body(self, body: Body) -> None:
        self._bodies = {True: body, False: body}
