"""A table of pointers is in host memory, or points there, when a kernel indexes it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixer.memory.events import Run
from fixer.memory.reach import Root
from fixer.rules import host_reach
from fixer.rules.rule import Fault, Phase, Rule

from . import jagged

if TYPE_CHECKING:
    from fixer.repair.plans import Plan


def _describe(root: Root, followed: str) -> str:
    user = host_reach.user_of(root)
    if root.tree.path_to_host()[-1].is_table:
        return f"{followed} is a table of pointers in host memory, which {user} indexes on the device"
    return f"the entries of {followed} still point to host memory when {user} follows them"


def _shortcut(run: Run, root: Root) -> Plan | None:
    from fixer.repair.managed import move_to_managed

    return move_to_managed(run, root)


def _judge(run: Run) -> Iterator[Fault]:
    yield from jagged.judge(run)
    yield from host_reach.judge(run, host_reach.TABLE, _describe, _shortcut)


RULE = Rule(
    group="bugs",
    phase=Phase.TYPE,
    summary="A host table of pointers is indexed in a kernel, or a jagged array is copied as if flat",
    judge_run=_judge,
)
