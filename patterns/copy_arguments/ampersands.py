"""An `&` too many or too few."""

from __future__ import annotations

from functools import partial

from fixer.ir import nodes
from fixer.ir.known_types import SMART_POINTERS, VECTORS
from fixer.ir.nodes import Expr
from fixer.ir.types import UNKNOWN, Form, Type
from fixer.memory import cells, lifetimes, origins, sides
from fixer.memory.copying import element_type
from fixer.memory.cuda_calls import lacks_ampersand
from fixer.memory.events import Allocate, Copy, Fill, Operand, Run
from fixer.memory.handovers import handovers
from fixer.memory.state import pointers_in
from fixer.memory.values import DATA, UNDEFINED, Pointer, Region, Space
from fixer.repair.patch import Patch, source
from fixer.rewrite import expressions
from fixer.rules.rule import Fault
from fixer.rules.wording import calls_to, quoted
from fixer.symbolic.numbers import ZERO, Kind, Num, Symbol

from .levels import innermost, levels

_POINTER_SIZE = 8
_HOLDERS = (*VECTORS, *SMART_POINTERS, "string")
_LVALUES = (nodes.Name, nodes.Member, nodes.Index)


def judge_allocation(event: Allocate) -> Fault | None:
    destination = event.destination
    if destination is None:
        return None
    given = destination.expression
    if not lacks_ampersand(destination, event.size):
        if destination.value not in (UNDEFINED, ZERO):
            return None
        given = list(handovers(event.site, given))[-1].expression
        is_cast = isinstance(given, nodes.Cast)
        if not isinstance(nodes.uncast(given), _LVALUES) or not (is_cast or destination.value is UNDEFINED):
            return None
        if not is_cast and given is not destination.expression:
            return None
    pointer = nodes.uncast(given)
    return Fault(
        at=given.at,
        message=f"`{event.api}` is given the value of {quoted(pointer)}, not its address, so the pointer is never set",
        trace=calls_to(event),
        subjects=[event.region],
        repair=partial(_add, pointer),
        event=event,
    )


def _add(pointer: Expr, patch: Patch) -> None:
    patch.title = "Pass the pointer's address"
    patch.replace(pointer.at, expressions.address_of(source(pointer.at)))


def measured_types(size: Num | None) -> list[Type]:
    symbols = (each for each in size.atoms() if isinstance(each, Symbol)) if size else ()
    return [each.about for each in symbols if each.kind is Kind.SIZE and isinstance(each.about, Type)]


def _operands(call: Copy | Fill) -> list[tuple[Operand, Type]]:
    """Each pointer argument, with the type of the elements on the other side."""
    if isinstance(call, Fill):
        return [(call.destination, UNKNOWN)]
    pairs = (call.destination, call.source), (call.source, call.destination)
    return [(one, _held_type(call, other)) for one, other in pairs if one is not call.symbol]


def _held_type(copy: Copy, operand: Operand) -> Type:
    return (operand.expression.type if operand is copy.symbol else element_type(operand)).element


def _kept_address(run: Run, call: Copy | Fill, operand: Operand) -> nodes.Address | None:
    """A container's address that reaches the call as an untyped pointer, through variables, members or results."""
    place = operand.pointer
    if place is None or place.offset != ZERO:
        return None
    field = lifetimes.field_at(place)
    holder = field.type if field else place.region.type
    if holder.family not in _HOLDERS or holder.target is None:
        return None
    if all(each.key != holder.target.key for each in measured_types(call.size.number)):
        return None
    *carriers, first = origins.chain(run, origins.origin_at(call.site, operand.expression))
    address = nodes.uncast(first.expression)
    is_untyped = all(nodes.uncast(each.expression).type.pointee.key != holder.key for each in carriers)
    is_same = isinstance(address, nodes.Address) and address.operand.type.key == holder.key
    return address if isinstance(address, nodes.Address) and is_same and is_untyped else None


def _addressed(run: Run, call: Copy | Fill, operand: Operand) -> Expr | None:
    """The `x` of `&x`, wherever on the way to the call that is written."""
    address = _passed_address(call, operand) or _kept_address(run, call, operand)
    return address.operand if address else None


def _passed_address(call: Copy | Fill, operand: Operand) -> nodes.Address | None:
    given = nodes.uncast(operand.expression)
    if isinstance(given, nodes.Name) and given.variable.storage is nodes.Storage.PARAMETER:
        given = nodes.uncast(list(handovers(call.site, given))[-1].expression)
    return given if isinstance(given, nodes.Address) else None


def _is_stray(run: Run, call: Copy | Fill, operand: Operand, other: Type) -> bool:
    """Whether the operand is the address of a pointer or a container, where what that holds is meant."""
    holder = _addressed(run, call, operand)
    if holder is None or (holder.type.form is not Form.POINTER and holder.type.family not in _HOLDERS):
        return False
    size, element = call.size.number, (holder.type.target or UNKNOWN).element
    measured = [each.element for each in measured_types(size)]
    is_first_row = isinstance(holder, nodes.Index) and (holder.index is None or holder.index.constant == ZERO)
    if holder.type.form is not Form.POINTER:
        return not is_first_row and all(each.key != holder.type.key for each in (other, *measured))
    said = True if isinstance(call, Fill) else next(side for each, side in sides.claims(call) if each is operand)
    held = _held(call, operand)
    if said and sides.is_on_host(run, operand) and sides.is_on_device(held):
        # Unless this is a table of device pointers on its way somewhere.
        return not any(each.key == holder.type.key for each in measured) or element.form is Form.POINTER
    if any(each.key == holder.type.key for each in measured):
        return False
    if is_first_row or (isinstance(holder, nodes.Index) and _is_slab(call, operand, element)):
        return False
    if other.form is Form.POINTER and element.form is not Form.POINTER and _other_is_sound(run, call, operand):
        return False
    is_small = size is not None and size.value is not None and size.value <= _POINTER_SIZE
    if any(each.key == element.key for each in measured):
        return not is_small or other.key == element.key or isinstance(call, Fill)
    if is_small or isinstance(holder, nodes.Index):
        return False
    return other.key == element.key != "void" or (isinstance(holder, nodes.Name) and bool(size and size.value))


def _is_slab(call: Copy | Fill, operand: Operand, element: Type) -> bool:
    """Whether the table's allocation has room for the elements too, which then follow its last pointer."""
    extents = (call.state.extent_of(each.region) for each in operand.targets)
    return any(each.element.key == element.key for extent in extents for each in measured_types(extent))


def _other_is_sound(run: Run, call: Copy | Fill, operand: Operand) -> bool:
    """In `cudaMemcpy(&d_a, &a, bytes, kind)` each side looks like a pointer to the other."""
    others = [each for each, _ in _operands(call) if each is not operand]
    return not any(isinstance(_addressed(run, call, each), nodes.Name) for each in others)


def _held(call: Copy | Fill, operand: Operand) -> Operand:
    """What the pointer or container whose address is given points to."""
    place = operand.pointer
    if place is None:
        return Operand(operand.expression, UNDEFINED)
    value = cells.load(call.state, place.field(DATA))
    value = value if isinstance(value, Pointer) else cells.load(call.state, place)
    return Operand(operand.expression, value, call.state.targets(value))


def _strays(run: Run, call: Copy | Fill) -> list[Operand]:
    return [operand for operand, other in _operands(call) if _is_stray(run, call, operand, other)]


def _lacking(run: Run, copy: Copy) -> Operand | None:
    """A device pointer that is itself the data, as when it is stored into a struct on the device."""
    if copy.size.number is None or copy.size.number.value != _POINTER_SIZE:
        return None
    for operand, other in _operands(copy):
        given = nodes.uncast(operand.expression)
        if other.form is Form.POINTER and other.key == given.type.key and isinstance(given, _LVALUES):
            is_unset = operand.value in (UNDEFINED, ZERO) and operand is copy.destination and copy.to_device is False
            if is_unset or (sides.is_on_device(operand) and operand in sides.misplaced(run, copy)):
                return operand
    return None


def judge(run: Run, call: Copy | Fill) -> Fault | None:
    if strays := _strays(run, call):
        holder = _addressed(run, call, strays[0])
        assert holder is not None
        what = "pointer" if holder.type.form is Form.POINTER else f"`{holder.type.family}` object"
        message = f"`{call.api}` is given the address of the {what} {quoted(holder)}, not of the data that it holds"
        at, repair = holder.at, partial(_remove, run, call, strays)
    elif isinstance(call, Copy) and (operand := _lacking(run, call)):
        pointer = nodes.uncast(operand.expression)
        message = f"`{call.api}` is to copy the pointer {quoted(pointer)} itself, so it needs the pointer's address"
        at, repair = pointer.at, partial(_add, pointer)
    else:
        return None
    return Fault(
        at=at, message=message, trace=calls_to(call), subjects=[call, *spoiled_by(call)], repair=repair, event=call
    )


def spoiled_by(call: Copy | Fill) -> list[Region]:
    """The memory on both sides, and what that points to."""
    operands = [call.destination, call.source] if isinstance(call, Copy) else [call.destination]
    regions = [target.region for each in operands for target in each.targets]
    held = (value for region in regions for value in call.state.cells_of(region).values())
    inner = [each.region for value in held for each in pointers_in(value) if each.region.space is not Space.UNKNOWN]
    return regions + inner


def _remove(run: Run, call: Copy | Fill, strays: list[Operand], patch: Patch) -> None:
    patch.title = "Pass the address of the data"
    for operand in strays:
        address: Expr | None
        if _passed_address(call, operand):
            options = levels(run, call, partial(_strays, run), operand.expression)  # type: ignore[type-var]
            [given] = innermost(each for each in options if isinstance(nodes.uncast(each[0]), nodes.Address))
            address = nodes.uncast(given)
        else:
            address = _kept_address(run, call, operand)
            if address is not None and (not run.from_main or _is_cast_back(run, address.type)):
                patch.doubt = "other code may need the address of the container itself"
        assert isinstance(address, nodes.Address)
        patch.replace(
            address.at, _data_of(source(address.operand.at), address.operand.type, operand is call.destination)
        )


def _is_cast_back(run: Run, pointer: Type) -> bool:
    walked = (each for body in {frame.body for frame in run.frames} for each in nodes.walk(body.block))
    return any(isinstance(each, nodes.Cast) and each.type.key == pointer.key for each in walked)


def _data_of(holder: str, type_: Type, is_written: bool) -> str:
    if type_.form is Form.POINTER:
        return holder
    if type_.family in SMART_POINTERS:
        return expressions.member(holder, "get()")
    if type_.family == "valarray" or (type_.family == "string" and is_written):
        return expressions.address_of(expressions.element(holder, "0"))
    data = expressions.member(holder, "data()")
    return f"thrust::raw_pointer_cast({data})" if type_.family in ("device_vector", "universal_vector") else data
