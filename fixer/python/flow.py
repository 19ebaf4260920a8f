"""Branches and loops: what is known where paths meet. A path that leaves early is not followed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import libcst as cst

from fixer.python import arrays, expressions, numbers, statements
from fixer.python.dtypes import dtype_named
from fixer.python.reader import MAX_STEPS, MAX_UNROLLED, Reader
from fixer.python.rendering import Block, Code, code
from fixer.python.values import (
    Array,
    Imported,
    Items,
    Number,
    Store,
    Value,
    items_of,
)

ABANDON = Code("exit(0);")
# None if the statements run to their end; else what they return, or an unknown value if they leave in another way.
Ending = Value | None
Arm = Callable[[], Ending]


def branch(reader: Reader, test: Number, first: Arm, second: Arm) -> Ending:
    """An arm that is certain, or whose rival leaves, is written without a block, so its variables stay in scope."""
    before, outer = reader.store, reader.block
    arms: list[tuple[Block, Store, Ending]] = []
    for arm, condition in ((first, test), (second, numbers.inverted(numbers.unmarked(test)))):
        reader.enter(reader.scope, dict(before))
        reader.block = Block(code("if (", condition.code.as_operand(), ")"))
        ending = arm()
        if ending is not None:
            reader.lose(ending)
        arms.append((reader.block, reader.store, ending))
    reader.block = outer
    if test.known is None and not arms[0][2] and not arms[1][2]:
        outer.lines += [block for block, _, _ in arms if block.lines]
        reader.enter(reader.scope, _merged(reader, arms[0][1], arms[1][1]))
        return None
    is_first_kept = not arms[0][2] if test.known is None else test.known
    (kept, store, ending), (left, _, _) = arms if is_first_kept else arms[::-1]
    outer.lines += [left, *kept.lines]
    reader.block = left
    reader.emit(ABANDON)
    reader.block = outer
    reader.enter(reader.scope, store)
    return ending


def perhaps(reader: Reader, bodies: Sequence[cst.BaseSuite]) -> None:
    """What these do to names for modules is left out: it is the fallback of a failed import."""
    if not bodies:
        return
    imported = {key: each for key, each in reader.store.items() if isinstance(each, Imported) and not dtype_named(each)}
    for body in bodies:
        branch(reader, numbers.unknown(), partial(statements.run, reader, body), lambda: None)
    reader.enter(reader.scope, reader.store | imported)


def _is_same(one: Value | None, other: Value | None) -> bool:
    return one is other or (isinstance(one, Imported) and isinstance(other, Imported) and one.name == other.name)


def _merged(reader: Reader, one: Store, other: Store) -> Store:
    """A name that only one arm binds is used only after that arm, so it keeps a value that needs no C++ variable."""
    merged = one | other
    for key, value in merged.items():
        is_in_doubt = (key in one and key in other) or isinstance(value, (Number, Array, Items))
        if is_in_doubt and not _is_same(one.get(key), other.get(key)):
            reader.lose(one.get(key, value))
            reader.lose(value)
            merged[key] = arrays.either(reader, one.get(key), other.get(key))
    return merged


@contextmanager
def _trial(reader: Reader) -> Iterator[None]:
    block, count, store = reader.block, len(reader.launches), reader.store
    reader.block = Block(Code())
    reader.enter(reader.scope, dict(store))
    yield
    reader.block = block
    del reader.launches[count:]
    reader.enter(reader.scope, store)


def loop(reader: Reader, node: cst.For | cst.While) -> Ending:
    has_jumps = any(isinstance(each, (cst.Break, cst.Continue)) for each in reader.script.inside(node))
    items = items_of(expressions.evaluate(reader, node.iter)) if isinstance(node, cst.For) else None
    is_short = len(items or ()) <= MAX_UNROLLED and reader.steps < MAX_STEPS
    if isinstance(node, cst.For) and items and is_short and not has_jumps:
        for item in items:
            statements.assign(reader, node.target, item)
            if ending := statements.run(reader, node.body):
                return ending
        return statements.run(reader, node.orelse.body) if node.orelse else None
    reader.lose(Items(items))
    may_continue = any(isinstance(each, cst.Continue) for each in reader.script.inside(node))
    _forget_assigned(reader, node, spares_arrays=not may_continue and reader.steps < MAX_STEPS)

    def iteration() -> Ending:
        if isinstance(node, cst.For):
            statements.assign(reader, node.target, Value())
        else:
            expressions.evaluate(reader, node.test)
        return statements.run(reader, node.body)

    if reader.steps < MAX_STEPS:
        while _widened(reader, iteration):
            pass
    branch(reader, numbers.unknown(), iteration, lambda: None)
    _forget_assigned(reader, node, spares_arrays=not has_jumps)
    perhaps(reader, [node.orelse.body] if node.orelse else [])
    return None


def _widened(reader: Reader, iteration: Arm) -> bool:
    """Makes the variables hold for one more iteration. What its calls change shows only by following them."""
    before = reader.store
    with _trial(reader):
        iteration()
        after = reader.store
    changed = [
        (key, value)
        for key, value in before.items()
        if type(value) is not Value and not _is_same(value, after[key]) and not arrays.covers(value, after[key])
    ]
    for key, value in changed:
        reader.lose(value)
        reader.bind(*key, arrays.either(reader, value, after[key]))
    return bool(changed)


def _forget_assigned(reader: Reader, loop: cst.CSTNode, spares_arrays: bool) -> None:
    """Also those on a path that jumps, which is not followed."""
    names = set(stored_names(reader.script.inside(loop)))
    for (scope, name), value in list(reader.store.items()):
        is_reached = scope is reader.scope or (scope.parent and scope.parent.is_class)
        if name in names and is_reached and not (spares_arrays and isinstance(value, Array)):
            reader.lose(value)
            reader.bind(scope, name, Value())


def stored_names(nodes: Iterable[cst.CSTNode]) -> Iterator[str]:
    """The variables and attributes that these nodes assign to."""
    for node in nodes:
        if isinstance(node, (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.NamedExpr)):
            yield from _names_of(node.target)


def _names_of(target: cst.BaseExpression) -> Iterator[str]:
    if isinstance(target, (cst.Tuple, cst.List)):
        for each in target.elements:
            yield from _names_of(each.value)
    elif isinstance(name := target.attr if isinstance(target, cst.Attribute) else target, cst.Name):
        yield name.value
