"""Treats a forgotten member the way the program treats the others."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.memory.events import Copy, Event, Release, Run
from fixer.memory.reach import Reached, Root
from fixer.memory.state import read
from fixer.memory.values import Pointer, Space
from fixer.repair.checks import check_launch
from fixer.repair.lengths import Measurer
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.plans import Plan, works
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_of
from fixer.repair.transfers import Transfers
from fixer.rewrite import expressions


def _member(expression: Expr) -> nodes.Member | None:
    expression = nodes.uncast(expression)
    expression = expression.operand if isinstance(expression, nodes.Address) else expression
    return expression if isinstance(expression, nodes.Member) and expression.at.source else None


def _renamed(member: nodes.Member, name: str) -> str:
    return source(member.at).removesuffix(member.name) + name


def like_its_siblings(run: Run, root: Root) -> Plan | None:
    """The program gives the other members device buffers, and forgot this one."""
    missed = [child for holder in root.tree.walk() for child in holder.children if child.is_on_host]
    if root.tree.is_on_host or any(len(child.links) != 1 or child.children or not child.key for child in missed):
        return None

    def plan(patch: Patch) -> None:
        patch.title = "Give the member a device buffer, as its siblings have"
        for child in missed:
            _follow_sibling(run, root, child, patch)
        check_launch(patch, spot_of(root.use.site))

    return plan if works(run, plan) else None


def _follow_sibling(run: Run, root: Root, child: Reached, patch: Patch) -> None:
    cell, name, state = child.links[0].cell, child.key[-1], root.use.state
    assert cell is not None
    cells = state.cells_of(cell.region)
    siblings = [read(cells, key) for key in cells if key[:-1] == cell.key[:-1]]
    regions = [each.region for each in siblings if isinstance(each, Pointer) and each.region.space is Space.DEVICE]
    for region in sorted(regions, key=lambda each: -each.born):
        made = region.allocation
        copies = [
            each
            for each in region.history
            if isinstance(each, Copy) and _member(each.source.expression) and _member(each.destination.expression)
        ]
        uploads, downloads = ([each for each in copies if each.to_device is side] for side in (True, False))
        releases = [each for each in region.history if isinstance(each, Release) and _member(each.operand.expression)]
        is_pattern = (
            made and made.destination and _member(made.destination.expression) and len(uploads) == 1 and releases
        )
        if (
            is_pattern
            and isinstance(name, str)
            and made
            and made.site.frame is uploads[0].site.frame
            and (downloads or not child.is_written)
        ):
            _repeat(run, child, name, uploads[0], downloads if child.is_written else [], releases, patch)
            return
    raise NoFix("no other member shows the way")


def _repeat(
    run: Run,
    child: Reached,
    name: str,
    upload: Copy,
    downloads: list[Copy],
    releases: list[Release],
    patch: Patch,
) -> None:
    def operands(copy: Copy) -> tuple[str, str]:
        destination, origin = _member(copy.destination.expression), _member(copy.source.expression)
        assert destination is not None and origin is not None
        if destination.object.at.text == origin.object.at.text:
            raise NoFix("the object keeps both sides' pointers")
        return _renamed(destination, name), _renamed(origin, name)

    def size_at(event: Copy, host: str) -> str:
        speller = Speller(run, event.site.frame, event.site.statement, event.state)
        holder = host.removesuffix(name).rstrip(".->")
        owners = (each for each in speller.in_scope if each.text == holder)
        speller = speller.preferring(*(member for owner in owners for member in speller.members(owner)))
        return Measurer(speller, host, child.type).measure(child.links[0].target).size

    def after(event: Event) -> Transfers:
        stream = getattr(event, "stream", None)
        return Transfers(patch, spot_of(event.site), source(stream.expression.at) if stream else "")

    device, host = operands(upload)
    size, transfers = size_at(upload, host), after(upload)
    if child.type.const:
        raise NoFix("the member points to const")
    patch.after(transfers.spot, "\n".join([transfers.allocate(device, size), transfers.upload(device, host, size)]))
    for download in {each.expression: each for each in downloads}.values():
        host, device = operands(download)
        transfers = after(download)
        patch.after(transfers.spot, transfers.download(host, device, size_at(download, host)))
    for release in {each.expression: each for each in releases}.values():
        member = _member(release.operand.expression)
        assert member is not None
        transfers = after(release)
        patch.after(transfers.spot, transfers.free(expressions.tight(_renamed(member, name))))
