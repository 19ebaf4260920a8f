"""Picks the call to change when a faulty call stands in a wrapper that sound callers use too."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from fixer.ir.nodes import Expr
from fixer.memory.events import Copy, Fill, Run
from fixer.memory.handovers import handovers
from fixer.repair.patch import NoFix, Patch, exact

Call = TypeVar("Call", Copy, Fill)
SHARED = "other calls reach this one and need it as it is; change this caller"


def levels(
    run: Run, call: Call, is_faulty: Callable[[Call], object], *arguments: Expr, skipped: int = 0
) -> Iterator[list[Expr]]:
    """The arguments as the call and each of its callers write them, wherever no sound call passes too."""
    same = (each for each in run.of(type(call)) if each.expression.at == call.expression.at)
    sound = [each.site.chain() for each in same if not each.site.is_repeat and not is_faulty(each)]
    for depth, given in enumerate(zip(*(handovers(call.site, each) for each in arguments), strict=False)):
        if depth >= skipped and not any(
            depth < len(chain) and chain[depth][1].at == given[0].statement.at for chain in sound
        ):
            yield [each.expression for each in given]


def innermost(options: Iterator[list[Expr]]) -> list[Expr]:
    for each in options:
        return each
    raise NoFix(SHARED)


def swap(patch: Patch, first: Expr, second: Expr) -> None:
    texts = [patch.file(at.path).text[at.start : at.end] for at in (exact(first.at), exact(second.at))]
    patch.replace(first.at, texts[1])
    patch.replace(second.at, texts[0])
