"""What a copy of a polymorphic object moves, and whether the device can rebuild it."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.records import Record
from fixer.ir.types import Form
from fixer.memory import cells
from fixer.memory.copying import element_type
from fixer.memory.events import Copy, Run
from fixer.memory.values import CLASS, Built
from fixer.repair.patch import NoFix, source
from fixer.repair.spots import Spot, keeps_status, spot_of
from fixer.repair.type_spelling import spell_type
from fixer.symbolic.numbers import Num


def classes_of(copy: Copy) -> list[Record]:
    """What the copied objects really are, the most derived first."""
    static = element_type(copy.source).element.record
    values = [cells.load(copy.state, each.field(CLASS)) for each in copy.source.targets]
    built = [each.record for value in values for each in copy.state.options(value) if isinstance(each, Built)]
    records = list(dict.fromkeys(built)) or ([static] if static else [])
    if not records:
        raise NoFix("the class of the copied object is not known")
    return sorted(records, key=lambda record: sum(other.derives_from(record) for other in records))


def object_count(run: Run, copy: Copy, record: Record) -> Num | None:
    """How many objects a copy moves; None for one."""
    size = copy.size.number
    counts = (size and size.exact_quotient(run.model.size_of(each.type)) for each in (record, *record.bases))
    return next((each for each in counts if each is not None and each.value != 1), None)


def pointer_as(expression: nodes.Expr, record: Record, spot: Spot) -> str:
    expression = nodes.uncast(expression)
    text, target = source(expression.at), expression.type.pointee
    if target.record is record:
        return text
    related = target.form is Form.VOID or (target.record is not None and record.derives_from(target.record))
    return f"{'static' if related else 'reinterpret'}_cast<{spell_type(record.type, spot.body.scope)}*>({text})"


def memcpy_statement(copy: Copy) -> Spot:
    if copy.symbol or copy.rows or not copy.api.startswith("cuda"):
        raise NoFix("the object is not copied by cudaMemcpy; construct it in a kernel")
    return spot_of(copy.site)


def plain_statement(copy: Copy) -> Spot:
    """One that other statements can take the place of."""
    spot = memcpy_statement(copy)
    if keeps_status(spot):
        raise NoFix("the copy's status is kept; construct the object in a kernel in its place")
    return spot


def require_copyable(record: Record) -> None:
    copier = record.special(record.name, rvalue=False)
    if copier is not None and copier.declaration.special_body == "delete":
        raise NoFix(f"`{record.name}` cannot be copied; construct it in a kernel from its constructor's arguments")
    if any(
        field.type.element.family in ("vector", "string", "unique_ptr", "shared_ptr")
        for field in record.fields.values()
    ):
        raise NoFix(f"`{record.name}` holds a library container, which the device cannot copy")
