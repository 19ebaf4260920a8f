"""Turns one copy of a jagged array into a copy of each row."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.copying import element_type
from fixer.memory.events import Run
from fixer.repair.checks import checked
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import keeps_status, spot_of
from fixer.repair.transfers import nested
from fixer.rewrite import expressions
from fixer.symbolic.numbers import Kind, Num, from_terms, literal
from fixer.symbolic.operations import same_value

from .jagged import Jagged, row_count


def copy_by_rows(patch: Patch, run: Run, jagged: Jagged) -> None:
    copy, table = jagged.copy, source(jagged.table.at)
    spot = spot_of(copy.site)
    call = copy.expression
    assert isinstance(call, nodes.ExternalCall)
    if keeps_status(spot):
        raise NoFix("the copy's status is kept; copy the rows one by one")
    patch.title = "Copy the rows one by one"
    speller = Speller(run, copy.site.frame, spot.statement, copy.state)
    row = jagged.table.type.target
    if not jagged.rows[0].many and len(jagged.rows) == 1:
        # The rows are carved from one block, which the first of them points to.
        patch.title = "Copy from the first row, where the block starts"
        first = expressions.element(table, "0")
        if row is not None and row.family:
            is_pointer = jagged.table.type.form is Form.POINTER
            first = expressions.member(expressions.dereferenced(table) if is_pointer else first, "data()")
        patch.replace(nodes.uncast(jagged.host.expression).at, first)
        return
    is_taken = any(each.name == "row" for each in speller.variables()) or not patch.is_free(spot.body, "row")
    index = patch.fresh(spot.body, "row", "r", "i") if is_taken else "row"
    if jagged.row_number is None:
        host = expressions.element(table, index)
        host = expressions.member(host, "data()") if row and row.family else host
    else:
        whole, number = exact(nodes.uncast(jagged.host.expression).at), exact(jagged.row_number.at)
        text = patch.file(whole.path).text
        host = text[whole.start : number.start] + index + text[number.end : whole.end]
    device = source(nodes.uncast(jagged.device.expression).at)
    if copy.rows is None:
        rows, width = _spelled(speller, jagged, *_shape(run, jagged))
        device = expressions.advanced(device, expressions.product(index, width))
        row_size = expressions.product(width, speller.size_of(element_type(jagged.device)))
    else:
        rows, row_size = source(copy.rows.expression.at), source(copy.size.expression.at)
        pitch = source(call.arguments[call.arguments.index(jagged.device.expression) + 1].at)
        device = expressions.advanced(f"(char*){expressions.tight(device)}", expressions.product(index, pitch))
    last = copy.rows or copy.size
    rest = [source(each.at) for each in call.arguments[call.arguments.index(last.expression) + 1 :]]
    arguments = ", ".join([*((device, host) if copy.to_device else (host, device)), row_size, *rest])
    header = f"for ({'size_t' if 'size()' in rows else 'int'} {index} = 0; {index} < {rows}; ++{index})"
    statement = checked(patch, spot, f"{call.name.replace('2D', '')}({arguments})")
    patch.replace_statement(spot, nested(header, [statement])[0])


def _spelled(speller: Speller, jagged: Jagged, rows: Num, width: Num) -> tuple[str, str]:
    """If the copy is written with two factors and one of them has a name, the other is the one that has none."""
    factors = [source(each.at) for each in _factors(jagged.copy.size.expression) if each.at.written]
    first, second = speller.try_number(rows), speller.try_number(width)
    if len(factors) == 2 and bool(first) != bool(second) and (first or second) in factors:
        other = factors[factors[0] == (first or second)]
        return first or other, second or other
    return first or speller.number(rows), second or speller.number(width)


def _factors(size: nodes.Expr) -> list[nodes.Expr]:
    if isinstance(size, nodes.Binary) and size.operator == "*":
        return _factors(size.left) + _factors(size.right)
    return [] if isinstance(size, nodes.SizeOf) else [size]


def _shape(run: Run, jagged: Jagged) -> tuple[Num, Num]:
    """The number of rows and their length, as factors of the size that the copy is written with."""
    copy, one = jagged.copy, run.model.size_of(element_type(jagged.device))
    total = copy.size.number and copy.size.number.exact_quotient(one)
    extents = [copy.state.extent_of(each) for each in jagged.rows]
    if total is None or None in extents:
        raise NoFix("the rows' length is not known")
    widths = [each for extent in extents[:1] if extent and (each := extent.exact_quotient(one))]
    widths += [from_terms({(atom,): 1}) for term in total.terms for atom in term]
    widths = [each for each in widths if all(extent and same_value(each * one, extent) for extent in extents)]
    for width in widths:
        if (rows := total.exact_quotient(width)) is not None:
            return rows, width
    if widths and total.value and widths[0].value and not total.value % widths[0].value:
        return literal(total.value // widths[0].value), widths[0]
    rows = row_count(run, copy, jagged.rows[0])
    is_ragged = any(symbol.kind is Kind.COUNTER for extent in extents if extent for symbol in extent.free)
    if (
        rows is None
        or is_ragged
        or len(extents) > 1
        or (rest := total.exact_quotient(rows)) is None
        or rest.value is not None
    ):
        raise NoFix("the rows differ in length; flatten them into one buffer first")
    return rows, rest
