"""An object whose vtable pointer was set on the host is called virtually on the device."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.memory.events import Copy, Launch, Run, VirtualCall
from fixer.memory.reach import is_pageable
from fixer.memory.usage import points_into
from fixer.memory.values import Built, Pointer, Region
from fixer.rules import wording
from fixer.rules.rule import Fault, Link, Phase, Rule

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


class Crossing(Struct):
    """How host-built objects came to be where a kernel calls them."""

    launch: Launch
    call: VirtualCall
    target: Pointer
    built: list[Built]
    # The copies that put them there; none for an argument, or for memory that both sides share.
    uploads: list[Copy]


def _crossings(run: Run) -> Iterator[Crossing]:
    seen: set[Region] = set()
    for launch, call in run.in_kernels(VirtualCall):
        built = [each for each in call.built if not each.on_device]
        # A pointer to pageable memory is a fault of its own, and comes first.
        if len(built) == len(call.built) and not any(is_pageable(each.region) for each in call.object):
            for target in call.object:
                if target.region not in seen:
                    seen.add(target.region)
                    copies = [each for each in target.region.history if isinstance(each, Copy)]
                    uploads = [
                        each for each in copies if points_into(each.destination, target.region) and each.source.targets
                    ]
                    yield Crossing(launch, call, target, built, [each for each in uploads if _is_whole_object(each)])


def _is_whole_object(copy: Copy) -> bool:
    """Not the copy of a single member into an object that is already there."""
    return all(
        not target.path or not isinstance(target.path[-1], str) or copy.source.expression.type.pointee.record
        for target in copy.destination.targets
    )


def _trace(crossing: Crossing) -> Iterator[Link]:
    built = crossing.built[0]
    yield built.by.expression.at, f"the `{built.record.name}` is built on the host here, with the host's vtable"
    yield from ((each.expression.at, "its bytes are copied to the device here") for each in crossing.uploads[:1])
    yield crossing.launch.expression.at, "the kernel is launched here"
    yield crossing.call.expression.at, "the device calls through the host's vtable here"


def _judge(run: Run) -> Iterator[Fault]:
    by_call: dict[object, list[Crossing]] = {}
    for crossing in _crossings(run):
        by_call.setdefault(crossing.call.expression, []).append(crossing)
    for crossings in by_call.values():
        first = crossings[0]
        regions = [each.target.region for each in crossings]
        yield Fault(
            at=first.uploads[0].expression.at if first.uploads else first.launch.expression.at,
            message=f"a `{first.built[0].record.name}` that was built on the host is called virtually in "
            f"{wording.kernel_name(first.launch)}, where its vtable pointer means nothing",
            trace=list(_trace(first)),
            subjects=[*regions, *(each for region in regions for each in region.history if isinstance(each, Copy))],
            repair=partial(_repair, run, crossings),
        )


def _repair(run: Run, crossings: list[Crossing], patch: Patch) -> None:
    from .repair import repair

    repair(run, crossings, patch)


RULE = Rule(
    group="bugs",
    phase=Phase.TYPE,
    summary="An object built on the host is called virtually on the device",
    judge_run=_judge,
)
