"""Makes a smart pointer's deleter call the matching release."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.functions import Body
from fixer.ir.nodes import Expr, Variable
from fixer.ir.types import Type
from fixer.memory.events import Release, Run
from fixer.memory.lifetimes import Deletion
from fixer.memory.values import Region
from fixer.repair.patch import NoFix, Patch, exact
from fixer.repair.spots import spot_of
from fixer.repair.type_spelling import spell_type
from fixer.rewrite.templates import render
from fixer.source.file import Range
from fixer.syntax.view import Span

from .repair import needs, rewrite

_PLAIN_FUNCTIONS = ("free", "cudaFree", "cudaFreeHost")


def plan(run: Run, deletion: Deletion, region: Region, right: str, patch: Patch) -> None:
    if not right:
        raise NoFix("this memory must not be released; keep it in a plain pointer")
    calls = [each for each in (*run.of(Deletion), *run.of(Release)) if each.expression.at == deletion.expression.at]
    if deletion.expression.at.written is None or not all(needs(run, each, right) for each in calls):
        _replace_deleter(run, deletion, right, patch)
        return
    patch.title = f"Let the deleter call `{right}`"
    if isinstance(deletion.expression, nodes.ExternalName):
        _rename(deletion, right, patch)
        return
    frame = deletion.site.frame
    if frame.call is not deletion.adoption:
        raise NoFix(f"the deleter releases through another function; make it call `{right}`")
    is_own = frame.function.is_lambda and deletion.adoption.at.holds(deletion.expression.at)
    are_known = all(each.operand.region and each.operand.region.allocation for each in calls)
    if not (are_known and (is_own or (run.from_main and run.is_complete))):
        patch.doubt = "code that was not followed may use this deleter for other memory"
    # A deleter runs inside a destructor, where a check must not throw.
    rewrite(patch, spot_of(deletion.site), deletion, region, right, may_check=False)


def _replace_deleter(run: Run, deletion: Deletion, right: str, patch: Patch) -> None:
    """The deleter suits other memory. That of a `shared_ptr` is no part of its type, so this one can get another.

    A `unique_ptr` gets another type, where that is its own affair.
    """
    adoption = deletion.adoption
    given = adoption.arguments[1:] if isinstance(adoption, (nodes.Construct, nodes.ExternalCall)) else []
    pointer = getattr(adoption, "receiver", adoption)
    alike = (each for each in run.of(Deletion) if each.adoption.at == adoption.at)
    refusal = NoFix(f"other memory needs this deleter as it is; give this pointer one that calls `{right}`")
    if right not in _PLAIN_FUNCTIONS or not all(needs(run, each, right) for each in alike):
        raise refusal
    patch.title = f"Let the smart pointer call `{right}`"
    if pointer.type.family == "shared_ptr" and given:
        patch.replace(given[0].at, right)
        return
    body = next(frame.body for frame, statement in deletion.site.chain() if statement.at.holds(adoption.at))
    variable = _private_holder(body, adoption)
    if variable is None or variable.type.target is None or given or not isinstance(adoption, nodes.Construct):
        raise refusal
    written = Span(variable.at.view, variable.declaration.start, variable.at.start)
    element = spell_type(variable.type.target, body.scope) + "[]" * ("[]" in variable.type.key)
    patch.replace(written, f"{'const ' * variable.type.const}std::unique_ptr<{element}, decltype(&{right})> ")
    patch.suffix(adoption.arguments[0].at, f", {right}")


def _private_holder(body: Body, adoption: Expr) -> Variable | None:
    """The local that the smart pointer is, if it is declared alone and no other code depends on its type."""
    variable = next((each for each in body.variables if each.initializer is adoption), None)
    if variable is None or sum(each.declaration == variable.declaration for each in body.variables) > 1:
        return None
    calls = [each for each in nodes.walk(body.block) if isinstance(each, nodes.ExternalCall) and each.name == "get"]
    is_direct = "=" not in variable.declaration.text[: adoption.at.start - variable.declaration.start]
    return variable if is_direct and {each.receiver for each in calls}.issuperset(variable.uses) else None


def _rename(deletion: Deletion, right: str, patch: Patch) -> None:
    """`unique_ptr` has the function's type in its own, and `free` returns nothing where CUDA's calls give a status."""
    statement, name = deletion.site.statement, deletion.expression.at
    variables = statement.variables if isinstance(statement, nodes.Declare) else []
    receivers = {getattr(each, "receiver", None) for each in nodes.walk(deletion.site.frame.body.block)}
    is_private = len(variables) == 1 and receivers.issuperset(variables[0].uses)
    typed = statement.at.text.find(f"decltype(&{name.text})")
    pointer = getattr(deletion.adoption, "receiver", deletion.adoption)
    keeps_type = pointer.type.family == "shared_ptr" or "free" not in (deletion.api, right)
    if not {deletion.api, right}.issubset(_PLAIN_FUNCTIONS) or not (keeps_type or (is_private and typed >= 0)):
        raise NoFix(f"the smart pointer's type must name a deleter that calls `{right}`")
    patch.replace(name, right)
    if typed >= 0:
        start = statement.at.start + typed + len("decltype(&")
        patch.replace(Span(name.view, start, start + len(name.text)), right)


def give_deleter(release: Release, pointer: Expr, right: str, patch: Patch) -> None:
    patch.title = f"Let the smart pointer call `{right}`"
    type_ = (getattr(pointer, "receiver", None) or pointer).type
    if type_.family == "shared_ptr":
        patch.suffix(release.operand.expression.at, f", {right}")
        return
    body = release.site.frame.body
    variable = next((each for each in body.variables if each.initializer is pointer), None)
    methods = (each.receiver for each in nodes.walk(body.block) if isinstance(each, nodes.ExternalCall))
    if variable is not None and set(methods).issuperset(variable.uses):
        declared = exact(variable.declaration)
        closing = patch.file(declared.path).text.rfind(">", declared.start, exact(variable.at).start)
        if closing >= 0:
            patch.suffix(release.operand.expression.at, f", {right}")
            patch.prefix(Range(declared.path, closing, closing), f", decltype(&{right})")
            return
    _retype_everywhere(body, type_, right, patch)


def _retype_everywhere(body: Body, type_: Type, right: str, patch: Patch) -> None:
    """For a member or a result, where one file spells the type and none of its objects holds memory from `new`."""
    refusal = NoFix(f"the smart pointer's type must name a deleter that calls `{right}`")
    if type_.target is None or right not in _PLAIN_FUNCTIONS:
        raise refusal
    bound = (name for name, each in body.scope.bindings.items() if getattr(each, "key", "") == type_.target.key)
    element = "|".join(map(re.escape, {type_.target.key, *bound}))
    spelled = re.compile(rf"\bunique_ptr\s*<\s*(?:{element})\s*(?:\[\s*\])?\s*(?=>)")
    from_heap = re.compile(rf"\b(?:new\s+|make_unique\w*\s*<\s*)(?:{element})\b")
    scans = {path: each.scan.code for path, each in patch.model.program.inclusions.items()}
    users = [path for path, code in scans.items() if spelled.search(code)]
    if len(users) != 1 or any(from_heap.search(code) for code in scans.values()):
        raise refusal
    [path] = users
    name = patch.fresh(body, right[0].upper() + right[1:] + "Deleter")
    deleter = render(__file__, "deleter", name=name, release=right).strip()
    if not path.endswith((".cu", ".cuh")):
        patch.need_include(path, "<cuda_runtime.h>")
    patch.add_lines(path, patch.after_includes(path), "\n" + deleter, shared=True)
    for each in spelled.finditer(scans[path]):
        patch.prefix(Range(path, each.end(), each.end()), f", {name}")
