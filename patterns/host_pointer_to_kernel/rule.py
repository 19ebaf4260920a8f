"""A kernel is given a pointer to pageable host memory, and follows it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixer.memory.events import Run
from fixer.memory.reach import Root
from fixer.rules import host_reach
from fixer.rules.rule import Fault, Phase, Rule

from . import captured_this

if TYPE_CHECKING:
    from fixer.repair.plans import Plan


def _describe(root: Root, followed: str) -> str:
    verb = "is in" if root.is_reference else "points to"
    use = "writes" if root.tree.is_written else "reads"
    return f"{followed} {verb} {root.tree.regions[0].space.value}, which {host_reach.user_of(root)} {use} on the device"


def _shortcut(run: Run, root: Root) -> Plan | None:
    from .repair import construct_in_place

    return construct_in_place(run, root)


def _judge(run: Run) -> Iterator[Fault]:
    yield from captured_this.judge(run)
    yield from host_reach.judge(run, host_reach.POINTER, _describe, _shortcut)


RULE = Rule(
    group="bugs",
    phase=Phase.SPACE,
    summary="Pageable memory, or the address of a local, is dereferenced in a kernel",
    judge_run=_judge,
)
