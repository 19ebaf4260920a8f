"""What each CUDA call does to the state. Calls are taken to succeed, which also skips their error paths."""

from __future__ import annotations

import re
from collections.abc import Callable

from fixer.ir import nodes
from fixer.ir.nodes import ExternalCall
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form, Type, pointer_to
from fixer.memory import allocation, arithmetic, cells, copying, evaluation, launching, leaks, sides, streams
from fixer.memory.cuda_api import (
    ALLOCATORS,
    BLAS_OPERANDS,
    COPIERS,
    FILLERS,
    HARMLESS,
    MEMORY_TYPES,
    RELEASERS,
    symbol_position,
)
from fixer.memory.events import Copy, Fill, LibraryUse, Operand, SymbolQuery
from fixer.memory.machine import Machine, first_element
from fixer.memory.state import pointers_in
from fixer.memory.values import PAGEABLE, UNDEFINED, UNKNOWN, Pointer, Region, Space, Value
from fixer.symbolic.numbers import ZERO, Num, literal, opaque

_BLAS = re.compile(r"cublas[SDCZH](\w+?)(?:_v2)?")
_CUDA_NAME = re.compile(r"cu(?:da|blas|blasLt|fft|rand|sparse|solver|dnn|tensor)?[A-Z]")
# An allocation of a terabyte is written to fail.
_IMPOSSIBLE_SIZE = 1 << 40
Operands = list[Operand]


def call(m: Machine, expression: ExternalCall) -> Value | None:
    """The call's result, or None if it is no CUDA call."""
    name = expression.name.removesuffix("_v2")
    if not _CUDA_NAME.match(name):
        return None
    operands = [_operand(m, name, position, each) for position, each in enumerate(expression.arguments)]
    handler = _HANDLERS.get(name)
    try:
        if handler is not None and not m.on_device:
            return handler(m, expression, name, operands) or ZERO
    except IndexError:
        # Too few arguments: a project's own function of the same name.
        pass
    if (routine := _BLAS.fullmatch(name)) and routine[1] in BLAS_OPERANDS:
        _blas(m, expression, name, operands, *BLAS_OPERANDS[routine[1]])
    harmless = name.removeprefix("cuda").startswith(HARMLESS)
    for operand in operands:
        if isinstance(nodes.uncast(operand.expression), nodes.Address) or not harmless:
            m.escape(
                operand.value, expression, keeps="UserObject" in name or "AddCallback" in name or "HostFunc" in name
            )
    if not harmless:
        m.state.pending = ()
    return UNKNOWN if "Query" in name or "String" in name or "Name" in name else ZERO


def _operand(m: Machine, name: str, position: int, argument: nodes.Expr) -> Operand:
    if position == symbol_position(name) and isinstance(argument, (nodes.Name, nodes.Member, nodes.Index)):
        # The C++ overloads take the variable itself, by reference.
        place = evaluation.place(m, argument)
        targets = m.state.targets(place)
        if targets and all(each.region.space is Space.SYMBOL or _is_managed_variable(each.region) for each in targets):
            return m.operand(argument, first_element(place) if argument.type.form is Form.ARRAY else place)
        return m.operand(argument, m.load(place, argument))
    return m.operand(argument, evaluation.value(m, argument))


def _is_managed_variable(region: Region) -> bool:
    return region.space is Space.MANAGED and region.variable is not None


def _output(m: Machine, operand: Operand, value: Value, type_: Type) -> None:
    """Store through an argument such as `&pointer`."""
    written = nodes.uncast(operand.expression)
    m.access(operand.value, written, literal(8), writes=True, reads=False)
    m.poke(operand.value, value, type_)


def _allocate(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> Value | None:
    spec = ALLOCATORS[name]
    destination, size = operands[0], operands[spec.size]
    size.value = m.identified(size.value, Type(Form.INTEGER, "unsigned long", 8))
    extent = size.number
    if extent is not None and (extent.value or 0) >= _IMPOSSIBLE_SIZE:
        _output(m, destination, ZERO, pointer_to(UNKNOWN_TYPE))
        return arithmetic.OUT_OF_MEMORY
    if spec.pitch is not None and spec.rows is not None:
        pitch, rows = opaque("pitch"), operands[spec.rows].number
        _output(m, operands[spec.pitch], pitch, UNKNOWN_TYPE)
        extent = None if rows is None else pitch * rows
    element = nodes.uncast(destination.expression).type.pointee.pointee
    previous = cells.load(m.state, destination.targets[0]) if destination.pointer else UNKNOWN
    pointer = allocation.allocate(m, expression, name, extent, element, size)
    if pointer.region.allocation is not None:
        pointer.region.allocation.destination, pointer.region.allocation.previous = destination, previous
    if lacks_ampersand(destination, size):
        # Go on as if it were there, so that this one fault is all that is seen.
        written = nodes.uncast(destination.expression)
        pointer.region.type = written.type.pointee
        m.poke(evaluation.place(m, written), pointer, written.type)
        return None
    _output(m, destination, pointer, pointer_to(element))
    leaks.check_overwrite(m, previous)
    return None


def lacks_ampersand(destination: Operand, size: Operand | None = None) -> bool:
    """Whether an allocator is given a pointer's value, cast to `void**`, in place of its address."""
    written = nodes.uncast(destination.expression)
    if not isinstance(written, (nodes.Name, nodes.Member, nodes.Index)) or written is destination.expression:
        return False
    if written.type.form is not Form.POINTER:
        return written.type.alias == "CUdeviceptr" and destination.value in (UNDEFINED, ZERO)
    if written.type.pointee.form is Form.POINTER and isinstance(written, nodes.Name):
        # A wrapper's own parameter: what is wrong lies with its caller.
        return destination.value is UNDEFINED and written.variable.storage is not nodes.Storage.PARAMETER
    if destination.value in (UNDEFINED, ZERO):
        return True
    # A cast to `void**` gives unknown memory its type, which says nothing about what a member points to.
    is_member = isinstance(written, nodes.Member)
    regions = [each.region for each in destination.targets if not (is_member and each.region.space is Space.UNKNOWN)]
    holds_pointer = any(each.type.element.form is Form.POINTER for each in regions)
    pointee = written.type.pointee
    measured = (
        [each.measured.key for each in nodes.walk(size.expression) if isinstance(each, nodes.SizeOf)] if size else []
    )
    is_element = (
        pointee.form not in (Form.POINTER, Form.UNKNOWN) and pointee.alias != "CUdeviceptr" and pointee.key in measured
    )
    return not holds_pointer and (is_element or _cannot_hold_pointer(pointee))


def _cannot_hold_pointer(type_: Type) -> bool:
    if type_.record is not None:
        first = next(iter(type_.record.fields.values()), None)
        return first is not None and _cannot_hold_pointer(first.type.element)
    return type_.form is Form.FLOAT or type_.family == "tuple" or 0 < (type_.size or 0) < 8


def _release(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    allocation.release(m, expression, name, operands[0])
    if "Async" not in name:
        m.state.pending = ()


def _copy(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    spec = COPIERS[name]
    destination, source, size = operands[spec.destination], operands[spec.source], operands[spec.size]
    event = Copy(m.site(), expression, m.state.copy(), name, destination, source, size)
    event.to_device, event.from_device = spec.to_device, spec.from_device
    if spec.kind is not None and spec.kind < len(operands):
        event.kind = operands[spec.kind].expression
        kind = operands[spec.kind].number
        directed = kind is not None and kind.value in range(4)
        event.to_device = bool(kind.value & 1) if kind and kind.value is not None and directed else None
        event.from_device = bool(kind.value & 2) if kind and kind.value is not None and directed else None
    event.stream = operands[spec.stream] if spec.stream is not None and spec.stream < len(operands) else None
    event.rows = None if spec.rows is None else operands[spec.rows]
    if spec.symbol is not None:
        event.symbol = operands[spec.symbol]
        if spec.symbol_offset is not None and spec.symbol_offset < len(operands):
            event.symbol.value = copying.within(m, event.symbol, operands[spec.symbol_offset])
            event.symbol.targets = m.state.targets(event.symbol.value)
    m.emit(event)
    m.note_use(event, destination.targets)
    m.note_use(event, source.targets)
    if sides.misplaced(m.run, event):
        # Which way the data was meant to go is open.
        copying.lose(m, destination)
        copying.lose(m, source)
    elif event.symbol is destination and not event.rows:
        copying.carry_to_symbol(m, destination, source, size.value)
    else:
        copying.carry(m, destination, source, UNKNOWN if event.rows else size.value)
    if not destination.targets:
        # An address that was lost in arithmetic may still lie in what it was made from.
        for part in nodes.walk(destination.expression):
            if isinstance(part, nodes.Name) and part is not destination.expression:
                m.escape(m.peek(evaluation.place(m, part), part.type), expression, keeps=False)
    if spec.stream is None:
        streams.wait(m, None)
    elif any(_may_be_pageable(target.region) for target in destination.targets):
        # A copy into pageable memory returns only when it is done.
        streams.wait(m, streams.identity(event.stream))
    else:
        streams.order(m, streams.identity(event.stream), streams.identity(event.stream))
        for operand, writes in ((destination, True), (source, False)):
            if operand.region is not None:
                streams.start(m, event, event.stream, operand.region, writes)


def _may_be_pageable(region: Region) -> bool:
    return region.space in (*PAGEABLE, Space.UNKNOWN) and not region.is_registered


def _fill(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    spec = FILLERS[name]
    size = operands[spec.size]
    if isinstance(size.value, Num):
        size.value *= literal(spec.unit)
    event = Fill(m.site(), expression, m.state.copy(), name, operands[0], operands[spec.byte], size)
    event.stream = operands[spec.stream] if spec.stream is not None and spec.stream < len(operands) else None
    event.rows = None if spec.rows is None else operands[spec.rows]
    m.note_use(m.emit(event), operands[0].targets)
    copying.fill(m, operands[0], event.byte.value, size.value)


def _register(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    for pointer in pointers_in(operands[0].value):
        pointer.region.is_registered = True
    m.run.registers_unknown_memory |= not operands[0].targets or operands[0].targets[0].region.space is Space.UNKNOWN


def _device_alias(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    _output(m, operands[0], operands[1].value, pointer_to(UNKNOWN_TYPE))


def _symbol_address(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    m.emit(SymbolQuery(m.site(), expression, operands[1]))
    found: Value = UNKNOWN
    if (symbol := operands[1].pointer) is not None and symbol.region.space is Space.SYMBOL and "Address" in name:
        # The same bytes under an address that the device can use. Writes through one name are unknown to the other.
        alias = Region(Space.DEVICE, symbol.region.extent, symbol.region.type.element, escaped=True)
        alias.initial = cells.UNKNOWN_CELLS
        m.escape(symbol, expression)
        found = Pointer(alias, (ZERO,))
    _output(m, operands[0], found, UNKNOWN_TYPE)


def _pointer_attributes(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    """A program that asks where a pointer lives takes only the branch that fits."""
    m.escape(operands[0].value, expression, keeps=False)
    region, attributes = operands[1].region, operands[0].pointer
    if region is not None and attributes is not None and region.space in MEMORY_TYPES:
        space = Space.PINNED if region.is_registered else region.space
        cells.store(m.state, attributes.field("type"), literal(MEMORY_TYPES[space]))


def _create_handle(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    flags = operands[1].value if len(operands) > 1 else ZERO
    kind = "event" if "Event" in name else streams.NON_BLOCKING if flags == literal(1) else "stream"
    handle = Region(Space.HANDLE, None, Type(Form.LIBRARY, kind), born=m.tick, tracked=False, many=bool(m.loops))
    _output(m, operands[0], Pointer(handle), UNKNOWN_TYPE)


def _wait_for_all(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    m.state.pending = ()
    if name in ("cudaDeviceReset", "cudaThreadExit", "cuCtxDestroy"):
        for region in m.allocations:
            region.escaped = True


def _wait(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> Value:
    streams.wait(m, streams.identity(operands[0]))
    return UNKNOWN if "Query" in name else ZERO


def _record(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    streams.order(m, streams.identity(operands[1] if len(operands) > 1 else None), streams.identity(operands[0]))


def _wait_for_event(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    streams.order(m, streams.identity(operands[1]), streams.identity(operands[0]))


def _capture(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    m.is_capturing = "Begin" in name
    if not m.is_capturing:
        m.escape(operands[1].value, expression)


def _function_handle(m: Machine, expression: ExternalCall, name: str, operands: Operands) -> None:
    _output(m, operands[0], operands[1].value, UNKNOWN_TYPE)


def _blas(
    m: Machine, expression: ExternalCall, name: str, operands: Operands, read: tuple[int, ...], written: tuple[int, ...]
) -> None:
    # The legacy interface has no handle, so its positions differ.
    if operands and not operands[0].expression.type.is_arithmetic and max(read + written) < len(operands):
        for position in read + written:
            event = LibraryUse(m.site(), expression, m.state.copy(), name, operands[position], position in written)
            m.note_use(m.emit(event), operands[position].targets)


_HANDLERS: dict[str, Callable[[Machine, ExternalCall, str, Operands], Value | None]] = {
    **dict.fromkeys(ALLOCATORS, _allocate),
    **dict.fromkeys(RELEASERS, _release),
    **dict.fromkeys(COPIERS, _copy),
    **dict.fromkeys(FILLERS, _fill),
    **dict.fromkeys(("cudaHostRegister", "cuMemHostRegister"), _register),
    **dict.fromkeys(("cudaHostGetDevicePointer", "cuMemHostGetDevicePointer"), _device_alias),
    **dict.fromkeys(("cudaGetSymbolAddress", "cudaGetSymbolSize"), _symbol_address),
    **dict.fromkeys(("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority"), _create_handle),
    **dict.fromkeys(("cudaEventCreate", "cudaEventCreateWithFlags", "cuStreamCreate", "cuEventCreate"), _create_handle),
    **dict.fromkeys(("cudaDeviceSynchronize", "cudaThreadSynchronize", "cuCtxSynchronize"), _wait_for_all),
    **dict.fromkeys(("cudaDeviceReset", "cudaThreadExit", "cuCtxDestroy"), _wait_for_all),
    **{
        f"{api}{of}{verb}": _wait
        for api in ("cuda", "cu")
        for of in ("Stream", "Event")
        for verb in ("Synchronize", "Query")
    },
    **dict.fromkeys(("cudaEventRecord", "cuEventRecord"), _record),
    **dict.fromkeys(("cudaStreamWaitEvent", "cuStreamWaitEvent"), _wait_for_event),
    **dict.fromkeys(("cudaStreamBeginCapture", "cudaStreamEndCapture"), _capture),
    **dict.fromkeys(("cuStreamBeginCapture", "cuStreamEndCapture"), _capture),
    "cudaPointerGetAttributes": _pointer_attributes,
    "cudaGetFuncBySymbol": _function_handle,
    **dict.fromkeys(
        ("cudaLaunchKernel", "cudaLaunchCooperativeKernel", "cuLaunchKernel"),
        lambda m, expression, name, operands: launching.launch_call(m, expression, operands),
    ),
}
