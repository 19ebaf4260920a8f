"""Spells the length of the buffer behind a pointer member, from the object that holds it where that can say."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from fixer.ir.known_types import INT
from fixer.ir.nodes import Assign
from fixer.ir.records import Field, Record
from fixer.ir.types import Form, Type
from fixer.memory import cells
from fixer.memory.events import Event, Store
from fixer.memory.reach import Link, Reached
from fixer.memory.values import DATA, LENGTH, Pointer
from fixer.repair.accessors import member_text
from fixer.repair.length_members import add_length_member
from fixer.repair.lengths import Length, Measurer
from fixer.repair.patch import NoFix, Patch
from fixer.repair.plans import works
from fixer.repair.reached_lengths import reached_length
from fixer.repair.spelling import Named, Speller
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ZERO, Num, literal
from fixer.symbolic.operations import same_value


class MemberLengths:
    def __init__(
        self, patch: Patch, speller: Speller, use: Event, companions: Sequence[Named], tries_harder: bool
    ) -> None:
        self.patch = patch
        self.speller = speller
        self.companions = companions
        self.use = use
        self.tries_harder = tries_harder
        self._added: dict[Field, Field] = {}

    def measurer(self, text: str, element: Type) -> Measurer:
        return Measurer(self.speller, text, element, companions=self.companions)

    def of(self, child: Reached, owner_type: Type, host: str, index: str) -> Length:
        """`host` is the pointer, and `index` the variable of the innermost added loop, if there is one."""
        lengths = {self._of_link(child, link, owner_type, host, index) for link in child.links}
        if len(lengths) > 1:
            raise NoFix(f"the buffers behind `{host}` have lengths that no one expression gives")
        return lengths.pop()

    def _of_link(self, child: Reached, link: Link, owner_type: Type, host: str, index: str) -> Length:
        speller = self.speller
        holds_one = speller.state.extent_of(link.target.region) in (None, speller.run.model.size_of(child.type))
        if child.is_linked or (child.is_single and (holds_one or child.type.record or not link.target.at_start)):
            return Length(speller.size_of(child.type), "1")
        assert link.cell is not None
        path = link.cell.path
        open_indices = [step for step in path if isinstance(step, Num) and step.value is None]
        if index and open_indices:
            speller = speller.preferring(Named(index, INT, open_indices[-1]))
        if owner_type.record is None or not isinstance(path[-1], str):
            measurer = Measurer(speller, host, child.type, None, index, self.companions)
            row = self._row_of_vectors(link, index)
            return measurer.of_count(expressions.member(row, "size()")) if row else measurer.measure(link.target)
        place = Pointer(link.cell.region, path[:-1])
        owner = Named(_without_member(host), owner_type, ZERO, place)
        measurer = Measurer(speller, host, child.type, owner, index, self.companions)
        try:
            return measurer.measure(link.target)
        except NoFix:
            length = self._by_getters(measurer, owner.text, owner_type.record, place, link)
            if length is None and not self.tries_harder:
                raise
        field = owner_type.record.fields[path[-1]]
        if length is None and not works(
            self.speller.run, lambda patch: add_length_member(patch, self.speller.run, field)
        ):
            length = None if index else reached_length(measurer, child, self.use)
        return length or self._by_new_member(measurer, owner.text, field)

    def of_argument(self, measurer: Measurer, node: Reached, start: Pointer) -> Length:
        try:
            return measurer.measure(start)
        except NoFix:
            length = reached_length(measurer, node, self.use) if self.tries_harder else None
            if length is None:
                raise
            return length

    def _row_of_vectors(self, link: Link, index: str) -> str | None:
        """`rows[i]`, for a table that has the address of each vector in `rows`, in their order."""
        region, state = link.target.region, self.speller.state
        if not index or region.container is None or link.cell is None or not link.target.at_start:
            return None
        table = state.extent_of(link.cell.region)
        stores = [each for each in region.history if isinstance(each, Store) and each.site.loops]
        for named in (each for each in self.speller.in_scope if each.type.family == "vector" and each.place):
            assert named.place is not None
            rows, count = (cells.load(state, named.place.field(each)) for each in (DATA, LENGTH))
            holds_it = isinstance(rows, Pointer) and any(
                each.region is rows.region for each in state.holders_of(region)
            )
            is_nested = named.type.target is not None and named.type.target.family == "vector"
            is_as_long = table is not None and isinstance(count, Num) and same_value(table, count * literal(8))
            if holds_it and is_nested and is_as_long and stores and all(map(_runs_in_order, stores)):
                return expressions.element(named.text, index)
        return None

    def _by_getters(self, measurer: Measurer, owner: str, record: Record, place: Pointer, link: Link) -> Length | None:
        """Private members stand in under marks, so that only those in the result get a getter."""
        numbers = (each for each in record.fields.values() if each.type.form is Form.INTEGER)
        hidden = {f"__{each.name}__": each for each in numbers if not self.speller.may_access(each)}
        named = [self.speller.named(mark, field.type, place.field(field.name)) for mark, field in hidden.items()]
        try:
            length = replace(measurer, speller=measurer.speller.preferring(*named)).measure(link.target)
        except NoFix:
            return None
        for mark, field in hidden.items():
            if mark in length.size:
                text = member_text(self.patch, self.speller, owner, field)
                length = replace(length, size=length.size.replace(mark, text), count=length.count.replace(mark, text))
        return length

    def _by_new_member(self, measurer: Measurer, owner: str, pointer: Field) -> Length:
        if pointer not in self._added:
            self._added[pointer] = add_length_member(self.patch, self.speller.run, pointer)
        count = member_text(self.patch, self.speller, owner, self._added[pointer])
        return replace(measurer.of_count(count), index_type="size_t")


def _runs_in_order(store: Store) -> bool:
    loop = store.site.loops[-1].loop
    return loop.sequence is not None or (isinstance(loop.step, Assign) and loop.step.operator == "+")


def _without_member(text: str) -> str:
    """The object in `object.member`, `pointer->member()` or a bare member."""
    cut = max(text.rfind("."), text.rfind("->"))
    if cut < 0:
        return "*this"
    return text[:cut] if text[cut] == "." else expressions.dereferenced(text[:cut])
