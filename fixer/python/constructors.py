"""The functions of NumPy, CuPy, PyCUDA, Numba and PyTorch that make arrays."""

from __future__ import annotations

import libcst as cst

from fixer.python import buffers, numbers
from fixer.python.arrays import MAY_BE_SAME, create, derived, shape_of, sharing_type
from fixer.python.dtypes import dtype_named
from fixer.python.reader import Reader
from fixer.python.values import (
    Array,
    Call,
    Dtype,
    Imported,
    Items,
    Library,
    Making,
    Number,
    Real,
    Value,
    items_of,
)

_LIBRARIES = {
    "numpy": Library.NUMPY,
    "cupy": Library.CUPY,
    "pycuda.gpuarray": Library.PYCUDA,
    "numba.cuda": Library.NUMBA,
    "torch": Library.TORCH,
}
_FROM_SHAPE = ("zeros", "ones", "empty", "device_array", "GPUArray")
_LIKE = ("zeros_like", "ones_like", "empty_like", "device_array_like", "rand_like", "randn_like")
_CONVERTERS = ("array", "asarray", "ascontiguousarray", "tensor")
# Functions of each element, which keep a floating-point type.
_ELEMENTWISE = ("sin", "cos", "tan", "tanh", "exp", "log", "log2", "log10", "sqrt", "square", "abs", "floor", "ceil")
_POSITIONS = ("argsort", "flatnonzero")
_UPLOADS = ("pycuda.gpuarray.to_gpu", "pycuda.gpuarray.to_gpu_async", "numba.cuda.to_device")
_HANDLERS = ("pycuda.driver.In", "pycuda.driver.Out", "pycuda.driver.InOut", "pycuda.driver.to_device")
# For each source of random numbers: where its size is given, if not as all of its arguments, and its type.
_RANDOM = {
    **dict.fromkeys(("rand", "randn"), (None, "float64")),
    **dict.fromkeys(("random", "random_sample", "standard_normal"), (0, "float64")),
    **dict.fromkeys(("uniform", "normal"), (2, "float64")),
    **dict.fromkeys(("randint", "integers"), (2, "int64")),
}


def _made(
    reader: Reader,
    call: Call,
    library: Library,
    shape: list[Number] | None,
    default: str | Array | None,
    position: int | None = None,
    is_whole: bool = False,
) -> Array:
    """By a call that takes a `dtype`, at that position or by name."""
    given, parent = call.get(position, "dtype"), default if isinstance(default, Array) else None
    making = Making(call.node, library, reader.vocabulary, call.node_of(position, "dtype"), True, is_whole=is_whole)
    making.parent = parent if given is None else given.array if isinstance(given, Dtype) else None
    dtype = dtype_named(given) if given is not None else default.dtype if isinstance(default, Array) else default
    return create(reader, library, shape, dtype, making)


def converted(reader: Reader, node: cst.Call, value: Array | Items, dtype: str) -> Value:
    """`np.float32(array)`."""
    if isinstance(value, Array) and value.is_on_host:
        return create(
            reader, Library.NUMPY, value.shape, dtype, Making(node, Library.NUMPY, reader.vocabulary, node.func)
        )
    return Value()


def function(reader: Reader, full_name: str, call: Call) -> Value | None:
    module, _, name = full_name.rpartition(".")
    first = call.get(0)
    if module.endswith(".random") and name in ("default_rng", "RandomState"):
        return Imported(module + ".generator")
    if (root := module.removesuffix(".generator").removesuffix(".random")) != module and root in ("numpy", "cupy"):
        return _random(reader, _LIBRARIES[root], name, call) if name in _RANDOM else None
    if isinstance(first, Array) and full_name in (*_UPLOADS, *_HANDLERS):
        library = Library.NUMBA if module == "numba.cuda" else Library.PYCUDA
        first.copies.append(copy := sharing_type(reader, first, library, first.shape))
        return copy
    if module == "pycuda.driver" and name.startswith("pagelocked_"):
        return _constructor(reader, Library.NUMPY, name.removeprefix("pagelocked_"), call)
    if module == "pycuda.driver":
        return buffers.function(reader, name, call)
    array = _constructor(reader, _LIBRARIES[module], name, call) if module in _LIBRARIES else None
    if isinstance(array, Array) and array.making is not None and name in ("zeros", "zeros_like"):
        array.making.is_zero = True
    return array


def _constructor(reader: Reader, library: Library, name: str, call: Call) -> Value | None:
    first = call.get(0)
    real = "float32" if library is Library.TORCH else "float64"
    if "like" in call.named:
        return None
    if library is Library.NUMPY and name in (*_LIKE, *_ELEMENTWISE, *_POSITIONS):
        # NumPy hands these calls on to the library of their argument.
        if not isinstance(first, Array) or first.library not in (Library.NUMPY, Library.CUPY):
            return None
        library = first.library
    if isinstance(first, Array) and len(call.values) == 1 and not call.named:
        if name == "asnumpy":
            first.is_fetched = True
            return first if first.is_on_host else derived(reader, call.node, first, Library.NUMPY, first.dtype)
        if name in _ELEMENTWISE and first.dtype in ("float32", "float64"):
            return derived(reader, call.node, first, library, first.dtype)
        if name in _POSITIONS:
            making = Making(call.node, library, reader.vocabulary, is_whole=True)
            return create(reader, library, first.shape if name == "argsort" else None, "int64", making)
    if name in ("eye", "identity") and len(call.values) == 1 and "M" not in call.named:
        return _made(reader, call, library, [reader.number(first)] * 2, real, is_whole=True)
    if name == "loadtxt" and "converters" not in call.named:
        return _made(reader, call, library, None, real, 1)
    if library is Library.TORCH and name in (*_FROM_SHAPE, "rand", "randn"):
        shape = shape_of(reader, first if len(call.values) == 1 else Items(call.values))
        return _made(reader, call, library, shape if call.values else None, real, is_whole=name in _FROM_SHAPE)
    if name in _FROM_SHAPE:
        return _made(reader, call, library, shape_of(reader, call.get(0, "shape")), real, 1, is_whole=True)
    if name == "full":
        dtype = _dtype_of_values([call.get(1, "fill_value") or Value()], real)
        return _made(reader, call, library, shape_of(reader, call.get(0, "shape")), dtype, 2, dtype == "int64")
    if name in _LIKE:
        like = first if isinstance(first, Array) and "shape" not in call.named else None
        if name == "device_array_like":
            return like and sharing_type(reader, like, library, like.shape)
        return _made(reader, call, library, like.shape if like else None, like, 1, is_whole="rand" not in name)
    if name == "arange" and library is not Library.PYCUDA:
        dtype = _dtype_of_values(call.values[:3], real)
        return _made(reader, call, library, _range_length(call), dtype, 3, dtype == "int64")
    if name == "linspace":
        return _made(reader, call, library, shape_of(reader, call.get(2, "num", "steps")), real)
    return _conversion(reader, library, name, call, real) if name in _CONVERTERS and "ndmin" not in call.named else None


def _range_length(call: Call) -> list[Number] | None:
    bounds = [each for each in call.values if isinstance(each, Number)]
    if len(bounds) != len(call.values) or call.named.keys() - {"dtype", "device"} or len(bounds) not in (1, 2):
        return None
    return bounds if len(bounds) == 1 else [numbers.unmarked(numbers.binary(bounds[1], "-", bounds[0]))]


def _dtype_of_values(values: list[Value], real: str) -> str | None:
    if not values or not all(isinstance(each, (Number, Real)) for each in values):
        return None
    if any(isinstance(each, Number) and each.is_truth for each in values):
        return None
    return real if any(isinstance(each, Real) for each in values) else "int64"


def _random(reader: Reader, library: Library, name: str, call: Call) -> Value | None:
    position, dtype = _RANDOM[name]
    size = Items(call.values) if position is None and call.values else call.get(position, "size")
    if size is None:
        return None
    array = _made(reader, call, library, shape_of(reader, size), dtype, is_whole=dtype == "int64")
    assert array.making is not None
    # Asked for another type, a generator gives other numbers.
    array.making.takes_dtype = False
    return array


def _conversion(reader: Reader, library: Library, name: str, call: Call, real: str) -> Value:
    first, items = call.get(0), items_of(call.get(0))
    if items is not None:
        rows = [items_of(each) for each in items]
        is_table = bool(rows) and all(row is not None and len(row) == len(rows[0] or ()) for row in rows)
        values = [each for row in rows for each in row or ()] if is_table else items
        dtype = _dtype_of_values(values, real)
        shape = [len(items), len(rows[0] or ())] if is_table else [len(items)]
        lengths = list(map(numbers.literal, shape)) if dtype else None
        return _made(reader, call, library, lengths, dtype, 1, dtype == "int64")
    like = first if isinstance(first, Array) else None
    may_be_same = name.startswith("as") and (like is None or like.is_on_host == (library is Library.NUMPY))
    given = call.get(1, "dtype")
    if like is not None and may_be_same and (given is None or dtype_named(given) == like.dtype):
        return like
    is_whole = bool(like and like.making and like.making.is_whole)
    array = _made(reader, call, library, like.shape if like else None, like, 1, is_whole)
    if like is not None and like.is_on_host and library is Library.CUPY:
        like.copies.append(array)
    if may_be_same:
        array.doubt(MAY_BE_SAME)
    return array
