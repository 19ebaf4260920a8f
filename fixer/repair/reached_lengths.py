"""Takes a buffer's length from how far a kernel goes in it, where nothing else says how long it is."""

from __future__ import annotations

from itertools import combinations_with_replacement

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.events import Access, Event, Launch
from fixer.memory.reach import Reached
from fixer.memory.reaches import Reach, reach_of
from fixer.repair.lengths import Length, Measurer
from fixer.rewrite import expressions
from fixer.symbolic.numbers import Kind, Num
from fixer.symbolic.operations import evaluate

MAX_NUMBERS = 6


def reached_length(measurer: Measurer, node: Reached, use: Event) -> Length | None:
    """A number that goes to the kernel with the pointer, or a product of two, at which its accesses end.

    A kernel that only uses constant indices needs no such number.
    """
    if not isinstance(use, Launch) or not all(link.target.at_start for link in node.links):
        return None
    paths = [target.key for each in node.accesses for target in each.targets]
    indices = [path[0] for path in paths if path and isinstance(path[0], int)]
    if indices and len(indices) == len(paths) and all(map(_has_constant_index, node.accesses)):
        return measurer.of_count(str(max(indices) + 1))
    reaches = [reach_of(each, use) for each in node.accesses if each in use.events]
    may_stop_early = any(loop.loop.leaves_early for each in node.accesses for loop in each.site.loops)
    if not reaches or None in reaches or len(reaches) < len(node.accesses) or may_stop_early:
        return None
    speller = measurer.speller
    named = (*(speller.members(measurer.owner) if measurer.owner else ()), *measurer.companions)
    numbers = [
        (each.text, each.value) for each in named if isinstance(each.value, Num) and each.type.form is Form.INTEGER
    ]
    pairs = combinations_with_replacement(numbers[:MAX_NUMBERS], 2)
    numbers += [(expressions.product(first, second), left * right) for (first, left), (second, right) in pairs]
    one = speller.run.model.size_of(node.type)
    # By structure, as the same launch may run again with other numbers.
    tested = {atom for reach in filter(None, reaches) for each in (reach.end, *reach.guards) for atom in each.atoms()}
    for text, count in numbers:
        verdicts = [_ends_at(reach, count * one) for reach in filter(None, reaches)]
        if not count.is_literal and tested.issuperset(count.atoms()) and None not in verdicts and any(verdicts):
            return measurer.of_count(text)
    return None


def _has_constant_index(access: Access) -> bool:
    element = access.expression
    if not isinstance(element, nodes.Index) or element.index is None or element.index.constant is None:
        return False
    return all(each.key == (element.index.constant.value,) for each in access.targets)


def _ends_at(reach: Reach, size: Num) -> bool | None:
    """None if it may go farther."""
    scenarios = reach.scenarios(size, unknowns=[each for each in size.free if each.kind is Kind.OPAQUE])
    pairs = [(reach.farthest(each.values), evaluate(size, each.values)) for each in scenarios]
    if not pairs or any(end is None or limit is None or end > limit for end, limit in pairs):
        return None
    return all(end == limit for end, limit in pairs)
