"""Gives each variable its place: locals in their frame, globals on first use."""

from __future__ import annotations

from fixer.ir.known_types import parts_of
from fixer.ir.nodes import Expr, Storage, Variable
from fixer.ir.types import Form, Type
from fixer.memory import cells, evaluation, objects
from fixer.memory.events import Frame, Place
from fixer.memory.indices import ComputedPart
from fixer.memory.machine import Machine, member_of
from fixer.memory.state import State, pointers_in
from fixer.memory.values import FILL, UNKNOWN, Choice, Pointer, Region, Space, Value
from fixer.symbolic.numbers import ZERO, Num


def place_of(m: Machine, variable: Variable) -> Place:
    frame: Frame | None = m.frame
    while frame is not None:
        found = frame.places.get(variable) or frame.copies.get(variable)
        if found is not None:
            return found
        frame = frame.captures
    if variable.storage in (Storage.GLOBAL, Storage.STATIC):
        return m.statics.get(variable) or _static_place(m, variable)
    return UNKNOWN


def new_place(m: Machine, type_: Type, variable: Variable | None = None) -> Pointer:
    """A fresh local or temporary."""
    region = Region(Space.THREAD if m.on_device else Space.STACK, None, type_, variable, m.tick, tracked=False)
    if type_.form is not Form.UNKNOWN and (type_.form is Form.ARRAY or not m.on_device):
        region.extent = m.model.size_of(type_)
    return Pointer(region)


def as_place(value: Value) -> Place:
    if isinstance(value, (Pointer, Choice)):
        for pointer in pointers_in(value):
            pointer.region.tracked = True
        return value
    return UNKNOWN


def declare(m: Machine, variable: Variable) -> None:
    if variable.storage is Storage.STATIC or variable.constant is not None:
        if variable.constant is not None and variable.initializer is not None:
            evaluation.value(m, variable.initializer)
            m.frame.places[variable] = place = new_place(m, variable.type, variable)
            m.state.cells[place.region] = {(): variable.constant}
        return
    if "shared" in variable.spaces:
        m.frame.places[variable] = _shared_place(m, variable)
    elif variable.type.form is Form.REFERENCE:
        _bind_reference(m, variable)
    else:
        known = m.frame.places.get(variable)
        place = known if isinstance(known, Pointer) else new_place(m, variable.type, variable)
        m.frame.places[variable] = place
        m.state.cells[place.region] = cells.UNKNOWN_CELLS if variable.is_extern else {}
        if variable.initializer is not None:
            objects.initialize(m, place, variable.initializer, variable.type, variable.name)
            if objects.needs_destruction(variable.type):
                m.activation.cleanups.append((place, variable.type, variable.initializer))
            elif m.launch is not None and m.frame is m.launch.frame and variable.name and not variable.writes:
                _note_parts(m, variable, place, variable.initializer)
    if variable.bindings:
        place_bindings(m, variable)


def place_bindings(m: Machine, whole: Variable) -> None:
    """So that a repair can use the names of a structured binding."""
    for binding in whole.bindings:
        if binding.part_of is not None and binding.type.form is not Form.REFERENCE:
            m.frame.places[binding] = member_of(m.frame.places[whole], binding.part_of[1])


def _note_parts(m: Machine, variable: Variable, place: Pointer, source: Expr) -> None:
    record = variable.type.record
    parts = {each.name: each.type for each in record.own_fields} if record else parts_of(variable.type)
    # A method may change a member, and a private one cannot be named.
    if record is None or len(record.declaration.members) == len(parts):
        for name in (name for name, type_ in parts.items() if type_.form is Form.INTEGER):
            if type(held := cells.load(m.state, place.field(name))) is Num:
                m.emit(ComputedPart(m.site(), source, variable, name, held))


def _bind_reference(m: Machine, variable: Variable) -> None:
    known = len(m.temporaries)
    source: Expr | None = variable.initializer
    place = UNKNOWN if source is None else as_place(evaluation.place(m, source))
    is_vector = variable.type.plain.family == "vector" and not m.on_device
    m.frame.places[variable] = m.unknown_pointer() if place is UNKNOWN and is_vector else place
    # A temporary bound to a reference lives as long as the reference.
    m.activation.cleanups += m.temporaries[known:]
    del m.temporaries[known:]


def _shared_place(m: Machine, variable: Variable) -> Place:
    if m.launch is None:
        return UNKNOWN
    if variable.is_extern and m.launch.dynamic_shared is not None:
        region = m.launch.dynamic_shared
        if region.variable is None:
            region.variable, region.type = variable, variable.type.element
        return Pointer(region)
    extent = None if variable.is_extern else m.model.size_of(variable.type)
    return Pointer(Region(Space.SHARED, extent, variable.type, variable, m.tick, initial=cells.UNKNOWN_CELLS))


def _static_place(m: Machine, variable: Variable) -> Pointer:
    spaces = variable.spaces
    space = Space.MANAGED if "managed" in spaces else Space.SHARED if "shared" in spaces else Space.SYMBOL
    if not spaces:
        space = Space.UNKNOWN if variable.storage is Storage.STATIC and m.on_device else Space.STATIC
    region = Region(space, m.model.size_of(variable.type), variable.type, variable, initial=cells.UNKNOWN_CELLS)
    place = m.statics[variable] = Pointer(region)
    # Its first value is known only to a run from the start of the program, and only if no unseen code ran since.
    fresh = m.run.from_main and variable.storage is Storage.GLOBAL and not m.globals_are_unknown
    if (not variable.is_extern and (fresh or variable.type.const)) or (
        variable.storage is Storage.STATIC and m.run.from_main and not m.loops
    ):
        _initialize_static(m, place, variable)
    return place


def _initialize_static(m: Machine, place: Pointer, variable: Variable) -> None:
    outer = m.state, m.on_device, m.launch, m.loops
    if variable.storage is Storage.GLOBAL:
        m.state, m.loops = State(), ()
    else:
        m.state = m.state.copy()
    m.on_device, m.launch = place.region.space is Space.SYMBOL, None
    before = dict(m.state.cells)
    m.state.cells[place.region] = {(FILL,): ZERO}
    if variable.initializer is not None:
        space, place.region.space = place.region.space, Space.THREAD if m.on_device else place.region.space
        objects.initialize(m, place, variable.initializer, variable.type, variable.name)
        place.region.space = space
    for region, contents in m.state.cells.items():
        if region not in before:
            region.initial, region.born, region.escaped = contents, 0, region.allocation is not None
    m.state, m.on_device, m.launch, m.loops = outer
