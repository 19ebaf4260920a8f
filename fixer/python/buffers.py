"""PyCUDA's untyped device memory, which takes the type of the arrays that are copied to it or from it."""

from __future__ import annotations

from functools import partial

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


def function(reader: Reader, name: str, call: Call) -> Value | None:
    first, second = call.get(0), call.get(1)
    if name == "mem_alloc" and first is not None:
        buffer = Array(reader.fresh("buffer"), Library.PYCUDA, None, None, None, None)
        line = partial(_buffer_line, buffer, reader.number(first).code)
        place = reader.place(call.node)
        reader.emit(lambda _: line().marked(place, Role.PLACE))
        return buffer
    if name not in ("memcpy_htod", "memcpy_dtoh"):
        return None
    buffer_, host = (first, second) if name == "memcpy_htod" else (second, first)
    if isinstance(buffer_, Array) and isinstance(host, Array) and host.is_on_host and buffer_.making is None:
        buffer_.twins.append(host)
        buffer_.dtype = host.dtype if len({each.dtype for each in buffer_.twins}) == 1 else None
        if host.size is not None and host.dtype and not reader.expects_failure:
            sides = f"{buffer_.name}, {host.name}" if name == "memcpy_htod" else f"{host.name}, {buffer_.name}"
            kind = "HostToDevice" if name == "memcpy_htod" else "DeviceToHost"
            copy = code(f"cudaMemcpy({sides}, ", byte_size(host.size, host.dtype).code, f", cudaMemcpy{kind});")
            reader.emit(copy.marked(reader.place(call.node), Role.PLACE))
    return Value()


def _buffer_line(buffer: Array, size: Code) -> Code:
    element = C_TYPES[buffer.dtype] if buffer.dtype else "void"
    return code(f"{element}* {buffer.name}; cudaMalloc(&{buffer.name}, ", size, f"); python_changes({buffer.name});")
