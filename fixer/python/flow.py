"""Branches and loops: what is known where paths meet. A path that leaves early is not followed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import libcst as cst

from fixer.python import expressions, numbers, statements
from fixer.python.reader import MAX_STEPS, Reader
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

MAX_UNROLLED = 8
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
    imported = {key: value for key, value in reader.store.items() if isinstance(value, Imported)} if bodies else {}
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
            merged[key] = Value()
    return merged


def loop(reader: Reader, node: cst.For | cst.While) -> None:
    has_jumps = any(isinstance(each, (cst.Break, cst.Continue, cst.Return)) for each in reader.script.inside(node))
    items = items_of(expressions.evaluate(reader, node.iter)) if isinstance(node, cst.For) else None
    if (
        isinstance(node, cst.For)
        and items
        and len(items) <= MAX_UNROLLED
        and not has_jumps
        and reader.steps < MAX_STEPS
    ):
        for item in items:
            statements.assign(reader, node.target, item)
            statements.run(reader, node.body)
        return
    reader.lose(Items(items))
    _forget_assigned(reader, node)

    def iteration() -> Ending:
        if isinstance(node, cst.For):
            statements.assign(reader, node.target, Value())
        else:
            expressions.evaluate(reader, node.test)
        return statements.run(reader, node.body)

    # What the functions that it calls change shows only by following them.
    changed = reader.steps < MAX_STEPS
    while changed:
        before = reader.store
        with _trial(reader):
            iteration()
            after = reader.store
        known = [key for key, value in before.items() if type(value) is not Value and not _is_same(value, after[key])]
        for key in known:
            reader.lose(before[key])
            reader.bind(*key, Value())
        changed = bool(known)
    branch(reader, numbers.unknown(), iteration, lambda: None)
    _forget_assigned(reader, node)
    perhaps(reader, [node.orelse.body] if node.orelse else [])


@contextmanager
def _trial(reader: Reader) -> Iterator[None]:
    block, count, store = reader.block, len(reader.launches), reader.store
    reader.block = Block(Code())
    reader.enter(reader.scope, dict(store))
    yield
    reader.block = block
    del reader.launches[count:]
    reader.enter(reader.scope, store)


def _forget_assigned(reader: Reader, loop: cst.CSTNode) -> None:
    """Also those on a path that breaks out, which is not followed."""
    names = set(map(stored_name, reader.script.inside(loop)))
    for (scope, name), value in list(reader.store.items()):
        if name in names and (scope is reader.scope or (scope.parent and scope.parent.is_class)):
            reader.lose(value)
            reader.bind(scope, name, Value())


def stored_name(node: cst.CSTNode) -> str:
    """The variable or attribute that the node assigns to, if any."""
    target = node.target if isinstance(node, (cst.AssignTarget, cst.AugAssign, cst.AnnAssign)) else None
    name = target.attr if isinstance(target, cst.Attribute) else target
    return name.value if isinstance(name, cst.Name) else ""
