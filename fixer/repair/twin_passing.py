"""Passes a kernel the device copy that the program already has."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.events import Run
from fixer.memory.handovers import Handover
from fixer.memory.origins import settled
from fixer.memory.reach import Root
from fixer.memory.usage import usages
from fixer.memory.values import Pointer, Region
from fixer.repair.checks import check_launch
from fixer.repair.givens import Given, base_of, is_getter, stream_in
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.plans import Plan
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_in, spot_of
from fixer.repair.transfers import Transfers
from fixer.repair.twins import is_copied_back, twin_of
from fixer.repair.windows import Window
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ZERO


def twin_for(run: Run, root: Root, handover: Handover) -> Plan | None:
    """Passes the device copy that the program already has."""
    tree, use = root.tree, root.use
    if (
        not tree.is_on_host
        or len(tree.links) != 1
        or any(child.path_to_host() and root.is_reference for child in tree.children)
    ):
        return None
    if root.captured_by is not None:
        return None
    window = Window.at(handover.frame, handover.statement)
    target = tree.links[0].target
    base = base_of(handover.expression, window, whole_arrays=not target.at_start)
    start = target if base is nodes.uncast(handover.expression) else Pointer(target.region, (ZERO,))
    if any(isinstance(each, nodes.Call) and not is_getter(each) for each in nodes.walk(base)):
        return None
    reads = any(each.reads for each in tree.accesses) or not tree.accesses
    twin = twin_of(start, use, reads, tree.is_written)
    if twin is None:
        return None
    speller = Speller(run, handover.frame, handover.statement, use.state)
    names = [each.text for each in speller.pointers_to(twin.pointer) if each.type.form is Form.POINTER]
    written = nodes.uncast(twin.operand.expression).at.source
    if not window.covers(handover.expression):
        # `cudaLaunchKernel` is given the argument's address, which a getter's result has not.
        names = [each for each in names if not each.endswith(")")]
    name = written if written in names else next(iter(names), None)
    if name is None:
        return None

    def plan(patch: Patch) -> None:
        patch.title = f"Pass the device copy `{name}`"
        patch.replace(base.at, expressions.dereferenced(name) if root.is_reference else name)
        check_launch(patch, spot_of(use.site))
        if (
            tree.is_written
            and not is_copied_back(target.region, use)
            and not _is_fetched_elsewhere(twin.pointer.region, root)
        ):
            size = twin.copy.size.number
            if size is None:
                raise NoFix("the length to copy back is not known")
            spot = spot_in(handover.frame, handover.statement)
            transfers = Transfers(patch, spot, stream_in(window, [Given(root, handover)]) or "")
            fetch = transfers.download(source(base.at), name, speller.number(size))
            patch.after(window.with_checks().last, "\n".join([fetch, *transfers.wait()]))

    return plan


def return_twin(run: Run, root: Root, handover: Handover, patch: Patch) -> None:
    """Other calls of the launch are right, so the fault is in the function that picks the pointer."""
    call, tree, use = settled(handover.expression), root.tree, root.use
    frames = [each for each in run.frames if isinstance(call, nodes.Call) and each.function is call.function]
    frame = next((each for each in frames if each.caller is handover.frame), None)
    twin = twin_of(tree.links[0].target, use, reads=True, writes=False) if tree.is_on_host else None
    if frame and twin and not tree.is_written and all(each.call is call for each in frames):
        for result in (each for each in nodes.walk(frame.body.block) if isinstance(each, nodes.Return)):
            speller = Speller(run, frame, result, use.state)
            hosts = {each.text for each in speller.pointers_to(tree.links[0].target)}
            for name in nodes.walk(result):
                if isinstance(name, (nodes.Name, nodes.Member)) and name.at.source in hosts:
                    patch.title = "Return the device copy"
                    patch.replace(name.at, speller.pointer(twin.pointer))
                    check_launch(patch, spot_of(use.site))
                    return
    raise NoFix("other calls reach this launch with device memory; upload this caller's data before it calls")


def _is_fetched_elsewhere(device: Region, root: Root) -> bool:
    """The program goes on with the device copy, so the host's was never meant to change."""
    return any(usage.reads and usage.tick > root.use.site.tick for usage in usages(device))
