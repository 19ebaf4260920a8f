"""An object whose destructor releases CUDA memory is copied, so that two objects release it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.records import Record
from fixer.memory.events import ObjectCopy, Release, Run
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import origin

if TYPE_CHECKING:
    from fixer.repair.patch import Patch

_HOW = {
    "launch": "is passed to a kernel by value",
    "argument": "is passed by value",
    "growth": "is copied when the vector grows",
    "repeat": "is copied into every element",
    "element": "is copied into the container",
    "assignment": "is assigned member by member",
    "result": "is returned by value",
    "capture": "is captured by value",
    "swap": "is copied by `swap`",
}


def judge(run: Run) -> Iterator[Fault]:
    # One change to a class mends all of its copies; a parameter, a capture or a loop's variable is mended by itself.
    groups: dict[object, list[ObjectCopy]] = {}
    for copy in run.of(ObjectCopy):
        if copy.doubly_owned:
            own = copy.parameter if copy.purpose == "argument" else None
            is_item = isinstance(copy.site.statement, nodes.Loop) and copy.purpose == "variable"
            alone = (copy.expression.at, copy.record) if is_item or copy.purpose == "capture" else None
            key = (own[0].declaration, own[1]) if own else alone or _owners(copy)[0].declaration
            groups.setdefault(key, []).append(copy)
    for copies in groups.values():
        copy = copies[0]
        region, release = copy.doubly_owned[0]
        how = _HOW.get(copy.purpose, "is copied")
        yield Fault(
            at=copy.expression.at,
            message=f"this `{copy.record.name}` {how}, and both objects' destructors release the same memory",
            trace=[*origin(region), (release.expression.at, "each object's destructor releases it here")],
            subjects=[region for each in copies for region, _ in each.doubly_owned],
            repair=partial(_repair, run, copy),
        )


def _owner(copy: ObjectCopy, release: Release) -> Record:
    """The class of the innermost destructor that leads to the release."""
    frames = (frame for frame, _ in release.site.chain())
    return next((each.function.record for each in frames if each.function.is_destructor), None) or copy.record


def _owners(copy: ObjectCopy) -> list[Record]:
    owners = (_owner(copy, release) for _, release in copy.doubly_owned)
    return list({each.declaration: each for each in owners}.values())


def _repair(run: Run, copy: ObjectCopy, patch: Patch) -> None:
    from .repair import plan

    plan(run, copy, _owners(copy), patch)


RULE = Rule(
    group="bugs",
    phase=Phase.SPACE,
    summary="An object that releases CUDA memory in its destructor is copied",
    judge_run=judge,
)
