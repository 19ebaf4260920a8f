"""An array's type and size, rendered as an allocation, and what its attributes, methods and operators give."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst
from msgspec.structs import replace

from fixer.python import numbers
from fixer.python.dtypes import C_TYPES, c_type, dtype_named
from fixer.python.reader import Reader
from fixer.python.rendering import Code, Role, code
from fixer.python.values import (
    Array,
    Call,
    Dtype,
    Items,
    Library,
    Making,
    Method,
    Number,
    Real,
    Scalar,
    Source,
    Value,
    items_of,
    string_of,
)

_ELEMENTWISE = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Modulo, cst.FloorDivide, cst.Power)
_READS_BYTES = "other code relies on the size of the array's elements; check it"
MAY_BE_SAME = "if the array that is converted here is the caller's, the kernel now works on a copy of it"


def create(
    reader: Reader,
    library: Library,
    shape: list[Number] | None,
    dtype: str | None,
    making: Making | None,
    twins: Sequence[Array] = (),
) -> Array:
    name = reader.fresh("array")
    # With a name, a length is never written out as a bare number in a repair.
    lengths = shape and [each if each.code.text.isidentifier() else reader.variable("n", each) for each in shape]
    size = numbers.product(lengths) if lengths is not None and dtype else None
    plain = None if lengths is None else list(map(numbers.unmarked, lengths))
    array = Array(name, library, plain, None if plain is None else numbers.product(plain), dtype, making, list(twins))
    element = C_TYPES[dtype] if dtype else "void"
    total = Code(numbers.UNKNOWN_CALL)
    if size is not None:
        total = code(numbers.grouped(size, 1), f" * sizeof({element})")
        if size.code.marks and len(lengths or ()) == 1:
            total = total.marked(size.code.marks[-1].place, Role.LENGTH, size.code.marks[-1].vocabulary)

    def line(source: Source) -> Code:
        if _stays_on_host(library, source):
            allocation = code(f"{name} = ({element}*)malloc(", total, ");")
        else:
            allocation = code(f"cudaMalloc(&{name}, ", total, ");") if size else code(f"{name} = ", total, ";")
        whole = code(f"{element}* {name}; ", allocation, f" python_changes({name});")
        origin = array.makings[0]
        return whole if origin is None else whole.marked(reader.place(origin.node), Role.PLACE)

    reader.emit(line)
    return array


def _stays_on_host(library: Library, source: Source) -> bool:
    """Numba copies a NumPy array to the device and back by itself."""
    return library is Library.NUMPY and source.library is not Library.NUMBA


def part_of(reader: Reader, array: Array, bounds: list[Value]) -> Array:
    """A view of unknown size. Its bounds show that the script may see to what a launch leaves out."""
    if offsets := [each.code.text for each in bounds if isinstance(each, Number)]:
        use = Code(other_kernel([array.name, *(f"({each}) + 1" for each in offsets)]))
        reader.emit(lambda source: Code() if _stays_on_host(array.library, source) else use)
    return sharing_type(reader, array, array.library, None)


def sharing_type(reader: Reader, array: Array, library: Library, shape: list[Number] | None) -> Array:
    """A view or a copy whose type changes only with that of the array."""
    return create(reader, library, shape, array.dtype, array.making, array.twins)


def address_of(array: Array) -> Array:
    return replace(array, is_address=True)


def _is_alike(one: Array, other: Array) -> bool:
    return (one.library, one.dtype) == (other.library, other.dtype) and not (one.is_address or other.is_address)


def _has_same_shape(one: Array, other: Array) -> bool:
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return False
    return all(
        ours.code.text == theirs.code.text or (ours.known is not None and ours.known == theirs.known)
        for ours, theirs in zip(one.shape, other.shape, strict=True)
    )


def either(reader: Reader, one: Value | None, other: Value | None) -> Value:
    """What is known of a variable that holds one or the other, as two buffers that a loop swaps."""
    if not (isinstance(one, Array) and isinstance(other, Array) and _is_alike(one, other)):
        return Value()
    shape = None
    if _has_same_shape(one, other):
        # A variable that only one path declares is out of scope where they meet.
        shape = [
            ours if ours.code.text == theirs.code.text else numbers.literal(ours.known or 0)
            for ours, theirs in zip(one.shape or (), other.shape or (), strict=True)
        ]
    twins = dict.fromkeys(twin for each in (one, other) for twin in each.twins or [each])
    return create(reader, one.library, shape, one.dtype, None, list(twins))


def covers(wide: Value, other: Value) -> bool:
    """Whether `either` would add nothing to the first."""
    if not (isinstance(wide, Array) and isinstance(other, Array) and wide.twins and _is_alike(wide, other)):
        return False
    ours, theirs = ({making and making.node for making in each.makings} for each in (wide, other))
    return theirs <= ours and (wide.shape is None or _has_same_shape(wide, other))


def other_kernel(arguments: list[str]) -> str:
    return f"python_kernel<<<1, 1>>>({', '.join(arguments)});"


def shape_of(reader: Reader, value: Value | None) -> list[Number] | None:
    if isinstance(value, Number):
        return [value]
    items = items_of(value)
    return None if items is None else [reader.number(each) for each in items]


def derived(reader: Reader, node: cst.BaseExpression, like: Array, library: Library, dtype: str | None) -> Array:
    making = Making(node, library, reader.vocabulary, parent=like if dtype == like.dtype else None)
    return create(reader, library, like.shape, dtype, making)


def item_size(dtype: str) -> Number:
    return Number(Code(f"sizeof({C_TYPES[dtype]})"), c_type(dtype).size)


def byte_size(size: Number, dtype: str) -> Number:
    return numbers.binary(size, "*", item_size(dtype))


def attribute(reader: Reader, array: Array, name: str) -> Value:
    if name == "shape":
        return Items(None if array.shape is None else [*array.shape])
    if name == "size" and array.library is not Library.TORCH:
        return array.size or reader.number(Value())
    if name == "ndim" and array.shape is not None:
        return numbers.literal(len(array.shape))
    if name == "nbytes":
        return byte_size(array.size, array.dtype) if array.size and array.dtype else Value()
    if name == "itemsize":
        return item_size(array.dtype) if array.dtype else Value()
    if name == "dtype":
        return Dtype(f"numpy.{array.dtype}", array) if array.dtype else Value()
    return address_of(array) if name in ("gpudata", "ptr") else Method(array, name)


def method(reader: Reader, array: Array, name: str, call: Call) -> Value | None:
    first, is_tensor = call.get(0), array.library is Library.TORCH
    if name == "astype":
        making = Making(call.node, array.library, reader.vocabulary, call.node_of(0, "dtype"))
        making.is_whole = array.making is not None and array.making.is_whole
        making.doubt = MAY_BE_SAME if "copy" in call.named else ""
        return create(reader, array.library, array.shape, dtype_named(call.get(0, "dtype")), making)
    if name in ("ravel", "flatten", "reshape") or (is_tensor and name == "view" and not dtype_named(first)):
        shape = shape_of(reader, first if len(call.values) == 1 else Items(call.values))
        if name in ("ravel", "flatten"):
            shape = [array.size] if array.size and not call.values else None
        is_known = shape is not None and not any(each.negated for each in shape)
        return replace(array, shape=list(map(numbers.unmarked, shape)) if shape and is_known else None)
    if name in ("copy", "clone"):
        return derived(reader, call.node, array, array.library, array.dtype)
    if is_tensor and name == "data_ptr":
        return address_of(array)
    if is_tensor and (
        name in ("cuda", "contiguous")
        or (name == "to" and call.named == {} and len(call.values) == 1 and string_of(first))
    ):
        return array
    if is_tensor and name in ("numel", "size"):
        if name == "numel":
            return array.size
        axis = first.known if isinstance(first, Number) else None
        return array.shape[axis] if array.shape and axis is not None and 0 <= axis < len(array.shape) else None
    if name in ("get", "copy_to_host") and not call.values and not call.named:
        array.is_fetched = True
        return derived(reader, call.node, array, Library.NUMPY, array.dtype)
    if name in ("view", "set", "get", "tobytes", "tofile", "copy_to_host"):
        array.doubt(_READS_BYTES)
    if name in ("resize", "resize_"):
        reader.forget(array)
    return None


def store(array: Array, value: Value) -> None:
    """The script writes the value into the array, so its earlier copies are out of date."""
    number = value.rounded if isinstance(value, Real) else value
    is_whole = isinstance(number, Number) or (isinstance(value, (Array, Scalar)) and "int" in (value.dtype or ""))
    array.copies.clear()
    for making in filter(None, array.makings):
        making.is_whole &= is_whole


def operate(reader: Reader, node: cst.BaseExpression, left: Value, kind: type, right: Value) -> Value:
    """Elementwise arithmetic with a Python number, or with an array of the same type and shape."""
    array, other = (left, right) if isinstance(left, Array) else (right, left)
    assert isinstance(array, Array)
    dtype = array.dtype
    if isinstance(other, Array):
        is_widened = (
            {dtype, other.dtype} == {"float32", "float64"} and array.library is other.library and bool(array.shape)
        )
        is_plain = (is_widened or _is_alike(array, other)) and _has_same_shape(array, other)
        dtype = "float64" if is_widened else dtype
    else:
        is_plain = isinstance(other, (Number, Real))
    if not is_plain or kind not in _ELEMENTWISE:
        return Value()
    if dtype not in ("float32", "float64") and (kind is cst.Divide or isinstance(other, Real)):
        dtype = "float64" if dtype in ("int32", "int64") and array.library in (Library.NUMPY, Library.CUPY) else None
    result = derived(reader, node, array, array.library, None if dtype == "bool" else dtype)
    assert result.making is not None
    result.making.parent = None if isinstance(other, Array) else result.making.parent
    return result
