"""Sends each call to what knows it. Any other call gives an unknown value."""

from __future__ import annotations

import libcst as cst

from fixer.python import arrays, conditions, constructors, expressions, functions, launches, numbers, texts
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
    OtherKernel,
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
_ONLY_READS = ("builtins.print", "builtins.len")
_ASKS_TYPE = ("builtins.type", "builtins.hasattr", "cupy.get_array_module", "numba.cuda.is_cuda_array")
_REAL_FUNCTIONS = {f"math.{name}" for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "radians")}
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
        case OtherKernel():
            return functions.give_up(reader, given, is_kernel=True)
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
    if name == "add_argument" and (dtype := dtype_named(given.get(None, "type"))) in ("int64", "float64"):
        flags = [string_of(each) or "" for each in given.values]
        if flags and given.named.keys() <= {"type", "default", "help", "required", "metavar"}:
            flag = next((each for each in flags if each.startswith("--")), flags[0])
            # An option keeps its default as it is written, whatever its type.
            is_real = isinstance(given.get(None, "default") or Real(), Real)
            value = reader.input(_COMMAND_LINE) if dtype == "int64" else Real() if is_real else Value()
            parser.entries[flag.lstrip("-").replace("-", "_")] = value
    return parser if name == "parse_args" else Value()


def _library_function(reader: Reader, callee: Imported, given: Call) -> Value | None:
    name = callee.name
    if name in _EXITS:
        return expressions.EXIT
    if name == "argparse.ArgumentParser":
        return Method(Table({}, is_namespace=True), "#parser")
    if name == "builtins.dict" and not given.values and given.is_complete:
        return Table(given.named)
    if name == "builtins.super":
        return functions.inherited(reader)
    if name == "builtins.isinstance" and len(given.values) == 2:
        return conditions.is_instance(reader, *given.values)
    if name in _ASKS_TYPE and isinstance(array := given.get(0), Array):
        reader.forget(array)
    if (
        given.is_complete
        and given.values
        and (value := _numeric(reader, callee, given) or _of_items(reader, name, given))
    ):
        return value
    if given.is_complete and (value := constructors.function(reader, name, given)):
        return value
    value = launches.function(reader, name, given) or texts.function(name, given)
    return value or (Value() if name in _ONLY_READS else None)


def _numeric(reader: Reader, callee: Imported, given: Call) -> Value | None:
    name, first = callee.name, given.values[0]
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
    if name in _REAL_FUNCTIONS:
        return Real()
    if len(given.values) == 2 and isinstance(first, Number) and isinstance(second := given.values[1], Number):
        if name == "builtins.divmod":
            return Items([numbers.unmarked(numbers.binary(first, symbol, second)) for symbol in "/%"])
        return numbers.extreme(name[-3:], first, second) if name in ("builtins.min", "builtins.max") else None
    if name == "builtins.len" and isinstance(first, Array) and first.shape:
        return numbers.unmarked(first.shape[0])
    if name in ("numpy.dtype", "cupy.dtype"):
        dtype = dtype_named(first)
        return first if isinstance(first, Imported) else Imported(f"numpy.{dtype}") if dtype else None
    if name.startswith(("numpy.", "cupy.")) and (dtype := dtype_named(callee)):
        if isinstance(first, (Array, Items)):
            return constructors.converted(reader, given.node, first, dtype)
        whole = numbers.rounded(plain, up=False) if isinstance(plain, Real) else plain
        named = given.node.func.attr if isinstance(given.node.func, cst.Attribute) else given.node.func
        return Scalar(dtype, reader.number(whole) if "int" in dtype else None, reader.place(named))
    return None


def _of_items(reader: Reader, name: str, given: Call) -> Value | None:
    """Functions of tuples and lists whose items are known."""
    lists = [items for each in given.values if (items := items_of(each)) is not None]
    if len(lists) < len(given.values):
        return None
    if name == "builtins.zip":
        return Items([Items(list(row)) for row in zip(*lists, strict=False)], is_list=True)
    if len(lists) > 1 or given.named:
        return None
    [items] = lists
    if name == "builtins.len":
        return numbers.literal(len(items))
    if name in ("builtins.tuple", "builtins.list"):
        return Items(items, is_list=name.endswith("list"))
    if name in ("builtins.all", "builtins.any"):
        return conditions.quantified(name[-3:], given.values[0])
    factors = [each for each in items if isinstance(each, Number)]
    if name in ("math.prod", "numpy.prod") and len(factors) == len(items):
        product = numbers.unmarked(numbers.product(factors))
        return product if name == "math.prod" else reader.untyped(product)
    return None
