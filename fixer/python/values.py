"""What the reader knows about a Python value."""

from __future__ import annotations

from enum import Enum

import libcst as cst
from msgspec import Struct

from fixer.python.rendering import Code, Vocabulary
from fixer.python.strings import Text
from fixer.source.file import Range


class Library(Enum):
    CUPY = "cupy"
    PYCUDA = "pycuda"
    CORE = "cuda.core"
    NUMBA = "numba"
    TORCH = "torch"
    NUMPY = "numpy"


class Value(Struct, eq=False):
    """On its own, a value about which nothing is known."""


class Imported(Value):
    """A module, something in one, or a built-in, by its full name."""

    name: str


class Dtype(Imported):
    """The type of an array, as `array.dtype` gives it."""

    array: Array


class Nothing(Value):
    """`None`."""


class OtherKernel(Value):
    """A kernel that is not read, such as an `ElementwiseKernel`. It relies on the types of its arguments."""


class Number(Value):
    """An integer, or the truth of a comparison."""

    code: Code
    known: int | None = None
    # Of the code's outermost operator; 0 for none.
    looseness: int = 0
    # Set for `-n`, since Python and C++ divide negative numbers differently.
    negated: Number | None = None
    # A `bool`, which libraries pass and store in one byte.
    is_truth: bool = False


class Real(Value):
    # Set for `n / block`.
    ratio: tuple[Number, Number] | None = None
    # Set where it is a whole number.
    rounded: Number | None = None


class Scalar(Value):
    """A NumPy scalar."""

    dtype: str
    number: Number | None
    # Where its type is named.
    type_at: Range


class String(Value):
    text: Text
    is_template: bool = False


class FileName(Value):
    """A path, or a file opened for reading."""

    path: str


class Items(Value):
    """A tuple or a list. `items` is None once a list may have changed."""

    items: list[Value] | None
    # Where each item is written, for a display.
    places: list[Range] = []
    place: Range | None = None
    vocabulary: Vocabulary = dict
    is_list: bool = False


class Table(Value):
    """A dictionary, or a namespace of arguments, with the entries that are known."""

    entries: dict[str, Value]
    is_namespace: bool = False


class Making(Struct, eq=False):
    """The expression that gives an array its type."""

    node: cst.BaseExpression
    library: Library
    vocabulary: Vocabulary
    # The argument that names the type, or else whether one can be added.
    dtype: cst.BaseExpression | None = None
    takes_dtype: bool = False
    # The array whose type it takes.
    parent: Array | None = None
    # Whether the script puts only whole numbers in it.
    is_whole: bool = False
    is_zero: bool = False
    # The script indexes another array with it.
    is_index: bool = False
    # How often the script has named the array.
    mentions: int = 0
    # It is in a collection that is no longer followed.
    is_lost: bool = False
    # Why another type here may not be enough, or not harmless.
    doubt: str = ""


class Array(Value):
    """An array, a tensor or a buffer of bytes. `name` is the C++ pointer to it."""

    name: str
    library: Library
    shape: list[Number] | None
    size: Number | None
    dtype: str | None
    making: Making | None
    # The host arrays that a buffer is copied from or to, or the arrays that this may be, where paths meet.
    twins: list[Array] = []
    # A buffer, or an array's bare pointer: code that is given it has to assume its type.
    is_address: bool = False
    # For a host array: the device arrays that it is copied to or from.
    copies: list[Array] = []
    # For a device array: whether the script copies it to the host.
    is_fetched: bool = False

    @property
    def makings(self) -> list[Making | None]:
        return [making for each in self.twins for making in each.makings] or [self.making]

    def doubt(self, reason: str) -> None:
        for making in filter(None, self.makings):
            making.doubt = reason

    @property
    def is_on_host(self) -> bool:
        return self.library is Library.NUMPY


class Source(Value):
    """CUDA source that a library compiles, or the rendering of a Numba kernel."""

    library: Library
    content: Text | Code
    # As after `-D`.
    defines: list[str] = []
    # Code that the reader cannot follow may launch its kernels.
    is_shared: bool = False


class Kernel(Value):
    source: Source
    name: str


class Function(Value):
    node: cst.FunctionDef
    scope: Scope
    receiver: Value | None = None
    is_property: bool = False


class NumbaKernel(Value):
    function: Function
    # What stands in the brackets of a launch.
    configuration: Config | None = None


class Scope(Value):
    """The variables of a module or a call, or the attributes of a class or an instance."""

    parent: Scope | None = None
    is_class: bool = False
    # Those of a dataclass or a named tuple, in order.
    fields: list[str] = []


class Inherited(Value):
    """What `super()` gives."""

    instance: Scope
    base: Value


class Method(Value):
    receiver: Value
    name: str


class Config(Value):
    """The grid, the block and the shared memory of a launch."""

    grid: Argument | None
    block: Argument | None
    vocabulary: Vocabulary
    shared: Value | None = None
    is_complete: bool = True


class Argument(Struct, eq=False):
    value: Value
    place: Range


class Launch(Struct, eq=False):
    source: Source
    kernel: str
    arguments: list[Argument]
    vocabulary: Vocabulary
    # The statement, if the call is all of it.
    statement: Range | None
    # Where a keyword can be added to the call.
    keywords_at: Range
    # Whether each argument is written on its own, in one list.
    is_spelled_out: bool


class Call(Struct):
    node: cst.Call
    values: list[Value]
    nodes: list[cst.BaseExpression]
    named: dict[str, Value]
    named_nodes: dict[str, cst.BaseExpression]
    # False with `*arguments` or `**keywords` that are not known.
    is_complete: bool = True

    def get(self, position: int | None, *names: str) -> Value | None:
        if position is not None and position < len(self.values):
            return self.values[position]
        return next((self.named[name] for name in names if name in self.named), None)

    def node_of(self, position: int | None, name: str) -> cst.BaseExpression | None:
        return (
            self.nodes[position] if position is not None and position < len(self.nodes) else self.named_nodes.get(name)
        )


def string_of(value: Value | None) -> str | None:
    return value.text.value if isinstance(value, String) and value.text.is_known else None


def items_of(value: Value | None) -> list[Value] | None:
    return value.items if isinstance(value, Items) else None


def unless_scalar(value: Value) -> Value:
    return (value.number or Value()) if isinstance(value, Scalar) else value


Store = dict[tuple[Scope, str], Value]
