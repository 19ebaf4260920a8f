"""Lowers calls of the standard library's and Thrust's functions and methods."""

from __future__ import annotations

from fixer.ir import construction, expressions, known_types, named_values
from fixer.ir.known_types import (
    BOOL,
    DOUBLE,
    HAS_VALUE,
    INT,
    MAPS,
    OPTIONAL,
    PAIR,
    SIZE,
    SMART_POINTERS,
    VALUE,
    VECTORS,
    common_type,
    library_type,
    parts_of,
)
from fixer.ir.nodes import Assign, Binary, Cast, Conditional, Construct, Expr, ExternalCall, Index, Integer, Member
from fixer.ir.scope import Argument, Scope
from fixer.ir.types import UNKNOWN, VOID, Form, Type, pointer_to
from fixer.symbolic.numbers import ONE, ZERO, Num
from fixer.syntax.view import Span

_SEQUENCES = (*VECTORS, "array", "string")
_ON_DEVICE = ("device_vector", "universal_vector")
_RESULT_TYPES = {
    **dict.fromkeys(("malloc", "calloc", "realloc", "aligned_alloc", "memcpy", "memset"), pointer_to(VOID)),
    **dict.fromkeys(("atoi", "stoi", "rand", "abs"), INT),
    **dict.fromkeys(("strlen", "strtoul", "stoul", "strtoull", "stoull", "atol", "atoll", "strtol", "stol"), SIZE),
    **dict.fromkeys(("ceil", "ceilf", "floor", "floorf", "sqrt", "pow", "atof"), DOUBLE),
}


def library_call(
    scope: Scope, qualified: str, arguments: list[Expr], explicit: list[Argument], name_at: Span, at: Span
) -> Expr:
    name = qualified.removeprefix("std::")
    first = arguments[0] if arguments else None
    made = explicit[0] if explicit and isinstance(explicit[0], Type) else None
    type = _RESULT_TYPES.get(name, INT if name.startswith("cuda") and name[4:5].isupper() else UNKNOWN)
    if first is not None and len(arguments) == 1:
        if name in ("move", "forward"):
            return Cast(first, None, at=at, type=first.type) if name == "move" else first
        if name in ("begin", "end", "size", "data") and (first.type.family in _SEQUENCES or first.type.is_address):
            return library_method(scope, first, name, [], name_at, at)
        if name.endswith("raw_pointer_cast"):
            type = pointer_to(first.type.target or UNKNOWN)
    if name in ("min", "max") and first is not None and len(arguments) == 2:
        type = made or common_type(first.type, arguments[1].type)
        return expressions.arithmetic(name, first, arguments[1], type, at)
    if name == "get" and first is not None and explicit and first.type.family == PAIR:
        position = explicit[0].value if isinstance(explicit[0], Num) else None
        if position is not None and position < len(parts := list(parts_of(first.type))):
            return named_values.member(scope, first, parts[position], at)
    if name in ("make_pair", "make_tuple", "make_optional", PAIR, "tuple") and arguments:
        built = library_type(f"std::{name.removeprefix('make_')}", tuple(explicit))
        return construction.construct(scope, built, arguments, at)
    if name.startswith("make_") and (built := known_types.builtin_type(name[5:]) or UNKNOWN).family == "tuple":
        if len(parts_of(built)) == len(arguments):
            return construction.construct(scope, built, arguments, at)
    elif name in ("make_unique", "make_shared") and made is not None:
        type = library_type(f"std::{name[5:]}_ptr", (made,))
        if made.form is not Form.ARRAY:
            arguments = [construction.construct(scope, made, arguments, at)]
    elif name.endswith("device_pointer_cast") and first is not None:
        type = library_type("thrust::device_ptr", (first.type.pointee,))
    elif name.rpartition("::")[2] == "this_grid":
        type = library_type("cooperative_groups::grid_group")
    elif name in ("swap", "exchange", *known_types.TAKES_REFERENCES):
        for argument in arguments:
            expressions.note_write(scope, argument, argument)
    return ExternalCall(name, None, arguments, name_at, tuple(explicit), at=at, type=type)


def library_method(scope: Scope, receiver: Expr, name: str, arguments: list[Expr], name_at: Span, at: Span) -> Expr:
    family, element = receiver.type.family, receiver.type.target or UNKNOWN
    type = UNKNOWN
    if family == OPTIONAL and (access := _optional_method(scope, receiver, name, arguments, at)):
        return access
    if family in MAPS and parts_of(element):
        return _map_method(scope, receiver, name, arguments, name_at, at)
    if family in _SEQUENCES or receiver.type.is_address:
        element = element.with_const() if receiver.type.const else element
        if name in ("at", "front", "back") and family not in _ON_DEVICE:
            index = arguments[0] if arguments else Integer(at=name_at, type=INT, constant=ZERO)
            if name == "back":
                size = library_method(scope, receiver, "size", [], name_at, name_at)
                index = Binary("-", size, Integer(at=name_at, type=INT, constant=ONE), at=name_at, type=SIZE)
            return Index(elements_of(scope, receiver), index, at=at, type=element)
        if name in ("data", "begin", "end", "cbegin", "cend", "c_str"):
            type = library_type("thrust::device_ptr", (element,)) if family in _ON_DEVICE else pointer_to(element)
        elif name in ("size", "length", "empty"):
            type = BOOL if name == "empty" else SIZE
        elif name == "emplace_back":
            name, arguments = "push_back", [construction.construct(scope, element, arguments, at)]
        elif name == "push_back" and arguments:
            arguments = [construction.convert(scope, arguments[0], element)]
    elif family in (*SMART_POINTERS, "device_ptr") and name in ("get", "release"):
        type = pointer_to(element)
    elif name in ("thread_rank", "size", "num_threads") and known_types.is_grid_group(receiver.type):
        type = known_types.builtin_type("unsigned long long") or UNKNOWN
    return ExternalCall(name, receiver, arguments, name_at, at=at, type=type)


def _optional_method(scope: Scope, optional: Expr, name: str, arguments: list[Expr], at: Span) -> Expr | None:
    held, has_value = named_values.member(scope, optional, VALUE, at), Member(optional, HAS_VALUE, at=at, type=BOOL)
    if name in ("value", "has_value"):
        return held if name == "value" else has_value
    if name == "value_or" and arguments:
        return Conditional(has_value, held, construction.convert(scope, arguments[0], held.type), at=at, type=held.type)
    if name == "reset" or (name == "emplace" and held.type.record is None):
        given = [construction.construct(scope, held.type, arguments, at)] if name == "emplace" else []
        assign = Assign("", optional, Construct(None, given, at=at, type=optional.type), at=at, type=optional.type)
        expressions.note_write(scope, optional, assign)
        return assign
    return None


def _map_method(scope: Scope, receiver: Expr, name: str, arguments: list[Expr], name_at: Span, at: Span) -> Expr:
    """A look-up has the key as its argument. One that may add an entry has the entry's value too."""
    entry = receiver.type.target or UNKNOWN
    key_type, value_type = parts_of(entry).values()
    if name == "insert" and len(arguments) == 1 and isinstance(arguments[0], Construct) and not arguments[0].transfer:
        name, arguments = ("emplace", arguments[0].arguments) if len(arguments[0].arguments) == 2 else (name, arguments)
    adds = name in ("[]", "try_emplace") or (name in ("emplace", "insert_or_assign") and len(arguments) == 2)
    if not arguments or not (adds or name in ("at", "find", "count", "contains")):
        return ExternalCall(name, receiver, arguments, name_at, at=at, type=UNKNOWN)
    given = [construction.convert(scope, arguments[0], key_type)]
    if adds:
        given.append(construction.construct(scope, value_type, arguments[1:], at))
    type = pointer_to(entry) if name in ("[]", "at", "find") else BOOL if name in ("count", "contains") else UNKNOWN
    call = ExternalCall(name, receiver, given, name_at, at=at, type=type)
    return (
        named_values.member(scope, Index(call, None, at=at, type=entry), "second", at) if name in ("[]", "at") else call
    )


def elements_of(scope: Scope, container: Expr) -> Expr:
    """The pointer behind `v[i]` or `*p`, for a library container or smart pointer."""
    name = "get" if container.type.family in SMART_POINTERS else "data"
    return library_method(scope, container, name, [], container.at, container.at)
