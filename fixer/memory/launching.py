"""Launches: the kernel is interpreted once, for a thread that stands for all of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.nodes import Expr
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form, pointer_to
from fixer.memory import arithmetic, cells, evaluation, invocation, objects, streams
from fixer.memory.events import Frame, Launch, Operand
from fixer.memory.machine import Machine, routed
from fixer.memory.state import pointers_in
from fixer.memory.values import UNKNOWN, Aggregate, Code, Pointer, Region, Space, Value
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, literal, of, opaque

AXES = "xyz"
Sizes = tuple[Num | None, ...]


def _sizes(shape: Value) -> Sizes:
    if isinstance(shape, Aggregate):
        found = [shape.cells.get((axis,)) for axis in AXES]
        return tuple(each if isinstance(each, Num) else None for each in found)
    return (shape, ONE, ONE) if isinstance(shape, Num) else (None, None, None)


def _kernel(m: Machine, value: Value) -> Function | None:
    return value.function if isinstance(value, Code) and value.function.is_kernel else None


def launch_expression(m: Machine, expression: nodes.Launch) -> Value:
    shape = [m.operand(each, evaluation.value(m, each)) for each in expression.configuration]
    kernel = _kernel(m, evaluation.value(m, expression.kernel))
    if kernel is None or m.on_device:
        values = [evaluation.value(m, each) for each in expression.arguments]
    else:
        is_named = isinstance(expression.kernel, nodes.FunctionName)
        passed = expression.arguments if is_named else invocation.converted(m, kernel, expression.arguments)
        values = invocation.bind(m, kernel, passed, purpose="launch")
    arguments = [m.operand(each, value) for each, value in zip(expression.arguments, values, strict=True)]
    if len(shape) < 2 or m.on_device:
        for argument in arguments:
            m.escape(argument.value, expression)
        return UNKNOWN
    grid, block, shared, stream = [*shape, None, None][:4]
    assert grid is not None and block is not None
    sizes = _sizes(grid.value), _sizes(block.value)
    copies = []
    for argument, type_ in zip(arguments, kernel.parameter_types if kernel else (), strict=False):
        if objects.needs_destruction(type_) and isinstance(argument.value, Pointer):
            copies.append((argument.value, type_, argument.expression))
            argument.value, argument.targets = cells.snapshot(m.state, argument.value), ()
    _run(m, Launch(m.site(), expression, m.state.copy(), kernel, arguments, grid, block, *sizes, shared, stream))
    for copy in copies:
        objects.destroy(m, *copy)
    return UNKNOWN


def launch_call(m: Machine, expression: nodes.ExternalCall, operands: list[Operand]) -> None:
    """`cudaLaunchKernel` and `cuLaunchKernel`, which take the addresses of the arguments."""
    kernel = _kernel(m, operands[0].value)
    if expression.name.startswith("cuda"):
        grid, block, table, shared, stream = [*operands[1:], None, None][:5]
        assert grid is not None and block is not None and table is not None
        sizes = _sizes(grid.value), _sizes(block.value)
    else:
        grid, block, shared, stream, table = operands[1], operands[4], operands[7], operands[8], operands[9]
        sizes = tuple(each.number for each in operands[1:4]), tuple(each.number for each in operands[4:7])
    arguments = []
    written = _listed_arguments(table.expression)
    for position, type_ in enumerate(kernel.parameter_types if kernel else ()):
        slot = arithmetic.advance(m, table.value, literal(position), pointer_to(UNKNOWN_TYPE))
        source = written[position] if position < len(written) else table.expression
        arguments.append(m.operand(source, m.peek(m.peek(slot, pointer_to(type_)), type_)))
    if kernel is None:
        m.escape(table.value, expression, keeps=False)
    _run(m, Launch(m.site(), expression, m.state.copy(), kernel, arguments, grid, block, *sizes, shared, stream))


def _listed_arguments(table: Expr) -> list[Expr]:
    """The `x` of each `&x` in `void* args[] = {&a, &b}`."""
    variable = nodes.variable_of(table)
    if variable is None or not isinstance(variable.initializer, nodes.Construct):
        return []
    items = map(nodes.uncast, variable.initializer.arguments)
    return [each.operand if isinstance(each, nodes.Address) else each for each in items]


def announce(m: Machine, launch: Launch) -> None:
    launch.is_captured = m.is_capturing
    m.emit(launch)
    for argument in launch.arguments:
        for pointer in pointers_in(argument.value):
            if m.trial is None:
                pointer.region.history.append(launch)


@contextmanager
def on_device(m: Machine, launch: Launch) -> Iterator[None]:
    """What a thread learns, or its early end, does not hold for the host."""
    facts, pending = m.state.facts, m.state.pending
    m.launch, m.on_device = launch, True
    yield
    m.launch, m.on_device = None, False
    m.state.facts, m.state.pending, m.state.dead = facts, pending, False


def _run(m: Machine, launch: Launch) -> None:
    announce(m, launch)
    # A kernel proves nothing about buffers that HIP allocated, which are unknown.
    known = (each.region.space is not Space.UNKNOWN for argument in launch.arguments for each in argument.targets)
    is_wanted = m.steps < m.budget and m.trial is None and (not m.model.program.root.is_for_hip or any(known))
    body = launch.kernel.body(device=True) if launch.kernel and is_wanted else None
    if launch.kernel is None or body is None:
        for argument in launch.arguments:
            m.escape(argument.value, launch.expression, keeps=False)
        return
    written = [each.expression for each in launch.arguments]
    launch.frame = Frame(launch.kernel, body, True, m.frame, launch.expression, written, m.statement)
    launch.frame.depth = m.frame.depth + 1
    launch.parameters = [routed(each.value, None, None, (), position) for position, each in enumerate(launch.arguments)]
    for position, type_ in enumerate(launch.kernel.parameter_types[: len(launch.parameters)]):
        if type_.form is Form.INTEGER and launch.parameters[position] is UNKNOWN:
            launch.parameters[position] = opaque()
    extent = ZERO if launch.shared_bytes is None else launch.shared_bytes.number
    launch.dynamic_shared = Region(Space.SHARED, extent, born=m.tick, initial=cells.UNKNOWN_CELLS)
    _set_thread(m, launch)
    with on_device(m, launch):
        invocation.enter(m, launch.frame, launch.parameters)
    _note_pending(m, launch)


def _set_thread(m: Machine, launch: Launch) -> None:
    m.thread_values = values = {}
    indices: list[Symbol | None] = []
    for index, count, sizes in (
        ("threadIdx", "blockDim", launch.block_sizes),
        ("blockIdx", "gridDim", launch.grid_sizes),
    ):
        for axis, known in zip(AXES, sizes, strict=True):
            values[count, axis] = size = known or opaque(f"{count}.{axis}")
            # An index that is always 0 still gets a symbol on x, so that a grid of one block can be reasoned about.
            symbol = None if size == ONE and axis != "x" else Symbol(f"{index}.{axis}", Kind.COUNTER, limit=size)
            values[index, axis] = ZERO if symbol is None else of(symbol)
            indices.append(symbol)
    launch.thread_indices, launch.block_indices = tuple(indices[:3]), tuple(indices[3:])


def _note_pending(m: Machine, launch: Launch) -> None:
    streams.order(m, streams.identity(launch.stream), streams.identity(launch.stream))
    whole = {pointer.region for each in launch.arguments for pointer in pointers_in(each.value) if pointer.at_start}
    used: dict[Region, bool] = {}
    for access in launch.accesses:
        region = access.targets[0].region
        if region.space in (Space.MANAGED, Space.PINNED) and len(access.targets) == 1 and access.certain:
            route = access.targets[0].route
            if region in whole or route is None or route.parent is not None:
                used[region] = used.get(region, False) or access.writes
    # Code that signals the host while it runs shares memory with it on purpose.
    text = "".join({access.site.frame.body.declaration.at.text for access in launch.accesses}) if used else ""
    if "_system" not in text and "volatile" not in text:
        for region, writes in used.items():
            streams.start(m, launch, launch.stream, region, writes)
