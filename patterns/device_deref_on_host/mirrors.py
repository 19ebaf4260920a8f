"""Groups the host's accesses to device memory into those that one host copy can serve."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory.events import Access
from fixer.memory.handovers import handovers
from fixer.memory.origins import statement_holding
from fixer.memory.usage import usages
from fixer.memory.values import Region
from fixer.repair.givens import has_effects
from fixer.repair.windows import Window, widenings


class Touch(Struct, frozen=True):
    access: Access
    # The device pointer that it goes through, in the window's function, and the `p[i]` or `*p` made of it there.
    # A call that gives a reference stands for both.
    pointer: Expr
    element: Expr | None


class Group(Struct):
    window: Window
    touches: list[Touch]

    @property
    def accesses(self) -> list[Access]:
        return [each.access for each in self.touches]

    @property
    def region(self) -> Region:
        return self.touches[0].access.targets[0].region


def is_accessor(expression: Expr) -> bool:
    """Whether it is a call that only works out a reference, as a span's `operator[]` does."""
    is_reference = isinstance(expression, nodes.Call) and expression.function.return_type.form is Form.REFERENCE
    return is_reference and not has_effects(expression)


def _touch(access: Access, expression: Expr) -> Touch:
    """`expression` is the access itself, or what a caller gives for it."""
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
            return Touch(access, pointer, inner if pointer is inner.base else None)
        if is_accessor(inner):
            return Touch(access, inner, inner)
    return Touch(access, _start_of(expression), None)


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


def _at_method_call(access: Access) -> Group | None:
    """A method that is called on a device pointer is right; the first caller from outside the object is at fault."""
    for frame, _ in access.site.chain():
        receiver = frame.call.receiver if isinstance(frame.call, nodes.Call) else None
        if receiver is None or frame.caller is None or frame.call_statement is None:
            break
        if not isinstance(nodes.root_of(receiver), nodes.This):
            return Group(Window.at(frame.caller, frame.call_statement), [_touch(access, receiver)])
    return None


def _at_reference(access: Access, used: Expr) -> Group | None:
    """A local reference that is only read may as well name a copy, if the device leaves the memory alone meanwhile."""
    frame, variable = access.site.frame, nodes.variable_of(nodes.root_of(used))
    if variable is None or variable.type.form is not Form.REFERENCE or variable.writes or access.writes:
        return None
    element = variable.initializer
    declaration = statement_holding(frame.body.block, variable.at)
    if not isinstance(element, nodes.Index) or not isinstance(declaration, nodes.Declare):
        return None
    window = Window.at(frame, declaration)
    whole = window.stretched_to(access.site.statement)
    changes = (each for each in usages(access.targets[0].region) if each.writes and each.tick < access.site.tick)
    if whole is None or any(whole.holds(each.event.site) for each in changes):
        return None
    return Group(window, [Touch(access, element.base, element)])


def _placed(access: Access) -> Group:
    """A function that merely uses a pointer that it is given is right; its caller is at fault."""
    site, region, touch = access.site, access.targets[0].region, _touch(access, access.expression)
    pointer, window = touch.pointer, Window.at(site.frame, site.statement)
    if isinstance(pointer, nodes.This) and (group := _at_method_call(access)):
        return group
    if group := _at_reference(access, pointer):
        return group
    if isinstance(site.statement, nodes.Loop) and site.statement.sequence is pointer and pointer.type.record:
        # No caller can put a host copy into a view whose class is not understood.
        return Group(window, [touch])
    for inner, outer in pairwise(handovers(site, pointer)):
        callee, given = inner.frame, nodes.uncopied(outer.expression)
        address = nodes.uncast(given)
        slot = address.operand if isinstance(address, nodes.Address) and access.size is not None else None
        knows = any(not each.by_host_code and each.event.site.statement_in(callee) for each in usages(region))
        # The other callbacks of a table may need the device pointer.
        is_in_table = isinstance(callee.call, nodes.IndirectCall) and any(
            isinstance(each, nodes.Index) and each.index for each in nodes.walk(callee.call.callee)
        )
        if knows or is_in_table or ("cuda" in callee.body.block.at.text and slot is None):
            break
        window = Window.at(outer.frame, outer.statement)
        if isinstance(slot, nodes.Member):
            touch = _touch(access, address)
        elif isinstance(given, nodes.Index) and not pointer.type.is_address:
            touch = Touch(access, _start_of(given.base), given)
        else:
            touch = Touch(access, _start_of(given), None)
    return Group(window, [touch])


def groups_of(accesses: list[Access]) -> Iterator[Group]:
    groups: list[Group] = []
    seen: set[tuple[Expr, Expr]] = set()
    for access in accesses:
        own = _placed(access)
        [touch], region = own.touches, own.region
        key = access.expression, touch.pointer
        near = (each for each in groups if each.region is region and each.window.frame is own.window.frame)
        alike = (each for each in near if each.touches[0].pointer.at.text == touch.pointer.at.text)
        if not any(_joined(each, own) for each in alike) and key not in seen:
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
