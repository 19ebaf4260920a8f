"""Picks the function in which a repair takes hold of host memory that a kernel reaches, and the repair."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from fixer.ir import nodes
from fixer.memory.events import Run, Site
from fixer.memory.handovers import Handover, handovers
from fixer.memory.reach import Root, host_roots
from fixer.repair.givens import Given
from fixer.repair.host_memory import stage
from fixer.repair.patch import NoFix, Patch, is_pack, is_packed
from fixer.repair.plans import Plan, first_that_works
from fixer.repair.sole_sources import sole_leaf, sole_sources
from fixer.repair.source_twins import twin_at_source
from fixer.repair.spelling import Speller
from fixer.repair.twin_passing import return_twin, twin_for

MAX_CALLERS = 12


def take_hold(run: Run, root: Root) -> Given:
    """At the innermost place where every call that passes is at fault, or where the twin is."""
    site = root.use.site
    host = root.captured_by and root.captured_by.captures
    if root.argument and host and (statement := site.statement_in(host)):
        return Given(root, Handover(host, statement, root.argument.expression))
    faulty = {each.use for each in _peers(run, root)}
    sound = [
        each for each in run.of(type(root.use)) if each.expression.at == root.use.expression.at and each not in faulty
    ]
    places = _places(root)
    is_resident = bool(root.tree.links) and not root.tree.is_on_host
    if is_resident:
        # An object on the device is patched where it is, which any caller can do.
        last = places[-1].expression if places else root.use.expression
        places += [Handover(frame, statement, last) for frame, statement in site.chain()[len(places) :]]
    own = [
        (depth, place)
        for depth, place in enumerate(places)
        if not any(_passes(each.site, depth, root) for each in sound) and not _is_expanded(place.expression)
    ]
    with_twin = (place for _, place in own if twin_for(run, root, place))
    agreed = (place for at, place in own if place is places[-1] or is_resident or _callers_agree(run, root, at))
    best = next(with_twin, None) or next(agreed, None)
    return Given(root, best or places[0], is_shared=best is None)


def _is_expanded(argument: nodes.Expr) -> bool:
    """Whether it stands for each element of a pack, and so cannot be written in a statement of its own."""
    names = (each for each in nodes.walk(argument) if isinstance(each, nodes.Name))
    return is_packed(argument.at) or any(is_pack(each.variable) for each in names)


def _places(root: Root) -> list[Handover]:
    return list(handovers(root.use.site, root.argument.expression)) if root.argument else []


def _peers(run: Run, root: Root) -> list[Root]:
    """The faulty roots of every call that passes the same written argument."""
    written = root.argument and root.argument.expression.at
    return [each for each in host_roots(run) if (each.argument and each.argument.expression.at) == written]


def _passes(site: Site, depth: int, root: Root) -> bool:
    """Whether a use of the same launch comes by the same written call as the root, that many calls out."""
    if not depth:
        return True
    own, other = ([frame.call and frame.call.at for frame, _ in each.chain()] for each in (root.use.site, site))
    return own[depth - 1 : depth] == other[depth - 1 : depth]


def _callers_agree(run: Run, root: Root, depth: int) -> bool:
    """Whether one staging at the place suits all the calls that pass it."""
    peers = [each for each in _peers(run, root) if _passes(each.use.site, depth, root) and not each.use.site.is_repeat]
    edits = set()
    for peer in peers[:MAX_CALLERS] if len(peers) > 1 else ():
        patch = Patch(run.model, run.settings)
        try:
            stage(run, [Given(peer, _places(peer)[depth])], patch)
            edits.add(patch.finish().edits)
        except NoFix:
            return False
    return len(edits) <= 1


def mend(run: Run, group: list[Given], shortcut: Callable[[Run, Root], Plan | None], patch: Patch) -> None:
    """`shortcut` may know a better repair than passing a twin or staging."""
    rest = []
    for given in group:
        near = None if given.is_shared else shortcut(run, given.root) or twin_for(run, given.root, given.handover)
        if plan := near or twin_at_source(run, given.root):
            plan(patch)
        elif given.is_shared:
            return_twin(run, given.root, given.handover, patch)
        else:
            rest.append(given)
    if not rest:
        return
    patch.title = "Stage the host memory on the device"
    options = [rest]
    # A length that has no name in a wrapper may have one in its caller.
    for places in zip(*([] if each.root.captured_by else _places(each.root) for each in rest), strict=False):
        if places[0].frame.depth < rest[0].handover.frame.depth:
            options.append([Given(each.root, place) for each, place in zip(rest, places, strict=True)])
    if len(rest) == 1:
        options += ([each] for each in _at_sources(run, rest[0].root))
    first_that_works(patch, [partial(stage, run, each) for each in options])


def _at_sources(run: Run, root: Root) -> Iterator[Given]:
    """Where a caller puts the pointer into the object that carries it."""
    leaf = sole_leaf(root)
    if leaf is None or leaf is root.tree:
        return
    for origin in sole_sources(run, root):
        statement = root.use.site.statement_in(origin.frame)
        if statement is not None and origin.frame is not root.use.site.frame:
            # Of two values that a test picks from, only one is the host's.
            named = Speller(run, origin.frame, statement, root.use.state).pointers_to(leaf.links[0].target)
            if any(each.text == origin.expression.at.source for each in named):
                yield Given(replace(root, tree=leaf), Handover(origin.frame, statement, origin.expression))
