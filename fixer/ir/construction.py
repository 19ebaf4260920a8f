"""Spells out what C++ leaves implicit: constructors, copies, moves and conversions."""

from __future__ import annotations

from msgspec.structs import replace
from tree_sitter import Node

from fixer.ir import expressions, overloads
from fixer.ir.functions import Function
from fixer.ir.known_types import (
    BOOL,
    DIM3,
    HAS_VALUE,
    MAPS,
    OPTIONAL,
    PAIR,
    SMART_POINTERS,
    VECTORS,
    library_type,
    parts_of,
)
from fixer.ir.nodes import Call, Cast, Construct, Designated, Expr, Integer, Member, Transfer, Unknown, variable_of
from fixer.ir.records import Record
from fixer.ir.scope import Scope
from fixer.ir.types import UNKNOWN, Form, Type
from fixer.program.index import CONVERSION
from fixer.symbolic.numbers import ZERO
from fixer.syntax.view import Span

_HANDLES = ("cudaStream_t", "cudaEvent_t")
_COPIED_LIBRARY_TYPES = (*VECTORS, *SMART_POINTERS, *MAPS, PAIR, OPTIONAL)


def is_bare_list(expression: Expr) -> bool:
    """A braced list that has not met the type it initialises."""
    return isinstance(expression, Construct) and expression.type is UNKNOWN


def transfer_of(source: Expr) -> Transfer | None:
    """How an object is made from this expression; None when the expression builds it in place."""
    if isinstance(source, Cast) and source.type_at is None:
        return Transfer.MOVE
    if not overloads.is_lvalue(source):
        return None
    # The program builds, so this is an rvalue after all: forwarded, returned, or a member of a temporary.
    return Transfer.MOVE if source.type.record and source.type.record.only_moves else Transfer.COPY


def convert(scope: Scope, expression: Expr, type: Type) -> Expr:
    """The expression as the initialiser of a variable, parameter or result of this type."""
    given, wanted = expression.type, type.plain
    if isinstance(expression, Construct) and is_bare_list(expression):
        if wanted.form is Form.UNKNOWN:
            return expression
        return construct(scope, wanted, expression.arguments, expression.at, braced=True)
    if wanted.record is not None and given.form is not Form.UNKNOWN:
        if given.record is not None and given.record.derives_from(wanted.record):
            in_place = type.form is Form.REFERENCE or transfer_of(expression) is None
            return expression if in_place else construct(scope, wanted, [expression], expression.at)
        return construct(scope, wanted, [expression], expression.at)
    if given.record is not None and (wanted.is_arithmetic or wanted.form is Form.POINTER or wanted.family in _HANDLES):
        return _converted(given.record, expression, wanted)
    if wanted.family == "dim3" and given.is_arithmetic:
        return Construct(None, [expression], at=expression.at, type=DIM3)
    if given.family == OPTIONAL and wanted.key == BOOL.key:
        return Member(expression, HAS_VALUE, at=expression.at, type=BOOL)
    is_text = wanted.family == "string" and given.pointee.key == "char"
    if is_text or (wanted.family == OPTIONAL and given.family != OPTIONAL and _may_fill(expression)):
        return construct(scope, wanted, [expression], expression.at)
    if wanted.family in _COPIED_LIBRARY_TYPES and type.form is not Form.REFERENCE:
        same = given.family == wanted.family
        if given.family in _COPIED_LIBRARY_TYPES and (transfer_of(expression) or not same):
            return construct(scope, wanted, [expression], expression.at)
    return expression


def _may_fill(source: Expr) -> bool:
    """Whether it is known what an optional made from it holds. Anything else may be an optional itself."""
    return source.type.form is not Form.UNKNOWN or source.at.text.endswith("nullopt")


def _converted(record: Record, expression: Expr, wanted: Type) -> Expr:
    member = record.find(CONVERSION)
    operators = member[0].methods(CONVERSION) if member else []
    fitting = [each for each in operators if each.return_type.form is wanted.form] or operators
    if not fitting:
        return Unknown([expression], at=expression.at, type=wanted)
    chosen = next((each for each in fitting if each.declaration.is_const == expression.type.const), fitting[0])
    return Call(chosen, expression, [], at=expression.at, type=chosen.return_type.plain)


def as_handle(expression: Expr) -> Expr:
    """An argument of a CUDA call, where a class that wraps a pointer, a stream or an event stands for that."""
    record, variable = expression.type.record, variable_of(expression)
    member = record.find(CONVERSION) if record and not (variable and variable.spaces) else None
    results = [each.return_type.plain for each in member[0].methods(CONVERSION)] if member else []
    handles = [each for each in results if each.form is Form.POINTER or each.family in _HANDLES]
    if record is None or len({each.family or each.pointee.with_const(False).key for each in handles}) != 1:
        return expression
    return _converted(record, expression, handles[0])


def default_construct(scope: Scope, type: Type, at: Span) -> Expr | None:
    """What builds a variable that has no initialiser, if anything does."""
    if type.element.record is not None or type.family in ("dim3", *_COPIED_LIBRARY_TYPES):
        return construct(scope, type, [], at, zeroes=False)
    return None


def construct(
    scope: Scope, type: Type, arguments: list[Expr], at: Span, braced: bool = False, zeroes: bool = True
) -> Expr:
    if type.record is not None:
        return _construct_record(scope, type, type.record, arguments, at, braced, zeroes)
    if type.form is Form.ARRAY or type.family == "array":
        element = type.target or UNKNOWN
        if type.family == "array" and len(arguments) == 1 and is_bare_list(arguments[0]) and element.is_arithmetic:
            return convert(scope, arguments[0], type)
        items = [convert(scope, each, element) for each in arguments]
        each = None if items or element.element.record is None else construct(scope, element, [], at, zeroes=zeroes)
        if isinstance(each, Construct):
            return Construct(each.constructor, [], None, zeroes, at=at, type=type)
        return Construct(None, items, None, zeroes, braced, at=at, type=type)
    if type.form is Form.LIBRARY:
        return _construct_library(scope, type, arguments, at, braced, zeroes)
    if not arguments:
        return Integer(at=at, type=type, constant=ZERO)
    if len(arguments) > 1:
        return Unknown(arguments, at=at, type=type)
    return convert(scope, arguments[0], type)


def _construct_library(scope: Scope, type: Type, arguments: list[Expr], at: Span, braced: bool, zeroes: bool) -> Expr:
    if not type.arguments and type.family in (PAIR, "tuple", OPTIONAL) and type.size is None and arguments:
        type = _deduced(type, arguments)
    if len(arguments) == 1:
        source = arguments[0]
        related = type.family in VECTORS and source.type.family in VECTORS and not braced
        if related or (source.type.family == type.family and source.type.key == type.key):
            if type.family not in _COPIED_LIBRARY_TYPES:
                return source
            return Construct(None, arguments, transfer_of(source) or Transfer.MOVE, at=at, type=type)
    if type.family in (PAIR, OPTIONAL):
        return _construct_parts(scope, type, arguments, at)
    if type.family in MAPS and type.target is not None and braced:
        arguments = [convert(scope, each, type.target) for each in arguments]
    if type.family in VECTORS and type.target is not None:
        # Two pointers in braces are a range, where the elements are numbers.
        braced &= not (type.target.is_arithmetic and [each.type.is_address for each in arguments] == [True, True])
        if braced:
            arguments = [convert(scope, each, type.target) for each in arguments]
        elif len(arguments) == 1 and type.target.record is not None:
            arguments = [*arguments, construct(scope, type.target, [], at)]
    return Construct(None, arguments, None, zeroes, braced, at=at, type=type)


def _deduced(template: Type, arguments: list[Expr]) -> Type:
    """`std::pair{a, b}`, or `std::make_pair(a, b)`."""
    if len(arguments) == 1 and arguments[0].type.family == template.family.replace("tuple", PAIR):
        return arguments[0].type
    return library_type(template.key, tuple(each.type.decayed.with_const(False) for each in arguments))


def _construct_parts(scope: Scope, type: Type, arguments: list[Expr], at: Span) -> Expr:
    """One argument for each part; none for an empty optional."""
    parts = list(parts_of(type).values())
    if type.family == OPTIONAL and all(each.at.text.endswith("nullopt") for each in arguments):
        return Construct(None, [], at=at, type=type)
    if not arguments:
        arguments = [construct(scope, part, [], at) for part in parts]
    converts_whole = len(arguments) == 1 and (arguments[0].type.family == type.family or not _may_fill(arguments[0]))
    if len(parts) != len(arguments) or not parts or converts_whole:
        return Unknown(arguments, at=at, type=type)
    return Construct(None, [convert(scope, *each) for each in zip(arguments, parts, strict=True)], at=at, type=type)


def _construct_record(
    scope: Scope, type: Type, record: Record, arguments: list[Expr], at: Span, braced: bool, zeroes: bool
) -> Expr:
    source = arguments[0].type.record if len(arguments) == 1 else None
    if source is not None and source.derives_from(record):
        transfer = transfer_of(arguments[0])
        if transfer is None:
            return arguments[0]
        return Construct(copier(record, record.name, transfer), arguments, transfer, at=at, type=type)
    constructors = record.declared(record.name)
    if arguments and not constructors and (base := record.constructor_source) is not None:
        built = _construct_record(scope, base.type, base, arguments, at, braced, zeroes)
        is_inherited = isinstance(built, Construct) and built.constructor and not built.transfer
        return replace(built, type=type) if is_inherited else Unknown(arguments, at=at, type=type)
    if any(each.special_body not in ("default", "delete") for each in constructors):
        chosen, _ = overloads.pick(scope, constructors, record, arguments)
        if chosen is None:
            return Unknown(arguments, at=at, type=type)
        if chosen.is_user_written:
            return Construct(chosen, pass_arguments(scope, chosen, arguments), None, False, braced, at=at, type=type)
    if arguments and (not braced or not record.is_complete):
        return Unknown(arguments, at=at, type=type)
    items: list[Expr] = []
    if record.bases and arguments and (is_bare_list(arguments[0]) or arguments[0].type.record is record.bases[0]):
        parts = [*(("", base.type) for base in record.bases), *((each.name, each.type) for each in record.own_fields)]
        given = zip(arguments, parts, strict=False)
        items = [Designated(name, convert(scope, item, part), at=item.at, type=part) for item, (name, part) in given]
        return (
            Construct(None, items, None, zeroes, braced, at=at, type=type)
            if len(record.bases) == 1
            else Unknown(arguments, at=at, type=type)
        )
    for item, field in zip(arguments, record.fields.values(), strict=False):
        if isinstance(item, Designated):
            named = record.fields.get(item.name, field)
            items.append(Designated(item.name, convert(scope, item.value, named.type), at=item.at, type=named.type))
        elif field.type.form in (Form.ARRAY, Form.RECORD) and (item.type.is_arithmetic and len(arguments) > 1):
            # The inner braces were left out, so positions no longer line up with members.
            return Unknown(arguments, at=at, type=type)
        else:
            items.append(convert(scope, item, field.type))
    return Construct(None, items, None, zeroes, braced, at=at, type=type)


def copier(record: Record, name: str, transfer: Transfer) -> Function | None:
    """The user-written constructor or `operator=` that copies or moves the class; None for the implicit one."""
    declared = (transfer is Transfer.MOVE and record.special(name, rvalue=True)) or record.special(name, rvalue=False)
    return declared if declared and declared.is_user_written else None


def pass_arguments(scope: Scope, function: Function, arguments: list[Expr]) -> list[Expr]:
    """The arguments converted to the parameters' types, with defaults for those left out."""
    types = function.parameter_types
    passed = [convert(scope, each, type) for each, type in zip(arguments, types, strict=False)] + arguments[
        len(types) :
    ]
    for argument, type in zip(arguments, types, strict=False):
        if type.form is Form.REFERENCE and not type.plain.const:
            expressions.note_write(scope, argument, argument)
    for position in range(len(arguments), len(types)):
        default = overloads.default_argument(function, position)
        if default is None or not isinstance(default[1], Node):
            break
        home = function.outer.inside_function(function, default[0])
        passed.append(convert(home, expressions.lower(home, default[1]), types[position]))
    return passed
