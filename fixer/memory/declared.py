"""The allocation and release functions that a project declares in its settings. Their bodies are not read."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form
from fixer.memory import allocation, cells, evaluation, leaks, objects, variables
from fixer.memory.machine import Machine
from fixer.memory.values import UNKNOWN, Space, Value
from fixer.settings import Allocator
from fixer.symbolic.numbers import ZERO

AnyCall = nodes.Call | nodes.ExternalCall
_SPACES = {"device": Space.DEVICE, "managed": Space.MANAGED, "pinned": Space.PINNED, "host": Space.HEAP}


def call(m: Machine, expression: AnyCall) -> Value | None:
    """The call's result, or None if the settings do not name the function."""
    if m.on_device:
        return None
    name = _full_name(expression)
    for spec in m.run.settings.allocators:
        last = max(spec.size_argument, spec.pointer_argument or 0)
        if _names(spec.name, name) and last < len(expression.arguments):
            return _allocate(m, expression, spec)
        if spec.release and _names(spec.release, name) and expression.arguments:
            return _release(m, expression, spec)
    return None


def _full_name(expression: AnyCall) -> str:
    if isinstance(expression, nodes.ExternalCall):
        return expression.name
    function = expression.function
    owner = (function.record.name,) if function.record else ()
    return "::".join((*function.declaration.namespace, *owner, function.name))


def _names(declared: str, called: str) -> bool:
    """Either may leave out leading qualifiers."""
    return f"::{called}".endswith(f"::{declared}") or declared.endswith(f"::{called}")


def _allocate(m: Machine, expression: AnyCall, spec: Allocator) -> Value:
    operands = [m.operand(each, evaluation.value(m, each)) for each in expression.arguments]
    size = operands[spec.size_argument]
    size.value = m.identified(size.value, objects.COUNT)
    pointer = allocation.allocate(m, expression, spec.name, size.number, UNKNOWN_TYPE, size, space=_SPACES[spec.space])
    if spec.release and spec.space != "host" and m.trial is None:
        m.allocations.append(pointer.region)
    if spec.pointer_argument is None:
        return m.identified(pointer, expression.type)
    destination = operands[spec.pointer_argument]
    written = nodes.uncast(destination.expression)
    type_ = written.type.pointee
    if type_.form is not Form.POINTER and not isinstance(written, nodes.Address):
        # The pointer itself is passed, by reference.
        type_ = written.type
        destination = m.operand(written, variables.as_place(evaluation.place(m, written)))
    previous = cells.load(m.state, destination.targets[0]) if destination.pointer else UNKNOWN
    if pointer.region.allocation is not None:
        pointer.region.allocation.destination, pointer.region.allocation.previous = destination, previous
    m.poke(destination.value, m.identified(pointer, type_), type_)
    leaks.check_overwrite(m, previous)
    return ZERO if expression.type.alias in ("cudaError_t", "CUresult") else UNKNOWN


def _release(m: Machine, expression: AnyCall, spec: Allocator) -> Value:
    first = expression.arguments[0]
    allocation.release(m, expression, spec.release, m.operand(first, evaluation.value(m, first)))
    m.state.pending = ()
    wanted = expression.function.parameter_types if isinstance(expression, nodes.Call) else []
    if wanted and wanted[0].form is Form.REFERENCE:
        # It may reset the pointer.
        m.poke(evaluation.place(m, first), UNKNOWN, first.type)
    return UNKNOWN
