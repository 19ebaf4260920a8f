"""Reads and writes the cells of regions. Nothing here records an event."""

from __future__ import annotations

from fixer.memory.state import Cells, State, fill_of, join, overlap, pointers_in, read
from fixer.memory.values import EVERY, FILL, UNKNOWN, Aggregate, Element, Key, Path, Pointer, Region, Value
from fixer.symbolic.numbers import Kind, Num, Symbol, literal, of, opaque
from fixer.symbolic.operations import operation

MAX_LISTED_ELEMENTS = 24
UNKNOWN_CELLS: Cells = {(FILL,): UNKNOWN}


def load(state: State, place: Pointer) -> Value:
    cells, key = state.cells_of(place.region), place.key
    value = cells.get(key)
    if value is None or EVERY in key:
        value = _picked(cells, place, key) or read(cells, key)
        if type(value) is Element and value.path == place.path:
            return value.value
        value = value.stand_in if type(value) is Element else value
        atom = value.atom if type(value) is Num else None
        if type(atom) is Symbol and type(atom.about) is dict:
            # Each element has an unknown of its own, or `a[i] < a[j]` would be decided.
            seen: dict[Path, Num] = atom.about if _sweeps(place.path) else {}
            return seen.setdefault(place.path, opaque())
    return state.resolve(value)


def _picked(cells: Cells, place: Pointer, key: Key) -> Num | None:
    """`sizes[i]` for a short list of known numbers."""
    if key.count(EVERY) != 1 or key in cells:
        return None
    position = key.index(EVERY)
    index = place.path[position]
    items: list[Num] = []
    while isinstance(item := cells.get((*key[:position], len(items), *key[position + 1 :])), Num):
        items.append(item)
    return operation("pick", index, *items) if items and isinstance(index, Num) else None


def _sweeps(path: Path) -> bool:
    """Whether each open index comes from a counter, so that a store reaches every element in turn."""
    indices = [step for step in path if isinstance(step, Num) and step.value is None]
    return all(symbol.kind is Kind.COUNTER for index in indices for symbol in index.free)


def _starts_past(path: Path, key: Key) -> bool:
    """Whether a sweep such as `rows[i + 1]` begins after the element that the key names."""
    pairs = zip(path, key, strict=False)
    return any(isinstance(step, Num) and type(at) is int and _rises_from(step) > at for step, at in pairs)


def _rises_from(index: Num) -> int:
    rising = all(count > 0 for count in index.terms.values())
    return index.folded().terms.get((), 0) if rising and index.value is None else 0


def _any_element() -> Num:
    return of(Symbol("?", Kind.OPAQUE, about={}))


def stand_in(value: Value) -> Value:
    """What a value stored by one iteration says about the element that another iteration stored."""
    if type(value) is Num:
        # A sweep may cover only a part of the array, so even a constant says nothing certain about another element.
        return _any_element()
    if type(value) is Pointer:
        varying = [value.offset, value.region.extent]
        if any(each is not None and each.value is None and _has_counter(each) for each in varying):
            return Pointer(value.region, value.path, None, value.route)
    return value


def _has_counter(number: Num) -> bool:
    return any(symbol.kind is not Kind.INPUT for symbol in number.free)


def store(state: State, place: Pointer, value: Value, weak: bool = False) -> None:
    """A weak store may or may not happen."""
    key = place.key
    cells = state.cells_of(place.region)
    if type(value) is Aggregate:
        _store_aggregate(state, place, value, weak)
    elif (type(value) is Pointer or place.region.type.element.record) and _has_members(cells, key):
        # A scalar is written over part of an object, through a cast or at a byte offset.
        for pointer in pointers_in(value):
            pointer.region.escaped = True
        forget(state, whole_array(place))
    elif EVERY not in key:
        if len(cells) > MAX_LISTED_ELEMENTS and key and type(key[-1]) is int and type(value) is not Pointer:
            forget(state, Pointer(place.region, place.path[:-1]))
        else:
            state.cells[place.region] = {**cells, key: join(None, read(cells, key), value) if weak else value}
    else:
        state.cells[place.region] = _store_every(cells, place.path, key, value, weak or not _sweeps(place.path))


def _has_members(cells: Cells, key: Key) -> bool:
    size = len(key)
    return any(
        len(other) > size and other[size] not in (EVERY, FILL) and type(other[size]) is str and overlap(key, other)
        for other in cells
    )


def _fills_all(path: Path, value: Num) -> bool:
    """Whether a container or an array gives each of its elements this same number."""
    counters = [symbol for step in path if isinstance(step, Num) for symbol in step.free]
    return all(each.name == "element" for each in counters) and all(
        each.kind is not Kind.COUNTER for each in value.free
    )


def _is_made_anew(region: Region, path: Path) -> bool:
    """Whether the loop that sweeps the path also allocates the region, and so makes one for each element."""
    loops = region.allocation.site.loops if region.allocation else ()
    symbols = {symbol for step in path if isinstance(step, Num) for symbol in step.free}
    is_counted = all(symbol.kind is Kind.COUNTER and symbol.name != "element" for symbol in symbols)
    return any(each.counter in symbols for each in loops) if symbols and is_counted else bool(loops)


def _store_every(cells: Cells, path: Path, key: Key, value: Value, weak: bool) -> Cells:
    for pointer in pointers_in(value):
        pointer.region.many |= _is_made_anew(pointer.region, path)
    value = value.value if type(value) is Element else value
    changed = {}
    for other, old in cells.items():
        if len(other) != len(key) or not overlap(key, other) or other[-1] == FILL or _starts_past(path, other):
            changed[other] = old
        elif weak and other != key:
            changed[other] = join(None, old, stand_in(value))
    if weak:
        joined = join(None, read(cells, key), stand_in(value))
        changed[key] = _any_element() if type(joined) is Num else joined
    else:
        is_uniform = type(value) is Num and len(changed) == len(cells) and _fills_all(path, value)
        changed[key] = value if value is UNKNOWN else Element(path, value, value if is_uniform else stand_in(value))
    return changed


def unsweep(state: State, before: State) -> None:
    """Between two passes of a loop that replaces each pointer of an array, an element holds the old or the new one."""
    for region, old in before.cells.items():
        cells = state.cells.get(region, old)
        if cells is old:
            continue
        for key, new in cells.items():
            if type(new) is Element and type(new.value) is Pointer and old.get(key, new) is not new:
                earlier = old[key]
                earlier = earlier.stand_in if type(earlier) is Element else earlier
                if type(earlier) is Pointer and earlier.region is not new.value.region:
                    state.cells[region] = {**state.cells[region], key: join(None, earlier, new.stand_in)}


def _store_aggregate(state: State, place: Pointer, value: Aggregate, weak: bool) -> None:
    key, cells = place.key, state.cells_of(place.region)
    weak = weak or not _sweeps(place.path)
    if not weak:
        cells = {
            other: old
            for other, old in cells.items()
            if len(other) < len(key) or not overlap(key, other) or other[: len(key)][-1:] == (FILL,)
        }
    else:
        kept = {other for other in cells if len(other) > len(key) and overlap(key, other)}
        cells = cells | {other: join(None, cells[other], read(value.cells, other[len(key) :])) for other in kept}
    for part, item in value.cells.items():
        if part[-1:] == (FILL,):
            cells = {**cells, key + part: item if not weak or item == fill_of(cells, key) else UNKNOWN}
        elif EVERY in key:
            cells = _store_every(cells, (*place.path, *steps_of(part)), key + part, item, weak)
        else:
            cells = {**cells, key + part: join(None, read(cells, key + part), item) if weak else item}
    state.cells[place.region] = cells


def steps_of(key: Key) -> Path:
    return tuple(literal(step) if isinstance(step, int) else step for step in key)


def snapshot(state: State, place: Pointer) -> Aggregate:
    """The cells of the struct or array at the place."""
    cells, key = state.cells_of(place.region), place.key
    size = len(key)
    parts = dict.fromkeys(other[size:] for other in cells if len(other) > size and overlap(key, other))
    found: Cells = {(FILL,): fill_of(cells, key)}
    for part in parts:
        if part[-1] == FILL:
            found[part] = fill_of(cells, key + part[:-1])
        elif EVERY in part:
            found[part] = cells.get(key + part) or read(cells, key + part)
        else:
            found[part] = load(state, Pointer(place.region, (*place.path, *steps_of(part))))
    return Aggregate(found)


def forget(state: State, place: Pointer, fill: Value = UNKNOWN) -> None:
    """Everything at and below the place now holds `fill`."""
    key, cells = place.key, state.cells_of(place.region)
    if len(cells) == 1 and cells.get((FILL,)) is fill:
        return
    kept: Cells = {}
    for other, value in cells.items():
        if len(other) < len(key) or not overlap(key, other) or other[: len(key)][-1:] == (FILL,):
            kept[other] = value
        elif type(value) is not Num:
            for pointer in pointers_in(value):
                pointer.region.escaped = True
    kept[(*key, FILL)] = fill
    state.cells[place.region] = kept


def whole_array(pointer: Pointer) -> Pointer:
    """The array that a pointer to an element points into; the object itself for any other pointer."""
    if pointer.path and isinstance(pointer.path[-1], Num):
        return Pointer(pointer.region, pointer.path[:-1], pointer.offset, pointer.route)
    return pointer
