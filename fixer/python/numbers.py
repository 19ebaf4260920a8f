"""Python's integer arithmetic, written as C++."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import libcst as cst
from msgspec.structs import replace

from fixer.memory.witness import INT_LIMIT
from fixer.python.rendering import Code, Role, code
from fixer.python.values import Number, Real, Value
from fixer.source.file import Range

SYMBOLS: dict[type, str] = {
    cst.Add: "+",
    cst.Subtract: "-",
    cst.Multiply: "*",
    cst.FloorDivide: "/",
    cst.Modulo: "%",
    cst.LeftShift: "<<",
    cst.RightShift: ">>",
    cst.BitAnd: "&",
    cst.BitOr: "|",
    cst.BitXor: "^",
    cst.LessThan: "<",
    cst.LessThanEqual: "<=",
    cst.GreaterThan: ">",
    cst.GreaterThanEqual: ">=",
    cst.Equal: "==",
    cst.NotEqual: "!=",
    cst.And: "&&",
    cst.Or: "||",
}
_OPERATIONS: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "*": (1, operator.mul),
    "/": (1, operator.floordiv),
    "%": (1, operator.mod),
    "+": (2, operator.add),
    "-": (2, operator.sub),
    "<<": (3, operator.lshift),
    ">>": (3, operator.rshift),
    "<": (4, operator.lt),
    "<=": (4, operator.le),
    ">": (4, operator.gt),
    ">=": (4, operator.ge),
    "==": (5, operator.eq),
    "!=": (5, operator.ne),
    "&": (6, operator.and_),
    "^": (7, operator.xor),
    "|": (8, operator.or_),
    "&&": (9, lambda left, right: bool(left and right)),
    "||": (10, lambda left, right: bool(left or right)),
}
_CONDITIONAL = 11
_LIMIT = 1 << 62
_LONGEST = 2000
UNKNOWN_CALL = "python_unknown()"


def literal(value: int) -> Number:
    if abs(value) >= _LIMIT:
        return unknown()
    return Number(Code(str(value)), value) if value >= 0 else negative(literal(-value))


def truth(value: bool) -> Number:
    return replace(literal(int(value)), is_truth=True)


def unknown() -> Number:
    return Number(Code(UNKNOWN_CALL))


def grouped(number: Number, looseness: int = 0) -> Code:
    """In parentheses if it binds more loosely than that."""
    inner = number.code.as_operand()
    return code("(", inner, ")") if number.looseness > looseness else inner


def binary(left: Number, symbol: str, right: Number, written_at: Range | None = None) -> Number:
    looseness, compute = _OPERATIONS[symbol]
    known = None
    if symbol == "/" and left.negated is not None and right.negated is None:
        return negative(ceiling(left.negated, right))
    if symbol == "/" and right.negated is not None and left.negated is None:
        return negative(ceiling(left, right.negated))
    if symbol in ("/", "%", "<<", ">>"):
        is_negative = any(each.negated or (each.known or 0) < 0 for each in (left, right))
        if is_negative or (right.known == 0 if symbol in "/%" else (right.known or 0) > 62):
            return unknown()
    if left.known is not None and right.known is not None:
        known = int(compute(left.known, right.known))
    elif symbol == "&&" and 0 in (left.known, right.known):
        known = 0
    elif symbol == "||" and (left.known or right.known):
        known = 1
    if abs(known or 0) >= _LIMIT or len(left.code.text) + len(right.code.text) > _LONGEST:
        return unknown()
    is_wide = known is not None and abs(known) >= INT_LIMIT
    first = code("(long long)", grouped(left)) if is_wide else grouped(left, looseness)
    is_truth = symbol in ("<", "<=", ">", ">=", "==", "!=", "&&", "||")
    sign = Code(symbol).marked(written_at, Role.OPERATOR) if written_at else symbol
    return Number(code(first, " ", sign, " ", grouped(right, looseness - 1)), known, looseness, is_truth=is_truth)


def chained(operands: list[Number], symbols: list[str], places: list[Range]) -> Number:
    """`a < b < c`."""
    tests = map(binary, operands, symbols, operands[1:], places)
    return reduce(lambda left, right: binary(left, "&&", right), tests)


def negative(number: Number) -> Number:
    known = None if number.known is None else -number.known
    return number.negated or Number(code("-", grouped(number)), known, 1, number)


def inverted(number: Number) -> Number:
    known = None if number.known is None else int(not number.known)
    return Number(code("!", grouped(number)), known, is_truth=True)


def chosen(condition: Number, first: Number, second: Number) -> Number:
    known = None if condition.known is None else (first if condition.known else second).known
    return Number(code(grouped(condition), " ? ", grouped(first), " : ", grouped(second)), known, _CONDITIONAL)


def extreme(name: str, left: Number, right: Number) -> Number:
    known = None if left.known is None or right.known is None else (min, max)[name == "max"](left.known, right.known)
    return Number(code(f"{name}(", left.code.as_operand(), ", ", right.code.as_operand(), ")"), known)


def ceiling(numerator: Number, denominator: Number) -> Number:
    return binary(binary(binary(numerator, "+", denominator), "-", literal(1)), "/", denominator)


def product(factors: list[Number]) -> Number:
    return reduce(lambda left, right: binary(left, "*", right), factors) if factors else literal(1)


def rounded(value: Value, up: bool) -> Value:
    """`ceil`, or `floor` and `int`."""
    if not isinstance(value, Real):
        return value if isinstance(value, Number) else Value()
    if value.ratio is None:
        return value.rounded or Value()
    return ceiling(*value.ratio) if up else binary(value.ratio[0], "/", value.ratio[1])


def unmarked(number: Number) -> Number:
    return replace(number, code=Code(number.code.text), negated=number.negated and unmarked(number.negated))


def type_of(number: Number) -> str:
    return "int" if number.known is not None and abs(number.known) < INT_LIMIT else "long long"
