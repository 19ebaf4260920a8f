"""Follows the calls of a script's own functions, each with the values of its caller."""

from __future__ import annotations

import re
from collections import Counter

import libcst as cst
from msgspec.structs import replace

from fixer.python import expressions, flow, numbers, statements
from fixer.python.reader import MAX_STEPS, Reader
from fixer.python.rendering import Code
from fixer.python.strings import Text
from fixer.python.values import Array, Call, Function, Inherited, Items, Real, Scope, Source, Table, Value, items_of
from fixer.source.file import Range

MAX_CALL_DEPTH = 8
_OTHER_KERNEL = "the array also goes to a kernel that could not be read; check the type that it needs"


def read_script(reader: Reader) -> None:
    """The module, then with unknown arguments each function that it does not call."""
    with reader.inside(Code()):
        statements.run(reader, reader.script.tree)
        stored = Counter(flow.stored_names(reader.script.nodes()))
        _forget_variables(reader, stored, list(reader.store))
        while function := next((each for node, each in reader.functions.items() if node not in reader.callers), None):
            store = dict(reader.store)
            with reader.inside(Code(f"if ({numbers.UNKNOWN_CALL})"), is_optional=True):
                _call_from_outside(reader, function, stored)
            reader.enter(reader.module, {**reader.store, **store})
    _share_templates(reader)


def _forget_variables(reader: Reader, stored: Counter[str], keys: list[tuple[Scope, str]]) -> None:
    """A call from outside may come at any time, so only what is assigned once is known."""
    for scope, name in keys:
        if stored[name] > 1:
            reader.lose(reader.store[scope, name])
            reader.bind(scope, name, Value())


def _share_templates(reader: Reader) -> None:
    """A parameter added to a kernel shows in every source that is made from the same literal."""
    first: dict[Range, Source] = {}
    for source in reader.sources.values():
        if isinstance(text := source.content, Text):
            for body in {text.chars[each.start()].quoting.body for each in re.finditer("__global__", text.value)}:
                if first.setdefault(body, source) is not source:
                    first[body].is_shared = source.is_shared = True


def _call_from_outside(reader: Reader, function: Function, stored: Counter[str]) -> None:
    reader.callers.setdefault(function.node, set())
    unknown = Call(cst.Call(function.node.name), [], [], {}, {}, is_complete=False)
    if isinstance(owner := function.receiver, Scope):
        instance = Scope(owner) if function.node.name.value == "__init__" else construct(reader, owner, unknown)
        _forget_variables(reader, stored, [key for key in reader.store if key[0] is instance])
        function = Function(function.node, function.scope, instance)
    # Any caller may leave a default as it is, and a float has a type that a kernel can get wrong.
    parameters = function.node.params
    reals: dict[str, Value] = {
        each.name.value: Real()
        for each in (*parameters.params, *parameters.kwonly_params)
        if isinstance(each.default, cst.Float)
    }
    reader.escape(invoke(reader, function, replace(unknown, named=reals)))


def construct(reader: Reader, class_: Scope, call: Call) -> Scope:
    instance = Scope(class_)
    initialiser = expressions.attribute(reader, instance, "__init__")
    if isinstance(initialiser, Function):
        invoke(reader, initialiser, call)
    elif class_.fields:
        given = call.named | dict(zip(class_.fields, call.values, strict=False))
        for name in class_.fields:
            default = expressions.attribute(reader, class_, name) if call.is_complete else None
            reader.bind(instance, name, given.get(name) or default or Value())
        if isinstance(finisher := expressions.attribute(reader, instance, "__post_init__"), Function):
            invoke(reader, finisher, Call(call.node, [], [], {}, {}))
    else:
        give_up(reader, call)
    return instance


def inherited(reader: Reader) -> Value:
    method = reader.functions.get(reader.stack[-1]) if reader.stack else None
    if method is not None and isinstance(method.receiver, Scope):
        for own in method.node.params.params[:1]:
            if isinstance(instance := reader.lookup(own.name.value), Scope):
                return Inherited(instance, reader.store.get((method.receiver, statements.BASE)) or Value())
    return Value()


def give_up(reader: Reader, call: Call, is_kernel: bool = False) -> Value:
    is_kernel = is_kernel or ("block" in call.named and "args" not in call.named)
    for array in call.values if is_kernel else items_of(call.get(2, "args")) or ():
        if isinstance(array, Array):
            array.doubt(_OTHER_KERNEL)
    for each in (*call.values, *call.named.values()):
        reader.escape(each)
    return Value()


def invoke(reader: Reader, function: Function, call: Call) -> Value:
    node = function.node
    if node in reader.stack or len(reader.stack) >= MAX_CALL_DEPTH or reader.steps > MAX_STEPS:
        reader.escape(function.receiver or Value())
        return give_up(reader, call)
    reader.callers.setdefault(node, set()).add(call.node.func)
    outer, statement, scope = reader.scope, reader.statement, Scope(function.scope)
    parameters = node.params
    positional = [*parameters.posonly_params, *parameters.params]
    given = [function.receiver, *call.values] if function.receiver else call.values
    values = call.named | {each.name.value: value for each, value in zip(positional, given, strict=False)}
    reader.enter(function.scope)
    for each in (*positional, *parameters.kwonly_params):
        value = values.pop(each.name.value, None)
        if value is None and each.default is not None and call.is_complete:
            value = expressions.evaluate(reader, each.default)
        reader.bind(scope, each.name.value, value or Value())
    if isinstance(parameters.star_arg, cst.Param):
        reader.bind(
            scope, parameters.star_arg.name.value, Items(given[len(positional) :] if call.is_complete else None)
        )
    if parameters.star_kwarg is not None:
        reader.bind(scope, parameters.star_kwarg.name.value, Table(values))
    reader.enter(scope)
    reader.stack.append(node)
    result = statements.run(reader, node.body)
    reader.stack.pop()
    reader.enter(outer)
    reader.statement = statement
    if result is not None and _has_other_results(reader, node):
        reader.lose(result)
        return Value()
    return result or Value()


def _has_other_results(reader: Reader, function: cst.FunctionDef) -> bool:
    """A generator's, or those of returns whose conditions are not followed."""
    inside = reader.script.inside
    unfollowed = (each for each in inside(function) if isinstance(each, (cst.For, cst.While, cst.Match)))
    return any(isinstance(each, cst.Yield) for each in inside(function)) or any(
        isinstance(each, cst.Return) for statement in unfollowed for each in inside(statement)
    )
