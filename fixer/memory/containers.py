"""Library types that hold memory: vectors (standard and Thrust), arrays, smart pointers and `dim3`."""

from __future__ import annotations

from typing import cast

from fixer.ir import nodes
from fixer.ir.known_types import MAPS, PAIR, SMART_POINTERS, VECTORS, parts_of
from fixer.ir.nodes import Construct, Expr, ExternalCall, Transfer
from fixer.ir.types import UNKNOWN as UNKNOWN_TYPE
from fixer.ir.types import Form, Type, pointer_to
from fixer.memory import (
    allocation,
    arithmetic,
    cells,
    evaluation,
    invocation,
    library_calls,
    maps,
    objects,
    ownership,
    products,
    smart_pointers,
    texts,
    variables,
)
from fixer.memory.events import Allocate
from fixer.memory.machine import Machine, first_element, is_composite, member_of
from fixer.memory.state import Cells, pointers_in
from fixer.memory.values import (
    DATA,
    FILL,
    LENGTH,
    UNDEFINED,
    UNKNOWN,
    Aggregate,
    Key,
    Marker,
    Pointer,
    Ratio,
    Region,
    Space,
    Value,
)
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Num, literal, opaque

MAX_SEPARATE_PASSES = 8
_MAX_CASES = 4
_RESERVED = "#reserved"
_POINTER = pointer_to(UNKNOWN_TYPE)
_READ_ONLY = frozenset({"capacity", "max_size", "find", "count", "substr", "compare", "str", "use_count", "good"})


def _space(m: Machine, type_: Type, expression: Expr) -> Space:
    allocator = type_.arguments[1] if len(type_.arguments) > 1 and "std::allocator" not in type_.key else None
    if type_.family == "device_vector":
        return Space.DEVICE
    if allocator is None:
        return Space.UNKNOWN if type_.family == "universal_vector" else Space.HEAP
    methods = allocator.record.methods("allocate") if isinstance(allocator, Type) and allocator.record else []
    if len(methods) != 1 or m.trial is not None:
        return Space.UNKNOWN
    outer, m.state, m.trial = m.state, m.state.copy(), []
    given = m.state.targets(invocation.invoke(m, methods[0], m.unknown_pointer(), [opaque()], expression, [expression]))
    m.state, m.trial = outer, None
    spaces = {each.region.space for each in given}
    return spaces.pop() if spaces in ({Space.MANAGED}, {Space.PINNED}) else Space.UNKNOWN


def _new_storage(m: Machine, vector: Value, type_: Type, length: Value, expression: Expr, fill: Value) -> Pointer:
    element = type_.target or UNKNOWN_TYPE
    count = length if isinstance(length, Num) else opaque()
    storage = allocation.allocate(
        m, expression, "vector", count * m.model.size_of(element), element, None, fill, _space(m, type_, expression)
    )
    storage.region.container = type_
    m.poke(vector, Aggregate({(DATA,): storage, (LENGTH,): count, (_RESERVED,): ZERO}), type_)
    return storage


def construct(m: Machine, place: Pointer, expression: Construct) -> None:
    type_, arguments = expression.type, expression.arguments
    if type_.family in ("dim3", "tuple"):
        given = [m.identified(evaluation.value(m, each), type_.target or UNKNOWN_TYPE, "size") for each in arguments]
        if arguments and not arguments[0].type.is_arithmetic and not isinstance(given[0], Num):
            m.poke(place, given[0] if isinstance(given[0], Aggregate) else UNKNOWN, type_)
        else:
            sizes = [*given, *[ONE if type_.family == "dim3" else ZERO] * 4]
            m.poke(place, Aggregate({(axis,): size for axis, size in zip("xyzw", sizes, strict=False)}), type_)
    elif type_.family in VECTORS and type_.target is not None and not m.on_device:
        _construct_vector(m, place, expression, type_.target)
    elif type_.family in SMART_POINTERS:
        smart_pointers.adopt(m, place, type_, arguments, expression)
    elif type_.family == "string" and len(arguments) == 1 and arguments[0].type.is_address:
        text = evaluation.value(m, arguments[0])
        m.access(text, arguments[0], None, writes=False, reads=True, certain=False)
        m.poke(place, texts.string_of(texts.number_of(text)), type_)
    elif type_.family == "function" and len(arguments) == 1:
        m.poke(place, evaluation.value(m, arguments[0]), type_)
    elif type_.family == "device_ptr" and arguments:
        m.poke(place, evaluation.value(m, arguments[0]), _POINTER)
    else:
        library_calls.call_unknown(
            m, ExternalCall("", None, [], expression.at, at=expression.at, type=type_), None, arguments
        )
        cells.forget(m.state, place)


def _construct_vector(m: Machine, place: Value, expression: Construct, element: Type) -> None:
    arguments = expression.arguments
    if expression.braced:
        are_all_known = not element.is_arithmetic and len(arguments) <= cells.MAX_LISTED_ELEMENTS
        fill = UNDEFINED if are_all_known else UNKNOWN
        storage = _new_storage(m, place, expression.type, literal(len(arguments)), expression, fill)
        for position, item in enumerate(arguments[: cells.MAX_LISTED_ELEMENTS]):
            objects.initialize(m, Pointer(storage.region, (literal(position),), None), item, element, purpose="element")
    else:
        _refill(m, place, expression.type, arguments, expression)


def _refill(m: Machine, place: Value, type_: Type, arguments: list[Expr], expression: Expr) -> None:
    """`(n)`, `(n, value)` or `(first, last)`."""
    element = type_.target or UNKNOWN_TYPE
    first = evaluation.value(m, arguments[0]) if arguments else ZERO
    if arguments and not isinstance(first, Num) and not arguments[0].type.is_arithmetic:
        last = evaluation.value(m, arguments[-1])
        length = (
            arithmetic.mixed(m, "-", last, first, pointer_to(element), _POINTER) if len(arguments) == 2 else UNKNOWN
        )
        if arguments[0].type.is_address:
            m.access(first, arguments[0], None, writes=False, reads=True)
        m.escape(first, expression, writes=False)
        storage = _new_storage(m, place, type_, length, expression, UNKNOWN)
        if isinstance(first, Pointer) and first.at_start and _is_plain_copy(first.region.type.element, element):
            cells.store(m.state, cells.whole_array(storage), cells.snapshot(m.state, cells.whole_array(first)))
        return
    plain = len(arguments) < 2 and not is_composite(element)
    # A vector that starts empty has only the elements that are seen to be added.
    fill = ZERO if plain else UNDEFINED if element.record and not arguments else UNKNOWN
    storage = _new_storage(m, place, type_, m.identified(first, objects.COUNT, "length"), expression, fill)
    every = objects.every_element(cells.whole_array(storage))
    if len(arguments) > 1 and is_composite(element):
        known = len(m.allocations)
        objects.initialize(m, every, arguments[1], element, purpose="element")
        for pointer in pointers_in(cells.snapshot(m.state, every)):
            pointer.region.many |= pointer.region.born > storage.region.born
        if arguments[1].at != expression.at:
            objects.relocate(m, every, element, arguments[1], Transfer.COPY)
        for region in m.allocations[known:]:
            region.many = True
    elif len(arguments) > 1:
        if evaluation.value(m, arguments[1]) != ZERO and arguments[1].at.text.strip("0.f"):
            m.access(storage, expression, None, writes=True, reads=False)
    elif element.family in VECTORS:
        _new_storage(m, every, element, UNKNOWN, expression, UNKNOWN).region.many = True


def _is_plain_copy(source: Type, element: Type) -> bool:
    """Whether elements that may hold pointers arrive byte for byte."""
    is_plain = not objects.needs_destruction(element) and not (element.record and element.record.is_polymorphic)
    return source.key == element.key and not element.is_arithmetic and is_plain


def transfer(m: Machine, place: Value, source: Value, type_: Type, expression: Expr, how: Transfer) -> None:
    contents = m.peek(source, type_)
    origin = expression.arguments[0] if isinstance(expression, Construct) and expression.arguments else expression
    origin_type = origin.value.type if isinstance(origin, nodes.Assign) else origin.type
    moves = how is Transfer.MOVE and (origin_type.family == type_.family or origin_type.family not in VECTORS)
    if type_.family not in VECTORS or moves or m.on_device:
        if moves and type_.family in SMART_POINTERS:
            m.poke(member_of(source, DATA), ZERO, _POINTER)
        m.poke(place, contents, type_)
        return
    old = m.peek(member_of(source, DATA), _POINTER)
    m.access(old, expression, None, writes=False, reads=True, certain=False)
    storage = _new_storage(m, place, type_, _length(m, source), expression, UNKNOWN)
    m.access(storage, expression, None, writes=True, reads=False, certain=False)
    if isinstance(old, Pointer):
        cells.store(m.state, cells.whole_array(storage), cells.snapshot(m.state, cells.whole_array(old)))


def destroy(m: Machine, place: Pointer, type_: Type, expression: Expr) -> None:
    if type_.family in SMART_POINTERS and smart_pointers.destroy(m, place, type_, expression):
        return
    if type_.family == PAIR:
        for name, part in parts_of(type_).items():
            objects.destroy(m, place.field(name), part, expression)
        return
    if type_.family == "vector" and type_.target and type_.target.family in SMART_POINTERS:
        for each in _listed(m, cells.load(m.state, place.field(DATA)), _length(m, place)) or ():
            objects.destroy(m, each, type_.target, expression)
    element, is_product = type_.target or UNKNOWN_TYPE, type_.family in products.FAMILIES
    if is_product or objects.needs_destruction(element) or (element.record and element.record.is_polymorphic):
        # Which elements exist, and who else shares them, is not followed; what they own is left unjudged.
        if is_product:
            ownership.leave_to_container(m, place)
        pending, seen = [each.region for each in pointers_in(cells.snapshot(m.state, place))], set[Region]()
        while pending:
            for value in m.state.cells_of(pending.pop()).values():
                for region in {each.region for each in pointers_in(value)} - seen:
                    region.escaped = True
                    seen.add(region)
                    pending.append(region)


def _length(m: Machine, vector: Value) -> Value:
    return m.peek(member_of(vector, LENGTH), objects.COUNT)


def set_length(m: Machine, vector: Pointer, length: Num | None) -> None:
    """Keep the storage's extent in step with the vector's length; None for a length that is unknown."""
    storage = cells.load(m.state, vector.field(DATA))
    if isinstance(storage, Pointer):
        reserved = cells.load(m.state, vector.field(_RESERVED)) != ZERO
        extent = None if length is None or reserved else length * m.model.size_of(storage.region.type)
        m.state.extents = {**m.state.extents, storage.region: extent}


def lose_length(m: Machine, vector: Pointer) -> None:
    length = cells.load(m.state, vector.field(LENGTH))
    set_length(m, vector, length if isinstance(length, Num) else None)


def elements(m: Machine, sequence: Expr) -> tuple[Value | list[Pointer], Num | None]:
    """The first element and the length of an array or container; or each of a few that hold more than numbers."""
    place = variables.as_place(evaluation.place(m, sequence))
    is_affordable = not m.on_device and 2 * m.steps < m.budget and sum(bool(each.out_of) for each in m.loops) < 2
    entries = maps.listed(m, place) if sequence.type.family in MAPS and is_affordable else None
    if entries is not None and len(entries) <= MAX_SEPARATE_PASSES:
        return entries, None
    first, length = _extent(m, place, sequence)
    listed = _listed(m, first, length or UNKNOWN, lists_cases(sequence)) if is_affordable else None
    return (first, length) if listed is None else (listed, None)


def _listed(m: Machine, first: Value, length: Value, takes_numbers: bool = False) -> list[Pointer] | None:
    count = length.value if type(length) is Num else None
    if not count or count > MAX_SEPARATE_PASSES or type(first) is not Pointer or first.key[-1:] != (0,):
        return None
    each = [Pointer(first.region, (*first.path[:-1], literal(position)), None) for position in range(count)]
    held = m.state.cells_of(first.region)
    return each if takes_numbers or all(_is_told_apart(held, element.key) for element in each) else None


def lists_cases(sequence: Expr) -> bool:
    """`for (int n : {100, 1000})` tries a few sizes, each of which is worth knowing."""
    items = sequence.arguments if isinstance(sequence, Construct) and sequence.type.form is Form.UNKNOWN else []
    are_sizes = all(each.type.form is Form.INTEGER and each.constant != ZERO for each in items)
    return 0 < len(items) <= _MAX_CASES and are_sizes


def _is_told_apart(held: Cells, element: Key) -> bool:
    """Any other list of numbers is summed up well as it is."""
    own = {key: value for key, value in held.items() if key[: len(element)] == element and key[-1] != FILL}
    return bool(own) and type(own.get(element)) not in (Num, Marker, Ratio)


def _extent(m: Machine, place: Value, sequence: Expr) -> tuple[Value, Num | None]:
    type_ = sequence.type
    if isinstance(sequence, Construct) and type_.form is Form.UNKNOWN:
        return first_element(place), literal(len(sequence.arguments))
    if type_.form is Form.ARRAY or type_.family == "array":
        return first_element(place), type_.length
    if type_.record is not None and (ends := type_.record.range_ends(type_.const)):
        first, last = (invocation.invoke(m, each, variables.as_place(place), [], sequence, []) for each in ends)
        count = arithmetic.mixed(m, "-", last, first, ends[0].return_type, _POINTER)
        return first, count if isinstance(count, Num) else None
    if type_.family not in VECTORS or type_.family == "device_vector":
        m.escape(place, sequence, writes=not type_.const)
        return UNKNOWN, None
    length = _length(m, place)
    return _storage(m, place, type_, sequence), length if isinstance(length, Num) else None


def _storage(m: Machine, vector: Value, type_: Type, expression: Expr) -> Value:
    """A vector's elements. Its type says where they live, even if nothing else is known about it."""
    if isinstance(vector, Pointer) and cells.load(m.state, vector.field(DATA)) is UNKNOWN and not m.on_device:
        storage = _new_storage(m, vector, type_, _length(m, vector), expression, UNKNOWN)
        storage.region.escaped, storage.region.allocation = True, None
        # It may be a vector that was page-locked when it was reached another way, as through a map.
        earlier = (each.region for each in m.run.of(Allocate))
        storage.region.is_registered = any(each.is_registered and each.allocation is None for each in earlier)
        m.poke(vector.field(_RESERVED), UNKNOWN, objects.COUNT)
        set_length(m, vector, None)
    return m.peek(member_of(vector, DATA), _POINTER)


def device_element(m: Machine, expression: ExternalCall) -> Pointer | None:
    """The place of `vector[i]` in a Thrust device vector, whose address is a device pointer."""
    vector = expression.receiver
    if vector is None or vector.type.family != "device_vector" or expression.name not in ("[]", "front"):
        return None
    first = _storage(m, variables.as_place(evaluation.place(m, vector)), vector.type, expression)
    m.escape(first, expression, keeps=False)
    index = evaluation.value(m, expression.arguments[0]) if expression.arguments else ZERO
    element = arithmetic.advance(m, first, index, vector.type.target or UNKNOWN_TYPE)
    return element if isinstance(element, Pointer) else m.unknown_pointer()


def call_method(m: Machine, expression: ExternalCall, receiver: Expr) -> Value:
    name, type_ = expression.name, receiver.type
    if name == "~":
        place = evaluation.place(m, receiver)
        objects.destroy(m, place, objects.dynamic_type(m, place, type_), expression)
    elif type_.family in MAPS and type_.target is not None:
        return maps.call_method(m, expression, receiver)
    elif type_.family == "device_ptr" and name == "get":
        return evaluation.value(m, receiver)
    elif type_.family in SMART_POINTERS and name in ("get", "release", "reset"):
        return smart_pointers.call_method(m, expression, receiver)
    elif type_.form is Form.ARRAY or type_.family == "array" or (type_.family in VECTORS and type_.target):
        return _sequence_method(m, expression, receiver)
    elif name not in _READ_ONLY and not (type_.family == "string" and name in ("size", "length", "empty")):
        if type_.family == "string" and name in ("c_str", "data") and not m.on_device:
            return _text_of(m, expression, receiver)
        library_calls.call_unknown(m, expression, receiver, expression.arguments)
    return UNKNOWN


def _text_of(m: Machine, expression: ExternalCall, string: Expr) -> Value:
    place = evaluation.place(m, string)
    if expression.name == "data" and not string.type.const:
        texts.lose(m, place)
    known = m.peek(member_of(place, DATA), UNKNOWN_TYPE)
    if isinstance(known, Pointer):
        return known
    text = allocation.allocate(m, expression, "string", None, string.type.target or UNKNOWN_TYPE, None, UNKNOWN)
    text.region.container = string.type
    m.poke(member_of(place, DATA), text, _POINTER)
    return text


def _sequence_method(m: Machine, expression: ExternalCall, receiver: Expr) -> Value:
    name, type_ = expression.name, receiver.type
    place = variables.as_place(evaluation.place(m, receiver))
    if isinstance(place, Pointer) and place.region.is_borrowed and _length(m, place) is UNDEFINED:
        # A library call gave a reference to it, so it is unknown rather than unset.
        cells.forget(m.state, place)
    fixed = type_.form is Form.ARRAY or type_.family == "array"
    if name in ("size", "empty"):
        length = (type_.length or UNKNOWN) if fixed else _length(m, place)
        return operations.equal(length, ZERO) if name == "empty" and isinstance(length, Num) else length
    first = first_element(place) if fixed else _storage(m, place, type_, expression)
    if name in ("data", "begin", "cbegin"):
        return first
    if name in ("end", "cend"):
        return arithmetic.advance(
            m, first, (type_.length or UNKNOWN) if fixed else _length(m, place), type_.target or type_
        )
    if not fixed and isinstance(place, Pointer) and _resize(m, expression, place, type_, first):
        return UNKNOWN
    if name in ("[]", "at", "front", "back", "fill"):
        for argument in expression.arguments:
            evaluation.value(m, argument)
        m.escape(first, expression, keeps=False)
    elif name not in _READ_ONLY:
        start = expression.arguments[1] if name == "insert" and len(expression.arguments) == 3 else None
        if start is not None and start.type.is_address and type_.family == "vector" and _only_names(start):
            m.access(evaluation.value(m, start), start, None, writes=False, reads=True)
        library_calls.call_unknown(m, expression, receiver, expression.arguments)
        for pointer in pointers_in(first):
            m.state.extents = {**m.state.extents, pointer.region: None}
    return UNKNOWN


def _only_names(expression: Expr) -> bool:
    """Whether it may be evaluated once more."""
    calls = (each for each in nodes.walk(expression) if isinstance(each, (nodes.Call, nodes.Assign)))
    return all(isinstance(each, nodes.Call) and each.function.declaration.is_const for each in calls)


def _resize(m: Machine, expression: ExternalCall, vector: Pointer, type_: Type, first: Value) -> bool:
    """Apply a method that changes the length; False if it is none that is modelled."""
    name, arguments, element = expression.name, expression.arguments, type_.target or UNKNOWN_TYPE
    length = _length(m, vector)
    if name == "assign" or (name == "resize" and length == ZERO):
        _refill(m, vector, type_, arguments, expression)
        return True
    if name == "reserve":
        m.poke(vector.field(_RESERVED), ONE, objects.COUNT)
        new: Value = length
    elif name == "resize" and arguments:
        new = m.identified(evaluation.value(m, arguments[0]), objects.COUNT, "length")
        m.escape(first, expression, keeps=False)
    elif name == "clear":
        new = ZERO
    elif name == "push_back" and arguments and isinstance(first, Pointer) and isinstance(length, Num):
        array = cells.whole_array(first)
        if length != ZERO and cells.load(m.state, vector.field(_RESERVED)) == ZERO:
            objects.relocate(m, Pointer(array.region, (*array.path, opaque()), None), element, expression)
        listed = (
            all(each.out_of for each in m.loops)
            and length.value is not None
            and length.value < cells.MAX_LISTED_ELEMENTS
        )
        slot = Pointer(array.region, (*array.path, length), None) if listed else _past_the_listed(m, array, length)
        objects.initialize(m, slot, arguments[0], element, purpose="element")
        m.access(slot, expression, None, writes=True, reads=False, certain=array.region.space is Space.HEAP)
        new = length + ONE
    else:
        return False
    m.poke(vector.field(LENGTH), new, objects.COUNT)
    set_length(m, vector, new if isinstance(new, Num) else None)
    return True


def _past_the_listed(m: Machine, array: Pointer, length: Num) -> Pointer:
    """Each element that a loop adds, after those that were added one by one."""
    numbers = (key[0] for key in m.state.cells_of(array.region) if key and type(key[0]) is int)
    every = objects.every_element(array)
    first = literal(max(numbers, default=-1) + 1 if length.value is None else length.value)
    return Pointer(array.region, (*array.path, first + cast(Num, every.path[-1])), None)
