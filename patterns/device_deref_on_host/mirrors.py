"""Groups the host's accesses to device memory into those that one host copy can serve."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory.events import Access
from fixer.memory.usage import usages
from fixer.memory.values import Region
from fixer.repair.windows import Window, handovers, widenings


class Touch(Struct, frozen=True):
    access: Access
    # The device pointer that it goes through, in the window's function, and the `p[i]` or `*p` made of it there.
    pointer: Expr
    element: nodes.Index | None


class Group(Struct):
    window: Window
    touches: list[Touch]

    @property
    def accesses(self) -> list[Access]:
        return [each.access for each in self.touches]

    @property
    def region(self) -> Region:
        return self.touches[0].access.targets[0].region


def _pointer_in(access: Access) -> tuple[Expr, nodes.Index | None]:
    expression = access.expression
    if isinstance(expression, nodes.ExternalCall) and len(expression.arguments) > 1:
        # `memcpy` and its kin write their first argument and read their second.
        expression = expression.arguments[0 if access.writes else 1]
    elif access.size is not None or not expression.type.is_address:
        # A call that stores through `&p->member` is recorded with that argument.
        inner = expression.operand if isinstance(expression, nodes.Address) else expression
        while isinstance(inner, nodes.Member) or (
            isinstance(inner, nodes.Index) and inner.base.type.form is Form.ARRAY
        ):
            inner = inner.object if isinstance(inner, nodes.Member) else inner.base
        if isinstance(inner, nodes.Index):
            pointer = _start_of(inner.base)
            return pointer, inner if pointer is inner.base else None
    return _start_of(expression), None


def _start_of(pointer: Expr) -> Expr:
    pointer = nodes.uncast(pointer)
    if isinstance(pointer, nodes.Binary) and pointer.left.type.is_address:
        return _start_of(pointer.left)
    if isinstance(pointer, nodes.Address) and isinstance(pointer.operand, nodes.Index):
        return _start_of(pointer.operand.base)
    return pointer


def _is_left_to_host(window: Window, region: Region, writes: bool) -> bool:
    """Whether only host code uses the memory in the window. While it is only read, the device may read too."""
    others = (each for each in usages(region) if not each.by_host_code and window.holds(each.event.site))
    return not any(writes or each.writes for each in others)


def _placed(access: Access) -> Group:
    """A function that merely uses a pointer that it is given is right; its caller is at fault."""
    pointer, element = _pointer_in(access)
    site, region = access.site, access.targets[0].region
    if (
        isinstance(pointer, nodes.This)
        and site.frame.caller
        and isinstance(site.frame.call, nodes.Call)
        and site.frame.call.receiver
    ):
        outermost = next(
            frame
            for frame, _ in site.chain()
            if not (
                isinstance(frame.call, nodes.Call)
                and frame.call.receiver
                and isinstance(nodes.root_of(frame.call.receiver), nodes.This)
            )
        )
        call = outermost.call
        if isinstance(call, nodes.Call) and call.receiver and outermost.caller and outermost.call_statement:
            moved = Access(site, call.receiver, access.targets, access.size, access.writes)
            pointer, element = _pointer_in(moved)
            return Group(Window.at(outermost.caller, outermost.call_statement), [Touch(access, pointer, element)])
    found = Group(Window.at(site.frame, site.statement), [Touch(access, pointer, element)])
    for outer in list(handovers(site, pointer))[1:]:
        callee = next(frame for frame, _ in site.chain() if frame.caller is outer.frame)
        knows = any(not each.by_host_code and each.event.site.statement_in(callee) for each in usages(region))
        given = nodes.uncopied(outer.expression)
        is_slot = isinstance(nodes.uncast(given), nodes.Address) and access.size is not None
        if knows or ("cuda" in callee.body.block.at.text and not is_slot):
            break
        if (
            is_slot
            and isinstance(slot := nodes.uncast(given), nodes.Address)
            and isinstance(slot.operand, nodes.Member)
        ):
            touch = Touch(access, *_pointer_in(Access(site, slot, access.targets, access.size, access.writes)))
            found = Group(Window.at(outer.frame, outer.statement), [touch])
            continue
        is_element = isinstance(given, nodes.Index) and not pointer.type.is_address
        touch = (
            Touch(access, _start_of(given.base), given)
            if isinstance(given, nodes.Index) and is_element
            else Touch(access, _start_of(given), None)
        )
        found = Group(Window.at(outer.frame, outer.statement), [touch])
    return found


def groups_of(accesses: list[Access]) -> Iterator[Group]:
    groups: list[Group] = []
    seen: set[tuple[Expr, Expr]] = set()
    for access in accesses:
        own = _placed(access)
        [touch], region = own.touches, own.region
        key = access.expression, touch.pointer
        earlier = next(
            (
                each
                for each in groups
                if each.region is region
                and each.window.frame is own.window.frame
                and each.touches[0].pointer.at.text == touch.pointer.at.text
                and _joined(each, own)
            ),
            None,
        )
        if earlier is None and key not in seen:
            groups.append(own)
            own.window = widenings(own.window, partial(_serves, touches=own.touches))[0]
        seen.add(key)
    yield from groups


def _serves(window: Window, touches: list[Touch]) -> bool:
    region = touches[0].access.targets[0].region
    writes = any(each.writes for each in usages(region) if each.by_host_code and window.holds(each.event.site))
    return (
        window.keeps(touches[0].pointer)
        and _is_left_to_host(window, region, writes)
        and not (writes and window.may_be_left)
    )


def _joined(group: Group, other: Group) -> bool:
    """Take the other's access into the group, if one window can hold both."""
    wider = group.window.stretched_to(other.window.first.statement)
    if wider is None or (wider != group.window and not _serves(wider, group.touches)):
        return False
    group.window, group.touches = wider, group.touches + other.touches
    return True
