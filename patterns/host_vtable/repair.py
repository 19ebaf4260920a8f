"""Picks the repair for each way in which the objects reach the device."""

from __future__ import annotations

from functools import partial

from fixer.memory.copying import element_type
from fixer.memory.events import Copy, Run
from fixer.memory.usage import points_into
from fixer.memory.values import Space
from fixer.repair.checks import check_launch
from fixer.repair.patch import Patch
from fixer.repair.plans import first_that_works
from fixer.repair.spots import spot_of

from .downloads import fetch_members
from .rule import Crossing
from .unmoved import copy_in_kernel, rebuild_in_place, stage_a_copy
from .uploads import construct, rebuild, rebuild_before_launch


def repair(run: Run, crossings: list[Crossing], patch: Patch) -> None:
    patch.title = "Build the object on the device"
    uploads = {each.expression for crossing in crossings for each in crossing.uploads}
    for expression in sorted(uploads, key=lambda each: (each.at.view.file.path, each.at.start)):
        copies = [each for each in run.of(Copy) if each.expression is expression]
        plans = [partial(plan, run, copies) for plan in (construct, rebuild)]
        own = [each for each in crossings if any(upload.expression is expression for upload in each.uploads)]
        is_generic = bool(copies[0].site.frame.body.scope.bindings)
        at_launch = [partial(rebuild_before_launch, run, own)] * is_generic
        carried = (
            element_type(each.source).element.record for each in run.of(Copy) if each.expression.at == expression.at
        )
        if at_launch and not all(each and each.is_polymorphic for each in carried):
            plans = []
        first_that_works(patch, [*plans, *at_launch], explains=-1 if at_launch else 0)
    downloads = {
        each.expression: each
        for crossing in crossings
        for each in crossing.target.region.history
        if crossing.uploads and isinstance(each, Copy) and points_into(each.source, crossing.target.region)
    }
    for download in downloads.values():
        fetch_members(run, download, patch)
    done: set[object] = set()
    for crossing in crossings:
        region = crossing.target.region
        origin = region.variable or (region.allocation and region.allocation.expression)
        if not crossing.uploads and origin not in done:
            done.add(origin)
            if region.space is Space.THREAD:
                copy_in_kernel(crossing, patch)
            else:
                first_that_works(patch, [partial(plan, run, crossing) for plan in (rebuild_in_place, stage_a_copy)])
        check_launch(patch, spot_of(crossing.launch.site))
