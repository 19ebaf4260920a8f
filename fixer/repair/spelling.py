"""Writes a length or a pointer with what is in scope, accessible and holds that value at a given place."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, reduce

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.known_types import VECTORS
from fixer.ir.nodes import Statement, Storage, Variable
from fixer.ir.records import Field, Record
from fixer.ir.scope import Found
from fixer.ir.types import Form, Type, pointer_to
from fixer.memory import cells
from fixer.memory.events import Frame, Run
from fixer.memory.state import State
from fixer.memory.values import DATA, LENGTH, Pointer, Space, Value
from fixer.program.index import CONVERSION
from fixer.repair.captures import can_use, enclosing, reaches_this
from fixer.repair.patch import NoFix, is_pack
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ONE, ZERO, Atom, Kind, Num, Operation, Symbol, from_terms, of

MAX_PATH_DEPTH = 3
_HOST_READABLE = (Space.STACK, Space.STATIC, Space.HEAP, Space.PINNED, Space.MANAGED, Space.UNKNOWN)
_INFIX = ("/", "%", "<<", ">>", "&", "|", "^")


class Named(Struct):
    """An expression that is valid at the place, and what it gives."""

    text: str
    type: Type
    value: Value
    # Where the value is kept, if the expression is an lvalue.
    place: Pointer | None = None


class Speller:
    """For code added just ahead of `statement`, in a call whose variables `state` holds.

    Values are matched by structure, so another variable that is equal by chance is never taken.
    """

    def __init__(
        self, run: Run, frame: Frame, statement: Statement, state: State, until: Statement | None = None
    ) -> None:
        self.run = run
        self.frame = frame
        self.scope = frame.body.scope
        self.statement = statement
        self.state = state
        # The state may be from as late as this statement, so what changes on the way there is left out.
        self.until = until
        # Tried first, as the members of the object that a length belongs to are.
        self.preferred: list[Named] = []

    def preferring(self, *named: Named) -> Speller:
        twin = Speller(self.run, self.frame, self.statement, self.state, self.until)
        twin.preferred = [*named, *self.preferred]
        twin.__dict__["in_scope"] = self.in_scope
        return twin

    def variables(self) -> list[Variable]:
        """The locals and parameters that the place can name, the latest first."""
        return [variable for variable, is_usable in self._locals().values() if is_usable]

    def _locals(self) -> dict[str, tuple[Variable, bool]]:
        """One that cannot be used still hides what else has its name."""
        here = self.statement.at.start
        found: dict[str, tuple[Variable, bool]] = {}
        frames = enclosing(self.frame)
        for depth, frame in enumerate(frames):
            declared = [
                each
                for each in reversed(frame.body.variables)
                if each.storage is Storage.PARAMETER or each.declarator.end <= here < each.scope_end
            ]
            for variable in (*declared, *(each for each in frame.copies if frame.body.declaration.at.holds(each.at))):
                is_usable = not is_pack(variable) and all(can_use(inner, variable) for inner in frames[:depth])
                found.setdefault(variable.name, (variable, is_usable))
        found.pop("", None)
        return found

    def _place_of(self, variable: Variable) -> Value | None:
        places = (frame.places.get(variable) or frame.copies.get(variable) for frame in enclosing(self.frame))
        return next(filter(None, places), None) or self.run.statics.get(variable)

    @cached_property
    def in_scope(self) -> list[Named]:
        """Every short access path from a local, a member of `this` or a global; the shortest first."""
        variables = self.variables()
        hidden = set(self._locals())
        level = []
        for variable in (*variables, *(each for each in self.run.statics if self._is_visible(each, hidden))):
            if self.until and any(self._changes(write, variable) for write in variable.writes):
                continue
            if variable.constant is not None:
                level.append(Named(variable.name, variable.type, variable.constant))
            elif isinstance(place := self._place_of(variable), Pointer) and place.region.space is not Space.SYMBOL:
                level.append(self.named(variable.name, variable.type.plain, place))
        record, this = self.frame.function.record, self.frame.this
        if record is not None and isinstance(this, Pointer) and reaches_this(self.frame):
            members = self.members(Named("*this", record.type, ZERO, this))
            level += [each for each in members if each.text.partition("(")[0] not in hidden]
            level.append(Named("this", pointer_to(record.type), this))
        found = list(level)
        for _ in range(MAX_PATH_DEPTH):
            level = [inner for outer in level if outer.text != "this" for inner in self.members(outer)]
            found += level
        return found

    def _changes(self, write: nodes.Expr, variable: Variable) -> bool:
        inside = self.until is not None and self.statement.at.start <= write.at.start < self.until.at.end
        return inside and isinstance(write, nodes.Assign) and nodes.variable_of(write.target) is variable

    def _is_visible(self, variable: Variable, hidden: set[str]) -> bool:
        meaning = (
            None
            if variable.name in hidden or variable.storage is not Storage.GLOBAL
            else self.scope.resolve(variable.name)
        )
        if not isinstance(meaning, Found):
            return False
        return any(
            each.view is not self.scope.view or each.node.start_byte < self.statement.at.start
            for each in meaning.declarations
        )

    def named(self, text: str, type_: Type, place: Pointer) -> Named:
        return Named(text, type_, cells.load(self.state, place), place)

    def members(self, outer: Named) -> Iterator[Named]:
        """What one more `.`, `->` or getter reaches from an expression."""
        type_, text, place = outer.type, outer.text, outer.place
        if type_.form is Form.POINTER or type_.family in ("unique_ptr", "shared_ptr"):
            target = outer.value if place is None or not type_.family else cells.load(self.state, place.field(DATA))
            if type_.family:
                yield Named(expressions.member(text, "get()"), type_, target)
            if not isinstance(target, Pointer) or target.region.space not in _HOST_READABLE or type_.target is None:
                return
            type_, text, place = type_.target, expressions.dereferenced(text), target
        if place is None:
            return
        if type_.family in VECTORS:
            yield Named(expressions.member(text, "size()"), _COUNT, cells.load(self.state, place.field(LENGTH)))
            if type_.family != "device_vector":
                yield Named(expressions.member(text, "data()"), type_, cells.load(self.state, place.field(DATA)))
        elif type_.family in ("dim3", "tuple") and type_.target is not None:
            for axis in "xyz":
                yield self.named(expressions.member(text, axis), type_.target, place.field(axis))
        elif type_.record is not None:
            for name, field in type_.record.fields.items():
                if self.may_access(field):
                    yield self.named(expressions.member(text, name), field.type.plain, place.field(name))
                elif (getter := getter_of(type_.record, field, type_.const)) is not None:
                    value = cells.load(self.state, place.field(name))
                    call = expressions.member(text, f"{getter.name}()")
                    if getter.name == CONVERSION:
                        call = f"static_cast<{self.type(getter.return_type.plain)}>({text})"
                    yield Named(call, field.type.plain, value)
                elif field.type.family in VECTORS:
                    for asked, part in (("size", LENGTH), ("data", DATA)):
                        if getter := getter_of(type_.record, field, type_.const, asked):
                            value = cells.load(self.state, place.field(name).field(part))
                            yield Named(expressions.member(text, f"{getter.name}()"), getter.return_type, value)

    def may_access(self, field: Field) -> bool:
        own, access = self.frame.function.record, field.declaration.access
        return (
            access == "public"
            or own is field.owner
            or (access == "protected" and bool(own and own.derives_from(field.owner)))
        )

    def type(self, type_: Type) -> str:
        return spell_type(type_, self.scope)

    def size_of(self, type_: Type) -> str:
        return f"sizeof({self.type(type_.with_const(False))})"

    def pointers_to(self, pointer: Pointer) -> Iterator[Named]:
        """The expressions that give this address."""
        for each in (*self.preferred, *self.in_scope):
            value = each.value
            if each.type.form is Form.ARRAY and each.place is not None:
                value = Pointer(each.place.region, (*each.place.path, ZERO))
            if isinstance(value, Pointer) and value.region is pointer.region and value.path == pointer.path:
                yield each

    def pointer(self, pointer: Pointer) -> str:
        for each in self.pointers_to(pointer):
            return each.text
        for each in (*self.preferred, *self.in_scope):
            if each.place is not None and each.place.region is pointer.region and each.place.path == pointer.path:
                return expressions.address_of(each.text)
        raise NoFix("no expression in scope points to the memory that the repair needs")

    @cached_property
    def _numbers(self) -> list[tuple[str, Num]]:
        named = [each for each in (*self.preferred, *self.in_scope) if each.type.form is Form.INTEGER]
        found = [(each.text, each.value) for each in named if isinstance(each.value, Num) and each.type.key != "bool"]
        found += [(name, value) for name, value in self.scope.bindings.items() if isinstance(value, Num)]
        return [(text, value) for text, value in found if not value.is_literal]

    def number(self, value: Num) -> str:
        text = self.try_number(value)
        if text is None:
            raise NoFix("a length that the repair needs has no name in scope there; pass it in, or keep it in a member")
        return text

    def constant(self, value: Num) -> str:
        """As a constant expression, which the length of an array must be."""
        twin = self.preferring()
        constants = {each.name for each in self.variables() if each.constant is not None}
        twin.__dict__["in_scope"] = [each for each in self.in_scope if each.text in constants]
        twin.preferred = []
        return twin.try_number(value) or twin.number(value.folded())

    def try_number(self, value: Num) -> str | None:
        if value.is_literal:
            return str(value.value)
        holders = [text for text, known in self._numbers if known == value]
        atom = value.atom
        if isinstance(atom, Symbol) and not any(each.value == value for each in self.preferred):
            # The name that the number was given is better than another variable that it was copied to.
            own = atom.name if atom.name in holders else self._atom(atom) if atom.about is not None else None
            holders[:0] = filter(None, [own])
        if holders:
            return holders[0]
        if value.atom is not None:
            return self._atom(value.atom)
        return self._factored(value) or self._summed(value)

    def _factored(self, value: Num) -> str | None:
        """As a product with a variable that holds several of its factors, or with a size that all its terms share."""
        composite = [(text, known) for text, known in self._numbers if known.atom is None]
        for text, known in sorted(composite, key=lambda pair: -sum(map(len, pair[1].terms))):
            quotient = value.exact_quotient(known)
            simpler = quotient is not None and _weight(quotient) < _weight(value) and min(quotient.terms.values()) > 0
            if quotient is not None and simpler and (rest := self.try_number(quotient)):
                return expressions.product(rest, text) if quotient.is_literal else expressions.product(text, rest)
        for atom in next(iter(value.terms)) if len(value.terms) > 1 else ():
            quotient = value.exact_quotient(of(atom))
            if quotient is not None and (rest := self.try_number(quotient)) and (factor := self.try_number(of(atom))):
                return expressions.product(rest, factor)
        return None

    def _summed(self, value: Num) -> str | None:
        text = ""
        for term, count in sorted(value.terms.items(), key=lambda item: (item[1] < 0, not item[0])):
            factors = [self.try_number(from_terms({(atom,): 1})) for atom in term]
            if None in factors:
                return None
            ordered = sorted(filter(None, factors), key=lambda each: (each.startswith("sizeof"), self._rank(each)))
            part = expressions.product(str(abs(count)), *ordered)
            text = (
                expressions.binary(text, "-" if count < 0 else "+", part) if text else part if count > 0 else f"-{part}"
            )
        return text

    def _rank(self, text: str) -> tuple[int, str]:
        """Factors keep the order in which the function first mentions them."""
        preferred = [each.text for each in self.preferred]
        if text in preferred:
            return preferred.index(text) - len(preferred), text
        position = self.frame.body.declaration.at.text.find(text)
        return (position if position >= 0 else 1 << 30), text

    def _atom(self, atom: Atom) -> str | None:
        if isinstance(atom, Operation):
            operands = [self.try_number(each) for each in atom.operands]
            if atom.operator in _INFIX and None not in operands:
                return reduce(
                    lambda left, right: expressions.binary(left, atom.operator, right), filter(None, operands)
                )
            return None
        assert isinstance(atom, Symbol)
        if atom.kind is Kind.SIZE and isinstance(atom.about, Type):
            try:
                return self.size_of(atom.about)
            except NoFix:
                return None
        if atom.name == "strlen" and isinstance(atom.about, Pointer):
            return next((f"strlen({each.text})" for each in self.pointers_to(atom.about)), None)
        if atom.kind is Kind.NAMED and atom.about is not None:
            return atom.name if self._names_constant(atom) else None
        # A variable that holds it with a constant added, as `n + 1` stored in a member does.
        shifted = ((text, known - of(atom)) for text, known in self._numbers)
        return next((expressions.binary(text, "-", "1") for text, rest in shifted if rest == ONE), None)

    def _names_constant(self, symbol: Symbol) -> bool:
        macro = self.scope.integer_macro(symbol.name, self.statement.at.start)
        if macro is not None:
            return macro.integer == symbol.value
        meaning = (
            None if any(each.name == symbol.name for each in self.variables()) else self.scope.resolve(symbol.name)
        )
        if not isinstance(meaning, Found):
            return False
        about = symbol.about
        declared = (
            each
            for each in meaning.declarations
            if each is about or (isinstance(about, Variable) and each.at.holds(about.at))
        )
        return any(
            each.view is not self.scope.view or each.node.start_byte < self.statement.at.start for each in declared
        )


_COUNT = Type(Form.INTEGER, "unsigned long", 8, unsigned=True, alias="size_t")


def _weight(value: Num) -> int:
    return sum(len(term) + (abs(count) > 1) for term, count in value.terms.items())


def getter_of(record: Record, field: Field, needs_const: bool = False, asked: str = "") -> Function | None:
    """A public host method that only returns the member, or what the member's method `asked` gives."""
    for method in (*record.all_methods, *field.owner.all_methods):
        declaration = method.declaration
        usable = (
            declaration.access == "public" and not declaration.parameters and (declaration.is_const or not needs_const)
        )
        body = method.body(device=False) if usable and method.spaces != {"device"} else None
        statements = body.block.statements if body else []
        if len(statements) == 1 and isinstance(statements[0], nodes.Return) and statements[0].value is not None:
            returned: nodes.Expr | None = nodes.uncast(statements[0].value)
            if asked:
                returned = (
                    returned.receiver if isinstance(returned, nodes.ExternalCall) and returned.name == asked else None
                )
            if isinstance(returned, nodes.Member) and returned.field is field:
                return method
    return None
