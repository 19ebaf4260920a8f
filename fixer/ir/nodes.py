"""The typed statements and expressions that functions are lowered to. Every node keeps its span."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.ir.types import Type
from fixer.symbolic.numbers import Num
from fixer.syntax.view import Span
from fixer.tags import Tag

if TYPE_CHECKING:
    from fixer.ir.functions import Function
    from fixer.ir.records import Field


class Storage(Tag):
    LOCAL = 1
    PARAMETER = 2
    STATIC = 3
    GLOBAL = 4


class Variable(Struct, eq=False):
    name: str
    type: Type
    storage: Storage
    at: Span
    # The whole declaration, and this variable's declarator within it.
    declaration: Span
    declarator: Span
    # CUDA's memory qualifiers: `shared`, `device`, `constant`, `managed`.
    spaces: frozenset[str] = frozenset()
    initializer: Expr | None = None
    constant: Num | None = None
    is_extern: bool = False
    # Where its block ends.
    scope_end: int = 0
    uses: list[Name] = []
    # Each expression that may change it after its declaration.
    writes: list[Expr] = []
    # For a structured binding: the unnamed object, and the member of it that the name stands for.
    part_of: tuple[Variable, str] | None = None
    # For that unnamed object: those names.
    bindings: list[Variable] = []

    def __repr__(self) -> str:
        return self.name


class Expr(Struct, eq=False, kw_only=True):
    # Positional fields come from the subclasses; these follow by keyword.
    at: Span
    type: Type
    constant: Num | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.at.text})"


class Integer(Expr):
    """A literal, a null pointer, an enumerator, or a macro or template parameter that names a number."""

    name: str = ""


class Real(Expr):
    value: float


class Text(Expr):
    pass


class SizeOf(Expr):
    measured: Type
    operand: Expr | None
    # What stands between the parentheses.
    inside: Span


class Name(Expr):
    variable: Variable


class ExternalName(Expr):
    """A name that the project does not declare, such as `threadIdx` or `cudaMemcpyHostToDevice`."""

    name: str


class FunctionName(Expr):
    function: Function


class This(Expr):
    pass


class Member(Expr):
    """`p->f` is a member of `*p`."""

    object: Expr
    name: str
    field: Field | None = None


class Index(Expr):
    """`*p` has no index."""

    base: Expr
    index: Expr | None


class Address(Expr):
    operand: Expr


class Unary(Expr):
    operator: str
    operand: Expr


class Binary(Expr):
    operator: str
    left: Expr
    right: Expr


class Conditional(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


class Assign(Expr):
    """`operator` is empty for plain assignment. `i++` is `i += 1` that gives the old value."""

    operator: str
    target: Expr
    value: Expr
    gives_old: bool = False


class Cast(Expr):
    operand: Expr
    # The type as written; None for `std::move`.
    type_at: Span | None


class Call(Expr):
    function: Function
    receiver: Expr | None
    arguments: list[Expr]
    virtual: bool = False


class ExternalCall(Expr):
    """A call to a library, or to a project function that could not be picked (`in_project`)."""

    name: str
    receiver: Expr | None
    arguments: list[Expr]
    name_at: Span
    type_arguments: tuple[Type | Num, ...] = ()
    in_project: bool = False


class IndirectCall(Expr):
    callee: Expr
    arguments: list[Expr]
    gives_reference: bool = False


class Transfer(Tag):
    COPY = 1
    MOVE = 2


class Construct(Expr):
    """Builds an object: by a constructor, else member by member from `arguments`, or from another object."""

    constructor: Function | None
    arguments: list[Expr]
    transfer: Transfer | None = None
    # Members without an argument are zeroed, as by `T()` or braces.
    zeroes: bool = False
    braced: bool = False


class Designated(Expr):
    """`.name = value` in braces. The name is empty for the base class."""

    name: str
    value: Expr


class New(Expr):
    count: Expr | None
    initializer: Expr | None
    placement: Expr | None
    allocator: Function | None = None


class Delete(Expr):
    operand: Expr
    is_array: bool


class Launch(Expr):
    kernel: Expr
    configuration: list[Expr]
    arguments: list[Expr]
    argument_list: Span


class Lambda(Expr):
    function: Function
    # What it holds a copy of, with what builds each, and all the variables from outside that its body uses.
    copies: list[tuple[Variable, Expr]]
    uses: list[Variable]


class Throw(Expr):
    pass


class Unknown(Expr):
    """Code that was not understood. It may do anything to what it mentions."""

    mentions: list[Expr]


class Statement(Struct, eq=False, kw_only=True):
    at: Span
    parent: Statement | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.at.text[:40]})"


class Block(Statement):
    statements: list[Statement]


class Declare(Statement):
    variables: list[Variable]


class Evaluate(Statement):
    expression: Expr


class If(Statement):
    setup: Statement | None
    condition: Expr
    then: Statement
    otherwise: Statement | None


class Loop(Statement):
    setup: Statement | None
    condition: Expr | None
    step: Expr | None
    body: Statement
    tests_first: bool
    # Every write in the condition, the step and the body.
    writes: list[tuple[Variable, Expr]]
    # Whether a `break`, `return` or `goto` can end it early.
    leaves_early: bool
    # A range-based loop binds `item` to each element of `sequence`.
    item: Variable | None = None
    sequence: Expr | None = None


class Switch(Statement):
    value: Expr
    # A case's label is None for `default`.
    cases: list[tuple[Expr | None, Block]]


class Return(Statement):
    value: Expr | None


class Jump(Statement):
    """`break`, `continue`, or `goto` with its label."""

    target: str


class Label(Statement):
    name: str


Node = Expr | Statement


@cache
def _child_fields(kind: type) -> tuple[str, ...]:
    hints = kind.__annotations__.items()
    return tuple(name for name, hint in hints if ("Expr" in hint or "Statement" in hint) and "Variable" not in hint)


def children(node: Node) -> list[Node]:
    """The nodes directly inside a node, a declaration's initialisers included."""
    if type(node) is Declare:
        return [each.initializer for each in node.variables if each.initializer is not None]
    if type(node) is Switch:
        return [node.value, *(each for case in node.cases for each in case if each is not None)]
    found: list[Node] = []
    for name in _child_fields(type(node)):
        value = getattr(node, name)
        if type(value) is list:
            found += value
        elif value is not None:
            found.append(value)
    return found


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending += children(current)[::-1]


def uncast(expression: Expr) -> Expr:
    while isinstance(expression, Cast):
        expression = expression.operand
    return expression


def uncopied(expression: Expr) -> Expr:
    """The object behind an implicit copy, as in an argument passed by value."""
    if isinstance(expression, Construct) and expression.transfer and expression.at == expression.arguments[0].at:
        return expression.arguments[0]
    return expression


def variable_of(expression: Expr) -> Variable | None:
    expression = uncast(uncopied(expression))
    return expression.variable if isinstance(expression, Name) else None


def root_of(expression: Expr) -> Expr:
    """The start of an access path: `grid` in `&grid.rows[i].data + 1`."""
    while True:
        if isinstance(expression, Member):
            expression = expression.object
        elif isinstance(expression, Index):
            expression = expression.base
        elif isinstance(expression, (Cast, Address)):
            expression = expression.operand
        elif isinstance(expression, Binary) and expression.type.is_address:
            expression = expression.left if expression.left.type.is_address else expression.right
        elif isinstance(expression, (Call, ExternalCall)) and expression.receiver is not None:
            expression = expression.receiver
        elif uncopied(expression) is not expression:
            expression = uncopied(expression)
        else:
            return expression


def ancestors(statement: Statement) -> Iterator[Statement]:
    """The statement, then those around it."""
    current: Statement | None = statement
    while current is not None:
        yield current
        current = current.parent
