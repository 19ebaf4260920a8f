"""An allocation made into a copy of the pointer that should receive it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.nodes import Storage, Variable
from fixer.ir.overloads import is_lvalue
from fixer.ir.scope import Found
from fixer.ir.types import Form
from fixer.memory import lifetimes
from fixer.memory.events import Allocate, Copy, Fill, Frame, Leak, Run, Store
from fixer.program.declarations import VariableDeclaration
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import quoted

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    for region, leak in {each.region: each for each in reversed(run.of(Leak))}.items():
        made = region.allocation
        if made is None or lifetimes.releases_of(region):
            continue
        for place, event in lifetimes.homes_of(region):
            variable = place.region.variable
            frame = next((each for each, _ in event.site.chain() if variable in each.places), None)
            fault = _judge_home(leak, made, frame, variable) if frame and variable else None
            if fault is not None:
                yield fault
                break


def _judge_home(leak: Leak, made: Allocate, frame: Frame, variable: Variable) -> Fault | None:
    if variable.storage is Storage.PARAMETER and getattr(frame.call, "name", "") == "for_each" and _is_unused(made):
        return _fault(
            made, variable, "a copy of the element", lambda patch: _planners().bind_parameter(variable, patch)
        )
    if variable.storage is Storage.PARAMETER:
        return _by_value(made, frame, variable)
    if loop := next((each.loop for each in made.site.loops if each.loop.item is variable), None):
        return _fault(made, variable, "a copy of the loop's element", lambda patch: _planners().bind_item(loop, patch))
    if (original := _original_of(variable, frame)) and _is_unused(made):
        what = f"a copy of {quoted(original)}"
        return _fault(made, variable, what, lambda patch: _planners().bind_local(variable, original, patch))
    outer = frame.body.scope.resolve(variable.name) if variable.storage is Storage.LOCAL else None
    declarations = outer.declarations if isinstance(outer, Found) else []
    member = frame.function.record.fields.get(variable.name) if frame.function.record else None
    is_global = any(
        isinstance(each, VariableDeclaration) and each.owner is None and "*" in each.view.text_of(each.declarator)
        for each in declarations
    )
    hides = member.type.key == variable.type.key if member else is_global and frame.caller is not None
    if hides and leak.site.frame is frame and variable.type.form is Form.POINTER:
        return _fault(
            made,
            variable,
            "a local that hides the outer one",
            lambda patch: _planners().unshadow(frame, variable, patch),
        )
    return None


def _original_of(variable: Variable, frame: Frame) -> nodes.Expr | None:
    """What a local was copied from, if that is looked at again after the copy was made."""
    given = nodes.uncopied(variable.initializer) if variable.initializer else None
    if given is None or variable.storage is not Storage.LOCAL or variable.type.form is Form.REFERENCE:
        return None
    root = nodes.root_of(given.receiver or given) if isinstance(given, nodes.Call) else nodes.root_of(given)
    holder = nodes.variable_of(root)
    if not is_lvalue(given) or given.type.const or root.type.const or given.type.key != variable.type.key:
        return None
    if holder is None:
        return given if isinstance(root, nodes.This) and not frame.function.declaration.is_const else None
    is_foreign = holder.type.form is Form.REFERENCE or holder.storage is Storage.GLOBAL
    return given if is_foreign or any(use.at.start > given.at.end for use in holder.uses) else None


def _is_unused(made: Allocate) -> bool:
    """Memory that is read through the copy, or handed on, has served its purpose and only leaks."""
    region = made.region
    fills = (each for each in region.history if isinstance(each, Copy) and each.destination.region is region)
    others = set(region.history).difference(fills)
    is_filled_only = all(isinstance(each, (Allocate, Store, Fill, Leak)) for each in others)
    return is_filled_only and not region.is_out_of_hand and len(list(lifetimes.homes_of(region))) == 1


def _by_value(made: Allocate, frame: Frame, parameter: Variable) -> Fault | None:
    steps = []
    while frame.caller is not None and parameter in frame.body.parameters:
        position = frame.body.parameters.index(parameter)
        if position >= len(frame.arguments) or parameter.type.form is Form.REFERENCE:
            break
        steps.append((frame, parameter))
        argument = nodes.uncast(nodes.uncopied(frame.arguments[position]))
        variable = nodes.variable_of(nodes.root_of(argument))
        destination = nodes.uncast(made.destination.expression) if made.destination else None
        if isinstance(argument, nodes.Address) and parameter.type.pointee.form is Form.POINTER:
            if isinstance(destination, nodes.Address) and nodes.variable_of(destination.operand) is parameter:
                return _fault(
                    made,
                    parameter,
                    "the parameter, not the pointer that it points to",
                    lambda patch: _planners().drop_ampersand(made, patch),
                )
            return None
        is_read_later = variable is not None and any(use.at.start > argument.at.end for use in variable.uses)
        is_copy = (
            variable in frame.caller.body.parameters and variable is not None and variable.type.plain is variable.type
        )
        if variable is not None and is_copy and frame.caller.caller is not None:
            is_whole = isinstance(argument, nodes.Name) or variable.type.form is Form.RECORD
            if is_whole:
                frame, parameter = frame.caller, variable
                continue
        outlives = variable is None or variable.storage is not Storage.LOCAL
        if not (is_read_later or outlives) or not isinstance(argument, (nodes.Name, nodes.Member, nodes.Index)):
            return None
        fault = _fault(
            made,
            parameter,
            "the function's own copy of its argument",
            lambda patch: _planners().pass_by_reference(steps, patch),
        )
        fault.trace = [*fault.trace, (argument.at, f"{quoted(argument)} is passed by value, and stays as it was")]
        return fault
    return None


def _planners() -> ModuleType:
    from . import repair

    return repair


def _fault(made: Allocate, variable: Variable, what: str, plan: Callable[[Patch], None]) -> Fault:
    return Fault(
        at=variable.at,
        message=f"the allocation is stored in `{variable.name or variable.at.text}`, which is {what}, and is lost",
        trace=[(made.expression.at, f"{made.region.space.value} is allocated here")],
        subjects=[made.region],
        repair=plan,
        event=made,
    )


RULE = Rule(
    group="bugs",
    phase=Phase.SPACE,
    summary="Memory is allocated into a by-value parameter, or another copy of the pointer that needs it",
    judge_run=judge,
)
