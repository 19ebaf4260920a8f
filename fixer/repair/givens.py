"""Host memory that a kernel is given, seen from the place where a repair takes hold of it."""

from __future__ import annotations

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory.events import Launch
from fixer.memory.handovers import Handover, handovers
from fixer.memory.reach import Root
from fixer.memory.values import Region
from fixer.repair.windows import Window
from fixer.symbolic.numbers import ZERO


class Given(Struct, frozen=True):
    """A root, and the place where the repair takes hold of it."""

    root: Root
    handover: Handover
    # Calls that are not at fault pass through here too, and no caller can be singled out.
    is_shared: bool = False

    @property
    def is_replaced(self) -> bool:
        """Whether the expression gives way to another. If not, the object on the device is patched."""
        return self.root.argument is not None and (self.root.tree.is_on_host or not self.root.tree.links)


def staged_regions(root: Root) -> dict[Region, bool]:
    """The host memory that goes up, and whether the kernel writes it."""
    found: dict[Region, bool] = {}
    for node in root.tree.walk():
        for region in node.regions if node.is_on_host else ():
            found[region] = found.get(region, False) or node.is_written
    return found


def is_getter(call: nodes.Call) -> bool:
    """Whether the call only gives a value, and so may be written more than once."""
    body = call.function.body(device=False)
    statements = body.block.statements if body else []
    return len(statements) == 1 and isinstance(statements[0], nodes.Return) and not has_effects(statements[0])


def has_effects(node: nodes.Node) -> bool:
    for each in nodes.walk(node):
        is_free_call = isinstance(each, nodes.ExternalCall) and each.receiver is None and "cast" not in each.name
        if is_free_call or isinstance(each, (nodes.New, nodes.Assign, nodes.IndirectCall)):
            return True
        if isinstance(each, nodes.Call) and (each.function.declaration.at.holds(node.at) or not is_getter(each)):
            return True
    return False


def base_of(expression: Expr, window: Window, whole_arrays: bool) -> Expr:
    """The part of an argument that gives the allocation: `data` in `data + offset` or `&data[offset]`."""
    given = nodes.uncopied(expression)
    expression = nodes.uncast(given)
    if given.type.record is not None and given.type.record is not expression.type.record:
        # A cast of an object to its derived class is part of its name.
        return given
    if isinstance(expression, nodes.Binary) and expression.operator == "+" and expression.left.type.is_address:
        return base_of(expression.left, window, whole_arrays)
    element = expression.operand if isinstance(expression, nodes.Address) else expression
    is_part = isinstance(element, nodes.Index) and element.index is not None and element.base.type.is_address
    if is_part and isinstance(element, nodes.Index):
        is_row = element is expression and element.type.form is Form.ARRAY
        moves = element.index is not None and element.index.constant != ZERO and element.base.at.written is not None
        if (is_row and whole_arrays) or (
            element is not expression and moves and (whole_arrays or not window.keeps(element))
        ):
            return base_of(element.base, window, whole_arrays)
    return expression


def is_same_root(one: Given, other: Given) -> bool:
    first, second = one.root.tree, other.root.tree
    is_same_value = one.handover.expression.at.text == other.handover.expression.at.text
    return first.type.key == second.type.key and (first.regions == second.regions if first.links else is_same_value)


def stream_in(window: Window, givens: list[Given]) -> str | None:
    """The launches' stream as the window can write it: empty for the default one, None if it cannot."""
    streams = set()
    for use in (each.root.use for each in givens):
        stream = use.stream if isinstance(use, Launch) else None
        if stream is None or stream.value == ZERO:
            streams.add("")
        else:
            outer = next((each for each in handovers(use.site, stream.expression) if each.frame is window.frame), None)
            streams.add(outer.expression.at.source or "?" if outer and window.keeps(outer.expression) else "?")
    return streams.pop() if len(streams) == 1 and "?" not in streams else None
