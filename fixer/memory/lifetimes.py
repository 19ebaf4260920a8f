"""Questions about a finished run: how memory is to be released, and who held it."""

from __future__ import annotations

from collections.abc import Iterator

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Variable
from fixer.ir.records import Field
from fixer.ir.types import Form
from fixer.memory.cuda_api import ALLOCATORS, RELEASERS, releasers_of
from fixer.memory.events import Event, Leak, Release, Run, Store
from fixer.memory.values import PAGEABLE, Pointer, Region, Space
from fixer.settings import Settings
from fixer.source.file import CUDA_SUFFIXES

HOST_RELEASES = ("free", "delete", "delete[]")
# No call may release these.
_AUTOMATIC = (Space.STACK, Space.STATIC, Space.SYMBOL, Space.SHARED)


class Deletion(Release):
    """The release that a smart pointer's deleter will make, as judged when the memory is adopted."""

    adoption: Expr


class Expiry(Release):
    """The last smart pointer to the memory dies or is reset. `expression` made that pointer, or resets it.

    The run lists it only where the memory was already released by hand.
    """


def expired_local(release: Release) -> Variable | None:
    """The local smart pointer whose death the release is."""
    variables = release.site.frame.body.variables if isinstance(release, Expiry) else ()
    return next((each for each in variables if each.initializer is release.expression), None)


def releasers(region: Region, settings: Settings) -> tuple[str, ...] | None:
    """The calls that may release the region, the usual one first. None if that is not known."""
    if region.allocation is None:
        return () if region.variable is not None and region.space in _AUTOMATIC else None
    api = region.allocation.api
    declared = tuple(each.release for each in settings.allocators if each.name == api)
    if declared:
        return declared if all(declared) else None
    if region.container is not None:
        return () if region.space is not Space.UNKNOWN else None
    return releasers_of(api) or None


def mismatches(release: Release, region: Region, settings: Settings) -> bool:
    allowed = releasers(region, settings)
    if allowed is None:
        return False
    if region.allocation is not None and region.allocation.site.frame.on_device != release.site.frame.on_device:
        return True
    is_standard = all(api in RELEASERS or api in HOST_RELEASES for api in (release.api, *allowed))
    if region.allocation is not None and not is_standard and allowed:
        # A project's own function may only forward to a standard one, so just the kind of memory can be judged.
        own = {each.space for each in settings.allocators if each.release == release.api}
        spaces = {Space.HEAP if name == "host" else getattr(Space, name.upper()) for name in own}
        spaces |= {each.space for each in ALLOCATORS.values() if release.api in each.releasers}
        return region.space not in (spaces or {Space.HEAP})
    return release.api not in allowed


def concerns_cuda(release: Release, region: Region) -> bool:
    """Plain host memory is judged only where CUDA code releases it."""
    file = release.expression.at.view.file
    is_plain = release.api in HOST_RELEASES and region.space in (*PAGEABLE, Space.UNKNOWN)
    return not is_plain or file.suffix in CUDA_SUFFIXES or b"cuda" in file.data


def releases_of(region: Region) -> list[Release]:
    return [each for each in region.history if isinstance(each, Release)]


def uses_of(region: Region) -> list[Event]:
    """The events that read or write the memory, or hand it on."""
    return [each for each in region.history if each is not region.allocation and not isinstance(each, (Release, Store))]


def never_released(run: Run) -> list[Region]:
    return list(dict.fromkeys(each.region for each in run.of(Leak) if not releases_of(each.region)))


def homes_of(region: Region) -> Iterator[tuple[Pointer, Event]]:
    """The places that were given a pointer to the region, in order, each with the event that did it."""
    made = region.allocation
    if made is not None and made.destination is not None and made.destination.pointer is not None:
        yield made.destination.pointer, made
    for event in region.history:
        if isinstance(event, Store):
            yield event.place, event


def field_at(place: Pointer) -> Field | None:
    """The member that a place is."""
    type_, field = place.region.type, None
    for step in place.path:
        field = type_.element.record.fields.get(step) if isinstance(step, str) and type_.element.record else None
        if field is not None:
            type_ = field.type
        elif isinstance(step, str):
            return None
    return field


def named_field(expression: Expr) -> Field | None:
    expression = nodes.uncast(expression)
    if isinstance(expression, nodes.Address):
        expression = expression.operand
    return expression.field if isinstance(expression, nodes.Member) else None


def as_passed(release: Release) -> Iterator[tuple[int, Expr]]:
    """The released pointer as each call names it, outwards through wrappers; with its position in the site's chain."""
    frame, expression = release.site.frame, release.operand.expression
    for depth in range(len(release.site.chain())):
        yield depth, expression
        inner = nodes.uncast(expression)
        is_indirect = isinstance(inner, nodes.Index) and inner.index is None
        variable = nodes.variable_of(inner.base if isinstance(inner, nodes.Index) and is_indirect else inner)
        if variable is None or variable not in frame.body.parameters or frame.caller is None:
            return
        position = frame.body.parameters.index(variable)
        if position >= len(frame.arguments) or not isinstance(frame.call, nodes.Call):
            return
        expression = nodes.uncast(frame.arguments[position])
        if is_indirect and not isinstance(expression, nodes.Address):
            return
        expression = expression.operand if is_indirect and isinstance(expression, nodes.Address) else expression
        frame = frame.caller


def released_operand(node: nodes.Node) -> Expr | None:
    """What a call releases, if it is one of the standard calls that do."""
    if isinstance(node, nodes.Delete):
        return node.operand
    is_release = isinstance(node, nodes.ExternalCall) and (node.name in RELEASERS or node.name == "free")
    return node.arguments[0] if isinstance(node, nodes.ExternalCall) and is_release and node.arguments else None


def member_allocation(field: Field) -> nodes.ExternalCall | None:
    """The CUDA call that fills a private member, if its class puts nothing else there but null."""
    if field.declaration.access != "private" or field.type.form is not Form.POINTER:
        return None
    if "friend" in field.owner.declaration.at.text:
        return None
    calls: list[nodes.ExternalCall] = []
    addresses = 0
    for method in field.owner.all_methods:
        body = method.body(device=False) if method.is_user_written else None
        if body is None:
            continue
        if any(each is field and source.constant is None for each, source in body.initializers):
            return None
        for node in nodes.walk(body.block):
            if isinstance(node, nodes.Assign) and named_field(node.target) is field and node.value.constant is None:
                return None
            addresses += isinstance(node, nodes.Address) and named_field(node) is field
            if isinstance(node, nodes.ExternalCall) and node.name in ALLOCATORS and node.arguments:
                calls += [node] if named_field(node.arguments[0]) is field else []
    agree = len({ALLOCATORS[each.name].releasers for each in calls}) == 1
    return calls[0] if agree and addresses == len(calls) else None
