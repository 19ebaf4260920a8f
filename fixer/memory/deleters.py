"""Tries a smart pointer's own deleter on the memory that it adopts, to see which call will release that."""

from __future__ import annotations

from itertools import takewhile

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Storage
from fixer.ir.types import Type
from fixer.memory import evaluation, invocation, variables
from fixer.memory.cuda_api import RELEASERS
from fixer.memory.events import Event, Frame, Release
from fixer.memory.lifetimes import Deletion
from fixer.memory.machine import Machine
from fixer.memory.values import UNKNOWN, Code, Value


def note(m: Machine, type_: Type, held: Value, arguments: list[Expr], adoption: Expr) -> str:
    """The name of that call, if it is certain."""
    if m.on_device or m.trial is not None or not m.state.targets(held):
        return ""
    given = arguments[1] if len(arguments) > 1 else None
    named = given.operand if isinstance(given, nodes.Address) else given
    if isinstance(named, nodes.ExternalName):
        api = named.name.removeprefix("std::").removeprefix("::")
        if api in RELEASERS or api == "free":
            m.emit(Deletion(m.site(), named, m.state.copy(), api, m.operand(arguments[0], held), adoption))
            return api
        return ""
    deleter = given.type if given else type_.arguments[1] if len(type_.arguments) > 1 else None
    if not isinstance(deleter, Type):
        return "delete"
    events: list[Event] = []
    outer, m.state, m.trial = m.state, m.state.copy(), events
    _call(m, deleter, named, held, arguments[0], adoption)
    m.state, m.trial = outer, None
    api = ""
    for each in events:
        if type(each) is not Release or each.operand.targets != outer.targets(held):
            continue
        # Under a test that is still open, the deleter may be telling the kinds of memory apart.
        if all(map(outer.decide, each.site.facts)) and not _uses_globals(each, m.frame):
            m.emit(Deletion(each.site, each.expression, each.state, each.api, each.operand, adoption))
            api = each.api
    return "" if api == "delete" else api


def _uses_globals(release: Release, adopter: Frame) -> bool:
    """They may have changed by the time that the deleter runs."""
    frames = takewhile(lambda each: each is not adopter, (frame for frame, _ in release.site.chain()))
    tests = (each.condition for frame in frames for each in nodes.walk(frame.body.block) if isinstance(each, nodes.If))
    names = (each for test in tests for each in nodes.walk(test) if isinstance(each, nodes.Name))
    return any(each.variable.storage in (Storage.GLOBAL, Storage.STATIC) and not each.type.const for each in names)


def _call(m: Machine, deleter: Type, given: Expr | None, held: Value, pointer: Expr, adoption: Expr) -> None:
    """A deleter with state may decide otherwise by the time that it runs, so it is not followed."""
    if deleter.record is not None:
        methods = deleter.record.methods("operator()")
        if len(methods) == 1 and not deleter.record.fields:
            invocation.invoke(m, methods[0], variables.new_place(m, deleter), [held], adoption, [pointer])
    elif isinstance(given, (nodes.Lambda, nodes.FunctionName, nodes.Name)):
        code = evaluation.value(m, given)
        if isinstance(code, Code) and (not code.function.is_lambda or code.taken.at.text.startswith("[]")):
            invocation.invoke(m, code.function, UNKNOWN, [held], adoption, [pointer])
