"""Follows a script's statements."""

from __future__ import annotations

import re
from functools import partial

import libcst as cst
from libcst.helpers import get_full_name_for_node

from fixer.python import arrays, conditions, expressions, flow, numbers
from fixer.python.dtypes import dtype_named
from fixer.python.parsing import statements_of
from fixer.python.reader import Reader
from fixer.python.rendering import code
from fixer.python.values import (
    Array,
    Function,
    Imported,
    Items,
    NumbaKernel,
    Number,
    Real,
    Scope,
    Table,
    Value,
    items_of,
)

BASE = "#base"
# A method under an unknown decorator. A call of it may change its instance.
WRAPPED = Value()
_SPECIAL_FIELD = r"(?i)ClassVar|InitVar|kw_only|\binit\b"
_NEUTRAL_DECORATORS = ("staticmethod", "cache", "lru_cache", "memoize", "no_grad", "inference_mode")


def run(reader: Reader, body: cst.BaseSuite | cst.Module) -> flow.Ending:
    for statement in statements_of(body):
        reader.steps += 1
        reader.statement = statement
        if ending := _execute(reader, statement):
            return ending
    return None


def _execute(reader: Reader, node: cst.CSTNode) -> flow.Ending:
    evaluate = partial(expressions.evaluate, reader)
    match node:
        case cst.Assign():
            value = evaluate(node.value)
            for each in node.targets:
                assign(reader, each.target, value)
        case cst.AnnAssign(value=cst.BaseExpression() as given):
            assign(reader, node.target, evaluate(given))
        case cst.AugAssign():
            old, kind = evaluate(node.target), getattr(cst, type(node.operator).__name__.removesuffix("Assign"))
            other = evaluate(node.value)
            new = old if isinstance(old, Array) else expressions.operate(reader, node.value, old, kind, other)
            if isinstance(old, Array):
                arrays.store(old, other)
            reader.lose(old)
            assign(reader, node.target, numbers.unmarked(new) if isinstance(new, Number) else new)
        case cst.Expr():
            value = evaluate(node.value)
            return value if value is expressions.EXIT else None
        case cst.Return():
            return Value() if node.value is None else evaluate(node.value)
        case cst.Raise() | cst.Break() | cst.Continue():
            return Value()
        case cst.Assert():
            reader.emit(code("if (!", numbers.grouped(conditions.truth(reader, node.test)), ") ", flow.ABANDON))
        case cst.Import() | cst.ImportFrom():
            _import(reader, node)
        case cst.FunctionDef():
            _define(reader, node)
        case cst.ClassDef():
            _define_class(reader, node)
        case cst.If():
            rest = node.orelse
            second = partial(_execute, reader, rest) if isinstance(rest, cst.If) else _arm(reader, rest)
            return flow.branch(reader, conditions.truth(reader, node.test), _arm(reader, node), second)
        case cst.For() | cst.While():
            return flow.loop(reader, node)
        case cst.With():
            return _with(reader, node)
        case cst.Try() | cst.TryStar():
            ending = run(reader, node.body) or _arm(reader, node.orelse)()
            flow.perhaps(reader, [each.body for each in node.handlers])
            return _arm(reader, node.finalbody)() or ending
        case cst.Match():
            for inner in reader.script.inside(node):
                if isinstance(inner, (cst.MatchAs, cst.MatchStar)) and inner.name:
                    assign(reader, inner.name, Value())
            flow.perhaps(reader, [each.body for each in node.cases])
    return None


def _arm(reader: Reader, holder: cst.If | cst.Else | cst.Finally | None) -> flow.Arm:
    return lambda: None if holder is None else run(reader, holder.body)


def assign(reader: Reader, target: cst.BaseExpression, value: Value) -> None:
    if isinstance(target, cst.Name):
        reader.bind(reader.scope, target.value, value)
    elif isinstance(target, (cst.Tuple, cst.List)):
        items = items_of(value)
        if items is None or len(items) != len(target.elements):
            reader.lose(value)
            items = [Value() for _ in target.elements]
        for element, item in zip(target.elements, items, strict=True):
            assign(reader, element.value, Value() if isinstance(element, cst.StarredElement) else item)
    elif isinstance(target, (cst.Attribute, cst.Subscript)):
        holder = expressions.evaluate(reader, target.value)
        if isinstance(target, cst.Attribute) and isinstance(holder, Scope):
            reader.bind(holder, target.attr.value, value)
            return
        if isinstance(target, cst.Attribute) and isinstance(holder, Array):
            reader.forget(holder)
        elif isinstance(holder, Array):
            expressions.evaluate(reader, target)
            arrays.store(holder, value)
        elif isinstance(holder, (Items, Table)):
            reader.escape(holder)
        reader.escape(value)


def _import(reader: Reader, node: cst.Import | cst.ImportFrom) -> None:
    package = ""
    if isinstance(node, cst.ImportFrom):
        package = "." * len(node.relative) + f"{node.module and get_full_name_for_node(node.module)}."
    if isinstance(node.names, cst.ImportStar):
        # It may replace the script's defaults.
        for value in list(reader.store.values()):
            if isinstance(value, (Number, Real, Items)) or dtype_named(value):
                reader.forget(value)
        return
    for each in node.names:
        name = each.evaluated_name if each.asname or package else each.evaluated_name.partition(".")[0]
        reader.bind(reader.scope, each.evaluated_alias or name, Imported(package + name))


def _decorators(reader: Reader, node: cst.FunctionDef | cst.ClassDef) -> list[str]:
    callees = (
        each.decorator.func if isinstance(each.decorator, cst.Call) else each.decorator for each in node.decorators
    )
    return [getattr(expressions.evaluate(reader, each), "name", "") for each in callees]


def _define(reader: Reader, node: cst.FunctionDef) -> None:
    scope = reader.scope
    function = Function(node, scope.parent if scope.is_class and scope.parent else scope)
    names = _decorators(reader, node)
    value: Value = function
    if names == ["numba.cuda.jit"]:
        value = NumbaKernel(function)
    else:
        is_method = scope.is_class and not {"builtins.staticmethod", "builtins.classmethod"} & set(names)
        reader.functions[node] = Function(node, function.scope, scope if is_method else None)
        if names == ["builtins.property"]:
            value = Function(node, function.scope, scope, is_property=True)
        elif any(name.rpartition(".")[2] not in _NEUTRAL_DECORATORS for name in names):
            value = WRAPPED if is_method else Value()
        elif is_method:
            value = reader.functions[node]
    reader.bind(scope, node.name.value, value)


def _define_class(reader: Reader, node: cst.ClassDef) -> None:
    outer, class_ = reader.scope, Scope(reader.scope, is_class=True)
    base = expressions.evaluate(reader, node.bases[0].value) if node.bases else Value()
    reader.bind(class_, BASE, base)
    decorators = _decorators(reader, node)
    is_dataclass = decorators == ["dataclasses.dataclass"]
    class_.fields = base.fields if isinstance(base, Scope) else []
    is_followed = not decorators
    if is_dataclass or getattr(base, "name", "") == "typing.NamedTuple":
        declared = [each for each in statements_of(node.body) if isinstance(each, cst.AnnAssign)]
        class_.fields = list(dict.fromkeys([*class_.fields, *flow.stored_names(declared)]))
        # These change which argument goes to which field.
        is_followed = not any(re.search(_SPECIAL_FIELD, reader.script.text(each)) for each in declared)
        is_followed &= not is_dataclass or not node.bases or (len(node.bases) == 1 and isinstance(base, Scope))
    reader.enter(class_)
    run(reader, node.body)
    reader.enter(outer)
    reader.bind(outer, node.name.value, class_ if is_followed else Value())


def _with(reader: Reader, node: cst.With) -> flow.Ending:
    expected = reader.expects_failure
    for item in node.items:
        value = expressions.evaluate(reader, item.item)
        reader.expects_failure |= "raises" in reader.script.text(item.item).lower()
        if isinstance(value, Scope):
            # Its `__enter__` is not followed.
            reader.escape(value)
        if item.asname is not None:
            assign(reader, item.asname.name, value)
    ending = run(reader, node.body)
    is_caught, reader.expects_failure = reader.expects_failure and not expected, expected
    return None if is_caught else ending
