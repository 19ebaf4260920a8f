"""Reads a launch as its author meant it: which index runs over which length, and what the grid was made to cover."""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Variable
from fixer.ir.types import UNKNOWN
from fixer.memory.events import Launch
from fixer.memory.indices import Computed, ComputedPart
from fixer.memory.reaches import Reach
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Operation, Symbol, literal, of
from fixer.symbolic.operations import Assignment, divide, evaluate, operands_of, same_value
from fixer.syntax.view import Span


class ThreadIndex(Struct, eq=False):
    """A variable of the kernel that is given one value, which differs between threads."""

    variable: Variable
    value: Num
    statement: nodes.Statement
    # 0 to 2; None if it combines several.
    axis: int | None


class Dimension(Struct, eq=False):
    """One index of an access. `length` is how many of its values the buffer has room for."""

    index: ThreadIndex
    stride: Num
    length: Num | None
    # False if the access is moved off the index, as `a[i + 1]` is.
    is_aligned: bool


class Coverage(Struct):
    """A number of blocks that was computed by dividing `length` by `divisor`."""

    length: Num
    divisor: Num
    rounds_up: bool


def coverage_of(blocks: Num | None) -> Coverage | None:
    if blocks is None:
        return None
    floored = operands_of(blocks, "max") or ()
    if ONE in floored:
        return coverage_of(floored[floored[0] == ONE])
    operations = [each for each in blocks.atoms() if isinstance(each, Operation)]
    whole = operands_of(blocks, "/")
    if whole is not None:
        dividend, divisor = whole
        length = dividend - divisor + ONE
        added = dividend.terms.get((), 0)
        if len(length.terms) < len(dividend.terms) or (added and divisor.is_literal and length.terms.get(()) == 1):
            return Coverage(length, divisor, True)
        if divisor.value is not None and added and added >= divisor.value - 1:
            return Coverage(dividend - literal(divisor.value - 1), divisor, True)
        shared = (dividend - divisor).terms.keys() < dividend.terms.keys() and not divisor.is_literal
        return Coverage(length, divisor, True) if shared else Coverage(dividend, divisor, False)
    if bumped := operands_of(blocks - ONE, "/"):
        dividend, divisor = bumped
        return Coverage(dividend + ONE if dividend.terms.get(()) == -1 else dividend, divisor, True)
    quotients = {each.operands for each in operations if each.operator == "/"}
    tested = [each.operands for each in operations if each.operator == "%" and each.operands in quotients]
    return Coverage(tested[0][0], tested[0][1], True) if tested else None


def looks_swapped(launch: Launch) -> bool:
    """Whether the block's size is a number of blocks, computed from the grid's."""
    pairs = zip(map(coverage_of, launch.block_sizes), launch.grid_sizes, strict=True)
    is_derived = any(each is not None and size is not None and same_value(each.divisor, size) for each, size in pairs)
    return is_derived and not any(map(coverage_of, launch.grid_sizes))


def axes_of(launch: Launch, number: Num) -> list[int]:
    pairs = zip(launch.thread_indices, launch.block_indices, strict=True)
    return [axis for axis, pair in enumerate(pairs) if not number.free.isdisjoint(pair)]


def thread_symbols(launch: Launch) -> frozenset[Symbol]:
    return frozenset(filter(None, (*launch.thread_indices, *launch.block_indices)))


def global_index(launch: Launch, axis: int) -> Num:
    thread, block = (of(each) if each else ZERO for each in (launch.thread_indices[axis], launch.block_indices[axis]))
    return block * (launch.block_sizes[axis] or ZERO) + thread


def locals_of(launch: Launch) -> dict[Variable, Computed]:
    """The kernel's own integer variables that are given a value once."""
    defining = {}
    for variable in launch.frame.body.variables if launch.frame else ():
        writes = [each.value if isinstance(each, nodes.Assign) else each for each in variable.writes]
        given = [*filter(None, [variable.initializer]), *writes]
        if len(given) == 1 and variable.storage is nodes.Storage.LOCAL:
            defining[given[0]] = variable
    computed = (each for each in launch.events if type(each) is Computed and each.site.frame is launch.frame)
    return {defining[each.expression]: each for each in computed if each.expression in defining}


def _parts_of_locals(launch: Launch) -> Iterator[tuple[Variable, Computed | ComputedPart]]:
    """Each as a variable whose name is the member's path."""
    for position, event in enumerate(each for each in launch.events if type(each) is ComputedPart):
        whole = event.variable
        at = Span(whole.at.view, whole.at.start, whole.at.start + position)
        yield Variable(f"{whole.name}.{event.name}", UNKNOWN, whole.storage, at, whole.declaration, at), event


def thread_indices(launch: Launch) -> list[ThreadIndex]:
    """Those that span a whole axis of the grid come first."""
    own, found = thread_symbols(launch), []
    for variable, event in (*locals_of(launch).items(), *_parts_of_locals(launch)):
        counters = {each for each in event.value.free if each.kind is Kind.COUNTER} - {
            each.counter for each in launch.site.loops
        }
        if counters and counters <= own:
            axes = axes_of(launch, event.value)
            index = ThreadIndex(variable, event.value, event.site.statement, axes[0] if len(axes) == 1 else None)
            found.append((len(counters) == 1, len(axes) > 1, index))
    return [index for _, _, index in sorted(found, key=lambda each: each[:2])]


def grid_indices(launch: Launch) -> list[ThreadIndex]:
    """The index on each axis of the grid, for which the kernel need have no variable: its name is its formula."""
    found = []
    for axis, letter in enumerate("xyz"):
        if launch.frame is not None and (value := global_index(launch, axis)).terms:
            block = launch.frame.body.block
            at = Span(block.at.view, block.at.start + axis, block.at.start + axis)
            name = f"blockIdx.{letter} * blockDim.{letter} + threadIdx.{letter}"
            found.append(ThreadIndex(Variable(name, UNKNOWN, nodes.Storage.LOCAL, at, at, at), value, block, axis))
    return found


def dimensions_of(reach: Reach, indices: list[ThreadIndex], point: Assignment) -> list[Dimension]:
    """The access as a sum of indices times strides. `point` gives every symbol a typical value."""
    assert reach.launch is not None
    own, rest, strides = thread_symbols(reach.launch), _in_bytes(reach.start), {}
    for index in indices:
        symbols, value = index.value.free & own, _in_bytes(index.value)
        stride = _ratio(rest, value, min(symbols, key=lambda each: each.serial)) if symbols <= rest.free else None
        if stride is not None and not stride.free & own and not (rest - stride * value).free & symbols:
            strides[index], rest = stride, rest - stride * value
    steps = list(strides.values())
    for counter in sorted(rest.free, key=lambda each: each.serial):
        if counter.kind is Kind.COUNTER and (parts := rest.split(counter)):
            steps.append(parts[0])
            rest = parts[1]
    shift = evaluate(rest, point)
    found = []
    for index, stride in strides.items():
        own_step = evaluate(stride, point) or 0
        larger = [each for each in steps if (evaluate(each, point) or 0) > abs(own_step)]
        span = min(larger, key=lambda each: evaluate(each, point) or 0) if larger else reach.extent
        aligned = shift is not None and 0 <= shift < own_step
        if span is not None and not aligned and not larger:
            span -= rest
        length = _quotient(_in_bytes(span), stride, point) if span is not None and own_step > 0 else None
        found.append(Dimension(index, stride, length, aligned or shift == 0))
    return found


def _in_bytes(number: Num) -> Num:
    return number.folded((Kind.SIZE,))


def _ratio(number: Num, index: Num, symbol: Symbol) -> Num | None:
    ours, theirs = number.split(symbol), index.split(symbol)
    return ours[0].exact_quotient(theirs[0]) if ours and theirs and theirs[0].terms else None


def _quotient(span: Num, stride: Num, point: Assignment) -> Num | None:
    exact = span.exact_quotient(stride)
    if exact is not None:
        return exact
    if span.value is None or not stride.value or span.value % stride.value:
        return None
    if not same_value(stride, literal(evaluate(stride, point) or 0)):
        return None
    common = literal(gcd(*span.terms.values(), *stride.terms.values()))
    return divide(divide(span, common), divide(stride, common))
