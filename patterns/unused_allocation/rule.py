"""CUDA memory that is allocated and released, but never used."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.memory import lifetimes
from fixer.memory.events import Allocate, Release, Run
from fixer.repair.spots import is_macro_use, spot_of
from fixer.rules.rule import Fault, Phase, Rule

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    for made in run.of(Allocate):
        address = nodes.uncast(made.destination.expression) if made.destination else None
        variable = nodes.variable_of(address.operand) if isinstance(address, nodes.Address) else None
        if variable is None or variable.storage is not nodes.Storage.LOCAL or lifetimes.uses_of(made.region):
            continue
        freed = lifetimes.releases_of(made.region)
        calls = [each.expression.at for each in (made, *freed)]
        if not all(any(call.holds(use.at) for call in calls) for use in variable.uses):
            continue
        # Code that conditional compilation leaves out may use it.
        written = made.site.frame.body.block.at.around
        code = variable.at.view.inclusion.scan.code[written.start : written.end]
        if "#" not in code.replace("#pragma", "") and not any(name in code for name in ("MemGetInfo", "PointerGet")):
            yield Fault(
                at=made.expression.at,
                message=f"`{variable.name}` is allocated but never used",
                subjects=[made.region],
                repair=partial(_remove, made, freed, variable),
                event=made,
            )


def _remove(made: Allocate, freed: list[Release], variable: nodes.Variable, patch: Patch) -> None:
    from fixer.repair import releases
    from fixer.repair.patch import NoFix

    frame, spot = made.site.frame, spot_of(made.site)
    spots = [releases.release_spot(each, frame) for each in freed]
    statement = spot.statement
    is_plain = isinstance(statement, nodes.Evaluate) and not isinstance(statement.expression, nodes.Assign)
    if None in spots or not (is_plain or is_macro_use(statement)):
        raise NoFix("the status of the allocation is used; remove the allocation and its check together")
    patch.title = f"Remove `{variable.name}`"
    patch.doubt = "a kernel or a copy may have been meant to use this buffer, or it may warm up the device"
    for each in {each.written: each for each in (spot, *spots) if each is not None}.values():
        releases.remove(patch, each)
    for node in nodes.walk(frame.body.block):
        if isinstance(node, nodes.Declare) and node.variables == [variable]:
            releases.remove(patch, spot.moved_to(node))


RULE = Rule(group="advice", phase=Phase.LIFETIME, summary="CUDA memory is allocated but never used", judge_run=judge)
