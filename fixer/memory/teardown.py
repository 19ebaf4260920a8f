"""Finds the members and globals that a destructor or a destroy function leaves allocated."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Storage, Variable
from fixer.ir.records import Field
from fixer.ir.types import Form
from fixer.memory import cells, lifetimes, mentions
from fixer.memory.cuda_api import ALLOCATORS, RELEASERS
from fixer.memory.events import Allocate, Frame, Launch, ObjectCopy, Release, Run
from fixer.memory.objects import needs_destruction
from fixer.memory.values import Pointer, Region, Space
from fixer.preprocess.scanning import words_of
from fixer.symbolic.numbers import ZERO

Holder = Field | Variable
# With fewer, a function that is no destructor may be meant to release only a part of the object.
MIN_RELEASED_MEMBERS = 3
_CUDA_SPACES = (Space.DEVICE, Space.MANAGED, Space.PINNED)


class Sibling(Struct, eq=False):
    """A release of a member or a global, as the function that names it makes it."""

    holder: Holder
    release: Release
    frame: Frame
    pointer: Expr


class Forgotten(Struct, eq=False):
    holder: Holder
    made: Expr
    api: str
    regions: list[Region]
    # The function that should release it.
    frame: Frame
    # A release there to follow; else the release of the object itself, to go ahead of.
    sibling: Sibling | None = None
    of_object: Release | None = None
    # Whether the member is known to be null or allocated at that point.
    is_set: bool = True


def forgotten(run: Run) -> Iterator[Forgotten]:
    made = [each for each in run.of(Allocate) if each.region.space in _CUDA_SPACES and each.region.container is None]
    if not made and not run.of(Release):
        return
    siblings = list(_siblings(run))
    released = {each.holder for each in siblings}
    tearing = [each for each in siblings if _is_teardown(each.frame, run)]
    for allocate in made:
        # The first to hold it owns it. Later ones are views.
        for holder, place in islice(_holders(allocate), 1):
            if holder not in released and (found := _judge(run, allocate, holder, place, tearing)):
                yield found
    if not run.from_main and not made:
        yield from _without_caller(run, tearing, released)


class ForgottenRows(Struct, eq=False):
    """A table is released by another function than the one that filled it, and its rows are not."""

    made: Allocate
    regions: list[Region]
    of_table: Release


def forgotten_rows(run: Run) -> Iterator[ForgottenRows]:
    rows: dict[Expr, list[Allocate]] = {}
    for each in run.of(Allocate):
        if each.site.loops and each.api in ALLOCATORS and each.destination and each.destination.pointer:
            rows.setdefault(each.expression, []).append(each)
    for made in rows.values():
        regions, last = [each.region for each in made], made[-1]
        if not all(
            each.many and not (each.is_out_of_hand or each.spoiled or lifetimes.releases_of(each)) for each in regions
        ):
            continue
        assert last.destination is not None and last.destination.pointer is not None
        place = last.destination.pointer
        later = (each for each in run.of(Release) if each.site.tick > last.site.tick and each.api in RELEASERS)
        if len(place.path) != 1 or any(each.site.loops and not each.operand.region for each in later):
            continue
        for release in lifetimes.releases_of(place.region)[:1]:
            frame = release.site.frame
            is_used_later = any(use.site.tick > release.site.tick for each in regions for use in each.history)
            if frame.caller is not None and not last.site.statement_in(frame) and not is_used_later:
                yield ForgottenRows(last, regions, release)


def _without_caller(run: Run, tearing: list[Sibling], released: set[Holder]) -> Iterator[Forgotten]:
    """No object is in sight, so only the program's text says which members are allocated."""
    sibling = _best(tearing)
    if sibling is None or not isinstance(sibling.holder, Field) or run.of(Launch):
        return
    fields = [each for each in sibling.holder.owner.own_fields if each.type.form is Form.POINTER]
    is_thorough = len(released.intersection(fields)) >= MIN_RELEASED_MEMBERS and sibling.release.api in RELEASERS
    if not (run.entry.is_destructor or is_thorough):
        return
    for field in (each for each in fields if each not in released):
        call = _allocation_of(run, field)
        if call is not None and _is_kept_to_itself(run, field):
            is_set = _starts_null(run, field) and not _may_borrow(field)
            yield Forgotten(field, call, call.name, [], sibling.frame, sibling, is_set=is_set)


def _allocation_of(run: Run, field: Field) -> nodes.ExternalCall | None:
    allocates = re.compile(rf"cuda(?:Malloc|HostAlloc)[^;]*\b{field.name}\b")
    if any(allocates.search(text) for text in _texts(run, field.name)):
        for _, body in mentions.bodies_naming(run.model, field.name):
            for node in nodes.walk(body.block):
                is_allocation = isinstance(node, nodes.ExternalCall) and node.name in ALLOCATORS and node.arguments
                if is_allocation and isinstance(node, nodes.ExternalCall):
                    destination = nodes.uncast(node.arguments[0])
                    if isinstance(destination, nodes.Address) and lifetimes.named_field(destination) is field:
                        return node
    return None


def _siblings(run: Run) -> Iterator[Sibling]:
    for release in run.of(Release):
        chain = release.site.chain()
        for depth, pointer in lifetimes.as_passed(release):
            variable = nodes.variable_of(pointer)
            holder = lifetimes.named_field(pointer) or (
                variable if variable and variable.storage is Storage.GLOBAL else None
            )
            if holder is not None:
                yield Sibling(holder, release, chain[depth][0], nodes.uncast(pointer))


def _is_teardown(frame: Frame, run: Run) -> bool:
    is_main = frame.caller is None and frame.function.name == "main"
    made = (each for each in run.of(Allocate) if each.region.container is None)
    return not is_main and not any(each.site.statement_in(frame) for each in made)


def _holders(allocate: Allocate) -> Iterator[tuple[Holder, Pointer]]:
    """The members and globals that the allocating code itself stored the pointer in."""
    makers = {frame for frame, _ in allocate.site.chain() if frame.caller is not None}
    for place, event in lifetimes.homes_of(allocate.region):
        variable = place.region.variable
        is_global = variable is not None and variable.storage is Storage.GLOBAL and not place.path
        named = (
            lifetimes.named_field(allocate.destination.expression)
            if event is allocate and allocate.destination
            else None
        )
        holder = variable if is_global else named or lifetimes.field_at(place)
        if holder is not None and (event is allocate or event.site.frame in makers):
            yield holder, place


def _are_akin(one: Holder, other: Holder) -> bool:
    if isinstance(one, Field) and isinstance(other, Field):
        return one.owner is other.owner
    return isinstance(one, Variable) and isinstance(other, Variable) and one.at.view is other.at.view


def _best(siblings: list[Sibling]) -> Sibling | None:
    """In a destructor if there is one, under the fewest conditions, and last."""

    def rank(each: Sibling) -> tuple[bool, bool, int, int]:
        frames = [frame for frame, _ in each.release.site.chain()]
        statement = each.release.site.statement_in(each.frame) or each.frame.body.block
        tests = sum(isinstance(outer, nodes.If) and not outer.at.uses for outer in nodes.ancestors(statement))
        in_destructor = any(frame.function.is_destructor for frame in frames)
        return in_destructor, each.release.api.startswith("cu"), -tests, each.release.site.tick

    return max(siblings, key=rank, default=None)


def skips_destructor(release: Release) -> bool:
    """The analysis runs no destructor for a `delete` whose object it cannot tell."""
    region, type_ = release.operand.region, release.operand.expression.type.pointee
    is_vague = release.operand.value != ZERO and (region is None or region.space is Space.UNKNOWN)
    return release.api.startswith("delete") and is_vague and needs_destruction(type_)


def _judge(run: Run, allocate: Allocate, holder: Holder, place: Pointer, tearing: list[Sibling]) -> Forgotten | None:
    region = allocate.region
    akin = (each.region for each in run.of(Allocate) if each.expression is allocate.expression)
    if region.many and any(map(lifetimes.releases_of, akin)):
        return None
    if region.spoiled or not lifetimes.releasers(region, run.settings):
        return None
    if any(map(skips_destructor, lifetimes.releases_of(place.region))):
        return None
    last = max((each.site.tick for each in lifetimes.uses_of(region)), default=allocate.site.tick)
    later = [each for each in tearing if _are_akin(each.holder, holder) and each.release.site.tick > last]
    sibling = _best([each for each in later if _is_same_object(each, place)])
    found = Forgotten(holder, allocate.expression, allocate.api, [region], allocate.site.frame, sibling)
    if sibling is not None and not region.is_out_of_hand:
        # Members that trade places may each hold any of a few allocations, which need as many releases.
        state = sibling.release.state
        found.regions = [each.region for each in state.targets(cells.load(state, place))]
        releases = {each.expression for held in found.regions for each in lifetimes.releases_of(held)}
        found.frame, found.is_set = sibling.frame, not (isinstance(holder, Field) and _may_borrow(holder))
        has_traded = all(each.allocation and not each.is_out_of_hand and not each.many for each in found.regions)
        return found if (region in found.regions or has_traded) and len(releases) < len(found.regions) else None
    if lifetimes.releases_of(region) or not isinstance(holder, Field):
        return None
    if region.is_out_of_hand:
        # Unseen code had the object, so the text of the program has to show that nothing else takes the member.
        found.sibling = sibling = _best([each for each in tearing if _are_akin(each.holder, holder)])
        if (
            sibling is None
            or sibling.release.api not in RELEASERS
            or allocate.api not in ALLOCATORS
            or not _is_kept_to_itself(run, holder)
        ):
            return None
        found.frame, found.is_set = sibling.frame, _starts_null(run, holder)
        return found
    return _without_sibling(run, found, holder, place, last)


def _without_sibling(run: Run, found: Forgotten, field: Field, place: Pointer, last: int) -> Forgotten | None:
    for frame in run.frames:
        is_own = frame.function.is_destructor and frame.function.record is field.owner
        if is_own and isinstance(frame.this, Pointer) and frame.this.region is place.region:
            found.frame = frame
            if not _should_own(run, field):
                return None
            inner = (each for each in run.frames if each is frame or each.caller is frame)
            return None if any(field.name in words_of(each.body.block.at.text) for each in inner) else found
    for release in lifetimes.releases_of(place.region):
        if release.site.tick > last and release.site.frame.caller is not None:
            found.frame, found.of_object = release.site.frame, release
            return found
    return None


def _should_own(run: Run, field: Field) -> bool:
    """A destructor that releases nothing is meant so in a class that is copied, or that another method tears down."""
    record = field.owner
    if any(each.record is record for each in run.of(ObjectCopy)):
        return False
    names = (each.name.lower() for each in record.all_methods)
    return not any(
        word in name for name in names for word in ("free", "release", "destroy", "clean")
    ) and not _may_borrow(field)


def _may_borrow(field: Field) -> bool:
    """Whether a method of the class puts a pointer that it is given into the member."""
    for body in filter(None, (each.body(device=False) for each in field.owner.all_methods if each.is_user_written)):
        assigned = (each for each in nodes.walk(body.block) if isinstance(each, nodes.Assign))
        values = [each.value for each in assigned if lifetimes.named_field(each.target) is field]
        values += [value for each, value in body.initializers if each is field]
        if any(nodes.variable_of(each) in body.parameters for each in values):
            return True
    return False


def _is_same_object(sibling: Sibling, place: Pointer) -> bool:
    if isinstance(sibling.holder, Variable):
        return True
    release = sibling.release
    beside = Pointer(place.region, (*place.path[:-1], sibling.holder.name))
    held = {each.region for each in release.state.targets(cells.load(release.state, beside))}
    return any(each.region in held for each in release.operand.targets)


def _texts(run: Run, word: str) -> list[str]:
    return [each.scan.code for each in run.model.program.inclusions.values() if word in each.scan.words]


def _is_kept_to_itself(run: Run, field: Field) -> bool:
    """Whether no statement that names the member may release it, return it or store it somewhere else."""
    takes = re.compile(
        rf"(?:(?i:free|delete|release|destroy|dealloc|swap|reset|push|emplace|_ptr\b)|return\b)[^;{{}}]*\b{field.name}\b"
        rf"|[^=!<>]=[\s\w.>*()-]*\b{field.name}\s*[;,)]"
    )
    return not any(takes.search(text) for text in _texts(run, field.name))


def _starts_null(run: Run, field: Field) -> bool:
    """Whether the program sets the member to null somewhere, or every constructor names it."""
    sets = re.compile(rf"\b{field.name}\s*[=({{]\s*(?:NULL|nullptr|0|[)}}])")
    bodies = [body for each in field.owner.methods(field.owner.name) if (body := each.body(device=False))]
    is_built = bool(bodies) and all(field.name in words_of(each.declaration.at.text) for each in bodies)
    return is_built or any(sets.search(text) for text in _texts(run, field.name))
