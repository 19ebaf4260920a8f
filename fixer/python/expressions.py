"""The values of a script's expressions."""

from __future__ import annotations

import libcst as cst
from msgspec.structs import replace

from fixer.python import arrays, calls, conditions, functions, numbers, statements, texts
from fixer.python.dtypes import dtype_named
from fixer.python.reader import MAX_STEPS, MAX_UNROLLED, Reader
from fixer.python.rendering import Role
from fixer.python.values import (
    Argument,
    Array,
    Call,
    Config,
    Dtype,
    FileName,
    Function,
    Imported,
    Inherited,
    Items,
    Method,
    Nothing,
    NumbaKernel,
    Number,
    Real,
    Scalar,
    Scope,
    String,
    Table,
    Value,
    items_of,
    string_of,
    unless_scalar,
)

EXIT = Value()
_MAX_ITEMS = 10_000
_COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)


def evaluate(reader: Reader, node: cst.BaseExpression) -> Value:
    value = _evaluate(reader, node)
    if isinstance(value, Array) and value.making and isinstance(node, (cst.Name, cst.Attribute)):
        # Any code may read an attribute.
        value.making.mentions += 1 if isinstance(node, cst.Name) else 2
    if isinstance(value, Number):
        return replace(value, code=value.code.marked(reader.script.bare(node), Role.EXPRESSION, reader.vocabulary))
    return value


def _evaluate(reader: Reader, node: cst.BaseExpression) -> Value:
    match node:
        case cst.Name(value="True" | "False"):
            return numbers.truth(node.value == "True")
        case cst.Name(value="None"):
            return Nothing()
        case cst.Name(value="__file__"):
            return FileName(reader.script.file.path)
        case cst.Name():
            return reader.lookup(node.value)
        case cst.Integer():
            return numbers.literal(node.evaluated_value)
        case cst.Float():
            is_whole = node.evaluated_value.is_integer()
            return Real(rounded=numbers.literal(int(node.evaluated_value)) if is_whole else None)
        case cst.SimpleString() | cst.ConcatenatedString() | cst.FormattedString():
            return String(texts.literal(reader, node))
        case cst.Attribute():
            value = attribute(reader, evaluate(reader, node.value), node.attr.value)
            if isinstance(value, Function) and value.is_property and value.receiver:
                return functions.invoke(reader, value, Call(cst.Call(node), [], [], {}, {}))
            return value
        case cst.Call():
            return calls.call(reader, node)
        case cst.Tuple() | cst.List():
            return _display(reader, node)
        case cst.Dict():
            return _table(reader, node)
        case cst.Subscript():
            return _subscript(reader, node)
        case cst.BinaryOperation():
            return operate(reader, node, evaluate(reader, node.left), type(node.operator), evaluate(reader, node.right))
        case cst.BooleanOperation():
            return conditions.logical(reader, node)
        case cst.Comparison():
            return conditions.comparison(reader, node)
        case cst.UnaryOperation(operator=cst.Not()):
            return numbers.inverted(conditions.truth(reader, node.expression))
        case cst.UnaryOperation(operator=cst.Minus()):
            value = evaluate(reader, node.expression)
            if isinstance(value, Number):
                return numbers.negative(value)
            if isinstance(value, Array):
                return arrays.derived(reader, node, value, value.library, value.dtype)
            return Real() if isinstance(value, Real) else Value()
        case cst.IfExp():
            return conditions.choice(reader, node)
        case cst.ListComp() | cst.GeneratorExp() if not node.for_in.ifs and node.for_in.inner_for_in is None:
            if items := items_of(evaluate(reader, node.for_in.iter)):
                return _comprehension(reader, node, items)
        case cst.NamedExpr():
            statements.assign(reader, node.target, evaluate(reader, node.value))
            return evaluate(reader, node.target)
    _follow_parts(reader, node)
    return Value()


def _comprehension(reader: Reader, node: cst.ListComp | cst.GeneratorExp, items: list[Value]) -> Value:
    if len(items) > MAX_UNROLLED or reader.steps > MAX_STEPS:
        _follow_parts(reader, node)
        return Value()
    outer, results = reader.scope, []
    reader.enter(Scope(outer))
    for item in items:
        reader.steps += 1
        statements.assign(reader, node.for_in.target, item)
        results.append(evaluate(reader, node.elt))
    reader.enter(outer)
    return Items(results, is_list=True)


def _follow_parts(reader: Reader, node: cst.BaseExpression) -> None:
    """A lambda or a comprehension may hold a launch, as in `benchmark(lambda: kernel(...))`."""
    outer = reader.scope
    parts = reader.script.inside(node)
    if isinstance(node, (cst.Lambda, *_COMPREHENSIONS)):
        reader.enter(Scope(outer))
        for each in parts:
            if isinstance(each, (cst.Param, cst.CompFor)):
                statements.assign(reader, each.name if isinstance(each, cst.Param) else each.target, Value())
    if isinstance(node, cst.Lambda) and not any(isinstance(each, cst.Param) for each in parts):
        reader.lose(evaluate(reader, node.body))
    else:
        for each in parts:
            is_path = isinstance(each, cst.Name) or (
                isinstance(each, cst.Attribute) and isinstance(each.value, cst.Name)
            )
            if (
                is_path
                and isinstance(each, cst.BaseExpression)
                and not isinstance(value := _evaluate(reader, each), Items)
            ):
                reader.lose(value)
    reader.enter(outer)


def attribute(reader: Reader, holder: Value, name: str) -> Value:
    if isinstance(holder, Dtype) and name != "itemsize":
        if name == "type":
            return holder
        reader.escape(holder)
        return Value()
    if name == "itemsize" and (dtype := dtype_named(holder)):
        return arrays.item_size(dtype)
    if isinstance(holder, Imported):
        full = f"{holder.name}.{name}"
        return Real() if full in ("math.pi", "math.e", "numpy.pi", "numpy.e", "cupy.pi") else Imported(full)
    if isinstance(holder, Scope):
        return _member(reader, holder, name)
    if isinstance(holder, Inherited):
        found = _member(reader, holder.base, name) if isinstance(holder.base, Scope) else None
        return (
            replace(found, receiver=holder.instance) if isinstance(found, Function) else Method(holder.instance, name)
        )
    if isinstance(holder, Array):
        return arrays.attribute(reader, holder, name)
    if isinstance(holder, Method) and isinstance(holder.receiver, Array) and (holder.name, name) == ("data", "ptr"):
        return arrays.address_of(holder.receiver)
    if isinstance(holder, FileName) and name == "parent":
        return texts.folder_of(holder)
    if isinstance(holder, Table) and holder.is_namespace:
        return holder.entries.get(name) or Value()
    return Value() if type(holder) is Value else Method(holder, name)


def _member(reader: Reader, holder: Scope, name: str) -> Value:
    owner: Value | None = holder
    while isinstance(owner, Scope) and (owner, name) not in reader.store:
        owner = reader.store.get((owner, statements.BASE)) if owner.is_class else owner.parent
    value = reader.store[owner, name] if isinstance(owner, Scope) else statements.WRAPPED
    if value is statements.WRAPPED or not isinstance(owner, Scope):
        return Method(holder, name)
    if isinstance(value, Function) and owner.is_class and value.receiver is owner:
        return replace(value, receiver=None if holder.is_class else holder)
    return value


def _display(reader: Reader, node: cst.Tuple | cst.List) -> Value:
    items: list[Value] = []
    is_known = is_plain = True
    for element in node.elements:
        value = evaluate(reader, element.value)
        if isinstance(element, cst.StarredElement):
            is_plain, is_known = False, is_known and items_of(value) is not None
        items += (items_of(value) or []) if isinstance(element, cst.StarredElement) else [value]
    if not is_known:
        reader.lose(Items(items))
        return Value()
    places = [reader.place(each.value) for each in node.elements] if is_plain else []
    return Items(items, places, reader.place(node), reader.vocabulary, isinstance(node, cst.List))


def _table(reader: Reader, node: cst.Dict) -> Value:
    entries = {}
    for element in node.elements:
        key = string_of(evaluate(reader, element.key)) if isinstance(element, cst.DictElement) else None
        entries[key or ""] = evaluate(reader, element.value)
        if key is None:
            reader.lose(entries[""])
    if "" in entries:
        reader.lose(Table(entries))
        return Value()
    return Table(entries)


def _subscript(reader: Reader, node: cst.Subscript) -> Value:
    holder = evaluate(reader, node.value)
    indices = [
        evaluate(reader, each.slice.value) if isinstance(each.slice, cst.Index) else Value() for each in node.slice
    ]
    first, items = indices[0], items_of(holder)
    for index in indices:
        if isinstance(index, Array) and index.making is not None:
            index.making.is_index = True
    if isinstance(holder, NumbaKernel):
        given = [Argument(value, reader.place(each.slice)) for value, each in zip(indices, node.slice, strict=True)]
        grid, block = given[:2] if len(given) > 1 else (None, None)
        return NumbaKernel(holder.function, Config(grid, block, reader.vocabulary))
    if isinstance(holder, Imported) and holder.name == "sys.argv":
        return Imported("sys.argv[]")
    slices = [each.slice for each in node.slice if isinstance(each.slice, cst.Slice)]
    if isinstance(holder, Items) and items and not holder.is_list and slices:
        return _slice_of(reader, holder, slices[0])
    if isinstance(holder, Array):
        bounds = [evaluate(reader, bound) for each in slices for bound in (each.lower, each.upper) if bound]
        return arrays.part_of(reader, holder, bounds) if slices else Value()
    if items and isinstance(first, Number) and first.known is not None and -len(items) <= first.known < len(items):
        return items[first.known]
    if isinstance(holder, Table) and (key := string_of(first)) in holder.entries:
        return holder.entries[key]
    reader.lose(holder)
    return Value()


def _slice_of(reader: Reader, holder: Items, node: cst.Slice) -> Value:
    bounds = [each and evaluate(reader, each) for each in (node.lower, node.upper, node.step)]
    known = [each.known if isinstance(each, Number) else None for each in bounds]
    if holder.items is None or known.count(None) != bounds.count(None) or known[2] == 0:
        reader.lose(holder)
        return Value()
    return Items(holder.items[slice(*known)])


def operate(reader: Reader, node: cst.BaseExpression, left: Value, kind: type, right: Value) -> Value:
    if isinstance(left, (String, FileName)) or isinstance(right, String):
        return texts.operate(left, kind, right)
    if isinstance(left, Array) or isinstance(right, Array):
        return arrays.operate(reader, node, left, kind, right)
    if isinstance(left, Scalar) or isinstance(right, Scalar):
        # NumPy's rules for the result's type have changed between versions, so only its value is kept.
        result = operate(reader, node, unless_scalar(left), kind, unless_scalar(right))
        return reader.untyped(result) if isinstance(result, Number) else Value()
    if kind is cst.Add and (first := items_of(left)) is not None and (second := items_of(right)) is not None:
        if len(first) + len(second) <= _MAX_ITEMS:
            return Items(first + second, is_list=True)
        reader.lose(Items([left, right]))
        return Value()
    if not isinstance(left, (Number, Real)) or not isinstance(right, (Number, Real)):
        reader.lose(Items([left, right]))
        if kind in numbers.SYMBOLS and {type(left), type(right)} <= {Number, Value}:
            return reader.untyped(numbers.binary(reader.number(left), numbers.SYMBOLS[kind], reader.number(right)))
        return Value()
    if isinstance(left, Real) or isinstance(right, Real) or kind is cst.Divide:
        numerator, denominator = (each.rounded if isinstance(each, Real) else each for each in (left, right))
        return Real((numerator, denominator) if kind is cst.Divide and numerator and denominator else None)
    if kind is cst.Power:
        is_small = left.known is not None and right.known is not None and 0 <= right.known < 64
        return numbers.literal((left.known or 0) ** (right.known or 0)) if is_small else Value()
    return numbers.binary(left, numbers.SYMBOLS[kind], right) if kind in numbers.SYMBOLS else Value()
