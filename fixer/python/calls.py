"""Sends each call to what knows it. Any other call gives an unknown value."""

from __future__ import annotations

import libcst as cst

from fixer.python import arrays, constructors, expressions, functions, launches, numbers, texts
from fixer.python.dtypes import dtype_named
from fixer.python.reader import Reader
from fixer.python.values import (
    Array,
    Call,
    FileName,
    Function,
    Imported,
    Items,
    Kernel,
    Method,
    NumbaKernel,
    Number,
    Real,
    Scalar,
    Scope,
    Source,
    String,
    Table,
    Value,
    items_of,
    string_of,
)

_ROUNDS_UP = {f"{module}.{name}": name == "ceil" for module in ("math", "numpy") for name in ("ceil", "floor")}
_EXITS = ("sys.exit", "builtins.exit", "builtins.quit", "os._exit", "pytest.skip")
_ONLY_READS = ("builtins.print", "builtins.len", "builtins.isinstance")
_COMMAND_LINE = "atoi(argv[1])"


def call(reader: Reader, node: cst.Call) -> Value:
    callee = expressions.evaluate(reader, node.func)
    given = _arguments(reader, node)
    return _dispatch(reader, callee, given) or functions.give_up(reader, given)


def _arguments(reader: Reader, node: cst.Call) -> Call:
    given = Call(node, [], [], {}, {})
    for argument in node.args:
        value = expressions.evaluate(reader, argument.value)
        if argument.keyword is not None:
            given.named[argument.keyword.value], given.named_nodes[argument.keyword.value] = value, argument.value
        elif argument.star == "**":
            # A dictionary may have entries that are not known.
            given.named |= value.entries if isinstance(value, Table) else {}
            given.is_complete = False
        elif given.is_complete and (values := items_of(value) if argument.star else [value]) is not None:
            given.values += values
            given.nodes += [argument.value] * len(values)
        else:
            reader.escape(value)
            given.is_complete = False
    return given


def _dispatch(reader: Reader, callee: Value, given: Call) -> Value | None:
    match callee:
        case Function():
            return functions.invoke(reader, callee, given)
        case Scope(is_class=True):
            return functions.construct(reader, callee, given)
        case Scope():
            method = expressions.attribute(reader, callee, "__call__")
            is_known = isinstance(method, Function)
            return _dispatch(reader, method if is_known else expressions.attribute(reader, callee, "forward"), given)
        case Kernel() | NumbaKernel():
            return launches.call_kernel(reader, callee, given)
        case Imported():
            return _library_function(reader, callee, given)
        case Method():
            return _method(reader, callee.receiver, callee.name, given)
    return None


def _method(reader: Reader, receiver: Value, name: str, given: Call) -> Value | None:
    match receiver:
        case String():
            return texts.string_method(receiver, name, given)
        case FileName():
            return texts.file_method(reader, receiver, name, given)
        case Array():
            return arrays.method(reader, receiver, name, given)
        case Source():
            return launches.source_method(reader, receiver, name, given)
        case Kernel() if name == "compile":
            return Value()
        case Method(receiver=Table(is_namespace=True) as parser, name="#parser"):
            return _parser_method(reader, parser, name, given)
    reader.escape(receiver)
    return None


def _parser_method(reader: Reader, parser: Table, name: str, given: Call) -> Value | None:
    """An integer option of `argparse` is outside input, unless it is limited to some choices."""
    if name == "add_argument" and dtype_named(given.get(None, "type")) == "int64":
        flags = [string_of(each) or "" for each in given.values]
        if flags and given.named.keys() <= {"type", "default", "help", "required", "metavar"}:
            flag = next((each for each in flags if each.startswith("--")), flags[0])
            parser.entries[flag.lstrip("-").replace("-", "_")] = reader.input(_COMMAND_LINE)
    return parser if name == "parse_args" else Value()


def _library_function(reader: Reader, callee: Imported, given: Call) -> Value | None:
    name = callee.name
    if name in _EXITS:
        return expressions.EXIT
    if name == "argparse.ArgumentParser":
        return Method(Table({}, is_namespace=True), "#parser")
    if name == "builtins.dict" and not given.values and given.is_complete:
        return Table(given.named)
    if given.is_complete and (value := _numeric(reader, callee, given) or constructors.function(reader, name, given)):
        return value
    value = launches.function(reader, name, given) or texts.function(name, given)
    return value or (Value() if name in _ONLY_READS else None)


def _numeric(reader: Reader, callee: Imported, given: Call) -> Value | None:
    name, first = callee.name, given.get(0)
    if first is None:
        return None
    plain = first.number if isinstance(first, Scalar) and first.number else first
    if name == "builtins.int":
        if isinstance(first, Imported) and first.name == "sys.argv[]":
            return reader.input(_COMMAND_LINE)
        return reader.number(numbers.rounded(plain, up=False) if isinstance(plain, Real) else plain)
    if name == "builtins.float":
        return Real(rounded=plain if isinstance(plain, Number) else None)
    if name in _ROUNDS_UP and isinstance(plain, (Number, Real)):
        whole = numbers.rounded(plain, _ROUNDS_UP[name])
        return whole if name.startswith("math") else reader.untyped(reader.number(whole))
    if name == "math.sqrt":
        return Real()
    if name in ("builtins.min", "builtins.max") and len(given.values) == 2:
        left, right = given.values
        return (
            numbers.extreme(name[-3:], left, right) if isinstance(left, Number) and isinstance(right, Number) else None
        )
    if name == "builtins.len":
        lengths = first.shape if isinstance(first, Array) else None
        items = items_of(first)
        return numbers.unmarked(lengths[0]) if lengths else None if items is None else numbers.literal(len(items))
    if name in ("builtins.tuple", "numpy.dtype", "cupy.dtype"):
        return Items(first.items) if isinstance(first, Items) else first if name.endswith("dtype") else None
    if name.startswith(("numpy.", "cupy.")) and (dtype := dtype_named(callee)):
        if isinstance(first, (Array, Items)):
            return constructors.converted(reader, given.node, first, dtype)
        whole = numbers.rounded(plain, up=False) if isinstance(plain, Real) else plain
        named = given.node.func.attr if isinstance(given.node.func, cst.Attribute) else given.node.func
        return Scalar(dtype, reader.number(whole) if "int" in dtype else None, reader.place(named))
    return None
