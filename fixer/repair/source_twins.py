"""Takes the device copy in place of the host's where the pointer is first taken, far from the launch."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory import cells
from fixer.memory.events import Copy, Event, Launch, LibraryUse, Run, Site, Store
from fixer.memory.origins import Origin
from fixer.memory.reach import Root, host_roots
from fixer.memory.values import DATA, Pointer
from fixer.repair.checks import check_launch
from fixer.repair.givens import staged_regions
from fixer.repair.patch import Patch
from fixer.repair.plans import Plan
from fixer.repair.sole_sources import sole_leaf, sole_sources
from fixer.repair.spelling import Named, Speller
from fixer.repair.spots import common_frame, spot_in, spot_of
from fixer.repair.twins import twin_of, vector_twin_of
from fixer.rewrite import expressions
from fixer.symbolic.numbers import Num

_REPLACES = ("reset", "swap", "assign", "resize")


def twin_at_source(run: Run, root: Root) -> Plan | None:
    leaf, use = sole_leaf(root), root.use
    if leaf is None or leaf.is_written:
        return None
    host = leaf.links[0].target
    twin = _current_twin(run, host, use)
    if twin is None:
        return None
    device, made = twin
    # The change serves every launch that gets this pointer.
    for other in (each for each in host_roots(run) if host.region in staged_regions(each)):
        same = _current_twin(run, host, other.use)
        if same is None or same[0].region is not device.region or staged_regions(other)[host.region]:
            return None
    for origin in sole_sources(run, root):
        statement = origin.statement
        if statement is None or origin.expression.at.written is None:
            continue
        speller = Speller(run, origin.frame, statement, use.state)
        site = Site(origin.frame, statement, 0, (), ())
        if not _is_named(speller, origin.expression, host) or not _precedes(made, site):
            continue
        if name := _device_name(speller, origin, site, device):
            return _plan(origin.expression, name, use)
    return None


def _current_twin(run: Run, host: Pointer, use: Launch | LibraryUse) -> tuple[Pointer, Site] | None:
    """The device copy, and where it was filled."""
    twin = twin_of(host, use, reads=True, writes=False, must_be_current=True)
    if twin is not None and _is_whole(twin.copy, use.state.extent_of(host.region)):
        return twin.pointer, twin.copy.site
    return vector_twin_of(run, host.region, use, use.state)


def _is_whole(copy: Copy, extent: Num | None) -> bool:
    """A vector of unknown length is copied whole by its own `size()`."""
    return copy.size.number == extent if extent is not None else ".size()" in copy.size.expression.at.text


def _plan(taken: Expr, name: str, use: Event) -> Plan:
    def plan(patch: Patch) -> None:
        patch.title = f"Take the device copy `{name}`"
        patch.replace(taken.at, name)
        check_launch(patch, spot_of(use.site))

    return plan


def _is_named(speller: Speller, expression: Expr, pointer: Pointer) -> bool:
    if isinstance(expression, nodes.ExternalCall) and expression.name.endswith("raw_pointer_cast"):
        expression = expression.arguments[0]
    return any(each.text == expression.at.source for each in speller.pointers_to(pointer))


def _precedes(first: Site, second: Site) -> bool:
    frame = common_frame(first, second)
    one, other = first.statement_in(frame), second.statement_in(frame)
    if one is None or other is None or one is other:
        return False
    around = nodes.ancestors(spot_in(frame, one).statement)
    branches = (each for each in around if isinstance(each.parent, (nodes.If, nodes.Switch)))
    is_on_the_way = all(each.at.holds(other.at) for each in branches)
    # A constructor's initialisers count as its whole body.
    return one is frame.body.block or (is_on_the_way and one.at.end <= other.at.start)


def _device_name(speller: Speller, origin: Origin, site: Site, device: Pointer) -> str | None:
    """The state is the launch's, so a name that gets the pointer only after the origin is no use."""
    stores = [each for each in device.region.history if isinstance(each, Store) and not _precedes(each.site, site)]
    later = [each for each in nodes.walk(origin.frame.body.block) if each.at.end >= origin.expression.at.end]
    changed = [each.target.at.text for each in later if isinstance(each, nodes.Assign)]
    calls = (each for each in later if isinstance(each, nodes.ExternalCall) and each.name in _REPLACES)
    changed += [each.receiver.at.text for each in calls if each.receiver]
    for named in speller.in_scope:
        if any(named.text.startswith(text) for text in changed) or any(each.place == named.place for each in stores):
            continue
        if text := _as_pointer(speller, named, device, origin):
            return text
    return None


def _as_pointer(speller: Speller, named: Named, device: Pointer, origin: Origin) -> str | None:
    wanted, held = origin.expression.type.pointee, named.type.target
    if held is None or held.element.key != wanted.key:
        return None
    # The elements of a vector that is a member are as constant as the method.
    in_const = origin.frame.function.declaration.is_const
    may_be_const = wanted.const or (in_const and "data()" in origin.expression.at.text)
    if named.type.family == "device_vector" and named.place is not None:
        first = cells.load(speller.state, named.place.field(DATA))
        fits = isinstance(first, Pointer) and first.region is device.region
        if fits and (may_be_const or not (named.type.const or in_const)):
            return f"thrust::raw_pointer_cast({expressions.member(named.text, 'data()')})"
    is_pointer = named.type.form is Form.POINTER or named.text.endswith("get()")
    # It may be null at the launch, on paths that pass neither the copy nor the origin.
    targets = [(each.region, each.path) for each in speller.state.targets(named.value)]
    is_twin = is_pointer and targets == [(device.region, device.path)]
    return named.text if is_twin and (may_be_const or not held.const) else None
