"""Writes a length inside a kernel: with what the kernel already has, else through a new parameter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fixer.ir.nodes import Expr, Statement, Variable
from fixer.ir.types import Form
from fixer.memory import cells
from fixer.memory.dimensions import coverage_of, grid_indices, locals_of, thread_indices
from fixer.memory.dimensions import dimensions_of as dimensions
from fixer.memory.events import Launch, Run
from fixer.memory.reaches import Overrun, reaches_in
from fixer.memory.values import Pointer, Space
from fixer.memory.witness import INT_LIMIT, symbols_in
from fixer.preprocess.scanning import words_of
from fixer.repair.patch import NoFix, Patch
from fixer.repair.signatures import add_parameter
from fixer.repair.spelling import Named, Speller
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.symbolic.numbers import Kind, Num
from fixer.symbolic.operations import divide, same_value
from fixer.syntax.view import Span


class KernelSpeller(Speller):
    """For code added in a kernel, where device memory can be read and the host's variables cannot."""

    def __init__(self, run: Run, launch: Launch, statement: Statement) -> None:
        assert launch.frame is not None
        super().__init__(run, launch.frame, statement, launch.state.copy())
        given = zip(launch.frame.body.parameters, launch.parameters, strict=False)
        values = {each: value for each, value in given if not (each.writes and each.type.is_arithmetic)}
        values |= {variable: event.value for variable, event in locals_of(launch).items()}
        for variable, value in values.items():
            if isinstance(place := launch.frame.places.get(variable), Pointer):
                cells.store(self.state, place, value)
        for variable, place in run.statics.items():
            if place.region.space is Space.SYMBOL and super()._is_visible(variable, {each.name for each in values}):
                self.preferred.append(own := self.named(variable.name, variable.type, place))
                self.preferred += self.members(own)

    def _is_visible(self, variable: Variable, hidden: set[str]) -> bool:
        return variable.constant is not None and super()._is_visible(variable, hidden)

    def members(self, outer: Named) -> Iterator[Named]:
        target, pointee = outer.value, outer.type.pointee
        if isinstance(target, Pointer) and target.region.space is Space.DEVICE and pointee.record is not None:
            outer = Named(expressions.dereferenced(outer.text), pointee, target, target)
        # A getter may be for the host alone.
        return (each for each in super().members(outer) if each.place is not None)

    def length(self, ways: Sequence[Num]) -> str | None:
        """By a parameter if one holds it, so that the kernel stays right for other launches."""
        integers = [each for each in (*self.in_scope, *self.preferred) if each.type.form is Form.INTEGER]
        known = [(each.text, each.value) for each in integers if isinstance(each.value, Num)]
        for way in ways:
            exact = [text for text, value in known if value == way]
            equal = [text for text, value in known if same_value(value, way)]
            if len(equal) == 1 or (exact and not way.is_literal):
                return (exact or equal)[0]
        return next(filter(None, (self.try_number(way) for way in ways if not way.is_literal)), None)


def launches_of(run: Run, launch: Launch) -> list[Launch]:
    """All in the run that share its kernel's code."""
    definition = launch.kernel and launch.kernel.definition
    return [each for each in run.of(Launch) if each.kernel and each.kernel.definition is definition]


class Lengths:
    """The lengths that one repair needs in one kernel."""

    def __init__(self, patch: Patch, run: Run, launch: Launch) -> None:
        self.patch = patch
        self.run = run
        self.launch = launch
        self.others = [each for each in launches_of(run, launch) if each is not launch and each.frame is not None]
        self.has_other_instances = any(each.kernel is not launch.kernel for each in self.others)
        self._added: dict[Num, str] = {}

    def existing(self, ways: Sequence[Num], at: Statement, sample: Overrun, index: Variable | None) -> str | None:
        """An expression that gives the length in this launch, and cuts no other launch short."""
        text = KernelSpeller(self.run, self.launch, at).length(ways)
        for other in self.others if text is not None else ():
            theirs = _length_in(other, sample.reach.event.expression, index)
            if theirs is None:
                if other.kernel is not self.launch.kernel and not self._is_valid_in(other, text or ""):
                    return None
                continue
            speller = KernelSpeller(self.run, other, at)
            held = next((each.value for each in speller.in_scope if each.text == text), None)
            if not isinstance(held, Num):
                if speller.length([theirs]) != text:
                    return None
            elif not same_value(held, theirs) and (held.value or 0) < min(theirs.value or INT_LIMIT, _threads(other)):
                return None
        return text

    def _is_valid_in(self, instance: Launch, text: str) -> bool:
        """Another instance of a template may lack the members that the text names, or mean something else by them."""
        assert instance.frame is not None and self.launch.frame is not None
        pairs = zip(self.launch.frame.body.parameters, instance.frame.body.parameters, strict=False)
        differing = {own.name for own, other in pairs if own.type.key != other.type.key}
        return differing.isdisjoint(words_of(text))

    def spell(self, ways: Sequence[Num], at: Statement, sample: Overrun, index: Variable | None = None) -> str:
        text = self.existing(ways, at, sample, index)
        if text is None and ways[0] not in self._added:
            self._added[ways[0]] = self._add(ways, sample, index)
        return text or self._added[ways[0]]

    def _add(self, ways: Sequence[Num], sample: Overrun, index: Variable | None) -> str:
        launch = self.launch
        assert launch.kernel is not None and launch.frame is not None
        arguments: dict[Expr, str] = {}
        written: dict[Span, str] = {}
        for each in sorted((launch, *self.others), key=lambda each: each.site.tick):
            own = ways if each is launch else [_length_in(each, sample.reach.event.expression, index)]
            if each.expression.at == launch.expression.at and each.kernel is not launch.kernel:
                own = [*own, *self._covered_like(each, ways)]
            speller = host_speller(self.run, each)
            text = next(filter(None, (speller.try_number(way) for way in own if way is not None)), None)
            if text is None or written.setdefault(each.expression.at, text) != text:
                raise NoFix(
                    "the kernel needs the buffer's length, which has no name at one of its launches; pass it in"
                )
            arguments[each.expression] = text
        first = next(iter(arguments.values()))
        word = re.fullmatch(r"(?:\w+(?:\.|->))*(?:m_)?([a-z]\w*?)_?", first)
        wanted = [word[1]] if word and len(set(arguments.values())) == 1 else []
        name = self.patch.fresh(launch.frame.body, *wanted, "n", "count", "length")
        add_parameter(self.patch, launch.kernel, f"{self._type(ways[0], first)} {name}", arguments)
        return name

    def _covered_like(self, instance: Launch, ways: Sequence[Num]) -> Iterator[Num]:
        """Another instance of a generic launch makes other accesses, but its grid is rounded up for its own length."""
        for ours, theirs, threads in zip(
            self.launch.grid_sizes, instance.grid_sizes, instance.block_sizes, strict=True
        ):
            own, other = coverage_of(ours), coverage_of(theirs)
            if own and other and threads and same_value(own.length, ways[0]) and same_value(other.divisor, threads):
                yield other.length

    def _type(self, length: Num, text: str) -> str:
        assert self.launch.frame is not None
        held = next((each.type for each in host_speller(self.run, self.launch).in_scope if each.text == text), None)
        if held is not None and held.form is Form.INTEGER:
            return spell_type(held.with_const(False), self.launch.frame.body.scope)
        return "size_t" if (length.value or 0) >= INT_LIMIT else "int"


def host_speller(run: Run, launch: Launch) -> Speller:
    return Speller(run, launch.site.frame, launch.site.statement, launch.state)


def _threads(launch: Launch) -> int:
    total = 1
    for size in (*launch.grid_sizes, *launch.block_sizes):
        total *= (size and size.value) or INT_LIMIT
    return total


def _length_in(launch: Launch, access: Expr, index: Variable | None) -> Num | None:
    """How many values of the index, or with no index how many elements, the same access has room for in a launch."""
    for reach in reaches_in(launch):
        if reach.event.expression.at == access.at and reach.extent is not None:
            if index is None:
                return divide(reach.extent.folded((Kind.SIZE,)), (reach.end - reach.start).folded((Kind.SIZE,)))
            typical = {each: 0 if each.kind is Kind.COUNTER else 1000 for each in symbols_in([reach.end, reach.extent])}
            found = dimensions(reach, thread_indices(launch) + grid_indices(launch), typical)
            return next((each.length for each in found if each.index.variable.at == index.at), None)
    return None
