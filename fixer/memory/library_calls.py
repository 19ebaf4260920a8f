"""The C and C++ library functions, and device intrinsics, that matter to memory. Any other is an unknown call."""

from __future__ import annotations

import re
from collections.abc import Callable

from fixer.ir import nodes
from fixer.ir.known_types import TAKES_REFERENCES
from fixer.ir.nodes import Expr, ExternalCall
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form
from fixer.memory import (
    allocation,
    arithmetic,
    cells,
    closures,
    copying,
    evaluation,
    invocation,
    objects,
    smart_pointers,
)
from fixer.memory.events import Operand
from fixer.memory.machine import Machine, is_composite
from fixer.memory.state import pointers_in
from fixer.memory.values import UNDEFINED, UNKNOWN, Code, Pointer, Value
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, of

Operands = list[Operand]
# For functions that only read or write through their arguments: which they read, and which they write.
_TOUCHES: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    **dict.fromkeys(("strcpy", "strncpy", "strcat"), ((1,), (0,))),
    **dict.fromkeys(("fread", "fgets", "fill", "fill_n", "iota", "sprintf", "snprintf"), ((), (0,))),
    **dict.fromkeys(("fwrite", "puts", "accumulate", "reduce", "count", "max_element", "min_element"), ((0,), ())),
    **dict.fromkeys(("count_if", "all_of", "any_of", "none_of", "is_sorted", "minmax_element"), ((0,), ())),
    **dict.fromkeys(("generate", "generate_n"), ((), (0,))),
    **dict.fromkeys(("memcmp", "strcmp", "strncmp"), ((0, 1), ())),
    **dict.fromkeys(("sort", "stable_sort", "reverse", "shuffle"), ((0,), (0,))),
    **dict.fromkeys(("equal", "inner_product"), ((0, 2), ())),
    **dict.fromkeys(("copy", "copy_n", "partial_sum", "inclusive_scan", "exclusive_scan", "transform"), ((0,), (2,))),
    **dict.fromkeys(("__ldg", "__ldca", "__ldcg", "__ldcs", "__ldcv"), ((0,), ())),
    **dict.fromkeys(("printf", "fprintf", "fflush", "fopen", "fclose", "perror"), ((), ())),
}
_RUNS_FUNCTORS = ("transform", "generate", "generate_n", "count_if", "all_of", "any_of", "none_of")
_ENDS_PROGRAM = frozenset(
    {"exit", "_exit", "_Exit", "abort", "terminate", "quick_exit", "__trap", "errx", "__assert_fail"}
)
_PARSES_NUMBER = re.compile(r"ato(?:i|l|ll)|sto(?:i|l|ll|ul|ull)|strto(?:l|ll|ul|ull)")
_ASSERTS = re.compile(r"assert|(?:TORCH|AT|C10|GGML|KALDI)_(?:INTERNAL_)?(?:CHECK|ASSERTM?)|D?CHECK")


def call(m: Machine, expression: ExternalCall) -> Value:
    name = expression.name
    if name in ("swap", "exchange") and len(expression.arguments) == 2:
        return _swap(m, expression)
    if name in ("make_unique", "make_shared") and expression.type.target is not None:
        return smart_pointers.make(m, expression)
    handler = _HANDLERS.get(name) if name not in _RUNS_FUNCTORS or _is_plain_range(expression) else None
    if handler is None:
        if name.startswith("atomic") and expression.arguments:
            handler = _atomic
        elif _ASSERTS.fullmatch(name) and expression.arguments and expression.arguments[0].type.key == "bool":
            return _assert(m, expression.arguments[0])
        elif _PARSES_NUMBER.fullmatch(name):
            return _parsed_number(m, expression)
        else:
            return call_unknown(m, expression, None, expression.arguments)
    operands = [m.operand(each, evaluation.value(m, each)) for each in expression.arguments]
    try:
        return handler(m, expression, operands)
    except IndexError:
        return UNKNOWN


def _is_plain_range(call: ExternalCall) -> bool:
    """Whether numbers are read or written through plain pointers. A functor may do anything to other elements."""
    ranges = [each.type for each in call.arguments[:-1] if not each.type.is_arithmetic]
    is_plain = all(each.is_address and each.pointee.is_arithmetic for each in ranges)
    return bool(ranges) and is_plain and not call.arguments[-1].type.record


def call_unknown(m: Machine, expression: Expr, receiver: Expr | None, arguments: list[Expr]) -> Value:
    """It may take any lvalue by reference, and run any lambda."""
    name = getattr(expression, "name", "")
    # A macro or function from outside the project that is given a plain variable nearly always takes its value.
    takes_references = getattr(expression, "in_project", True) or "::" in name or receiver is not None
    takes_references |= name in TAKES_REFERENCES
    keeps = not name.startswith(("thrust::", "cub::", "nccl", "MPI_", "npp"))
    for argument in [receiver, *arguments] if receiver else arguments:
        is_lvalue = isinstance(argument, (nodes.Name, nodes.Member, nodes.Index)) and not argument.type.const
        if is_lvalue and (takes_references or is_composite(argument.type)) and argument.type.form is not Form.ARRAY:
            place = evaluation.place(m, argument)
            held = m.peek(place, argument.type)
            m.escape(place if name in TAKES_REFERENCES else held, expression, keeps=keeps)
            if not (argument.type.is_arithmetic and m.on_device) and (keeps or is_composite(argument.type)):
                m.poke(place, UNKNOWN, argument.type)
            continue
        held = evaluation.value(m, argument)
        if isinstance(held, Code) and held.function.is_lambda:
            closures.run_callback(m, held, expression)
        elif isinstance(held, Code) and not held.function.spaces:
            invocation.forget_globals(m, expression)
        m.escape(held, expression, writes=not argument.type.pointee.const, keeps=keeps)
    if not keeps or "ync" in name or (takes_references and "chrono" not in name):
        m.state.pending = ()
    return UNKNOWN


def _assert(m: Machine, condition: Expr) -> Value:
    gate = evaluation.condition(m, condition)
    if gate.value is None:
        m.state.assume(gate)
    elif not gate.value:
        m.state.dead = True
    return UNKNOWN


def _parsed_number(m: Machine, expression: ExternalCall) -> Value:
    text = expression.arguments[0] if expression.arguments else expression
    source = evaluation.value(m, text) if expression.arguments else UNKNOWN
    for extra in expression.arguments[1:]:
        m.escape(evaluation.value(m, extra), expression)
    is_argument = any(each.region is m.command_line for each in pointers_in(source))
    return of(Symbol(expression.at.text, Kind.INPUT)) if is_argument else UNKNOWN


def _swap(m: Machine, expression: ExternalCall) -> Value:
    first, second = expression.arguments
    left = evaluation.place(m, first)
    if first.type.form is Form.ARRAY:
        m.escape(left, expression, keeps=False)
        m.escape(evaluation.place(m, second), expression, keeps=False)
        return UNKNOWN
    old = m.load(left, first)
    if expression.name == "swap":
        right = evaluation.place(m, second)
        m.store(left, m.load(right, second), first)
        m.store(right, old, second)
    else:
        m.store(left, evaluation.value(m, second), first)
    return old


def _allocate(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    name, size = expression.name, operands[-1]
    size.value = m.identified(size.value, objects.COUNT)
    extent = size.number
    if name == "calloc":
        count = m.identified(operands[0].value, objects.COUNT)
        extent = extent * count if extent is not None and isinstance(count, Num) else None
    elif name == "realloc":
        allocation.release(m, expression, "free", operands[0])
        m.escape(operands[0].value, expression)
    fill: Value = ZERO if name == "calloc" else UNKNOWN if name == "realloc" else UNDEFINED
    pointer = allocation.allocate(m, expression, name, extent, UNKNOWN_TYPE, None if name == "calloc" else size, fill)
    if name != "posix_memalign":
        return pointer
    m.poke(operands[0].value, m.identified(pointer, nodes.uncast(operands[0].expression).type.pointee), UNKNOWN_TYPE)
    return ZERO


def _length(m: Machine, text: Operand) -> Num:
    """`strlen`, as a symbol that knows which string it measures."""
    return of(Symbol("strlen", Kind.OPAQUE, about=text.pointer))


def _strlen(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    m.access(operands[0].value, operands[0].expression, None, writes=False, reads=True)
    return _length(m, operands[0])


def _strdup(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    extent = _length(m, operands[0]) + ONE
    pointer = allocation.allocate(m, expression, "strdup", extent, operands[0].expression.type.pointee, None, UNKNOWN)
    pointer.region.type = pointer.region.type.with_const(False)
    return pointer


def _free(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    allocation.release(m, expression, "free", operands[0])
    return UNKNOWN


def _memcpy(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    m.access(operands[1].value, expression, operands[2].number, writes=False, reads=True)
    m.access(operands[0].value, expression, operands[2].number, writes=True, reads=False)
    copying.carry(m, operands[0], operands[1], operands[2].value)
    return operands[0].value


def _memset(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    m.access(operands[0].value, expression, operands[2].number, writes=True, reads=False)
    copying.fill(m, operands[0], operands[1].value, operands[2].value)
    return operands[0].value


def _touch(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    read, written = _TOUCHES[expression.name]
    if expression.name == "transform" and len(operands) == 5:
        read, written = (0, 2), (3,)
    for position in dict.fromkeys(read + written):
        operand = operands[position]
        size = m.model.size_of(operand.expression.type.pointee) if expression.name.startswith("__ld") else None
        if operand.expression.type.is_address:
            m.access(operand.value, operand.expression, size, position in written, position in read)
        if position in written:
            copying.lose(m, operand)
    for operand in operands:
        if isinstance(operand.value, Code):
            closures.run_callback(m, operand.value, expression)
    return arithmetic.advance(m, operands[0].value, UNKNOWN, UNKNOWN_TYPE) if "_element" in expression.name else UNKNOWN


def _scan(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    for operand in operands[1 if expression.name == "scanf" else 2 :]:
        type_ = operand.expression.type.pointee
        m.access(operand.value, operand.expression, None, writes=True, reads=False)
        m.poke(operand.value, arithmetic.outside_input(operand.expression.at.text.lstrip("&"), type_), type_)
    return UNKNOWN


def _atomic(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    target = operands[0]
    m.run.expects_coherent_memory |= expression.name.endswith("_system")
    m.access(target.value, target.expression, m.model.size_of(target.expression.type.pointee), writes=True, reads=True)
    for pointer in pointers_in(target.value):
        cells.forget(m.state, cells.whole_array(pointer))
    return UNKNOWN


def _end(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    m.state.dead = True
    return UNKNOWN


def _product(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    left, right = operands[0].number, operands[1].number
    return operations.binary("*", left, right) if left is not None and right is not None else UNKNOWN


def _same_pointer(m: Machine, expression: ExternalCall, operands: Operands) -> Value:
    return operands[0].value if isinstance(operands[0].value, Pointer) or operands[0].targets else UNKNOWN


_HANDLERS: dict[str, Callable[[Machine, ExternalCall, Operands], Value]] = {
    **dict.fromkeys(("malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign"), _allocate),
    **dict.fromkeys(("memcpy", "memmove"), _memcpy),
    **dict.fromkeys(_TOUCHES, _touch),
    **dict.fromkeys(_ENDS_PROGRAM, _end),
    **dict.fromkeys(("scanf", "fscanf", "sscanf"), _scan),
    **dict.fromkeys(("__mul24", "__umul24"), _product),
    **dict.fromkeys(
        ("ceil", "ceilf", "floor", "floorf"), lambda m, e, given: arithmetic.rounded(e.name, given[0].value)
    ),
    **{f"{prefix}{name}_pointer_cast": _same_pointer for prefix in ("", "thrust::") for name in ("raw", "device")},
    "__builtin_expect": lambda m, expression, operands: operands[0].value,
    "memset": _memset,
    "strlen": _strlen,
    "strdup": _strdup,
    "free": _free,
}
