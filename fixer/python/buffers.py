"""PyCUDA's untyped device memory, which takes the type of the arrays that are copied to it or from it."""

from __future__ import annotations

from fixer.python.arrays import byte_size
from fixer.python.dtypes import C_TYPES
from fixer.python.reader import Reader
from fixer.python.rendering import Code, Role, code
from fixer.python.values import (
    Array,
    Call,
    Library,
    Value,
)

_UPLOADS = ("memcpy_htod", "memcpy_htod_async")
_DOWNLOADS = ("memcpy_dtoh", "memcpy_dtoh_async")


def function(reader: Reader, name: str, call: Call) -> Value | None:
    first, second = call.get(0), call.get(1)
    if name == "mem_alloc" and (size := reader.argument(call, 0, "bytes")):
        made = Array(reader.fresh("buffer"), Library.PYCUDA, None, None, None, None, is_address=True)
        count = reader.number(size.value).code
        if not count.marks:
            count = count.marked(size.place, Role.EXPRESSION, reader.vocabulary)
        # Written last, when its type is known.
        reader.emit(lambda _: _buffer_line(made, count).marked(reader.place(call.node), Role.PLACE))
        return made
    buffer, host = (second, first) if name in _DOWNLOADS else (first, second)
    if not (isinstance(buffer, Array) and buffer.is_address and buffer.making is None):
        return None
    if name in (*_UPLOADS, *_DOWNLOADS) and isinstance(host, Array) and host.is_on_host:
        _add_twin(buffer, host)
        host.copies.append(buffer)
        buffer.is_fetched |= name in _DOWNLOADS
        if host.size is not None and host.dtype and not reader.expects_failure:
            sides = f"{buffer.name}, {host.name}" if name in _UPLOADS else f"{host.name}, {buffer.name}"
            kind = "HostToDevice" if name in _UPLOADS else "DeviceToHost"
            copy = code(f"cudaMemcpy({sides}, ", byte_size(host.size, host.dtype).code, f", cudaMemcpy{kind});")
            reader.emit(copy.marked(reader.place(call.node), Role.PLACE))
        return Value()
    if name.startswith(("memcpy_", "memset_")) and name not in _DOWNLOADS:
        _add_twin(buffer, Array(buffer.name, Library.NUMPY, None, None, None, None))
    return None


def _add_twin(buffer: Array, host: Array) -> None:
    buffer.twins.append(host)
    buffer.dtype = host.dtype if len({each.dtype for each in buffer.twins}) == 1 else None


def _buffer_line(buffer: Array, size: Code) -> Code:
    element = C_TYPES[buffer.dtype] if buffer.dtype else "void"
    return code(f"{element}* {buffer.name}; cudaMalloc(&{buffer.name}, ", size, f"); python_changes({buffer.name});")
