"""Repairs for a release function that is right in itself, but was paired with the wrong memory."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.memory import lifetimes, mentions
from fixer.memory.cuda_api import RELEASERS
from fixer.memory.events import Frame, Release, Run, Store
from fixer.memory.state import pointers_in
from fixer.memory.values import Region
from fixer.repair import classes, releases
from fixer.repair.checks import checked
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import Spot, is_macro_use, spot_in
from fixer.syntax.view import Span

_LEAVING = (nodes.Throw, nodes.Return, nodes.Jump, nodes.Call)


def pair_again(run: Run, release: Release, region: Region, right: str, patch: Patch) -> bool:
    """False if the release itself is what has to change."""
    frames = [frame for frame, _ in release.site.chain()]
    wrappers = frames[: len(list(lifetimes.as_passed(release)))]
    if isinstance(wrappers[-1].call, nodes.IndirectCall) and not wrappers[-1].function.is_lambda:
        return _register_other(run, release, wrappers[-1].function, region, right, patch)
    return any(_override(each, region, right, patch) for each in wrappers[:-1])


def _register_other(run: Run, release: Release, callback: Function, region: Region, right: str, patch: Patch) -> bool:
    """A loop over a list of callbacks is not followed for each entry, so the registrations say who needs one."""
    refusal = NoFix(f"other memory may need `{callback.name}` as it is; register a function that calls `{right}`")
    found = {
        name: spot_in(frame, statement)
        for event in (release, *(each for _, each in lifetimes.homes_of(region)))
        for frame, statement in event.site.chain()
        if isinstance(statement, (nodes.Evaluate, nodes.Declare, nodes.Return))
        for name in nodes.walk(statement)
        if isinstance(name, nodes.FunctionName) and name.function.definition is callback.definition
    }
    uses = {each.at.around for _, each in mentions.calls_of(patch.model, callback)}
    if len(found) != 1:
        # Outside a loop, each call of it is followed, and can be judged as that of any wrapper.
        if len(uses) == 1 and not release.site.loops:
            return False
        raise refusal
    [(name, spot)] = found.items()
    values = [each.value for each in run.of(Store) if releases.runs_under(each, spot)]
    values += [each.operand.value for each in run.of(Release) if releases.runs_under(each, spot)]
    held = {each.region for value in values for each in pointers_in(value) if each.region.allocation}
    if not all(right in (lifetimes.releasers(each, run.settings) or ()) for each in held):
        raise refusal
    others = [each for each in _releasing_alike(patch, callback, right) if _is_visible(each, name, spot)]
    if len(others) == 1:
        patch.title = f"Register `{others[0].name}` instead"
        patch.replace(name.at, releases.renamed(source(name.at), callback.name, others[0].name))
        return True
    if uses - {name.at.around}:
        raise refusal
    return False


def _releasing_alike(patch: Patch, callback: Function, right: str) -> list[Function]:
    """The functions of the callback's type and scope that only release their parameter, with the right call."""

    def kind(function: Function) -> tuple[object, ...]:
        types = (each.key for each in (function.return_type, *function.parameter_types))
        return function.record, function.declaration.namespace, *types

    found = {}
    for function, body in mentions.bodies_naming(patch.model, right.removesuffix("[]")):
        calls = [each for each in nodes.walk(body.block) if lifetimes.released_operand(each)]
        if len(calls) != 1 or kind(function) != kind(callback) or not releases.only_releases(body.block, depth=1):
            continue
        [call], operand = calls, lifetimes.released_operand(calls[0])
        api = "delete" + "[]" * call.is_array if isinstance(call, nodes.Delete) else getattr(call, "name", "")
        if api == right and operand is not None and nodes.variable_of(operand) in body.parameters:
            found[function.name] = function
    return list(found.values())


def _is_visible(function: Function, use: nodes.Expr, spot: Spot) -> bool:
    files = spot.body.scope.inclusion.unit.files
    return any(
        each.at.start < use.at.start if each.view is use.at.view else each.view.file.path in files
        for each in function.declarations
    )


def _override(frame: Frame, region: Region, right: str, patch: Patch) -> bool:
    """A class replaces its base's allocating function, and inherits the releasing one."""
    inherited, base = frame.function, frame.function.record
    if base is None or region.allocation is None:
        return False
    for maker, statement in region.allocation.site.chain():
        derived = maker.function.record
        if derived is None or derived is base or not derived.derives_from(base):
            continue
        if not base.declared(maker.function.name) or derived.declared(inherited.name):
            continue
        declared = inherited.declaration
        is_plain = releases.only_releases(frame.body.block, depth=1)
        if not is_plain or declared.body is None or inherited.return_type.key != "void":
            raise NoFix(f"`{derived.name}` inherits `{inherited.name}`; give it one that calls `{right}`")
        head = source(Span(declared.view, classes.written_member(declared).start, declared.body.start_byte))
        bound = (name for name in base.scope.bindings if re.search(rf"\b{name}\b", head))
        operands = filter(None, map(lifetimes.released_operand, nodes.walk(frame.body.block)))
        given = [nodes.variable_of(each) for each in operands]
        is_bound_alike = all(derived.scope.bindings.get(each) == base.scope.bindings[each] for each in bound)
        is_alone = len(base.declared(inherited.name)) == 1 and maker.function.declaration.access == declared.access
        if not (is_bound_alike and is_alone) or len(given) != 1 or given[0] not in frame.body.parameters:
            raise NoFix(f"`{derived.name}` inherits `{inherited.name}`; give it one that calls `{right}`")
        if declared.is_virtual:
            head = re.sub(r"\b(?:virtual\s+|\s*override\b)", "", head) + " override"
        assert given[0] is not None
        code = _release_beside(patch, spot_in(maker, statement), right, given[0].name)
        patch.title = f"Give `{derived.name}` its own `{inherited.name}`"
        classes.add_member(patch, maker.function.declaration, f"{head} {{ {code} }}", ahead=False)
        return True
    return False


def _release_beside(patch: Patch, made: Spot, api: str, pointer: str) -> str:
    """Destructors call it, so it is checked only by a macro that can neither throw nor return."""
    call = releases.release_call(api, pointer)
    leaves = any(isinstance(each, _LEAVING) for each in nodes.walk(made.statement))
    return (
        checked(patch, made, call) if api in RELEASERS and is_macro_use(made.statement) and not leaves else f"{call};"
    )
