"""A `cudaMemset` with swapped arguments, a host target, or a value that no single byte gives."""

from __future__ import annotations

import re
from functools import partial

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form, Type
from fixer.memory import origins, sides
from fixer.memory.copying import element_type
from fixer.memory.cuda_api import FILLERS
from fixer.memory.events import Access, Copy, Fill, Run
from fixer.memory.usage import Usage, usages
from fixer.memory.values import Ratio
from fixer.repair.patch import Patch
from fixer.rules.rule import Fault
from fixer.rules.wording import calls_to, origin, quoted
from fixer.symbolic.numbers import ZERO
from fixer.symbolic.operations import same_value

from .ampersands import measured_types, spoiled_by
from .levels import innermost, levels, swap

_BYTE = range(-128, 256)
# Bytes that people repeat on purpose, for a very large or a very small number.
_IDIOMS = (0, -1, 63, 127, 128, -128, 255)
_LIMITS = ("INT_MAX", "INT_MIN", "INT32_MAX", "INT32_MIN", "SHRT_MAX", "LONG_MAX", "LLONG_MAX", "INT64_MAX")
_FLOAT_LIMITS = ("FLT_MAX", "FLT_MIN", "DBL_MAX", "DBL_MIN", "INFINITY", "HUGE_VAL", "HUGE_VALF", "NAN")


def judge(run: Run, fill: Fill) -> Fault | None:
    trace = calls_to(fill)
    if _is_swapped(fill):
        message = f"the value and the byte count of `{fill.api}` are swapped"
        repair = partial(_swap, run, fill)
    elif sides.is_on_host(run, fill.destination):
        region = fill.destination.targets[0].region
        message = f"`{fill.api}` fails on {quoted(fill.destination.expression)}, which is {region.space.value}"
        trace, repair = origin(region) + trace, partial(_fill_right_side, run, fill)
    elif reader := _misreads(run, fill):
        element = element_type(fill.destination).element
        message = f"`{fill.api}` sets each byte, not each `{element.key}`, to {quoted(fill.byte.expression)}"
        trace = [*trace, (reader.event.expression.at, "the elements are read here")]
        repair = partial(_fill_elements, run, fill)
    else:
        return None
    return Fault(
        at=fill.expression.at,
        message=message,
        trace=trace,
        subjects=[fill, *spoiled_by(fill)],
        repair=repair,
        event=fill,
    )


def _fill_right_side(run: Run, fill: Fill, patch: Patch) -> None:
    from .repair import fill_right_side

    fill_right_side(run, fill, patch)


def _fill_elements(run: Run, fill: Fill, patch: Patch) -> None:
    from .repair import fill_elements

    fill_elements(run, fill, patch)


def _is_swapped(fill: Fill) -> bool:
    byte, size, region = fill.byte.number, fill.size.number, fill.destination.region
    if size is None or size.value is None or measured_types(size) or byte == ZERO:
        return False
    if size.value // FILLERS[fill.api].unit not in _BYTE:
        return False
    extent = fill.state.extent_of(region) if region else None
    if byte is not None and (
        measured_types(byte) or (extent and same_value(byte, extent) and (byte.value or 256) > 255)
    ):
        return True
    given = fill.size.expression
    return isinstance(given, nodes.Integer) and given.at.source == "0" and (byte is None or byte.value not in _IDIOMS)


def _swap(run: Run, fill: Fill, patch: Patch) -> None:
    patch.title = "Swap the value and the byte count"
    swap(patch, *innermost(levels(run, fill, _is_swapped, fill.byte.expression, fill.size.expression)))


def _misreads(run: Run, fill: Fill) -> Usage | None:
    """The first reader of elements that do not get the value that the call names."""
    region, size = fill.destination.region, fill.size.number
    if fill.byte.value == ZERO or region is None or FILLERS[fill.api].unit > 1:
        return None
    element = element_type(fill.destination).element
    if not element.is_arithmetic or (element.size or 1) == 1 or (size and (size.value or 8) < (element.size or 1)):
        return None
    written = origins.chain(run, origins.origin_at(fill.site, fill.byte.expression))[-1].expression
    possible = [each for each in usages(region) if each.tick > fill.site.tick]
    later = [each for each in possible if getattr(each.event, "certain", True)]
    readers = [each for each in later if each.reads]
    if _exceeds_byte(fill, written, element):
        return next(iter(readers), None)
    number = fill.byte.number
    value = None if number is None else number.value
    is_decimal = re.fullmatch(r"-?\s*[1-9]\d*", written.at.text.strip("() ")) is not None
    if value is None or value not in _BYTE or value in _IDIOMS or not is_decimal or not later or not later[0].reads:
        return None
    if possible[0].writes and possible[0] is not later[0]:
        # A library may overwrite it, and then it only marks what was not written.
        return None
    pattern = bytes([value & 255] * 4)
    code = fill.expression.at.view.text
    if pattern.hex().lstrip("0") in code.lower() or str(int.from_bytes(pattern, "big")) in code:
        return None
    first_write = next((each.tick for each in later if each.writes), later[-1].tick)
    return next((each for each in readers if each.tick <= first_write and _takes_number(each, element)), None)


def _exceeds_byte(fill: Fill, written: Expr, element: Type) -> bool:
    written = nodes.uncast(written)
    bare = written.operand if isinstance(written, nodes.Unary) and written.operator == "-" else written
    if isinstance(bare, nodes.ExternalName):
        return bare.name in _FLOAT_LIMITS or bare.name in _LIMITS
    if isinstance(bare, nodes.Real):
        return bare.value != 0 and (element.form is Form.FLOAT or bare is written)
    if isinstance(fill.byte.value, Ratio):
        return bool(fill.byte.value.numerator.value)
    value = fill.byte.number.value if fill.byte.number else None
    if value is None or value in _BYTE:
        return False
    digits = f"{value & 0xFFFFFFFFFFFFFFFF:x}"
    return len(set(re.findall("..", digits.zfill(len(digits) + len(digits) % 2)))) > 1


def _takes_number(reader: Usage, element: Type) -> bool:
    """Whether the value matters beyond being non-zero, as it does not for flags or for a bandwidth test."""
    event = reader.event
    if isinstance(event, Copy):
        target = event.destination.region
        following = (each for each in usages(target) if each.tick > reader.tick) if target else ()
        return any(each.by_host_code and each.reads and _takes_number(each, element) for each in following)
    if (
        not isinstance(event, Access)
        or not event.certain
        or event.expression.type.key not in (element.key, element.key + "*")
    ):
        return False
    for node in nodes.walk(event.site.statement):
        if event.expression in nodes.children(node):
            if isinstance(node, nodes.Binary):
                is_zero_test = node.operator in ("==", "!=", ">") and ZERO in (node.left.constant, node.right.constant)
                return not is_zero_test and node.operator not in ("&&", "||")
            if isinstance(node, nodes.Conditional):
                return node.condition is not event.expression
            return not isinstance(node, (nodes.If, nodes.Loop)) and getattr(node, "operator", "") != "!"
    return False
