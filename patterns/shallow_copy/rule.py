"""An object reaches a kernel with pointers to host memory in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixer.memory.events import Run
from fixer.memory.reach import Root
from fixer.rules import host_reach
from fixer.rules.rule import Fault, Phase, Rule

if TYPE_CHECKING:
    from fixer.repair.plans import Plan


def _describe(root: Root, followed: str) -> str:
    return f"{followed} still points to host memory when {host_reach.user_of(root)} follows it"


def _shortcut(run: Run, root: Root) -> Plan | None:
    from fixer.repair.managed import move_to_managed

    from .repair import like_its_siblings

    return move_to_managed(run, root) or like_its_siblings(run, root)


def _judge(run: Run) -> Iterator[Fault]:
    return host_reach.judge(run, host_reach.MEMBER, _describe, _shortcut)


RULE = Rule(
    group="bugs",
    phase=Phase.SPACE,
    summary="An object holding host pointers reaches a kernel that follows them",
    judge_run=_judge,
)
