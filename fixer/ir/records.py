"""Classes, with their template arguments bound: members, bases and layout."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.ir.types import Form, Type, argument_key
from fixer.program.declarations import ClassDeclaration, Declaration, FunctionDeclaration, VariableDeclaration

if TYPE_CHECKING:
    from fixer.ir.functions import Function
    from fixer.ir.nodes import Expr
    from fixer.ir.scope import Argument, Scope


class Field(Struct, eq=False):
    name: str
    type: Type
    owner: Record
    declaration: VariableDeclaration


class Record:
    def __init__(self, declaration: ClassDeclaration, arguments: tuple[Argument, ...], outer: Scope) -> None:
        self.declaration = declaration
        self.name = declaration.name
        self.arguments = arguments
        self.model = outer.model
        prefix = f"{outer.record.type.key}::" if outer.record else "".join(f"{n}::" for n in declaration.namespace)
        suffix = f"<{', '.join(map(argument_key, arguments))}>" if arguments else ""
        self.type: Type = Type(Form.RECORD, prefix + self.name + suffix, record=self, arguments=arguments)
        self.scope = outer.inside_record(self)
        self._initializers: dict[Field, Expr | None] = {}

    def __repr__(self) -> str:
        return self.type.key

    @cached_property
    def base_types(self) -> list[Type]:
        # Lookups made while the bases are resolved must not come back here.
        self.__dict__["base_types"] = []
        types = [self.model.reader.named_type(self.scope, name) for name in self.declaration.base_names]
        return [type for type in types if not (type.record and type.record.derives_from(self))]

    @property
    def bases(self) -> list[Record]:
        return [type.record for type in self.base_types if type.record]

    @property
    def is_complete(self) -> bool:
        """Whether every member and base is known."""
        known_bases = len(self.bases) == len(self.base_types) and all(base.is_complete for base in self.bases)
        return known_bases and not self.declaration.node.has_error

    @cached_property
    def own_fields(self) -> list[Field]:
        self.__dict__["own_fields"] = []
        reader = self.model.reader
        fields = [
            Field(each.name, reader.declared_type(self.scope, each.node, each.declarator), self, each)
            for each in self.declaration.fields
        ]
        return [field for field in fields if field.type.element.record is not self]

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Inherited fields first."""
        inherited = {name: field for base in self.bases for name, field in base.fields.items()}
        return inherited | {field.name: field for field in self.own_fields}

    def cell_name(self, member: str) -> str | None:
        """The name under which a member's value is kept: one for all of a union's pointers. None if it has none."""
        field = self.fields.get(member)
        if field is None:
            return None if any(name.startswith("(") for name in self.declaration.members) else member
        if not field.owner.declaration.is_union:
            return member
        pointers = (each.name for each in field.owner.own_fields if each.type.form is Form.POINTER)
        return next(pointers) if field.type.form is Form.POINTER else member

    def initializer_of(self, field: Field) -> Expr | None:
        """What a member is built from when no constructor names it."""
        if field not in self._initializers:
            self._initializers[field] = self.model.reader.field_initializer(self.scope, field)
        return self._initializers[field]

    def find(self, name: str) -> tuple[Record, list[Declaration]] | None:
        """The members with this name, and the class (this one or a base) that declares them."""
        if name in self.declaration.members:
            return self, self.declaration.members[name]
        return next(filter(None, (base.find(name) for base in self.bases)), None)

    @property
    def constructor_source(self) -> Record | None:
        """The one base of a class that adds no member to it, and has `using Base::Base`."""
        base = self.bases[0] if len(self.base_types) == len(self.bases) == 1 and not self.own_fields else None
        return base if base and re.search(rf"\busing\b[^;=]*::\s*{base.name}\s*;", self.declaration.at.text) else None

    def derives_from(self, other: Record) -> bool:
        return self is other or any(base.derives_from(other) for base in self.bases)

    def declared(self, name: str) -> list[FunctionDeclaration]:
        return [each for each in self.declaration.members.get(name, ()) if isinstance(each, FunctionDeclaration)]

    def methods(self, name: str) -> list[Function]:
        return [self.model.function(each, self) for each in self.declared(name) if not each.templates]

    @property
    def all_methods(self) -> list[Function]:
        return [method for name in self.declaration.members for method in self.methods(name)]

    @cached_property
    def destructor(self) -> Function | None:
        return next(iter(self.methods("~" + self.name)), None)

    def special(self, name: str, rvalue: bool) -> Function | None:
        """The declared copy or move constructor (by the class's name) or assignment (by `operator=`)."""
        for method in self.methods(name):
            if len(method.parameter_types) == 1:
                [type] = method.parameter_types
                if type.plain.record is self and (type.rvalue == rvalue or type.form is Form.RECORD):
                    return method
        return None

    @cached_property
    def only_moves(self) -> bool:
        copier, mover = (self.special(self.name, rvalue) for rvalue in (False, True))
        if copier is not None and copier is not mover and copier.declaration.special_body != "delete":
            return False
        if mover is not None:
            return mover.declaration.special_body != "delete"
        return copier is None and self.destructor is None and any(each.only_moves for each in self.parts())

    def parts(self) -> list[Record]:
        """The bases, and the classes of the members."""
        return self.bases + [field.type.element.record for field in self.own_fields if field.type.element.record]

    @cached_property
    def is_polymorphic(self) -> bool:
        declared = (each for name in self.declaration.members for each in self.declared(name))
        return any(each.is_virtual for each in declared) or any(base.is_polymorphic for base in self.bases)

    def range_ends(self, const: bool) -> tuple[Function, Function] | None:
        """The `begin` and `end` that a range-based loop calls, if they give plain pointers."""
        ends = []
        for name in ("begin", "end"):
            member = self.find(name)
            methods = [each for each in (member[0].methods(name) if member else ()) if not each.parameter_types]
            chosen = next((each for each in methods if each.declaration.is_const == const), next(iter(methods), None))
            if chosen is None or chosen.return_type.form is not Form.POINTER:
                return None
            ends.append(chosen)
        return ends[0], ends[1]

    def is_virtual(self, name: str) -> bool:
        return any(each.is_virtual for each in self.declared(name)) or any(b.is_virtual(name) for b in self.bases)

    def override_of(self, method: Function) -> Function | None:
        """The function that a virtual call of `method` reaches in an object of this class."""
        for own in self.methods(method.name):
            if [type.key for type in own.parameter_types] == [type.key for type in method.parameter_types]:
                return own
        return next(filter(None, (base.override_of(method) for base in self.bases)), None)

    @property
    def size(self) -> int | None:
        return self._layout[0] if self._layout else None

    @cached_property
    def _layout(self) -> tuple[int, int] | None:
        """Size and alignment, where nothing unusual could change them."""
        self.__dict__["_layout"] = None
        text = self.declaration.at.text
        packed = "pack" in self.declaration.view.inclusion.scan.words
        bit_fields = any(child.type == "bitfield_clause" for f in self.declaration.fields for child in f.node.children)
        if not self.is_complete or packed or bit_fields or "align" in text or "__attribute__" in text:
            return None
        if any(name.startswith("(") for name in self.declaration.members) or len(self.bases) > 1:
            return None
        offset, alignment = (8, 8) if self.is_polymorphic else (0, 1)
        for field in self.fields.values():
            size, aligned = field.type.byte_size, _alignment(field.type.element)
            if size is None or aligned is None:
                return None
            alignment = max(alignment, aligned)
            offset = max(offset, size) if self.declaration.is_union else -(-offset // aligned) * aligned + size
        return max(1, -(-offset // alignment) * alignment), alignment


def _alignment(type: Type) -> int | None:
    if type.record is not None:
        return type.record._layout and type.record._layout[1]
    if type.family in ("array", "dim3") and type.target:
        return _alignment(type.target.element)
    if type.family == "tuple" and type.target and type.size:
        return type.target.size if type.key.endswith("3") else min(type.size, 16)
    return type.size and min(type.size, 16 if type.form is Form.FLOAT else 8)
