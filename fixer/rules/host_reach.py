"""The judge that the rules about kernels reaching host memory share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir.types import Form
from fixer.memory.events import Allocate, Copy, Launch, Run, Store
from fixer.memory.reach import Reached, Root, host_roots, is_pageable
from fixer.memory.state import pointers_in
from fixer.memory.usage import points_into
from fixer.memory.values import Region
from fixer.rules import wording
from fixer.rules.rule import Fault, Link

if TYPE_CHECKING:
    from fixer.repair.givens import Given
    from fixer.repair.plans import Plan

POINTER, TABLE, MEMBER = "pointer", "table", "member"
Shortcut = Callable[[Run, Root], "Plan | None"]


def shape_of(root: Root) -> str:
    """Which of the rules a root belongs to."""
    path = root.tree.path_to_host()
    if path[-1].is_table or (len(path) > 1 and path[-2].is_table):
        return TABLE
    return POINTER if len(path) == 1 else MEMBER


def judge(run: Run, shape: str, describe: Callable[[Root, str], str], shortcut: Shortcut) -> Iterator[Fault]:
    """`describe` words the fault, given the name of what is followed. `shortcut` may know a better repair."""
    roots = [root for root in host_roots(run) if shape_of(root) == shape]
    if not roots:
        return
    from fixer.repair.holds import mend, take_hold

    reported: dict[Region, object] = {}
    for use in dict.fromkeys(root.use for root in roots):
        givens = [take_hold(run, root) for root in roots if root.use is use]
        for frame in dict.fromkeys(each.handover.frame for each in givens):
            group = [each for each in givens if each.handover.frame is frame]
            regions = [region for each in group for region in each.root.tree.path_to_host()[-1].regions]
            first = group[0]
            # The first launch stands for all that follow the same pointers.
            if all(
                reported.setdefault(region, first.handover.expression) is not first.handover.expression
                for region in regions
            ):
                continue
            yield Fault(
                at=first.handover.expression.at,
                message=describe(first.root, _followed(first)),
                trace=_trace(first.root),
                subjects=[region for each in group for region in _spoiled(each.root)],
                repair=partial(mend, run, group, shortcut),
                event=use,
            )


def _spoiled(root: Root) -> Iterator[Region]:
    """The memory on the way to the host's, and what that points to before and after the kernel writes it."""
    for node in root.tree.walk():
        for region in node.regions if node.path_to_host() else ():
            yield region
            if node.is_written and node.type.form is Form.POINTER and isinstance(root.use, Launch):
                yield from (
                    each.region for cell in root.use.state.cells_of(region).values() for each in pointers_in(cell)
                )
                yield from (each.region for each in root.use.events if isinstance(each, Allocate))


def _followed(given: Given) -> str:
    root = given.root
    variable = root.tree.regions[0].variable if root.argument is None else None
    text = variable.name if variable else wording.quoted(given.handover.expression).strip("`")
    members = [
        step for node in root.tree.path_to_host() for step in node.key if isinstance(step, str) and step.isidentifier()
    ]
    return f"`{'.'.join(members)}` of `{text}`" if members else f"`{text}`"


def user_of(root: Root) -> str:
    return wording.kernel_name(root.use) if isinstance(root.use, Launch) else f"`{root.use.api}`"


def _trace(root: Root) -> list[Link]:
    *holders, node = root.tree.path_to_host()
    region = next(filter(is_pageable, node.regions))
    trace = wording.origin(region)
    stores = [each for each in region.history if isinstance(each, Store) and each.place.path]
    if holders and stores and not _is_made_in(stores[0], region):
        trace.append((stores[0].expression.at, "its address is stored here"))
    trace += _uploads(holders[-1], root) if holders else []
    trace += wording.calls_to(root.use)
    if isinstance(root.use, Launch):
        trace.append((root.use.expression.at, "the kernel is launched here"))
    return trace + [(each.expression.at, "the device follows the host pointer here") for each in node.accesses[:1]]


def _is_made_in(store: Store, region: Region) -> bool:
    made = region.allocation.expression if region.allocation else region.variable
    return made is not None and store.expression.at.holds(made.at)


def _uploads(holder: Reached, root: Root) -> list[Link]:
    copies = [
        each
        for region in holder.regions
        for each in region.history
        if isinstance(each, Copy) and points_into(each.destination, region) and each.site.tick < root.use.site.tick
    ]
    return [
        (each.expression.at, "the pointer is copied to the device here, but not what it points to")
        for each in copies[-1:]
    ]
