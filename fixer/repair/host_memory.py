"""Chooses the statements round which host memory is staged: as many launches and loops as leave it alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.memory.events import Launch, Run, Store
from fixer.memory.handovers import Handover, handovers
from fixer.memory.objects import needs_destruction
from fixer.memory.reach import Root, host_roots, is_pageable
from fixer.memory.usage import usages
from fixer.memory.values import Region
from fixer.repair.checks import check_launch
from fixer.repair.givens import Given, has_effects, staged_regions, stream_in
from fixer.repair.member_lengths import MemberLengths
from fixer.repair.patch import NoFix, Patch
from fixer.repair.plans import Plan, first_that_works
from fixer.repair.references import mark_parameter
from fixer.repair.releases import add_behind
from fixer.repair.spelling import Named, Speller
from fixer.repair.spots import spot_of
from fixer.repair.staged_arguments import stage_given
from fixer.repair.staging import Stager
from fixer.repair.transfers import Transfers
from fixer.repair.windows import Window, widenings
from fixer.symbolic.numbers import Num


def stage(run: Run, givens: list[Given], patch: Patch) -> None:
    """The givens are the arguments of one launch or call."""
    if any(isinstance(each.root.use, Launch) and each.root.use.is_captured for each in givens):
        raise NoFix("the launch is being captured into a graph, where a blocking copy cannot be added")
    owners = [each.root for each in givens if not each.root.tree.links and needs_destruction(each.root.tree.type)]
    for root in owners:
        _take_by_reference(run, root, patch)
    if not owners:
        first_that_works(patch, _plans(run, givens))


def _take_by_reference(run: Run, root: Root, patch: Patch) -> None:
    """The launch's copy of such an object would free its buffers. The next round stages the object itself."""
    launch = root.use
    assert isinstance(launch, Launch) and launch.kernel and launch.frame and root.argument
    position = launch.arguments.index(root.argument)
    faulty = {each.use for each in host_roots(run)}
    peers = [each for each in run.of(Launch) if each.kernel and each.kernel.declaration is launch.kernel.declaration]
    if not faulty.issuperset(peers) or not isinstance(
        nodes.uncopied(root.argument.expression), (nodes.Name, nodes.Member, nodes.Index)
    ):
        raise NoFix("the class frees its buffers, so a copy cannot hold device pointers; pass the buffers themselves")
    patch.title = "Take the object by reference"
    mark_parameter(patch, launch.kernel, position, "&")


def _plans(run: Run, givens: list[Given]) -> Iterator[Plan]:
    handover, site = givens[0].handover, givens[0].root.use.site
    chain = [link for link in site.chain() if link[0].depth <= handover.frame.depth]
    # What is patched in place needs no argument, so any caller that has the host object will do.
    links = chain if not any(each.is_replaced for each in givens) else [(handover.frame, handover.statement)]
    for tries_harder in (False, True):
        for frame, statement in links:
            if statement is frame.body.block:
                continue
            own = _from_argument_table(Window.at(frame, statement), givens)
            if not _is_undisturbed(own, givens):
                continue
            window, group = _with_later_launches(run, own, givens)
            for each in widenings(window, partial(_is_undisturbed, givens=group)):
                yield partial(_stage_round, run, each, group, tries_harder)
            yield partial(_stage_round, run, own, givens, tries_harder)
    yield _refuse


def _from_argument_table(window: Window, givens: list[Given]) -> Window:
    """`cudaLaunchKernel` takes its arguments from an array that an earlier statement fills."""
    for given in givens:
        at = given.handover.expression.at
        if given.is_replaced and not window.covers(given.handover.expression):
            holders = [
                each
                for each in nodes.walk(window.frame.body.block)
                if isinstance(each, nodes.Declare) and each.at.holds(at)
            ]
            wider = Window.at(window.frame, holders[0]).stretched_to(window.last.statement) if holders else None
            if wider is None:
                raise NoFix("the argument is set apart from the launch")
            window = wider
    return window


def _refuse(patch: Patch) -> None:
    raise NoFix("the host uses the same memory during the call, so it cannot be staged round it")


def _with_later_launches(run: Run, window: Window, givens: list[Given]) -> tuple[Window, list[Given]]:
    """Launches that follow with the same host memory share one staging."""
    group = list(givens)
    regions = {region for each in givens for region in staged_regions(each.root)}
    later: dict[Expr, list[Given]] = {}
    for root in host_roots(run):
        statement = root.use.site.statement_in(window.frame)
        if statement is None or root.use.site.tick <= givens[0].root.use.site.tick or root.use.site.is_repeat:
            continue
        if (
            regions & staged_regions(root).keys()
            or any(root.tree.links and root.tree.regions == each.root.tree.regions for each in givens)
        ) and not window.covers(statement):
            argument = root.argument.expression if root.argument else root.use.expression
            given = Given(
                root,
                next(
                    (each for each in handovers(root.use.site, argument) if each.frame is window.frame),
                    Handover(window.frame, statement, argument),
                ),
            )
            if not given.is_replaced or given.handover.statement.at.holds(given.handover.expression.at):
                later.setdefault(root.use.expression, []).append(given)
    best = window, list(group)
    for more in later.values():
        wider = window.stretched_to(more[0].handover.statement)
        if wider is None or wider.may_be_left:
            break
        window, group = wider, group + more
        if _is_undisturbed(window, group):
            best = window, group
    return best


def _is_undisturbed(window: Window, givens: list[Given]) -> bool:
    """Whether, all through the window, only these launches use the memory, apart from reads of what they only read."""
    launches = {each.root.use.expression for each in givens}
    written: dict[Region, bool] = {}
    for given in givens:
        for node in given.root.tree.walk():
            for region in node.regions if node.path_to_host() else ():
                written[region] = written.get(region, False) or node.is_written or not node.is_on_host
    for region, is_written in written.items():
        for usage in usages(region):
            event = usage.event
            calls = [event.expression, *(frame.call for frame, _ in event.site.chain() if frame.call)]
            is_own = any(each.at.holds(call.at) for each in launches for call in calls)
            if window.holds(event.site) and not is_own and (usage.writes or is_written or usage.by_device):
                return False
        stores = (each for each in region.history if isinstance(each, Store) and window.holds(each.site))
        if any(isinstance(each.expression, nodes.Assign) and each.site.frame is window.frame for each in stores):
            return False
    return True


def _stage_round(run: Run, window: Window, givens: list[Given], tries_harder: bool, patch: Patch) -> None:
    use = givens[0].root.use
    for each in givens:
        if each.root.use.site.frame is window.frame:
            check_launch(patch, spot_of(each.root.use.site))
    wide = window.with_checks()
    window = wide if _is_undisturbed(wide, givens) else window
    speller = Speller(run, window.frame, window.first.statement, use.state, until=window.last.statement)
    stream = stream_in(window, givens)
    transfers = Transfers(patch, window.first, stream or "")
    lengths = MemberLengths(patch, speller, use, _companions(speller, window, givens[0]), tries_harder)
    stager = Stager(window, transfers, lengths, may_read_back=tries_harder)
    names: dict[object, str] = {}
    for given in givens:
        stage_given(stager, given, givens, names)
    steps = stager.steps
    # With no stream to follow, only a wait orders the copies with a launch on a non-blocking one.
    wait = [transfers.call("cudaDeviceSynchronize")] if stream is None else []
    patch.before(window.first, "\n".join(steps.upload + wait), declares=True)
    if steps.fetch or steps.free:
        behind = wait + steps.fetch + (transfers.wait() if steps.fetch else []) + steps.free
        add_behind(patch, window.last, "\n".join(behind))
    _doubt_hidden_uses(patch, givens)


def _companions(speller: Speller, window: Window, given: Given) -> list[Named]:
    """The numbers that the launch passes, as variables in scope or as the arguments themselves."""
    use = given.root.use
    passed = [each for each in use.arguments if isinstance(each.value, Num)] if isinstance(use, Launch) else []
    named = [
        each
        for each in speller.in_scope
        if isinstance(each.value, Num) and any(each.value == one.value for one in passed)
    ]
    for argument in passed:
        written = argument.expression
        if isinstance(nodes.uncast(written), nodes.Call) and window.covers(written) and window.keeps(written):
            named += (
                [Named(written.at.source, written.type, argument.value)]
                if written.at.source and not has_effects(written)
                else []
            )
    return named


def _doubt_hidden_uses(patch: Patch, givens: list[Given]) -> None:
    staged = {region for each in givens for region in staged_regions(each.root)}
    for use in (each.root.use for each in givens):
        unseen = [each for each in use.accesses if not each.certain] if isinstance(use, Launch) else []
        reached = {(each.expression, each.targets[0].region) for each in unseen if is_pageable(each.targets[0].region)}
        if any(
            region not in staged and any(call is other and held in staged for other, held in reached)
            for call, region in reached
        ):
            patch.doubt = (
                "the kernel hands the object to code that could not be read, which may follow its other pointers"
            )
