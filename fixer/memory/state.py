"""What is known at one point of a run, and how two paths join."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import attrgetter

from msgspec import Struct

from fixer.memory.events import Event, Operand, Release
from fixer.memory.values import (
    EVERY,
    FILL,
    UNDEFINED,
    UNKNOWN,
    Aggregate,
    Choice,
    Code,
    Element,
    Key,
    Marker,
    Pointer,
    Region,
    Value,
)
from fixer.symbolic.numbers import ONE, ZERO, Num, Term, opaque
from fixer.symbolic.operations import both, choose, conjuncts, either, operands_of, truth

MAX_CHOICE_DEPTH = 8
_TERMS = attrgetter("terms")
Cells = dict[Key, Value]


class Pending(Struct, frozen=True):
    """Work on a stream that uses memory which the host can also reach."""

    region: Region
    work: Event
    writes: bool
    stream: Operand | None
    # The streams and events whose completion implies this work's. None is the default stream.
    awaited_by: frozenset[Region | None]


class Ended(Struct, frozen=True):
    """A region was released by `release` where `condition` holds. Without a condition, it may have been."""

    release: Release
    condition: Num | None


class State:
    """The inner dictionaries of `cells` are never changed, so a copy of a state is shallow."""

    __slots__ = ("cells", "dead", "ended", "extents", "facts", "pending")

    def __init__(self) -> None:
        self.cells: dict[Region, Cells] = {}
        self.facts: tuple[Num, ...] = ()
        self.ended: dict[Region, Ended] = {}
        # The sizes of regions that grow, such as a vector's.
        self.extents: dict[Region, Num | None] = {}
        self.pending: tuple[Pending, ...] = ()
        self.dead = False

    def copy(self) -> State:
        twin = State.__new__(State)
        twin.cells = self.cells.copy()
        twin.facts, twin.ended, twin.extents = self.facts, self.ended, self.extents
        twin.pending, twin.dead = self.pending, self.dead
        return twin

    def cells_of(self, region: Region) -> Cells:
        return self.cells.get(region, region.initial)

    def extent_of(self, region: Region) -> Num | None:
        return self.extents.get(region, region.extent)

    def assume(self, condition: Num) -> None:
        self.facts += tuple(conjuncts(condition))

    def decide(self, condition: Num) -> bool | None:
        if condition.value is not None:
            return bool(condition.value)
        return _decide(condition, list(map(_TERMS, self.facts))) if self.facts else None

    def resolve(self, value: Value) -> Value:
        """The value, with each choice that the facts decide made."""
        while type(value) is Choice and value.gate is not None:
            verdict = self.decide(value.gate)
            if verdict is None:
                break
            value = value.first if verdict else value.second
        return value

    def options(self, value: Value) -> list[Value]:
        value = self.resolve(value)
        if type(value) is Element:
            return self.options(value.value)
        if type(value) is not Choice:
            return [value]
        first = self.options(value.first)
        return first + [each for each in self.options(value.second) if each not in first]

    def targets(self, value: Value) -> tuple[Pointer, ...]:
        """What a pointer may point to, if every alternative is known. Null ones are left out."""
        if type(value) is Pointer:
            return (value,)
        if type(value) not in (Choice, Element):
            return ()
        options = [each for each in self.options(value) if each is not UNDEFINED and each != ZERO]
        return tuple(options) if all(type(each) is Pointer for each in options) else ()  # type: ignore[arg-type]

    def release_of(self, region: Region) -> Release | None:
        """What released the region, if that is certain."""
        ended = self.ended.get(region)
        if ended is None or ended.condition is None or region.many or region.spoiled:
            return None
        return ended.release if self.decide(ended.condition) else None

    def is_live(self, region: Region) -> bool:
        ended = self.ended.get(region)
        return ended is None or (ended.condition is not None and self.decide(ended.condition) is False)

    def holders_of(self, region: Region) -> Iterator[Pointer]:
        """The places in live memory that point into the region. Element numbers are kept; EVERY becomes opaque."""
        for holder, cells in self.cells.items():
            for key, value in cells.items():
                if type(value) is Pointer:
                    pointing = value.region is region
                else:
                    pointing = type(value) not in (Num, Marker) and any(p.region is region for p in pointers_in(value))
                if pointing and self.release_of(holder) is None:
                    yield Pointer(holder, path_of(key))


def _decide(condition: Num, facts: list[dict[Term, int]]) -> bool | None:
    if condition.terms in facts:
        return True
    opposite = condition.opposite
    if opposite.terms in facts:
        return False
    holds = len(condition.terms) == 1
    parts = operands_of(condition if holds else opposite, "and")
    if parts is None:
        return None
    first = _decide(parts[0], facts)
    second = first is not False and _decide(parts[1], facts)
    return not holds if second is False else holds if first and second else None


def path_of(key: Key) -> tuple[str | Num, ...]:
    return tuple(
        Num({(): step} if step else {}, step) if isinstance(step, int) else opaque() if step == EVERY else step
        for step in key
    )


def pointers_in(value: Value) -> Iterator[Pointer]:
    if type(value) is Pointer:
        yield value
    elif type(value) is Choice:
        yield from pointers_in(value.first)
        yield from pointers_in(value.second)
    elif type(value) is Element:
        yield from pointers_in(value.value)
    elif type(value) is Aggregate:
        for each in value.cells.values():
            yield from pointers_in(each)


def codes_in(value: Value) -> list[Code]:
    if type(value) is Aggregate:
        return [
            code for each in value.cells.values() if type(each) in (Code, Choice, Element) for code in codes_in(each)
        ]
    if type(value) is Choice:
        return codes_in(value.first) + codes_in(value.second)
    return [value] if type(value) is Code else codes_in(value.value) if type(value) is Element else []


def overlap(key: Key, other: Key) -> bool:
    """Whether one key may name the cell that the other names, or a part of it."""
    for step, rival in zip(key, other):  # noqa: B905 (the keyword would double the time of this loop)
        if step != rival and not ((step == EVERY and type(rival) is int) or (rival == EVERY and type(step) is int)):
            return False
    return True


def fill_of(cells: Cells, key: Key) -> Value:
    """What an unwritten cell holds."""
    found: Value = UNDEFINED
    longest = 0
    for other, value in cells.items():
        if len(other) > longest and other[-1] == FILL and len(other) <= len(key) + 1 and overlap(key, other[:-1]):
            partial = any(step == EVERY and rival != EVERY for step, rival in zip(key, other[:-1], strict=False))
            found, longest = UNKNOWN if partial and value != found and found is not UNDEFINED else value, len(other)
    return found


def read(cells: Cells, key: Key) -> Value:
    """The value of a cell; for a key with EVERY in it, any of the cells that it covers."""
    value = cells.get(key)
    if value is not None and EVERY not in key:
        return value
    matches = [each for other, each in cells.items() if len(other) == len(key) and overlap(key, other)]
    if not matches:
        return fill_of(cells, key)
    if EVERY in key and value is None and not any(EVERY in other for other in cells if len(other) == len(key)):
        matches.append(fill_of(cells, key))
    return reduce(lambda first, second: join(None, first, second), matches)


def join(gate: Num | None, first: Value, second: Value) -> Value:
    if first is second or second is UNDEFINED or first == second:
        return first
    if first is UNDEFINED:
        return second
    if type(first) is Element and type(second) is Element and first.path == second.path:
        return Element(first.path, join(gate, first.value, second.value), join(gate, first.stand_in, second.stand_in))
    if type(first) is Element or type(second) is Element:
        return join(gate, *(each.stand_in if type(each) is Element else each for each in (first, second)))
    if type(first) is Num and type(second) is Num:
        return opaque() if gate is None else choose(gate, first, second)
    if type(first) is Aggregate and type(second) is Aggregate:
        return Aggregate(join_cells(gate, first.cells, second.cells))
    if type(first) is Pointer and type(second) is Pointer and first.region is second.region:
        if len(first.path) == len(second.path) and first.path[:-1] == second.path[:-1] and first.path:
            last, rival = first.path[-1], second.path[-1]
            if isinstance(last, Num) and isinstance(rival, Num):
                step = last if last == rival else opaque()
                offset = first.offset if first.offset == second.offset else None
                return Pointer(first.region, (*first.path[:-1], step), offset, first.route)
    elif not any(type(each) not in (Num, Marker) for each in (first, second)):
        return UNKNOWN
    depth = 1 + max(each.depth if type(each) is Choice else 0 for each in (first, second))
    choice = Choice(gate, first, second, depth)
    if depth <= MAX_CHOICE_DEPTH:
        return choice
    for pointer in pointers_in(choice):
        pointer.region.escaped = True
    return UNKNOWN


def join_cells(gate: Num | None, first: Cells, second: Cells) -> Cells:
    joined = {}
    for key in first | second:
        left, right = first.get(key), second.get(key)
        if key[-1:] == (FILL,):
            same = (left or fill_of(first, key[:-1])) == (right or fill_of(second, key[:-1]))
            joined[key] = left or right or UNKNOWN if same else UNKNOWN
        else:
            joined[key] = join(gate, read(first, key) if left is None else left, right or read(second, key))
    return joined


def gate_between(first: State, second: State) -> tuple[Num, tuple[Num, ...]]:
    """The condition under which the first path was taken, and the facts that hold after either."""
    shared = 0
    for fact, other in zip(first.facts, second.facts, strict=False):
        if fact is not other:
            break
        shared += 1
    left, right = (reduce(both, state.facts[shared:], ONE) for state in (first, second))
    facts = first.facts[:shared]
    if left is ONE or right is ONE:
        return truth(opaque()), facts
    reached = either(left, right)
    return left, facts if reached.value else (*facts, reached)


def merge(first: State, second: State, gate: Num | None = None) -> State:
    """The state after two paths meet. With a `gate`, their facts are the caller's to set."""
    if first.dead or second.dead:
        return second if first.dead else first
    merged = second.copy()
    if gate is None:
        gate, merged.facts = gate_between(first, second)
    cells, theirs = merged.cells, second.cells
    find = theirs.get
    for region, own in [(region, own) for region, own in first.cells.items() if find(region) is not own]:
        other = find(region)
        alone = other is None and not region.initial
        cells[region] = own if alone else join_cells(gate, own, region.initial if other is None else other)
    for region in theirs.keys() - first.cells.keys():
        if region.initial:
            cells[region] = join_cells(gate, region.initial, theirs[region])
    if first.ended is not second.ended:
        merged.ended = _merge_ended(gate, first, second)
    if first.extents is not second.extents:
        merged.extents = {
            region: first.extent_of(region) if first.extent_of(region) == second.extent_of(region) else None
            for region in first.extents | second.extents
        }
    if first.pending is not second.pending:
        merged.pending = tuple(each for each in first.pending if each in second.pending)
    return merged


def _merge_ended(gate: Num, first: State, second: State) -> dict[Region, Ended]:
    merged = {}
    for region, ended in (second.ended | first.ended).items():
        left, right = (state.ended[region].condition if region in state.ended else ZERO for state in (first, second))
        # A region that exists on one path only is as that path leaves it.
        if left == right or (region not in first.cells or region not in second.cells):
            merged[region] = ended
        elif left is None or right is None:
            merged[region] = Ended(ended.release, None)
        else:
            merged[region] = Ended(ended.release, either(both(gate, left), both(ONE - gate, right)))
    return merged
