"""What the analysis tells the rules: the events of one run, in order, with their facts."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from fixer.ir.functions import Body, Function
from fixer.ir.model import Model
from fixer.ir.nodes import Expr, Loop, Statement, Transfer, Variable
from fixer.ir.records import Record
from fixer.ir.types import Type
from fixer.memory.values import Built, Choice, Code, Marker, Pointer, Region, Value
from fixer.settings import Settings
from fixer.symbolic.numbers import Num, Symbol

if TYPE_CHECKING:
    from fixer.memory.state import State

Place = Pointer | Choice | Marker


class Frame(Struct, eq=False):
    """One call of a function."""

    function: Function
    body: Body
    on_device: bool
    caller: Frame | None = None
    # The call that made it, with its arguments, and the caller's statement at the time.
    call: Expr | None = None
    arguments: list[Expr] = []
    call_statement: Statement | None = None
    this: Place = Marker.UNKNOWN
    # For a lambda, the frame that it captures from.
    captures: Frame | None = None
    places: dict[Variable, Place] = {}
    depth: int = 0
    # For a lambda, the places of what it captured by value.
    copies: dict[Variable, Pointer] = {}

    def __repr__(self) -> str:
        return f"Frame({self.function})"


class Iteration(Struct, eq=False):
    """One pass of the analysis over a loop. Its counter stands for every iteration."""

    loop: Loop
    frame: Frame
    counter: Symbol
    is_repeat: bool
    first_tick: int
    # For a short list, whose elements each get a pass of their own: how many of them a fix must be meant for.
    out_of: int | None = None


class Site(Struct, eq=False):
    frame: Frame
    statement: Statement
    # Events are numbered in the order in which they happen.
    tick: int
    loops: tuple[Iteration, ...]
    # Conditions that hold on the way here.
    facts: tuple[Num, ...]

    def chain(self) -> list[tuple[Frame, Statement]]:
        """The statement being run in each frame, innermost first."""
        links = [(self.frame, self.statement)]
        frame = self.frame
        while frame.caller is not None and frame.call_statement is not None:
            links.append((frame.caller, frame.call_statement))
            frame = frame.caller
        return links

    def statement_in(self, frame: Frame) -> Statement | None:
        return next((statement for each, statement in self.chain() if each is frame), None)

    @property
    def is_repeat(self) -> bool:
        return any(each.is_repeat for each in self.loops)


class Operand(Struct, eq=False):
    """An argument as written, and its value."""

    expression: Expr
    value: Value
    # What it may point to. Null alternatives are left out, and an unknown one leaves this empty.
    targets: tuple[Pointer, ...] = ()

    @property
    def pointer(self) -> Pointer | None:
        return self.targets[0] if len(self.targets) == 1 else None

    @property
    def region(self) -> Region | None:
        return self.targets[0].region if len(self.targets) == 1 else None

    @property
    def number(self) -> Num | None:
        return self.value if isinstance(self.value, Num) else None


class Event(Struct, eq=False):
    site: Site
    expression: Expr

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.expression.at.text[:50]})"


class Allocate(Event):
    state: State
    region: Region
    # The function or operator that made it, such as `cudaMalloc` or `new[]`.
    api: str
    # In bytes, where one argument gives it.
    size: Operand | None = None
    # The argument that says where to put the pointer, and what was there before.
    destination: Operand | None = None
    previous: Value = Marker.UNKNOWN


class Copy(Event):
    state: State
    api: str
    destination: Operand
    source: Operand
    size: Operand
    # The argument that gives the direction, where the function's name does not.
    kind: Expr | None = None
    # Whether the call says that each side is on the device; None where it does not say.
    to_device: bool | None = None
    from_device: bool | None = None
    stream: Operand | None = None
    # Set for a pitched copy, whose `size` is the width of one row.
    rows: Operand | None = None
    # The operand that must name a device variable.
    symbol: Operand | None = None


class Fill(Event):
    state: State
    api: str
    destination: Operand
    byte: Operand
    size: Operand
    stream: Operand | None = None
    rows: Operand | None = None


class SymbolQuery(Event):
    symbol: Operand


class Release(Event):
    state: State
    api: str
    operand: Operand


class Access(Event):
    """A read or write through a pointer. `size` is None when a library call does it."""

    targets: tuple[Pointer, ...]
    size: Num | None
    writes: bool
    reads: bool = True
    # False when an unknown call only may touch it.
    certain: bool = True
    # Kept only for an access that is wrong whatever follows.
    state: State | None = None


class Store(Event):
    """The host puts a pointer into a member, an element or a variable."""

    place: Pointer
    target: Expr
    value: Value


class NullUse(Event):
    """Device code follows a pointer that is null or was never set."""


class VirtualCall(Event):
    object: tuple[Pointer, ...]
    built: tuple[Built, ...]


class PointerCall(Event):
    callees: tuple[Code, ...]


class Overflow(Event):
    """Arithmetic in 32 bits whose true result, `value`, does not fit or may not."""

    value: Num


class Launch(Event):
    state: State
    kernel: Function | None
    arguments: list[Operand]
    grid: Operand
    block: Operand
    # Sizes on each axis; None where unknown.
    grid_sizes: tuple[Num | None, ...]
    block_sizes: tuple[Num | None, ...]
    shared_bytes: Operand | None
    stream: Operand | None
    is_captured: bool = False
    # What follows is known only if the kernel's body is.
    frame: Frame | None = None
    thread_indices: tuple[Symbol | None, ...] = ()
    block_indices: tuple[Symbol | None, ...] = ()
    parameters: list[Value] = []
    events: list[Event] = []
    dynamic_shared: Region | None = None

    @property
    def accesses(self) -> list[Access]:
        return [event for event in self.events if type(event) is Access]


class LibraryUse(Event):
    """A library call that reads or writes an argument on the device, as cuBLAS does."""

    state: State
    api: str
    operand: Operand
    writes: bool


class StaleUse(Event):
    """An event that uses or releases memory after `release` did."""

    region: Region
    release: Release
    use: Event


class Race(Event):
    """The host touches memory that `work` may still be using."""

    region: Region
    work: Event
    stream: Operand | None
    access: Access


class Loss(Enum):
    RETURN = "the function returns"
    ITERATION = "the loop goes round"
    OVERWRITE = "the pointer is overwritten"
    EXIT = "the program ends"


class Leak(Event):
    state: State
    region: Region
    loss: Loss


class ObjectCopy(Event):
    """An object of a class with a destructor is copied or moved."""

    record: Record
    transfer: Transfer
    # `launch`, `argument`, `growth`, `repeat`, `element`, `assignment`, `capture` or `variable`.
    purpose: str
    source: Pointer
    # The memory that the destructors of both objects would release, and the release that would come second.
    doubly_owned: list[tuple[Region, Release]]
    parameter: tuple[Function, int] | None = None


class TypePun(Event):
    """Device code loads a pointer from memory that holds plain data."""

    place: Pointer
    wanted: Type


EventType = TypeVar("EventType", bound=Event)


class Run(Struct, eq=False):
    """The analysis of one entry point."""

    model: Model
    entry: Function
    settings: Settings
    # The places of the globals and static locals that it touched.
    statics: dict[Variable, Pointer] = {}
    events: list[Event] = []
    frames: list[Frame] = []
    # False if the budget ran out, after which calls were treated as unknown.
    is_complete: bool = True
    # The program says that it shares pageable memory with kernels on purpose.
    expects_coherent_memory: bool = False
    registers_unknown_memory: bool = False
    by_type: dict[type, list[Event]] = {}

    def of(self, kind: type[EventType]) -> list[EventType]:
        return self.by_type.get(kind, [])  # type: ignore[return-value]

    def in_kernels(self, kind: type[EventType]) -> Iterator[tuple[Launch, EventType]]:
        for launch in self.of(Launch):
            for event in launch.events:
                if isinstance(event, kind):
                    yield launch, event

    @property
    def from_main(self) -> bool:
        return self.entry.name == "main" and self.entry.record is None
