"""Rows that were allocated one by one are copied with a single call, as if they lay end to end."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.known_types import HOST_VECTORS
from fixer.ir.nodes import Expr
from fixer.ir.types import Form, Type
from fixer.memory import cells
from fixer.memory.copying import element_type
from fixer.memory.events import Copy, Operand, Run
from fixer.memory.reach import is_pageable
from fixer.memory.values import DATA, Pointer, Region
from fixer.rules import wording
from fixer.rules.rule import Fault
from fixer.symbolic.numbers import ZERO, Num, opaque
from fixer.symbolic.operations import exceeds, same_value

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


class Jagged(Struct):
    copy: Copy
    host: Operand
    device: Operand
    table: Expr
    rows: list[Region]
    # Where a call such as `grid[0]` or `grid.row(0)` gives the first row: its argument.
    row_number: Expr | None = None


def _element_of(expression: Expr) -> Expr | None:
    """`a` in `a[0]`, `*a`, `&a[0]` or `a.data()`."""
    expression = nodes.uncast(expression)
    if isinstance(expression, nodes.Address):
        return _element_of(expression.operand)
    if isinstance(expression, nodes.ExternalCall) and expression.name == "data":
        return expression.receiver
    if isinstance(expression, nodes.Index) and (expression.index is None or expression.index.constant == ZERO):
        base = expression.base
        return base.receiver if isinstance(base, nodes.ExternalCall) and base.receiver is not None else base
    return None


def _row_element(type_: Type) -> Type | None:
    """`T`, for a table of `T*` or of `std::vector<T>`."""
    row = type_.target if type_.is_address or type_.family in (*HOST_VECTORS, "array") else None
    return row.target if row is not None and (row.form is Form.POINTER or row.family in HOST_VECTORS) else None


def _row_number(expression: Expr) -> Expr | None:
    arguments = expression.arguments if isinstance(expression, nodes.Call) else []
    is_first = len(arguments) == 1 and arguments[0].constant == ZERO and expression.at.holds(arguments[0].at)
    return arguments[0] if is_first and _row_element(expression.type) is None else None


def _spans_rows(run: Run, copy: Copy, row: Region, size: Num) -> bool:
    extent = copy.state.extent_of(row)
    if extent is not None and same_value(size, extent):
        return False
    if extent is not None and (exceeds(size, extent) or _is_multiple(size, extent)):
        return True
    count = row_count(run, copy, row)
    return count is not None and size.exact_quotient(count) is not None


def _jagged(run: Run, copy: Copy, host: Operand, device: Operand) -> Jagged | None:
    start, size = host.pointer, copy.size.number
    if start is None or size is None or not is_pageable(start.region) or not start.at_start or copy.symbol:
        return None
    table: Expr | None = nodes.uncast(host.expression)
    while table is not None and _row_element(table.type) is None and _row_number(table) is None:
        table = _element_of(table)
    number = _row_number(table) if table else None
    element = table.type.target if table and number else _row_element(table.type) if table else None
    if table is None or element is None or element.key != element_type(device).key:
        return None
    if host.expression.type.pointee.key == element.key:
        # It starts in the first row, and is a fault if it runs past that row's end.
        whole = size * copy.rows.number if copy.rows and copy.rows.number else size
        is_row = start.region.many and _spans_rows(run, copy, start.region, whole)
        return Jagged(copy, host, device, table, [start.region], number) if is_row else None
    if number or size.exact_quotient(run.model.size_of(element)) is None:
        return None
    entry = Pointer(start.region, (*start.path[:-1], opaque()))
    value = cells.load(copy.state, entry.field(DATA) if (table.type.target or element).family else entry)
    rows = [each.region for each in copy.state.targets(value)]
    return Jagged(copy, host, device, table, rows) if rows and all(map(is_pageable, rows)) else None


def row_count(run: Run, copy: Copy, row: Region) -> Num | None:
    """The length of the table that holds a row, if that is a quantity of its own and not 1."""
    for holder in copy.state.holders_of(row):
        extent = copy.state.extent_of(holder.region) if holder.path else None
        count = extent and extent.exact_quotient(run.model.size_of(holder.region.type.element))
        if count is not None and not count.is_literal and count.value != 1:
            return count
    return None


def _is_multiple(size: Num, row: Num) -> bool:
    return size.value is None and (quotient := size.exact_quotient(row)) is not None and quotient.value is None


def judge(run: Run) -> Iterator[Fault]:
    found: dict[Region, list[Jagged]] = {}
    for copy in run.of(Copy):
        if copy.to_device is not copy.from_device:
            sides = (copy.source, copy.destination) if copy.to_device else (copy.destination, copy.source)
            if jagged := _jagged(run, copy, *sides):
                found.setdefault(jagged.rows[0], []).append(jagged)
    for region, copies in found.items():
        first = copies[0]
        what = "only the first of several rows" if first.row_number else "a table of pointers to its rows"
        yield Fault(
            at=first.copy.expression.at,
            message=f"{wording.quoted(first.table)} is copied as one block, but it is {what}",
            trace=[
                *wording.origin(region),
                *((each.copy.expression.at, "it is copied as if flat here") for each in copies),
            ],
            subjects=[
                each for one in copies for each in (*one.rows, one.host.region, one.device.region, one.copy) if each
            ],
            repair=partial(_repair, run, copies),
            event=first.copy,
        )


def _repair(run: Run, copies: list[Jagged], patch: Patch) -> None:
    from .repair import copy_by_rows

    for jagged in {each.copy.expression: each for each in copies}.values():
        copy_by_rows(patch, run, jagged)
