"""Host code reads or writes through a pointer to device memory."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.events import Access, Run
from fixer.memory.values import DEVICE_ONLY, Region
from fixer.rules import wording
from fixer.rules.rule import Fault, Phase, Rule

if TYPE_CHECKING:
    from fixer.repair.patch import Patch

    from .mirrors import Group

_UNWRAPS = ("raw_pointer_cast", ".data().get()")


def is_faulty(run: Run, access: Access) -> bool:
    regions = [each.region for each in access.targets]
    is_on_device = all(each.space in DEVICE_ONLY for each in regions)
    if any(each.container is not None for each in regions) and not _is_raw(run, access):
        return False
    # A kernel that is called like a function does not run on the host; the call fails.
    in_kernel = any(frame.function.is_kernel for frame, _ in access.site.chain())
    return is_on_device and not in_kernel and not _has_device_alternative(access)


def _is_raw(run: Run, access: Access) -> bool:
    """A Thrust vector's elements may be touched through its own pointers and references, which copy."""
    used = access.expression
    while isinstance(used, nodes.Member):
        used = used.object
    pointer = used.base if isinstance(used, nodes.Index) else used
    element = pointer.type.pointee
    if pointer.type.form is not Form.POINTER or not (element.is_arithmetic or element.record):
        return False
    return any(mark in frame.body.declaration.at.text for frame in run.frames for mark in _UNWRAPS)


def _has_device_alternative(access: Access) -> bool:
    """Whether a test that could not be decided picks between this code and CUDA's way of doing the same."""
    allocation = access.targets[0].region.allocation
    if allocation is not None and set(access.site.facts) <= set(allocation.site.facts):
        return False
    for _, statement in access.site.chain():
        for test in nodes.ancestors(statement):
            if isinstance(test, nodes.If) and test.otherwise is not None and test is not statement:
                other = test.otherwise if test.then.at.holds(statement.at) else test.then
                if "cudaMem" in other.at.text or "<<<" in other.at.text:
                    return True
    return False


def _judge(run: Run) -> Iterator[Fault]:
    faulty = [each for each in run.of(Access) if each.state is not None and is_faulty(run, each)]
    if not faulty:
        return
    from .mirrors import groups_of

    # What is reached through a bad read is judged once that read is mended.
    outer: set[Region] = {each.targets[0].region for each in faulty}
    for group in groups_of(faulty):
        first = group.accesses[0]
        region = first.targets[0].region
        verb = "writes" if first.writes else "reads"
        yield Fault(
            at=first.expression.at,
            message=f"the host {verb} {wording.quoted(first.expression)}, which is in {region.space.value}",
            trace=[
                *wording.origin(region),
                *wording.calls_to(first),
                (first.expression.at, f"the host {verb} it here"),
            ],
            subjects=list(outer),
            repair=partial(_repair, run, group),
            event=first,
        )


def _repair(run: Run, group: Group, patch: Patch) -> None:
    from .repair import repair

    repair(run, group, patch)


RULE = Rule(
    group="bugs",
    phase=Phase.SPACE,
    summary="The host reads or writes through a device pointer",
    judge_run=_judge,
)
