"""The abstract values that the analysis computes with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.ir.functions import Function
from fixer.ir.nodes import Expr, Variable
from fixer.ir.records import Record
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Type
from fixer.symbolic.numbers import ZERO, Num
from fixer.tags import Tag

if TYPE_CHECKING:
    from fixer.memory.events import Allocate, Event, Frame


class Space(Tag):
    STACK = "host stack memory"
    STATIC = "static host memory"
    HEAP = "pageable host memory"
    PINNED = "pinned host memory"
    MANAGED = "managed memory"
    DEVICE = "device memory"
    DEVICE_HEAP = "device-heap memory"
    SYMBOL = "a device variable"
    SHARED = "shared memory"
    THREAD = "a thread's own memory"
    HANDLE = "a stream or an event"
    UNKNOWN = "unknown memory"


PAGEABLE = (Space.STACK, Space.STATIC, Space.HEAP)
DEVICE_ONLY = (Space.DEVICE, Space.DEVICE_HEAP)


class Marker(Tag):
    UNKNOWN = "could be anything"
    UNDEFINED = "never written"


UNKNOWN, UNDEFINED = Marker.UNKNOWN, Marker.UNDEFINED

# A cell is named by field names and element numbers. EVERY stands for all elements that have no cell of their own.
Key = tuple[str | int, ...]
EVERY = "*"
# Pseudo-fields: what unwritten cells below hold, an object's class, and a container's elements and length.
FILL, CLASS, DATA, LENGTH = "#fill", "#class", "#data", "#length"
Path = tuple[str | Num, ...]


class Region(Struct, eq=False):
    """One allocation or one variable."""

    space: Space
    extent: Num | None = None
    # The type of a variable, or of an allocation's elements.
    type: Type = UNKNOWN_TYPE
    variable: Variable | None = None
    born: int = 0
    allocation: Allocate | None = None
    # Its cells before the run touches it.
    initial: dict[Key, Value] = {}
    # Whether pointers to it exist, which makes its accesses worth recording.
    tracked: bool = True
    # It stands for the allocations of all iterations of a loop.
    many: bool = False
    # Code that the analysis cannot see may hold a pointer to it.
    escaped: bool = False
    # The type of the library container that owns it.
    container: Type | None = None
    # A fault was found, so nothing more is proven about its lifetime.
    spoiled: bool = False
    # Page-locked at some time, which lets kernels reach it.
    is_registered: bool = False
    # It stands for memory that a library call gave a reference to, so what is stored in it escapes.
    is_borrowed: bool = False
    history: list[Event] = []
    # For unknown memory: the symbol that all null tests of a pointer to it share.
    null_test: Num | None = None
    # The call with which the smart pointer that owns it will release it.
    releaser: str = ""
    # The string literal that it is.
    literal: Expr | None = None

    def __repr__(self) -> str:
        return f"<{self.space.name} {self.variable or (self.allocation and self.allocation.expression)}>"

    @property
    def is_out_of_hand(self) -> bool:
        """Whether something other than the program's own visible calls may release it."""
        return self.escaped or bool(self.releaser)


class Route(Struct, eq=False):
    """How a kernel came by a pointer: from its parameter, then through the pointers stored at `key` in `holder`."""

    parameter: int | None
    parent: Route | None = None
    holder: Region | None = None
    key: Key = ()


class Pointer(Struct, frozen=True):
    """An address, which also names the place that an lvalue refers to."""

    region: Region
    path: Path = ()
    offset: Num | None = ZERO
    route: Route | None = None

    def field(self, name: str) -> Pointer:
        return Pointer(self.region, (*self.path, name), self.offset, self.route)

    @property
    def key(self) -> Key:
        return key_of(self.path)

    @property
    def at_start(self) -> bool:
        return all(isinstance(step, Num) and step.value == 0 for step in self.path)


def key_of(path: Path) -> Key:
    return tuple([step if type(step) is str else EVERY if step.value is None else step.value for step in path])  # type: ignore[union-attr]


class Choice(Struct, frozen=True):
    """One of two values: the first where `gate` holds. Without a gate, either may be."""

    gate: Num | None
    first: Value
    second: Value
    depth: int = 1


class Aggregate(Struct, frozen=True):
    """The cells of a struct or an array, by keys relative to it."""

    cells: dict[Key, Value]


class Element(Struct, frozen=True):
    """What a loop stored at `path`. Read at another index, a number is only `stand_in`."""

    path: Path
    value: Value
    stand_in: Value


class Ratio(Struct, frozen=True):
    """A floating-point value made from integers, as in `ceil((float)n / block)`."""

    numerator: Num
    denominator: Num


class Code(Struct, frozen=True):
    """A function's address, taken at `taken`; for a lambda, `frame` is the call that made it."""

    function: Function
    taken: Expr
    on_device: bool
    frame: Frame | None = None
    # The places of what it captured by value.
    copies: tuple[tuple[Variable, Pointer], ...] = ()
    # The place of each outer variable that it uses, and whether it may change that.
    reached: tuple[tuple[Pointer, bool], ...] = ()


class Built(Struct, frozen=True):
    """A polymorphic object's class, and the side whose vtable it points to."""

    record: Record
    on_device: bool
    by: Event


Value = Num | Pointer | Choice | Aggregate | Element | Ratio | Code | Built | Marker
