"""Resolved C++ types."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from fixer.symbolic.numbers import Num
from fixer.tags import Tag

if TYPE_CHECKING:
    from fixer.ir.records import Record


class Form(Tag):
    INTEGER = 1
    FLOAT = 2
    VOID = 3
    POINTER = 4
    REFERENCE = 5
    ARRAY = 6
    RECORD = 7
    # Declared outside the project: `dim3`, `std::vector<T>`, or a name that could not be resolved.
    LIBRARY = 8
    FUNCTION = 9
    UNKNOWN = 10


class Type(Struct, eq=False, frozen=True):
    form: Form
    # Equal for types that differ at most in `const` and in the alias used.
    key: str
    size: int | None = None
    target: Type | None = None
    length: Num | None = None
    arguments: tuple[Type | Num, ...] = ()
    record: Record | None = None
    # A library type's name without its namespace and arguments.
    family: str = ""
    const: bool = False
    unsigned: bool = False
    rvalue: bool = False
    # The name that the user wrote, and the template or class inside which that name holds (None: everywhere).
    alias: str = ""
    alias_scope: object = None

    def __repr__(self) -> str:
        return self.key

    @property
    def plain(self) -> Type:
        """Without its reference."""
        return self.target if self.form is Form.REFERENCE and self.target else self

    @property
    def pointee(self) -> Type:
        return self.target if self.target and self.form in (Form.POINTER, Form.ARRAY) else UNKNOWN

    @property
    def element(self) -> Type:
        """What an array holds, through all of its dimensions."""
        return self.pointee.element if self.form is Form.ARRAY else self

    @property
    def decayed(self) -> Type:
        return pointer_to(self.pointee) if self.form is Form.ARRAY else self

    @property
    def is_arithmetic(self) -> bool:
        return self.form in (Form.INTEGER, Form.FLOAT)

    @property
    def is_address(self) -> bool:
        return self.form in (Form.POINTER, Form.ARRAY)

    @property
    def byte_size(self) -> int | None:
        if self.record is not None:
            return self.record.size
        if self.length is not None and self.target is not None:
            each = self.target.byte_size
            return None if each is None or self.length.value is None else each * self.length.value
        return self.size

    def with_const(self, const: bool = True) -> Type:
        if self.form is Form.ARRAY and self.target:
            return replace(self, target=self.target.with_const(const), const=const)
        return self if self.const == const else replace(self, const=const)

    def named(self, alias: str, scope: object = None) -> Type:
        return replace(self, alias=alias, alias_scope=scope)


PACK = "pack"
UNKNOWN = Type(Form.UNKNOWN, "?")
VOID = Type(Form.VOID, "void")
FUNCTION = Type(Form.FUNCTION, "function")


def pointer_to(target: Type) -> Type:
    return Type(Form.POINTER, target.key + "*", 8, target)


def reference_to(target: Type, rvalue: bool = False) -> Type:
    if target.form is Form.REFERENCE:
        return target
    return Type(Form.REFERENCE, target.key + ("&&" if rvalue else "&"), 8, target, rvalue=rvalue)


def array_of(target: Type, length: Num | None) -> Type:
    count = "" if length is None or length.value is None else length.value
    return Type(Form.ARRAY, f"{target.key}[{count}]", None, target, length, const=target.const)


def function_giving(result: Type) -> Type:
    return Type(Form.FUNCTION, FUNCTION.key, target=result)


def pack_of(types: list[Type]) -> Type:
    return Type(Form.LIBRARY, f"({', '.join(each.key for each in types)})", arguments=tuple(types), family=PACK)


def argument_key(argument: Type | Num) -> str:
    if isinstance(argument, Type):
        return argument.key
    return "?" if argument.value is None else str(argument.value)
