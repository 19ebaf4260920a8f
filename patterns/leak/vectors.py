"""A member that is a vector or a map of pointers, whose memory a destructor or a `clear()` lets go of."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.known_types import MAPS, parts_of
from fixer.ir.nodes import Statement
from fixer.ir.records import Field
from fixer.ir.types import UNKNOWN, Form, Type
from fixer.memory import lifetimes
from fixer.memory.cuda_api import ALLOCATORS, RELEASERS
from fixer.memory.events import Allocate, Frame, ObjectCopy, Release, Run
from fixer.rules.rule import Fault
from fixer.rules.wording import origin

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    kept: dict[Field, list[Allocate]] = {}
    for each in run.of(Allocate):
        if each.api in ALLOCATORS and (field := _collection_of(each)):
            kept.setdefault(field, []).append(each)
    if not kept or not run.from_main or not run.is_complete:
        return
    vague = [each for each in run.of(Release) if each.api in RELEASERS and not each.operand.targets]
    for field, made in kept.items():
        if len({each.api for each in made}) > 1 or any(each.region.is_out_of_hand for each in made):
            continue
        own = [each for each in run.frames if each.function.record is field.owner]
        destructor = next((each for each in own if each.function.is_destructor), None)
        is_outside = any(each.site.frame.function.record is not field.owner for each in vague)
        if destructor is None or is_outside or any(each.record is field.owner for each in run.of(ObjectCopy)):
            continue
        releases = [release for each in made for release in lifetimes.releases_of(each.region)] + vague
        if _uses(destructor, field):
            if all(each.site.statement_in(destructor) for each in releases):
                yield from _cleared(own, field, made)
        elif not releases:
            message = f"`{destructor.function.name}` does not release what `{field.name}` points to"
            yield _fault(destructor, None, field, made, message)


def _collection_of(made: Allocate) -> Field | None:
    """The one vector that the allocating method of its class puts the pointer into."""
    if len({place.region for place, _ in lifetimes.homes_of(made.region) if place.region.variable is None}) > 1:
        return None
    for place, event in lifetimes.homes_of(made.region):
        statement = event.site.statement
        if place.region.container is None or made.site.statement_in(event.site.frame) is None:
            continue
        members = (each.field for each in nodes.walk(statement) if isinstance(each, nodes.Member) and each.field)
        vectors = [each for each in members if each.type.key == place.region.container.key]
        holds_pointers = _held(place.region.container).form is Form.POINTER
        if len(set(vectors)) == 1 and holds_pointers and vectors[0].owner is event.site.frame.function.record:
            return vectors[0]
    return None


def _held(container: Type) -> Type:
    element = container.target or UNKNOWN
    return parts_of(element).get("second", UNKNOWN) if container.family in MAPS else element


def _uses(frame: Frame, field: Field) -> list[nodes.Node]:
    return [each for each in nodes.walk(frame.body.block) if isinstance(each, nodes.Member) and each.field is field]


def _cleared(frames: list[Frame], field: Field, made: list[Allocate]) -> Iterator[Fault]:
    """The destructor shows that the vector owns the memory, and a method does nothing with it but empty it."""
    for frame in {each.body: each for each in frames if not each.function.is_destructor}.values():
        uses = _uses(frame, field)
        for statement in nodes.walk(frame.body.block) if len(uses) == 1 else ():
            call = statement.expression if isinstance(statement, nodes.Evaluate) else None
            is_clear = isinstance(call, nodes.ExternalCall) and call.name == "clear" and call.receiver is uses[0]
            is_filled = frames.index(frame) > min(frames.index(each) for each in frames if _has_made(each, made))
            if is_clear and is_filled and isinstance(statement, Statement):
                yield _fault(frame, statement, field, made, f"this drops the memory that `{field.name}` points to")


def _has_made(frame: Frame, made: list[Allocate]) -> bool:
    return any(each.site.statement_in(frame) for each in made)


def _fault(frame: Frame, ahead_of: Statement | None, field: Field, made: list[Allocate], message: str) -> Fault:
    return Fault(
        at=ahead_of.at if ahead_of else frame.body.declaration.name_at,
        message=message,
        trace=origin(made[0].region),
        subjects=[each.region for each in made],
        repair=partial(_repair, frame, ahead_of, field, made[0]),
    )


def _repair(frame: Frame, ahead_of: Statement | None, field: Field, made: Allocate, patch: Patch) -> None:
    from fixer.repair import releases
    from fixer.repair.patch import NoFix
    from fixer.repair.spots import spot_in
    from fixer.repair.transfers import nested

    statement = ahead_of or next(reversed(frame.body.block.statements), None)
    if statement is None:
        raise NoFix(f"release each element of `{field.name}` there")
    is_map = field.type.family in MAPS
    spot, name = spot_in(frame, statement), patch.fresh(frame.body, "entry" if is_map else "memory", "each")
    release = releases.release_statement(patch, spot, made.region, name + ".second" * is_map)
    patch.title = f"Release each element of `{field.name}`"
    loop = "\n".join(nested(f"for (auto{'&' * is_map} {name} : {field.name})", [release]))
    (patch.before if ahead_of else patch.after)(spot, loop)
