"""Operators on values that are not both integers: pointers, and floats made from integers."""

from __future__ import annotations

from fixer.ir.types import Form, Type
from fixer.memory.machine import Machine, truth_of
from fixer.memory.state import pointers_in
from fixer.memory.values import UNDEFINED, UNKNOWN, Choice, Pointer, Ratio, Space, Value
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, literal, of, opaque

COPY_KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_MEMORY_TYPES = ("Unregistered", "Host", "Device", "Managed")
EXTERNAL_CONSTANTS: dict[str, Value] = {
    **dict.fromkeys(("cudaSuccess", "CUDA_SUCCESS", "CUBLAS_STATUS_SUCCESS", "EXIT_SUCCESS"), ZERO),
    **dict.fromkeys(("cudaStreamLegacy", "cudaStreamDefault"), ZERO),
    "cudaStreamNonBlocking": ONE,
    "CU_STREAM_NON_BLOCKING": ONE,
    **{f"cudaMemcpy{kind}": literal(number) for number, kind in enumerate(COPY_KINDS)},
    **{f"cudaMemoryType{kind}": literal(number) for number, kind in enumerate(_MEMORY_TYPES)},
}
OUT_OF_MEMORY = literal(2)
# Stands for an index that is not known; it is never compared with another.
_SOMEWHERE = opaque()


def error_code(name: str) -> Num:
    """Calls are taken to succeed, or to run out of memory, so the other errors need not be told apart."""
    return OUT_OF_MEMORY if name.endswith(("MemoryAllocation", "OUT_OF_MEMORY")) else ONE


def outside_input(name: str, type_: Type) -> Value:
    return of(Symbol(name, Kind.INPUT)) if type_.form is Form.INTEGER and (type_.size or 0) >= 4 else UNKNOWN


def advance(m: Machine, base: Value, count: Value, element: Type) -> Value:
    """`base + count`, in elements of the type."""
    if type(base) is Choice:
        first, second = (advance(m, each, count, element) for each in (base.first, base.second))
        return Choice(base.gate, first, second, base.depth)
    if type(base) is not Pointer:
        return UNDEFINED if base is UNDEFINED or base == ZERO else UNKNOWN
    if type(count) is not Num:
        step, offset = _SOMEWHERE, None
    elif not count.terms:
        return base
    else:
        step, offset = count, base.offset and base.offset + count * m.model.size_of(element)
    last = base.path[-1] if base.path else None
    if type(last) is not Num:
        return Pointer(base.region, (*base.path, step), offset, base.route)
    # Stepping in bytes through an array of something else lands on no element that can be named.
    punned = element.size == 1 and base.region.type.element.size != 1
    index = _SOMEWHERE if punned or step is _SOMEWHERE or last is _SOMEWHERE else last + step
    return Pointer(base.region, (*base.path[:-1], index), offset, base.route)


def mixed(m: Machine, operator: str, left: Value, right: Value, left_type: Type, right_type: Type) -> Value:
    if operator == ",":
        return right
    if type(left) in (Pointer, Choice) or type(right) in (Pointer, Choice):
        return _on_pointers(m, operator, left, right, left_type, right_type)
    if type(left) is Num:
        left = Ratio(left, ONE)
    if type(right) is Num:
        right = Ratio(right, ONE)
    if type(left) is not Ratio or type(right) is not Ratio:
        return UNKNOWN
    if operator == "/":
        return Ratio(left.numerator * right.denominator, left.denominator * right.numerator)
    if operator in ("+", "-") and left.denominator == right.denominator == ONE:
        return Ratio(operations.binary(operator, left.numerator, right.numerator), ONE)
    if operator == "*" and ONE in (left.numerator, right.numerator):
        return Ratio(left.numerator * right.numerator, left.denominator * right.denominator)
    return UNKNOWN


def _on_pointers(m: Machine, operator: str, left: Value, right: Value, left_type: Type, right_type: Type) -> Value:
    if type(left) not in (Pointer, Choice) and operator in ("+", "==", "!="):
        left, right, left_type = right, left, right_type
    if operator in ("==", "!="):
        same = _same_address(left, right)
        return same if operator == "==" or type(same) is not Num else ONE - same
    # A CUdeviceptr is an integer, and steps in bytes.
    element = left_type.target or (_BYTE if left_type.form is Form.INTEGER else left_type.pointee)
    if operator in ("+", "-") and type(right) not in (Pointer, Choice):
        return advance(m, left, -right if operator == "-" and type(right) is Num else right, element)
    if type(left) is Pointer and type(right) is Pointer and left.region is right.region:
        if left.offset is not None and right.offset is not None:
            if operator == "-":
                return operations.divide(left.offset - right.offset, m.model.size_of(element))
            return operations.binary(operator, left.offset, right.offset)
    elif operator in ("&", "|", "^", "/", ">>"):
        for pointer in pointers_in(left):
            pointer.region.escaped = True
    return UNKNOWN


_BYTE = Type(Form.VOID, "void", 1)


def _same_address(left: Value, right: Value) -> Value:
    if right == ZERO:
        present = truth_of(left)
        return ONE - present if type(present) is Num else UNKNOWN
    if type(left) is Choice and left.gate is not None:
        first, second = _same_address(left.first, right), _same_address(left.second, right)
        return operations.choose(left.gate, first, second) if type(first) is Num and type(second) is Num else UNKNOWN
    if type(left) is not Pointer or type(right) is not Pointer:
        return UNKNOWN
    if left.region is not right.region:
        return UNKNOWN if Space.UNKNOWN in (left.region.space, right.region.space) else ZERO
    return ONE if left.path == right.path and not left.region.many and "*" not in left.key else UNKNOWN


def rounded(name: str, value: Value) -> Value:
    """`ceil` or `floor`."""
    if type(value) is not Ratio:
        return Ratio(value, ONE) if type(value) is Num else UNKNOWN
    extra = value.denominator - ONE if name.startswith("ceil") else ZERO
    return Ratio(operations.divide(value.numerator + extra, value.denominator), ONE)
