"""What a kernel reaches from each argument and device variable, as a tree of the pointers that it follows."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from fixer.ir import nodes
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form, Type
from fixer.memory.events import Access, Frame, Launch, LibraryUse, Operand, Run
from fixer.memory.state import State, overlap, path_of
from fixer.memory.values import EVERY, PAGEABLE, UNKNOWN, Aggregate, Element, Key, Pointer, Region, Route, Space, Value
from fixer.symbolic.numbers import ZERO, Num

MAX_DEPTH = 6


class Link(Struct, frozen=True):
    """One pointer, and the cell that holds it. An argument itself has no cell."""

    cell: Pointer | None
    target: Pointer


class Reached(Struct, eq=False):
    """The memory behind one pointer member, for all the objects that have that member."""

    # Of one element.
    type: Type
    links: list[Link]
    # Where an element of the parent holds the pointer.
    key: Key = ()
    accesses: list[Access] = []
    children: list[Reached] = []
    is_written: bool = False
    may_be_null: bool = False
    # It points to its parent's own type, as in a list or a tree.
    is_linked: bool = False
    # Set by a rule that wants it treated as host memory, though the device can reach it.
    is_kept_on_host: bool = False

    @property
    def regions(self) -> list[Region]:
        return list(dict.fromkeys(link.target.region for link in self.links))

    @property
    def is_on_host(self) -> bool:
        return self.is_kept_on_host or (bool(self.links) and all(map(is_pageable, self.regions)))

    @property
    def is_table(self) -> bool:
        return self.type.element.form is Form.POINTER and bool(self.children)

    @property
    def is_single(self) -> bool:
        """Whether only the one object that it points to matters, not an array."""
        starts = {link.target.region: link.target.path for link in self.links}
        for access in self.accesses:
            for target in access.targets:
                start = starts.get(target.region)
                if start and type(start[-1]) is Num:
                    # A library call may go on past the element that it is given.
                    is_bounded = access.certain and not isinstance(access.expression, nodes.ExternalCall)
                    if target.path[: len(start)] != start or not is_bounded:
                        return False
        return bool(self.accesses) or not any(start and type(start[-1]) is Num for start in starts.values())

    def walk(self) -> Iterator[Reached]:
        yield self
        for child in self.children:
            yield from child.walk()

    def merged(self, other: Reached) -> Reached:
        """What two kernels reach from the same memory."""
        theirs = {child.key: child for child in other.children}
        children = [child.merged(theirs.pop(child.key)) if child.key in theirs else child for child in self.children]
        return replace(
            self,
            links=self.links + [each for each in other.links if each.target.region not in self.regions],
            accesses=self.accesses + other.accesses,
            children=[*children, *theirs.values()],
            is_written=self.is_written or other.is_written,
        )

    def path_to_host(self) -> list[Reached]:
        """The nodes from here to the first in pageable memory; none if there is no such."""
        if self.is_on_host:
            return [self]
        return next(([self, *rest] for child in self.children if (rest := child.path_to_host())), [])


class Root(Struct, eq=False):
    """An argument, or else a device variable, with what is reached from it. An object passed by value has no links."""

    use: Launch | LibraryUse
    argument: Operand | None
    tree: Reached
    is_reference: bool = False
    # For a pointer that a device lambda captured: the call of that lambda. `argument` is its first use there.
    captured_by: Frame | None = None


def is_pageable(region: Region) -> bool:
    return region.space in PAGEABLE and not region.is_registered


def shares_host_memory(run: Run) -> bool:
    return run.expects_coherent_memory or run.registers_unknown_memory or run.settings.host_memory == "coherent"


def _counts(access: Access) -> bool:
    """A device library call, such as cuRAND's, does follow the pointers that it is given."""
    call = access.expression
    return access.certain or (isinstance(call, nodes.ExternalCall) and not call.in_project)


def host_roots(run: Run) -> list[Root]:
    """The roots from which device code reaches pageable memory."""
    key = host_roots, run
    if key not in run.model.memo:
        run.model.memo[key] = list(_host_roots(run))
    return run.model.memo[key]  # type: ignore[return-value]


def _host_roots(run: Run) -> Iterator[Root]:
    if shares_host_memory(run):
        return
    for launch in run.of(Launch):
        # A pointer to a struct that is read may be followed by a later pass of a loop over a list.
        if any(is_pageable(each.targets[0].region) or each.expression.type.pointee.record for each in launch.accesses):
            yield from (root for root in roots_of(launch) if root.tree.path_to_host())
    for use in run.of(LibraryUse):
        links = [Link(None, target) for target in use.operand.targets]
        tree = Reached(use.operand.expression.type.pointee, links, is_written=use.writes)
        if tree.is_on_host:
            yield Root(use, use.operand, tree)


def roots_of(launch: Launch) -> Iterator[Root]:
    by_origin: dict[int | Region, list[tuple[Access, Pointer]]] = {}
    for access in filter(_counts, launch.accesses):
        for target in access.targets:
            if (origin := _origin(target)) is not None:
                by_origin.setdefault(origin, []).append((access, target))
    for origin, uses in by_origin.items():
        builder = _Builder(launch.state, uses)
        if isinstance(origin, Region) and origin.space is Space.STACK:
            yield from _captured(launch, origin, builder)
        elif isinstance(origin, Region):
            start = Pointer(origin, (ZERO,) if origin.type.form is Form.ARRAY else ())
            type_ = origin.type.pointee if origin.type.form is Form.ARRAY else origin.type
            yield Root(launch, None, builder.node(type_, [Link(None, start)], (), []))
        elif launch.kernel is None and isinstance((functor := launch.arguments[origin]).value, Aggregate):
            yield Root(launch, functor, builder.by_value(functor.expression.type, functor.value))
        elif launch.kernel is not None and origin < min(len(launch.arguments), len(launch.kernel.parameter_types)):
            argument, declared = launch.arguments[origin], launch.kernel.parameter_types[origin]
            if isinstance(argument.value, Aggregate):
                yield Root(launch, argument, builder.by_value(declared, argument.value))
            elif argument.targets:
                links = [Link(None, target) for target in argument.targets]
                tree = builder.node(declared.target or UNKNOWN_TYPE, links, (), [])
                yield Root(launch, argument, tree, declared.form is Form.REFERENCE)


def _captured(launch: Launch, holder: Region, builder: _Builder) -> Iterator[Root]:
    variable = holder.variable
    frames = (frame for access, _ in builder.uses for frame, _ in access.site.chain())
    frame = next((each for each in frames if each.captures and variable in each.captures.places), None)
    uses = [each for each in variable.uses if frame.body.block.at.holds(each.at)] if variable and frame else []
    value = launch.state.cells_of(holder).get((), UNKNOWN)
    if uses and (targets := launch.state.targets(value)):
        tree = builder.node(uses[0].type.pointee, [Link(None, target) for target in targets], (), [])
        yield Root(launch, Operand(uses[0], value, targets), tree, captured_by=frame)


def _origin(target: Pointer) -> int | Region | None:
    """The parameter, or the device variable, from which the kernel came by an address."""
    route = target.route
    if route is None:
        return (
            target.region if target.region.variable and target.region.space in (Space.SYMBOL, Space.MANAGED) else None
        )
    while route.parent is not None:
        route = route.parent
    if route.holder is None or route.parameter is not None:
        return route.parameter
    return route.holder if route.holder.space is Space.STACK else _origin(Pointer(route.holder))


class _Builder:
    def __init__(self, state: State, uses: list[tuple[Access, Pointer]]) -> None:
        self.state = state
        self.uses = uses
        self.followed: dict[Region | None, dict[Key, None]] = {}
        for _, target in uses:
            route: Route | None = target.route
            while route is not None:
                self.followed.setdefault(route.holder, {})[route.key] = None
                route = route.parent

    def by_value(self, type_: Type, value: Aggregate) -> Reached:
        holder = Region(Space.STACK, None, type_, initial=value.cells)
        tree = Reached(type_, [])
        self._add_children(tree, [Pointer(holder)], list(self.followed.get(None, ())), [])
        return tree

    def node(self, type_: Type, links: list[Link], key: Key, above: list[Type]) -> Reached:
        starts = {link.target.region: link.target for link in links}
        actual = {region.type.element.key: region.type.element for region in starts}
        if len(actual) == 1 and all(start.at_start for start in starts.values()):
            [held] = actual.values()
            is_derived = held.record is not None and type_.record is not None and held.record.derives_from(type_.record)
            type_ = held if is_derived and held.record is not type_.record else type_
        tree = Reached(type_, links, key)
        keys: list[Key] = []
        for access, target in self.uses:
            start = starts.get(target.region)
            if start is not None and overlap(target.key, _any_element(start)):
                tree.accesses.append(access)
                tree.is_written |= access.writes and not type_.const
                if type_.record and access.reads and access.expression.type.pointee.record is type_.record:
                    keys.append(target.key[len(start.path) :])
        tree.is_linked = type_.record is not None and any(type_.record is each.record for each in above)
        if not tree.is_linked and len(above) < MAX_DEPTH:
            for region, start in starts.items():
                followed = self.followed.get(region, ())
                keys += [each[len(start.path) :] for each in followed if overlap(each, _any_element(start))]
            self._add_children(tree, list(starts.values()), keys, [*above, type_])
        return tree

    def _add_children(self, tree: Reached, starts: list[Pointer], keys: list[Key], above: list[Type]) -> None:
        is_single = not tree.links or tree.is_single
        general = {_generalised(key) for key in keys if EVERY in key}
        for key in dict.fromkeys(_generalised(key) if _generalised(key) in general else key for key in keys):
            pointer_type = type_at(tree.type, key)
            if pointer_type.form is not Form.POINTER:
                continue
            links, may_be_null = [], False
            for start in starts:
                for cell, value in self._cells(start.region, (start.key if is_single else _any_element(start)) + key):
                    may_be_null |= ZERO in self.state.options(value)
                    links += [Link(cell, target) for target in self.state.targets(value)]
            if links:
                child = self.node(pointer_type.pointee, links, key, above)
                child.may_be_null = may_be_null
                if child.accesses or child.children or child.is_linked:
                    tree.children.append(child)

    def _cells(self, region: Region, key: Key) -> Iterator[tuple[Pointer, Value]]:
        for other, value in self.state.cells_of(region).items():
            if len(other) == len(key) and overlap(key, other):
                is_own = type(value) is Element and len(value.path) == len(other)
                yield Pointer(region, value.path if is_own and type(value) is Element else path_of(other)), value


def _any_element(start: Pointer) -> Key:
    key = start.key
    return (*key[:-1], EVERY) if start.path and type(start.path[-1]) is Num else key


def _generalised(key: Key) -> Key:
    return tuple(EVERY if isinstance(step, int) else step for step in key)


def type_at(type_: Type, key: Key) -> Type:
    for step in key:
        if isinstance(step, int) or step == EVERY:
            type_ = type_.target or UNKNOWN_TYPE
        else:
            field = type_.record.fields.get(step) if type_.record else None
            type_ = field.type if field else UNKNOWN_TYPE
    return type_
