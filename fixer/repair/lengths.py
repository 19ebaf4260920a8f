"""Spells how long an allocation is, where the function that made it is not the one being repaired."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form, Type
from fixer.memory.events import Store
from fixer.memory.reach import type_at
from fixer.memory.values import Pointer
from fixer.preprocess.scanning import words_of
from fixer.repair.captures import enclosing
from fixer.repair.patch import NoFix, source
from fixer.repair.spelling import Named, Speller
from fixer.rewrite import expressions
from fixer.symbolic import operations
from fixer.symbolic.numbers import ZERO, Kind, Num


class Length(Struct, frozen=True):
    size: str
    count: str
    # A type for an index that is compared with the count without a warning.
    index_type: str = "int"


class Measurer(Struct):
    """Measures from a pointer, written `text`, to the end of its allocation."""

    speller: Speller
    text: str
    element: Type
    # The object that holds the pointer as a member, and the index that picks it, where there are such.
    owner: Named | None = None
    index: str = ""
    # Numbers that go with the pointer, such as the other arguments of a launch.
    companions: Sequence[Named] = ()

    def of_count(self, count: str) -> Length:
        unsigned = {each.text for each in (*self.speller.preferred, *self.speller.in_scope) if each.type.unsigned}
        is_unsigned = "size" in count.partition("(")[0][-6:] and "(" in count
        is_unsigned |= "strlen" in count or any(word in unsigned for word in count.strip("()").split())
        size = count if self._is_bytes else expressions.product(count, self.speller.size_of(self.element))
        return Length(size, count, "size_t" if is_unsigned else "int")

    @property
    def _is_bytes(self) -> bool:
        return self.element.form is Form.VOID or self.element.key in ("char", "unsigned char")

    def measure(self, pointer: Pointer) -> Length:
        region, speller = pointer.region, self.speller
        if self.owner is not None:
            self.speller = speller = speller.preferring(*speller.members(self.owner))
        if any(isinstance(step, str) for step in pointer.path):
            return self._of_member(pointer)
        container, dot, method = self.text.rpartition(".")
        if (region.container or region.type.family == "array") and dot and method in ("data()", "c_str()"):
            count = expressions.member(container, "size()")
            return self.of_count(f"{count} + 1" if region.container and region.container.family == "string" else count)
        extent = speller.state.extent_of(region)
        is_text = region.type.key == "char" and (extent is None or any(repr(each) == "strlen" for each in extent.free))
        if is_text and (region.container is None or region.container.family == "string"):
            return self.of_count(f"strlen({self.text}) + 1")
        if extent is None or (pointer.offset is None and not pointer.at_start):
            raise NoFix(f"the length of `{self.text}` is not known here")
        length = self._spelled(extent - (ZERO if pointer.at_start else pointer.offset or ZERO), pointer)
        if length is None:
            raise NoFix(f"the length of `{self.text}` has no name here; pass it in, or keep it beside the pointer")
        return length

    def _of_member(self, pointer: Pointer) -> Length:
        """A pointer to a member reaches to that member's end, not to the object's."""
        *steps, last = pointer.path
        if isinstance(last, str):
            return Length(self.speller.size_of(self.element), "1")
        key = pointer.key[:-1]
        is_in_array = isinstance(steps[0], Num) and pointer.region.variable is None
        length = type_at(pointer.region.type, key[is_in_array:]).length
        if length is None:
            raise NoFix(f"the length of `{self.text}` is not known here")
        return self.of_count(self.speller.number(length - last))

    def _spelled(self, size: Num, pointer: Pointer) -> Length | None:
        speller, region = self.speller, pointer.region
        one = speller.run.model.size_of(self.element)
        count = size.exact_quotient(one)
        if count is None and one.value is not None:
            count = size.folded((Kind.SIZE,)).exact_quotient(one.folded())
        text = None if count is None else speller.try_number(count)
        if count is not None and (text is None or count.is_literal):
            is_near = any(
                region.variable in frame.body.variables or (region.allocation and region.allocation.site.frame is frame)
                for frame in enclosing(speller.frame)
            )
            vectors = (each.text for each in speller.pointers_to(pointer) if each.text.endswith(".data()"))
            size_call = next((each.replace(".data()", ".size()") for each in vectors), None)
            text = (
                text
                if is_near and text and not (self.owner or size_call)
                else self._by_value(count) or size_call or text
            )
            if text and text.isdigit() and text != "1" and not is_near and not self._is_fixed(pointer):
                raise NoFix(
                    f"only a caller knows the length of `{self.text}`; pass it in, or keep it beside the pointer"
                )
        if text is None and pointer.at_start:
            return self._as_allocated(pointer) or self._in_bytes(size)
        if text is None:
            return self._in_bytes(size)
        length = self.of_count(text)
        whole = speller.try_number(size)
        return Length(whole, text, length.index_type) if whole and whole.isidentifier() else length

    def _is_fixed(self, pointer: Pointer) -> bool:
        """Whether the length is no caller's choice: a member or a global is given memory of a constant size."""
        allocation, variable = pointer.region.allocation, pointer.region.variable
        if allocation is None:
            return variable is not None and variable.name in words_of(self.text)
        made = allocation.expression
        size = made.count if isinstance(made, nodes.New) else allocation.size.expression if allocation.size else None
        is_given = any(each.name == self.text for each in self.speller.variables())
        return size is not None and size.constant is not None and not is_given

    def _in_bytes(self, size: Num) -> Length | None:
        text = self.speller.try_number(size)
        if text is None:
            return None
        return Length(
            text,
            text if self._is_bytes else expressions.binary(text, "/", self.speller.size_of(self.element)),
            "size_t",
        )

    def _by_value(self, count: Num) -> str | None:
        """A member or a companion, or the product of two, that the program set to the same number."""
        numbers = [
            (each.text, each.value)
            for each in (*self.speller.preferred, *self.companions)
            if isinstance(each.value, Num) and each.type.form is Form.INTEGER and (each.value.value or 2) > 1
        ]
        numbers += [(expressions.product(a, b), x * y) for (a, x), (b, y) in combinations(numbers[:8], 2)]
        return next((text for text, value in numbers if operations.same_value(value, count)), None)

    def _as_allocated(self, pointer: Pointer) -> Length | None:
        """The allocation's own expression, rewritten for this place: `lengths[row]` for `rows[row]`."""
        allocation = pointer.region.allocation
        store = next((each for each in pointer.region.history if isinstance(each, Store)), None)
        if allocation is None:
            return None
        target = store.target if store else allocation.destination.expression if allocation.destination else None
        made = allocation.expression
        if isinstance(made, nodes.New):
            text = made.count and self._moved(made.count, target)
            return self.of_count(text) if text else None
        if allocation.api == "calloc" and isinstance(made, nodes.ExternalCall):
            factors = [self._moved(each, target) for each in made.arguments]
        else:
            factors = [self._moved(allocation.size.expression, target) if allocation.size else None]
        if not all(factors):
            return None
        size = expressions.product(*filter(None, factors))
        one = self.speller.size_of(self.element)
        count = size.removesuffix(f" * {one}").removeprefix(f"{one} * ")
        return Length(size, count if count != size or self._is_bytes else expressions.binary(size, "/", one))

    def _moved(self, expression: Expr, target: Expr | None) -> str | None:
        if isinstance(expression, nodes.SizeOf):
            return self.speller.size_of(expression.measured)
        if expression.constant is not None:
            return self.speller.try_number(expression.constant)
        if isinstance(expression, nodes.Cast):
            return self._moved(expression.operand, target)
        if isinstance(expression, nodes.Binary):
            left, right = self._moved(expression.left, target), self._moved(expression.right, target)
            return expressions.binary(left, expression.operator, right) if left and right else None
        if isinstance(expression, nodes.Index) and expression.index is not None:
            base, index = self._moved(expression.base, target), self._moved(expression.index, target)
            return expressions.element(base, index) if base and index else None
        if isinstance(expression, nodes.Member) and expression.field is not None and self.owner is not None:
            holders = [each.object for each in nodes.walk(target) if isinstance(each, nodes.Member)] if target else []
            if any(each.at.text == expression.object.at.text for each in holders[:1]):
                place = self.owner.place and self.owner.place.field(expression.name)
                return next((each.text for each in self.speller.members(self.owner) if each.place == place), None)
        return self._moved_name(expression, target) if isinstance(expression, nodes.Name) else None

    def _moved_name(self, name: nodes.Name, target: Expr | None) -> str | None:
        variable = name.variable
        indices = (
            [each.index for each in nodes.walk(target) if isinstance(each, nodes.Index) and each.index]
            if target
            else []
        )
        if self.index and indices and nodes.variable_of(indices[0]) is variable:
            return self.index
        is_steady = all(write.at.start < name.at.start for write in variable.writes)
        if is_steady and (variable in self.speller.variables() or variable.storage is nodes.Storage.GLOBAL):
            return source(name.at)
        return self._moved(variable.initializer, target) if variable.initializer and not variable.writes else None
