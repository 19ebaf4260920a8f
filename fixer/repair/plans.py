"""Tries the ways in which a fault could be repaired, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fixer.memory.events import Run
from fixer.repair.patch import NoFix, Patch

Plan = Callable[[Patch], None]


def works(run: Run, plan: Callable[[Patch], object]) -> bool:
    try:
        plan(Patch(run.model, run.settings))
    except NoFix:
        return False
    return True


def first_that_works(patch: Patch, plans: Iterable[Plan], explains: int = 0) -> None:
    """Carry out the first plan that is not refused. If all are, the refusal at position `explains` stands."""
    refusals = []
    for plan in plans:
        try:
            plan(Patch(patch.model, patch.settings))
        except NoFix as error:
            refusals.append(error)
        else:
            plan(patch)
            return
    raise refusals[explains]
