"""Works out the length of a buffer's rows, from the host array's type, the size's factors and the kernel's bounds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Storage
from fixer.ir.types import Form, Type
from fixer.memory import cells, origins
from fixer.memory.events import Copy, Frame, Launch, Run
from fixer.memory.origins import Origin
from fixer.memory.scenarios import PITCH
from fixer.memory.values import Aggregate, Pointer, Region
from fixer.repair.patch import NoFix
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, Num, literal, of

_AXES = "xyz"


def number_in(run: Run, launch: Launch, frame: Frame, expression: Expr) -> Num | None:
    """The value of an expression in device code, if it is the same for all threads."""
    expression = nodes.uncast(expression)
    if expression.constant is not None:
        return expression.constant
    if isinstance(expression, nodes.Binary):
        left, right = (number_in(run, launch, frame, each) for each in (expression.left, expression.right))
        return (
            operations.binary(expression.operator, left, right)
            if left and right and expression.operator in "+-*/"
            else None
        )
    if isinstance(expression, nodes.Member):
        if isinstance(expression.object, nodes.ExternalName):
            sizes = {"blockDim": launch.block_sizes, "gridDim": launch.grid_sizes}.get(expression.object.name)
            return sizes[_AXES.index(expression.name)] if sizes else None
        return member_in(run, launch, frame, expression.object, expression.name)
    if not isinstance(expression, nodes.Name) or expression.variable.writes:
        return None
    if expression.variable.spaces and (place := run.statics.get(expression.variable)):
        held = cells.load(launch.state, place)
        return held if isinstance(held, Num) else None
    if frame is launch.frame and expression.variable in frame.body.parameters:
        given = launch.parameters[frame.body.parameters.index(expression.variable)]
        return given if isinstance(given, Num) else None
    earlier = origins.previous(run, Origin(expression, frame))
    return number_in(run, launch, earlier.frame, earlier.expression) if earlier else None


def member_in(run: Run, launch: Launch, frame: Frame, holder: Expr, name: str) -> Num | None:
    """A member of a struct that the kernel was given, by value or through a pointer."""
    current = Origin(holder, frame)
    for _ in range(origins.MAX_STEPS):
        root = nodes.root_of(current.expression)
        variable, frame = nodes.variable_of(root), current.frame
        if frame is launch.frame and variable in frame.body.parameters:
            given = launch.parameters[frame.body.parameters.index(variable)]
            held = given.cells.get((name,)) if isinstance(given, Aggregate) else None
            held = cells.load(launch.state, given.field(name)) if isinstance(given, Pointer) else held
            return held if isinstance(held, Num) else None
        if isinstance(root, nodes.This) and isinstance(frame.call, nodes.Call) and frame.call.receiver and frame.caller:
            current = Origin(frame.call.receiver, frame.caller)
        elif variable is not None and (earlier := origins.previous(run, Origin(root, frame))):
            current = earlier
        else:
            break
    return None


def bounds(run: Run, launch: Launch, frame: Frame, index: Expr, steps: int = 6) -> Iterator[Num]:
    """What an index is compared with, then what the launch's shape limits it to."""
    index = nodes.uncast(index)
    if (
        isinstance(index, nodes.Binary)
        and index.operator == "%"
        and (limit := number_in(run, launch, frame, index.right))
    ) or (limit := _thread_count(launch, index)) is not None:
        yield limit
    elif isinstance(index, nodes.Binary) and index.operator in "+-" and steps:
        for operand in (index.left, index.right):
            yield from bounds(run, launch, frame, operand, steps - 1) if isinstance(operand, nodes.Name) else ()
    elif isinstance(index, nodes.Name) and index.constant is None and steps:
        for test in nodes.walk(frame.body.block):
            if isinstance(test, nodes.Binary) and test.operator in ("<", "<=", ">", ">="):
                for own, other in ((test.left, test.right), (test.right, test.left)):
                    is_own = nodes.variable_of(own) is index.variable
                    if (
                        is_own
                        and (limit := number_in(run, launch, frame, other))
                        and (limit.value is None or limit.value > 1)
                    ):
                        yield limit
        is_given = index.variable.storage is Storage.PARAMETER
        earlier = origins.previous(run, Origin(index, frame)) if is_given or not index.variable.writes else None
        if earlier is not None and earlier.frame.on_device:
            yield from bounds(run, launch, earlier.frame, earlier.expression, steps - 1)


def _thread_count(launch: Launch, index: Expr) -> Num | None:
    """How many values `threadIdx.x`, `blockIdx.x` or the usual sum of the two takes."""
    used = [
        each
        for each in nodes.walk(index)
        if isinstance(each, nodes.Member) and isinstance(each.object, nodes.ExternalName)
    ]
    shapes = {"threadIdx": launch.block_sizes, "blockIdx": launch.grid_sizes}
    sizes = [shapes[name][_AXES.index(each.name)] for each in used if (name := each.object.at.text) in shapes]
    return reduce(Num.__mul__, filter(None, sizes)) if sizes and all(sizes) else None


def pitched_length(run: Run, region: Region, row: Type) -> list[Num] | None:
    """A pitch is a multiple of 256, so it holds a whole number of elements whose size is a power of two."""
    if region.allocation is None or "Pitch" not in region.allocation.api:
        return None
    pitch = next((each for each in region.extent.free if each.name == PITCH), None) if region.extent else None
    if pitch is None or row.pointee.is_address or 256 % (row.pointee.byte_size or 3):
        raise NoFix("the rows are pitched; pass the pitch, and step through the buffer in bytes")
    return [operations.divide(of(pitch), run.model.size_of(row.pointee))]


def declared_lengths(region: Region, depth: int) -> list[Num] | None:
    """The inner lengths of the array that the buffer is, or is copied to or from."""
    copies = (each for each in region.history if isinstance(each, Copy) and each.rows is None)
    operands = [operand for each in copies for operand in (each.destination, each.source)]
    types = [region.type, *(each.region.type for each in operands if each.region and each.region.variable)]
    types += [Type(Form.ARRAY, "", target=nodes.uncast(each.expression).type.pointee) for each in operands]
    found = {tuple(lengths[1:]) for each in types if len(lengths := _lengths(each)) == depth}
    return list(filter(None, found.pop())) if len(found) == 1 and all(next(iter(found))) else None


def _lengths(type_: Type) -> list[Num | None]:
    is_array = type_.form is Form.ARRAY or type_.family == "array"
    return [type_.length, *_lengths(type_.target)] if is_array and type_.target else []


def quotient(total: Num, divisor: Num) -> Num | None:
    exact = total.exact_quotient(divisor)
    if exact is None and total.value and divisor.value and total.value % divisor.value == 0:
        return literal(total.value // divisor.value)
    return exact


def _factor_behind(total: Num, bound: Num) -> Num | None:
    """The factor of the total that a bound such as `cols` or `cols - 1` is made from."""
    if total.exact_quotient(bound) is not None and not bound.is_literal:
        return bound
    for near in (bound + ONE, bound + literal(2)):
        if not near.is_literal and total.exact_quotient(near) is not None:
            return near
    return bound if quotient(total, bound) is not None else None


def lengths_from(total: Num | None, limits: list[list[Num]]) -> list[Num] | None:
    """The inner lengths, given the number of elements and the bounds of each subscript."""
    if total is None:
        return [each[0] for each in limits[1:]] if all(len(set(each)) == 1 for each in limits[1:]) else None
    factors = [next(filter(None, (_factor_behind(total, each) for each in own)), None) for own in limits]
    known = reduce(Num.__mul__, filter(None, factors), ONE)
    rest = quotient(total, known)
    if factors.count(None) == 1 and rest is not None:
        factors[factors.index(None)] = rest
    atoms = {atom for term in total.terms for atom in term}
    if len(atoms) == 1 and reduce(Num.__mul__, [side := of(atoms.pop())] * len(limits)) == total:
        return [side] * (len(limits) - 1)
    return list(filter(None, factors[1:])) if all(factors[1:]) and rest is not None else None
