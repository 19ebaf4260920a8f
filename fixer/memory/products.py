"""Pairs, tuples and optionals, whose parts are cells of their own."""

from __future__ import annotations

from fixer.ir.known_types import HAS_VALUE, OPTIONAL, PAIR, parts_of
from fixer.ir.nodes import Assign, Construct, Expr, ExternalCall, Transfer
from fixer.ir.types import Type
from fixer.memory import cells, evaluation, objects, ownership
from fixer.memory.machine import Machine, member_of
from fixer.memory.values import UNKNOWN, Pointer, Value
from fixer.symbolic.numbers import ONE, literal

FAMILIES = (PAIR, OPTIONAL)


def construct(m: Machine, place: Pointer, expression: Construct) -> None:
    cells.forget(m.state, place)
    for (name, part), item in zip(parts_of(expression.type).items(), expression.arguments, strict=False):
        objects.initialize_element(m, place.field(name), item, part)
    if expression.type.family == OPTIONAL:
        cells.store(m.state, place.field(HAS_VALUE), literal(bool(expression.arguments)))


def transfer(m: Machine, place: Value, source: Value, type_: Type, expression: Expr, how: Transfer) -> None:
    m.poke(place, m.peek(source, type_), type_)
    is_filled = type_.family == PAIR or m.peek(member_of(source, HAS_VALUE), objects.COUNT) == ONE
    for name, part in parts_of(type_).items():
        if objects.needs_destruction(part) and is_filled:
            objects.take_over(m, member_of(place, name), member_of(source, name), part, expression, how)
            ownership.check_ownership(
                m, member_of(place, name), member_of(source, name), part, expression, "variable", how
            )
        elif objects.needs_destruction(part):
            m.escape(member_of(source, name), expression)
            m.poke(member_of(place, name), UNKNOWN, part)


def tied(target: Expr) -> list[Expr] | None:
    """The variables of `std::tie(a, b)`."""
    return target.arguments if isinstance(target, ExternalCall) and target.name == "tie" else None


def assign_tied(m: Machine, expression: Assign, targets: list[Expr]) -> Value:
    source, parts = evaluation.place(m, expression.value), parts_of(expression.value.type)
    is_known = len(parts) == len(targets) and not any(map(objects.needs_destruction, parts.values()))
    if not is_known:
        m.escape(source, expression, writes=False)
    for position, target in enumerate(targets):
        held = m.peek(member_of(source, list(parts)[position]), target.type) if is_known else UNKNOWN
        m.store(evaluation.place(m, target), m.identified(held, target.type, target.at.text), target)
    return UNKNOWN
