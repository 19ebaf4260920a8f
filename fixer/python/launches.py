"""How each library compiles CUDA source and launches its kernels."""

from __future__ import annotations

import re

import libcst as cst

from fixer.python import arrays, formatting, numba_kernels, numbers
from fixer.python.dtypes import C_TYPES
from fixer.python.reader import Reader
from fixer.python.rendering import Code, Role, code, listed
from fixer.python.strings import Char, Text
from fixer.python.values import (
    Argument,
    Array,
    Call,
    Config,
    Function,
    Items,
    Kernel,
    Launch,
    Library,
    NumbaKernel,
    Number,
    OtherKernel,
    Real,
    Scalar,
    Source,
    String,
    Value,
    items_of,
    string_of,
)
from fixer.source.file import Range

_KERNEL_NAME = r"[\w:]+(?:<[\w\s,:<>*-]*>)?"
# The libraries check their launches, so a repair has no check to add.
_CHECK = Code("if (cudaGetLastError() != cudaSuccess) exit(1);")
# A launch from Python checks no types, and neither does C++ for one that it cannot resolve.
_UNTYPED = "static_cast<python_argument>("
_TENSOR_AXES = 4


def function(reader: Reader, name: str, call: Call) -> Value | None:
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    if package == "cupy" and last in ("RawKernel", "RawModule"):
        source = _source(reader, call, Library.CUPY, call.get(0, "code"), call.get(2, "options"))
        return _kernel(source, call.get(1, "name")) if source and last == "RawKernel" else source
    if package == "pycuda" and last in ("SourceModule", "DynamicSourceModule"):
        return _source(reader, call, Library.PYCUDA, call.get(0, "source"), call.get(2, "options"))
    if package in ("cupy", "pycuda") and last.endswith("Kernel"):
        return OtherKernel()
    if name == "torch.utils.cpp_extension.load_inline":
        parts = (call.get(2, "cuda_sources"), call.get(1, "cpp_sources"))
        return _source(reader, call, Library.TORCH, _one_file(parts), call.get(None, "extra_cuda_cflags"))
    if name == "numba.cuda.jit" and isinstance(first := call.get(0), Function):
        reader.callers.setdefault(first.node, set())
        return NumbaKernel(first)
    return _core_function(reader, last, call) if name.startswith("cuda.core.") else None


def _core_function(reader: Reader, name: str, call: Call) -> Value | None:
    if name == "Program" and string_of(call.get(1, "code_type")) == "c++":
        return _source(reader, call, Library.CORE, call.get(0, "code"), call.get(2, "options"))
    if name == "ProgramOptions" and call.is_complete and "define_macro" not in call.named:
        return Items([])
    if name == "LaunchConfig" and "cluster" not in call.named:
        shared = call.get(None, "shmem_size")
        grid, block = reader.argument(call, 0, "grid"), reader.argument(call, None, "block")
        return Config(grid, block, reader.vocabulary, shared, call.is_complete)
    shape, kernel = call.get(1), call.get(2)
    if name == "launch" and isinstance(kernel, Kernel) and isinstance(shape, Config) and call.is_complete:
        return _launch(reader, call, kernel, shape, _listed_arguments(reader, call, 3))
    return None


def _one_file(parts: tuple[Value | None, ...]) -> Value:
    """PyTorch puts its header first, and line breaks between sources. The C++ ones mostly declare, so come last."""
    strings = [each for part in parts if part for each in items_of(part) or [part]]
    texts = [each.text for each in strings if isinstance(each, String) and each.text.chars]
    if not texts or not isinstance(strings[0], String) or len(strings) == len(items_of(parts[1]) or [parts[1]]):
        return Value()
    first = texts[0].chars[0]
    include, line_break = (
        Text(Char(each, first.start, first.start, first.quoting, True) for each in text)
        for text in ("#include <torch/types.h>", "\n")
    )
    rest = formatting.joined(line_break, texts)
    return String(include + rest if rest.value.startswith("\n") else include + line_break + rest)


def _source(reader: Reader, call: Call, library: Library, given: Value | None, options: Value | None) -> Source | None:
    if not isinstance(given, String) or not given.text.chars or reader.expects_failure:
        return None
    flags = [] if options is None else items_of(options)
    words = [each.text.value if isinstance(each, String) else None for each in flags or ()]
    if (flags is None or None in words or not call.is_complete) and re.search(r"#\s*(?:el)?if", given.text.value):
        # Which of its code is compiled is not known.
        return None
    defines = re.findall(r"(?:^|\s)(?:-D\s*|--define-macro[= ])(\w+(?:=\S*)?)", " ".join(filter(None, words)))
    key = given.text.chars[0].start, given.text.value, *defines
    return reader.sources.setdefault(key, Source(library, given.text, defines))


def _kernel(source: Source, name: Value | None) -> Value:
    if isinstance(name, String) and re.fullmatch(_KERNEL_NAME, name.text.value):
        return Kernel(source, name.text.value)
    source.is_shared = True
    return Value()


def source_method(reader: Reader, source: Source, name: str, call: Call) -> Value | None:
    if source.library is Library.TORCH:
        if call.is_complete and not call.named and not reader.expects_failure:
            values = (
                _tensor(each) if isinstance(each, Array) else _value(reader, each, source) for each in call.values
            )
            reader.emit(code(f"{name}(", listed(values), ");").marked(reader.place(call.node), Role.PLACE), source)
        return Value()
    if name in ("get_function", "get_kernel"):
        return _kernel(source, call.get(0, "name"))
    if name == "get_global":
        # The script can now set the source's variables.
        reader.emit(Code(f"python_changes(&{string_of(call.get(0, 'name')) or 'argc'});"), source)
    return source if name == "compile" else None


def _tensor(array: Array) -> Code:
    if array.size is None or array.dtype is None or not array.shape or len(array.shape) > _TENSOR_AXES:
        return Code(numbers.UNKNOWN_CALL)
    lengths = [*array.shape, *[numbers.unknown()] * _TENSOR_AXES][:_TENSOR_AXES]
    sizes = (array.size, arrays.item_size(array.dtype), *lengths)
    return code(f"torch::Tensor({array.name}, ", listed(each.code for each in sizes), ")")


def _listed_arguments(reader: Reader, call: Call, first: int) -> list[Argument]:
    return [
        Argument(value, reader.place(node)) for value, node in zip(call.values[first:], call.nodes[first:], strict=True)
    ]


def call_kernel(reader: Reader, kernel: Kernel | NumbaKernel, call: Call) -> Value | None:
    if isinstance(kernel, NumbaKernel):
        return _launch_numba(reader, kernel, call) if call.is_complete and not call.named else None
    if kernel.source.library is Library.PYCUDA and call.is_complete:
        blocks = reader.argument(call, None, "grid") or Argument(numbers.literal(1), reader.place(call.node))
        shape = Config(blocks, reader.argument(call, None, "block"), reader.vocabulary, call.get(None, "shared"))
        return _launch(reader, call, kernel, shape, _listed_arguments(reader, call, 0))
    given, node = call.get(2, "args"), call.node_of(2, "args")
    if not isinstance(given, Items) or given.items is None or node is None:
        reader.escape(kernel)
        return None
    places = given.places or [reader.place(node)] * len(given.items)
    grid, block = reader.argument(call, 0, "grid"), reader.argument(call, 1, "block")
    shape = Config(grid, block, reader.vocabulary, call.get(None, "shared_mem"), call.is_complete)
    return _launch(reader, call, kernel, shape, list(map(Argument, given.items, places)), given)


def _launch_numba(reader: Reader, kernel: NumbaKernel, call: Call) -> Value | None:
    if kernel.configuration is None:
        return None
    parameters = tuple(map(numba_kernels.parameter_for, call.values))
    key = kernel.function.node, parameters
    if key not in reader.sources:
        reader.sources[key] = Source(Library.NUMBA, numba_kernels.render(reader, kernel.function, parameters))
    arguments = []
    for each, parameter in zip(_listed_arguments(reader, call, 0), parameters, strict=True):
        array = each.value
        if isinstance(array, Array) and parameter.axes:
            if _has_signature(kernel):
                array.doubt("the array also goes to a Numba kernel whose signature names its type; check it")
            arguments += [Argument(value, each.place) for value in (array, *(array.shape or ()))]
        else:
            arguments.append(Argument(reader.number(array) if parameter.is_integer else Value(), each.place))
    name = numba_kernels.name_of(kernel.function)
    return _launch(reader, call, Kernel(reader.sources[key], name), kernel.configuration, arguments)


def _has_signature(kernel: NumbaKernel) -> bool:
    calls = (each.decorator for each in kernel.function.node.decorators if isinstance(each.decorator, cst.Call))
    return any(each.keyword is None for call in calls for each in call.args)


def _launch(
    reader: Reader, call: Call, kernel: Kernel, shape: Config, arguments: list[Argument], display: Items | None = None
) -> Value:
    if reader.expects_failure:
        reader.escape(kernel)
        return Value()
    statement, source = reader.statement, kernel.source
    is_statement = isinstance(statement, cst.Expr) and statement.value is call.node
    is_direct = display is None or any(display.place == reader.place(each.value) for each in call.node.args)
    last = reader.place(call.node.args[-1].value if call.node.args else call.node)
    launch = Launch(
        source,
        kernel.name,
        arguments,
        reader.vocabulary if display is None else display.vocabulary,
        reader.place(call.node) if is_statement and is_direct else None,
        Range(last.path, last.end, last.end),
        not any(each.star for each in call.node.args) and (display is None or bool(display.places)),
    )
    reader.launches.append(launch)
    passed = [
        code(_UNTYPED, _value(reader, each.value, source), ")").marked(
            each.place, Role.ARGUMENT, launch.vocabulary, launch
        )
        for each in arguments
    ]
    configuration = [_sizes(reader, each, shape) for each in (shape.grid, shape.block)]
    if shape.shared is not None or not shape.is_complete or source.library is Library.NUMBA:
        configuration.append(reader.number(shape.shared).code)
    # Between two launches the script may have written anything to an array.
    for each in arguments:
        if isinstance(each.value, Array):
            reader.emit(Code(f"python_changes({each.value.name});"), source)
    seen = [
        each.text
        for each, given in zip(passed, arguments, strict=True)
        if not getattr(given.value, "is_on_host", False)
    ]
    sizes = listed(configuration).marked(reader.place(call.node), Role.CONFIGURATION, reader.vocabulary, launch)
    line = code(f"{kernel.name}<<<", sizes, ">>>(", listed(passed), ");")
    reader.emit(line.marked(reader.place(call.node), Role.PLACE, owner=launch), source, arrays.other_kernel(seen))
    reader.emit(_CHECK, source)
    return Value()


def _sizes(reader: Reader, given: Argument | None, shape: Config) -> Code:
    if given is not None and isinstance(given.value, Number):
        return given.value.code
    items = items_of(given.value) if given else None
    if given is None or not items or len(items) > 3:
        return Code("dim3(python_unknown(), python_unknown(), python_unknown())")
    sizes = [reader.number(each).code for each in items]
    while len(sizes) > 1 and sizes[-1].text == "1":
        sizes.pop()
    whole = sizes[0] if len(sizes) == 1 else code("dim3(", listed(sizes), ")")
    return whole.marked(given.place, Role.SHAPE, shape.vocabulary, len(items))


def _value(reader: Reader, value: Value, source: Source) -> Code:
    """A scalar is cast to the type in which the library passes it."""
    is_packed = source.library is Library.PYCUDA
    if isinstance(value, Array):
        return Code(value.name)
    if isinstance(value, Scalar):
        type_ = "packed_int64" if is_packed and value.dtype == "int64" else C_TYPES[value.dtype]
        return code(f"({type_})", _operand(value.number))
    if isinstance(value, Number) and (value.is_truth or source.library in (Library.NUMBA, Library.TORCH)):
        return value.code
    if isinstance(value, Number):
        return code("(refused_int)" if is_packed else "(python_int)", _operand(value))
    if isinstance(value, Real):
        return code("(refused_float)" if is_packed else "(python_float)", _operand(None))
    return Code(numbers.UNKNOWN_CALL)


def _operand(number: Number | None) -> Code:
    return code("(", (number or numbers.unknown()).code, ")")
