"""A kernel calls through a function's address that the host took."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.memory.events import Launch, PointerCall, Run
from fixer.memory.values import Code
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import calls_to, kernel_name

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    calls = [(launch, call, code) for launch, call in run.in_kernels(PointerCall) for code in call.callees]
    faulty = [each for each in calls if not each[2].on_device and not each[2].function.is_lambda]
    # One finding for all that a function or a table takes, as one repair serves them.
    groups: dict[object, list[tuple[Launch, PointerCall, Code]]] = {}
    for each in faulty:
        taken = each[2].taken.at
        holders = (frame.body.declaration for frame in run.frames if frame.body.declaration.at.holds(taken))
        tables = (variable for variable in run.statics if variable.declaration.holds(taken))
        groups.setdefault(next(holders, None) or next(tables, None), []).append(each)
    for group in groups.values():
        first, call, code = min(group, key=lambda each: each[2].taken.at.start)
        message = f"the host takes the address of `{code.function.name}`, and {kernel_name(first)} calls through it"
        # Each pass of a loop over a list counts, as a fix is doubted that some pass does not need.
        passes = (each for each, _, _ in group if each.expression is first.expression and each is not first)
        for launch in (first, *dict.fromkeys(passes)):
            yield Fault(
                at=code.taken.at,
                message=message,
                trace=[
                    *calls_to(first),
                    (first.expression.at, "the kernel is launched here"),
                    (call.expression.at, "the device jumps to the host address here"),
                ],
                subjects=[each[1] for each in group],
                repair=partial(_repair, run, group),
                event=launch,
            )


def _repair(run: Run, group: list[tuple[Launch, PointerCall, Code]], patch: Patch) -> None:
    from .repair import Planner

    Planner(run, patch, group).plan()


RULE = Rule(
    group="bugs",
    phase=Phase.TYPE,
    summary="A kernel calls through a function's address that was taken on the host",
    judge_run=judge,
)
