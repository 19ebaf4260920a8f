"""Copies between linear and pitched memory that take one for the other."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr, ExternalCall
from fixer.memory import cells
from fixer.memory.events import Access, Copy, Run
from fixer.memory.scenarios import PITCH
from fixer.memory.values import Pointer
from fixer.repair.patch import Patch, source
from fixer.repair.spelling import Speller
from fixer.rules.rule import Fault
from fixer.rules.wording import origin, quoted
from fixer.symbolic.numbers import ONE, ZERO, Num, of
from fixer.symbolic.operations import exceeds, same_value

from .sizes import Sized

# A row of a multiple of this many bytes gets no padding on today's devices.
_PITCH_ALIGNMENT = 512


class _Transfer(Struct):
    """A copy between the whole of a pitched allocation and a linear buffer with the same rows."""

    run: Run
    copy: Copy
    call: ExternalCall
    width: Num
    rows: Num
    pitch: Num
    is_upload: bool

    def spell(self, number: Num) -> str:
        return Speller(self.run, self.copy.site.frame, self.copy.site.statement, self.copy.state).number(number)

    def value_of(self, argument: Expr) -> Num | None:
        variable = nodes.variable_of(argument)
        place = self.copy.site.frame.places.get(variable) if variable else None
        value = cells.load(self.copy.state, place) if isinstance(place, Pointer) else None
        return value if isinstance(value, Num) else None


def wrong_pitches(run: Run, sizes: list[Sized]) -> Iterator[Fault]:
    pitched = {each.regions[0]: each for each in sizes if each.allocates and each.rows}
    for sized in sizes if pitched else ():
        copy, call = sized.event, sized.event.expression
        if not isinstance(copy, Copy) or not isinstance(call, ExternalCall) or copy.site.is_repeat:
            continue
        made = [pitched[each] for each in sized.regions if each in pitched]
        if len(made) != 1 or any(side is None or side.offset != ZERO for side in sized.sides):
            continue
        region, width, rows = made[0].regions[0], made[0].size, made[0].rows
        room = next((sized.extent_of(each) for each in sized.regions if each is not region), None)
        pitch = next((of(each) for each in (region.extent or ZERO).free if each.name == PITCH), None)
        if rows and room and pitch and same_value(room, width * rows):
            transfer = _Transfer(run, copy, call, width, rows, pitch, sized.regions[0] is region)
            fault = _in_rows(transfer) if copy.rows else _in_one_piece(transfer, sized, made[0])
            if fault is not None:
                fault.trace, fault.subjects, fault.event = origin(region), [copy], copy
                yield fault


def _is_padded(transfer: _Transfer) -> bool:
    return transfer.width.value is None or transfer.width.value % _PITCH_ALIGNMENT != 0


def _in_rows(transfer: _Transfer) -> Fault | None:
    height, arguments = transfer.copy.rows, transfer.call.arguments
    if height is None or height.number is None:
        return None
    if exceeds(height.number, transfer.rows):
        return Fault(
            at=height.expression.at,
            message=f"{quoted(height.expression)} is more rows than the buffers have",
            repair=partial(_set_extent, transfer),
        )
    padded, linear = (arguments[1], arguments[3]) if transfer.is_upload else (arguments[3], arguments[1])
    is_whole = same_value(height.number, transfer.rows) and transfer.rows.value != 1
    if transfer.value_of(linear) == transfer.pitch and is_whole and _is_padded(transfer):
        return Fault(
            at=linear.at,
            message=f"{quoted(linear)} is the pitch of the padded buffer, so the copy runs past the end of the other",
            repair=partial(_set_pitches, transfer, padded, linear),
        )
    return None


def _set_extent(transfer: _Transfer, patch: Patch) -> None:
    copy = transfer.copy
    assert copy.rows is not None
    patch.title = "Give the width in bytes and the height in rows"
    patch.replace(copy.rows.expression.at, transfer.spell(transfer.rows))
    if copy.size.number and any(same_value(copy.size.number, transfer.rows * each) for each in _units(transfer)):
        patch.replace(copy.size.expression.at, transfer.spell(transfer.width))


def _units(transfer: _Transfer) -> tuple[Num, Num]:
    """A width and a height that are exchanged leave the number of rows in the width's place, in one of these."""
    operand = transfer.copy.destination
    return transfer.run.model.size_of(nodes.uncast(operand.expression).type.pointee), ONE


def _set_pitches(transfer: _Transfer, padded: Expr, linear: Expr, patch: Patch) -> None:
    patch.title = "Give each buffer its own pitch"
    patch.replace(linear.at, transfer.spell(transfer.width))
    if transfer.value_of(padded) != transfer.pitch:
        patch.replace(padded.at, source(linear.at))


def _in_one_piece(transfer: _Transfer, sized: Sized, made: Sized) -> Fault | None:
    """Pitched memory may also be used as a plain buffer, so something must step through it by its pitch."""
    offsets = (each.targets[0].offset for each in made.regions[0].history if isinstance(each, Access))
    is_stepped = any(each and transfer.pitch.free <= each.free for each in offsets)
    is_short = is_stepped and same_value(sized.size, transfer.width * transfer.rows)
    is_plain = transfer.call.name in ("cudaMemcpy", "cudaMemcpyAsync") and transfer.rows.value != 1
    if not is_plain or not _is_padded(transfer) or not (is_short or sized.size == transfer.pitch * transfer.rows):
        return None
    return Fault(
        at=sized.expression.at,
        message=f"{quoted(sized.expression)} bytes are copied in one piece, but only one buffer has padded rows",
        repair=partial(_use_2d_copy, transfer),
    )


def _use_2d_copy(transfer: _Transfer, patch: Patch) -> None:
    call, width = transfer.call, transfer.spell(transfer.width)
    pitches = (transfer.spell(transfer.pitch), width)[:: 1 if transfer.is_upload else -1]
    patch.title = "Copy row by row"
    patch.replace(call.name_at, call.name.replace("Memcpy", "Memcpy2D"))
    for argument, pitch in zip(call.arguments, pitches, strict=False):
        patch.suffix(argument.at, f", {pitch}")
    patch.replace(call.arguments[2].at, f"{width}, {transfer.spell(transfer.rows)}")
