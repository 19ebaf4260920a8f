"""Corrects each wrong size where it was computed, unless a right one is computed there too."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.known_types import VECTORS
from fixer.ir.nodes import Binary, Expr, SizeOf, Storage
from fixer.ir.types import Form, Type
from fixer.memory import origins
from fixer.memory.chunking import chunking_of
from fixer.memory.events import Copy, Fill, Iteration, Launch, Run
from fixer.memory.origins import Origin
from fixer.repair.checks import check_launch
from fixer.repair.chunks import own_length
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_of
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.source.file import Range
from fixer.symbolic.numbers import Num
from fixer.symbolic.operations import same_value
from fixer.syntax.view import Span

from .judging import Mistake, clears_at_birth
from .sizes import Correction, Sized, Slip, corrections

_TITLES = {
    Slip.COUNT: "Multiply the count by the element size",
    Slip.PARTIAL: "Multiply the whole count by the element size",
    Slip.TWICE: "Drop the extra element size",
    Slip.HANDLE: "Use the size of the data",
    Slip.EMPTY: "Resize the vector before the copy",
    Slip.CHUNK: "Give the last chunk its own length",
    Slip.LENGTH: "Use the size that the buffer's uses need",
}


class Mender:
    def __init__(self, patch: Patch, run: Run, mistakes: list[Mistake], sizes: list[Sized]) -> None:
        self.patch = patch
        self.run = run
        self.chunk_lengths: dict[Iteration, str] = {}
        wanted = {each.sized.event.expression: each for each in mistakes}
        found = {each.sized: each.correction for each in mistakes}
        needed = {(each.slip, each.element.key) for each in found.values() if each and each.element}
        # For each expression that goes into some size: the ways in which those sizes need it changed.
        self.needs: dict[Expr, set[tuple[Slip, str] | None]] = {}
        for sized in [*sizes, *found]:
            if sized.event.site.is_repeat and sized.event.expression in wanted:
                continue
            correction = found.get(sized)
            need = (correction.slip, correction.element.key if correction.element else "") if correction else None
            if need is None and sized.allocates and sized.elements:
                # Nothing shows that this buffer is too small, but its size is made in the same way.
                alike = {
                    (each.slip, sized.elements[0].key) for each in corrections(run.model, sized, sized.elements[0])
                }
                need = next((each for each in alike & needed if each[0] in (Slip.COUNT, Slip.ELEMENT)), None)
            start = _start(sized)
            inputs = (each for trail in origins.trails(run, start, _is_factor) for each in trail)
            is_initial = need is None and any(clears_at_birth(sized, each) for each in found if each.allocates)
            for each in (*origins.chain(run, start), *([] if is_initial else (*inputs, *_count_chain(run, sized)))):
                self.needs.setdefault(nodes.uncast(each.expression), set()).add(need)

    def mend(self, group: list[Mistake]) -> None:
        for mistake in sorted(group, key=lambda each: each.sized.event.site.tick):
            sized, correction = mistake.sized, mistake.correction
            assert correction is not None
            self.patch.title = self.patch.title or _TITLES.get(correction.slip, "Use the size of the elements")
            self.patch.doubt = self.patch.doubt or mistake.doubt
            if isinstance(sized.event, Launch):
                check_launch(self.patch, spot_of(sized.event.site))
            if isinstance(sized.event, Launch) and sized.event.shared_bytes is None:
                size = self._spelled(sized, correction, _start(sized))
                self.patch.suffix(sized.event.block.expression.at, f", {size}")
            elif correction.slip is Slip.EMPTY:
                self._resize(mistake, correction)
            elif correction.slip is Slip.CHUNK:
                self._shorten(mistake, correction)
            elif correction.slip is Slip.COUNT:
                self._scale(sized, correction)
            elif not self._edit_in_place(sized, correction) and not self._mend_count(sized, correction):
                link = self._place_for_whole(sized)
                text = _as_written(mistake, link) or self._spelled(sized, correction, link)
                self.patch.replace(link.expression.at, text)
                if re.fullmatch(r"\d+|(?:\d+ \* )?sizeof\([^()]*\)", text) and _fills_a_buffer(sized):
                    self.patch.doubt = self.patch.doubt or "the other buffer may be too small instead"

    def _shorten(self, mistake: Mistake, correction: Correction) -> None:
        event, use, element = mistake.sized.event, mistake.use, correction.element
        assert isinstance(event, (Copy, Fill)) and use is not None and element is not None
        chunking = chunking_of(event, use.reach.target, self.run.model.size_of(element))
        if chunking is None:
            raise NoFix("give the last chunk the length that is left")
        if chunking.loop not in self.chunk_lengths:
            self.chunk_lengths[chunking.loop] = own_length(
                self.patch, self.run, event, chunking, use.samples[0][0].values
            )
        size = expressions.product(self.chunk_lengths[chunking.loop], self._size_of(element, _start(mistake.sized)))
        self.patch.replace(mistake.sized.expression.at, size)

    def _resize(self, mistake: Mistake, correction: Correction) -> None:
        """Just ahead of the copy, where the length is sure to be known."""
        copy = mistake.proof
        count = correction.size.exact_quotient(self.run.model.size_of(mistake.sized.elements[0]))
        data = nodes.uncast(copy.destination.expression) if isinstance(copy, Copy) else None
        if not isinstance(copy, Copy) or count is None or not isinstance(data, nodes.ExternalCall) or not data.receiver:
            raise NoFix("resize the vector before the copy")
        length = Speller(self.run, copy.site.frame, copy.site.statement, copy.state).number(count)
        self.patch.before(spot_of(copy.site), f"{expressions.member(source(data.receiver.at), 'resize')}({length});")

    def _is_private(self, link: Origin) -> bool:
        """Whether every size that it goes into is wrong in the same way."""
        needs = self.needs.get(nodes.uncast(link.expression), set())
        return len(needs) == 1 and None not in needs

    def _is_only_a_size(self, link: Origin) -> bool:
        return link.holder is None or all(use in self.needs for use in link.holder.uses if not _is_target(link, use))

    def _first_private(self, chain: list[Origin]) -> int:
        position = next((at for at, link in enumerate(chain) if self._is_private(link)), None)
        if position is None:
            raise NoFix("the same expression gives a right size elsewhere; give this buffer a size of its own")
        if self._is_set_outside_macro(chain[position : position + 2]):
            position += 1
        if not all(map(self._is_only_a_size, chain[: position + 1])):
            self.patch.doubt = "the value is also used as something other than a size"
        return position

    def _is_set_outside_macro(self, links: list[Origin]) -> bool:
        """Whether a macro's body reads a member that serves as nothing but this size, and plain code sets it."""
        used, given = links[0].expression, links[-1]
        if not isinstance(used, nodes.Member) or used.field is None or used.at.written or not self._is_private(given):
            return False
        bodies = {each.body for each in self.run.frames}
        code = [node for body in bodies if used.name in body.block.at.text for node in nodes.walk(body.block)]
        targets = {each.target for each in code if isinstance(each, nodes.Assign) and not each.operator}
        members = (each for each in code if isinstance(each, nodes.Member) and each.field is used.field)
        return len(links) > 1 and all(each in targets or each in self.needs for each in members)

    def _scale(self, sized: Sized, correction: Correction) -> None:
        assert correction.element is not None
        chain = origins.chain(self.run, _start(sized))
        position = self._first_private(chain)
        for link in chain[position + 1 :]:
            holder, here = link.holder, chain[position]
            used = here.expression
            if isinstance(used, nodes.Member) and "byte" in used.name.lower() and self._is_private(link):
                position += 1
                continue
            if holder is None or holder.storage is Storage.GLOBAL or not self._is_private(link):
                break
            if link.is_argument:
                is_for_bytes = "byte" in holder.name.lower() or not _knows(here, correction.element)
            else:
                is_for_bytes = "byte" in holder.name.lower() or not isinstance(link.expression, nodes.Integer)
            if not is_for_bytes or not self._is_only_a_size(link) or link.expression.at.written is None:
                break
            position += 1
        link = chain[position]
        count = source(link.expression.at)
        factor = self._size_of(correction.element, link)
        expanded = link.expression.at.text.strip()
        if count != "1" and expressions.product(expanded, "x").startswith("(" + expanded):
            # Also where a macro hides the looser operator.
            self.patch.prefix(link.expression.at, "(")
            self.patch.suffix(link.expression.at, f") * {factor}")
        elif count == "1":
            self.patch.replace(link.expression.at, factor)
        else:
            self.patch.suffix(link.expression.at, f" * {factor}")

    def _size_of(self, element: Type, link: Origin) -> str:
        if link.holder is not None and link.holder.storage is Storage.GLOBAL:
            if not element.is_arithmetic:
                raise NoFix(f"`{element.key}` may not be declared yet where the size is computed")
            return f"sizeof({element.key})"
        if pointer := _generic_pointer(element, link):
            return f"sizeof(*{pointer.name})"
        # An alias that the function declares is in scope wherever a variable that was declared with it is.
        variables = link.frame.body.variables if element.alias_scope is link.frame.function else ()
        visible = (each.type.pointee for each in variables if each.at.end <= link.expression.at.start < each.scope_end)
        if any(each.alias == element.alias and each.key == element.key for each in visible):
            return f"sizeof({element.alias})"
        return f"sizeof({spell_type(element.with_const(False), link.frame.body.scope)})"

    def _edit_in_place(self, sized: Sized, correction: Correction) -> bool:
        """Change just the wrong factor. False if it cannot be found, or serves a right size too."""
        if correction.slip is Slip.PARTIAL:
            return self._regroup(sized)
        wrong = sized.size if correction.slip is Slip.HANDLE else correction.wrong
        found = origins.trails(self.run, _start(sized), _is_factor)
        trails = [each for each in found if wrong and nodes.uncast(each[-1].expression).constant == wrong]
        if not trails or correction.element is None:
            return False
        trail = min(trails, key=len)
        link, factor = trail[-1], nodes.uncast(trail[-1].expression)
        divided = any(_is_divided(use) for each in trail if each.holder for use in each.holder.uses)
        if not self._is_private(link) or factor.at.written is None or divided:
            return False
        is_right_elsewhere = factor.at in self._right_somewhere()
        if is_right_elsewhere and correction.slip is Slip.TWICE:
            return False
        if is_right_elsewhere and not (correction.element.alias_scope or _generic_pointer(correction.element, link)):
            raise NoFix("the size is right for other arguments of the template; measure the buffer's own element type")
        link = Origin(factor, link.frame, next((each.holder for each in reversed(trail) if each.holder), None))
        if correction.slip is Slip.TWICE:
            product = nodes.uncast(trail[-2].expression) if trail[-1].is_operand else None
            if not isinstance(product, Binary) or product.operator != "*":
                return False
            kept = product.right if product.left is trail[-1].expression else product.left
            self.patch.replace(product.at, source(kept.at))
        elif correction.slip is not Slip.HANDLE:
            operand = factor.operand if isinstance(factor, SizeOf) else None
            if operand is not None and operand.type.pointee.key == correction.element.key:
                self.patch.replace(operand.at, expressions.dereferenced(source(operand.at)))
            else:
                self.patch.replace(factor.at, self._size_of(correction.element, link))
        elif isinstance(factor, SizeOf) and factor.operand is not None and factor.measured.family in VECTORS:
            count = expressions.member(source(factor.operand.at), "size()")
            element = factor.measured.target or correction.element
            bound = (each.key for each in link.frame.body.scope.bindings.values() if isinstance(each, Type))
            is_generic = factor.measured.with_const(False).key in bound
            first = expressions.element(source(factor.operand.at), "0")
            one = f"sizeof({first})" if is_generic else self._size_of(element, link)
            self.patch.replace(factor.at, expressions.product(count, one))
        else:
            return False
        return True

    def _right_somewhere(self) -> set[Span]:
        """The text that some call or some instance of a template needs as it is."""
        return {each.at for each, needs in self.needs.items() if None in needs}

    def _mend_count(self, sized: Sized, correction: Correction) -> bool:
        """A helper that other callers use rightly multiplies by the element size, so this caller's count is wrong."""
        start = _start(sized)
        right = self._right_somewhere()

        def may_change(link: Origin) -> bool:
            return self._is_private(link) and nodes.uncast(link.expression).at not in right

        is_private = any(map(may_change, origins.chain(self.run, start)))
        # A buffer class knows nothing but the count that it is given.
        is_generic = start.frame.function.is_constructor and bool(start.frame.body.scope.bindings)
        if (is_private and not is_generic) or correction.element is None:
            return False
        links = filter(may_change, _count_chain(self.run, sized))
        link = next((each for each in links if each.is_argument or not is_generic), None)
        count = correction.size.exact_quotient(self.run.model.size_of(correction.element))
        if link is None or not link.is_argument or link.statement is None or count is None or sized.state is None:
            return False
        text = Speller(self.run, link.frame, link.statement, sized.state).try_number(count)
        if text is None and correction.slip is Slip.TWICE:
            text = expressions.binary(source(link.expression.at), "/", self._size_of(correction.element, link))
        if text is not None:
            self.patch.replace(link.expression.at, text)
        return text is not None

    def _regroup(self, sized: Sized) -> bool:
        """`a + b * sizeof(T)` becomes `(a + b) * sizeof(T)`."""
        for link in origins.chain(self.run, _start(sized)):
            total = nodes.uncast(link.expression)
            if isinstance(total, Binary) and self._regroup_in_macro(total):
                return True
            if isinstance(total, Binary) and self._is_private(link) and total.at.written is not None:
                text = source(total.at)
                if last := re.fullmatch(r"(.*?)\s*\*\s*(sizeof\s*\([^()]*\))", text):
                    mended = f"({last[1]}) * {last[2]}"
                elif first := re.fullmatch(r"(sizeof\s*\([^()]*\))\s*\*\s*(.*)", text):
                    mended = f"{first[1]} * ({first[2]})"
                else:
                    return False
                if text.count("sizeof") == 1:
                    self.patch.replace(total.at, mended)
                    return True
        return False

    def _regroup_in_macro(self, total: Binary) -> bool:
        """A macro multiplies a bare parameter by a size. Parentheses round it are right for every use."""
        for macro in (use.macro for use in total.at.uses[-1:]):
            if macro.at is None:
                continue
            for name in macro.parameters or ():
                factor = re.compile(rf"\b({name})(?=\s*\*\s*sizeof)|sizeof\s*\([^()]*\)\s*\*\s*({name})\b")
                if found := factor.search(self.patch.scan(macro.at.path).code, macro.at.start, macro.at.end):
                    self.patch.replace(Range(macro.at.path, *found.span(found.lastindex or 0)), f"({name})")
                    return True
        return False

    def _place_for_whole(self, sized: Sized) -> Origin:
        """The use itself, unless it is a variable that holds nothing but this wrong size."""
        chain = origins.chain(self.run, _start(sized))
        position = self._first_private(chain)
        for link in chain[position + 1 :]:
            holder = link.holder
            movable = holder is not None and holder.storage is not Storage.GLOBAL and self._is_private(link)
            if not movable or not self._is_only_a_size(link) or link.expression.at.written is None:
                break
            if not link.is_argument and any(each.writes for each in link.frame.body.variables if _is_late(each, link)):
                break
            position += 1
        return chain[position]

    def _spelled(self, sized: Sized, correction: Correction, link: Origin) -> str:
        statement, element = link.statement, correction.element
        if sized.state is None or statement is None:
            raise NoFix("the right size has no name here; compute it from the buffer's length")
        speller = Speller(self.run, link.frame, statement, sized.state)
        whole = speller.try_number(correction.size)
        count = correction.size.exact_quotient(self.run.model.size_of(element)) if element else None
        if element is None or count is None or (whole is not None and "sizeof" not in whole):
            return speller.number(correction.size)
        text = None if count.is_literal else speller.try_number(count)
        if text is None and count.value is not None:
            # An array's own length is a constant of the caller's. Here it is the variable that has its value.
            integers = (each for each in speller.in_scope if each.type.form is Form.INTEGER and each.place)
            equal = [each.text for each in integers if isinstance(each.value, Num) and each.value.value == count.value]
            text = equal[0] if len(equal) == 1 and count.value > 1 else None
        return expressions.product(text or speller.number(count), self._size_of(element, link))


def _start(sized: Sized) -> Origin:
    return origins.origin_at(sized.event.site, sized.expression)


def _generic_pointer(element: Type, link: Origin) -> nodes.Variable | None:
    """A pointer to the elements, in a template none of whose parameters is their type."""
    body = link.frame.body
    bound = [each for each in body.scope.bindings.values() if isinstance(each, Type)]
    if not bound or any(each.key == element.key for each in bound):
        return None
    visible = (each for each in body.variables if each.at.end <= link.expression.at.start < each.scope_end)
    pointers = (each for each in visible if each.type.form is Form.POINTER and each.type.pointee.key == element.key)
    for each in pointers:
        # A variable declared with `auto` has no type yet in its own initialiser.
        words = "typename|decltype" if each.declaration.holds(link.expression.at) else "typename|decltype|auto"
        if re.search(rf"\b(?:{words})\b", each.declaration.text.partition("=")[0]):
            return each
    return None


def _count_chain(run: Run, sized: Sized) -> list[Origin]:
    """Where the `count` in a size of the form `count * sizeof(T)` comes from."""
    last = origins.chain(run, _start(sized))[-1]
    product = nodes.uncast(last.expression)
    factors = (product.left, product.right) if isinstance(product, Binary) and product.operator == "*" else ()
    counts = [each for each in factors if not isinstance(each, SizeOf)]
    return origins.chain(run, Origin(counts[0], last.frame)) if len(counts) == 1 else []


def _fills_a_buffer(transfer: Sized) -> bool:
    """Whether one of its buffers has the very size that it gives."""
    extents = () if transfer.allocates else filter(None, map(transfer.extent_of, transfer.regions))
    return any(same_value(each, transfer.size) for each in extents)


def _as_written(mistake: Mistake, link: Origin) -> str | None:
    """The size in the words of the copy that needs it, if they mean the same at the allocation."""
    copy = mistake.proof
    if not isinstance(copy, (Copy, Fill)) or copy.site.frame is not link.frame or not mistake.sized.allocates:
        return None
    variables = [each.variable for each in nodes.walk(copy.size.expression) if isinstance(each, nodes.Name)]
    here = link.expression.at.start
    is_settled = all(each.at.start < here < (each.scope_end or here + 1) and not each.writes for each in variables)
    is_plain = all(isinstance(e, (nodes.Name, Binary, SizeOf, nodes.Integer)) for e in nodes.walk(copy.size.expression))
    return copy.size.expression.at.source if is_settled and is_plain and link.holder not in variables else None


def _is_factor(expression: Expr) -> bool:
    return isinstance(expression, (SizeOf, nodes.Integer))


def _is_target(link: Origin, use: Expr) -> bool:
    writes = link.holder.writes if link.holder else []
    return any(isinstance(each, nodes.Assign) and each.target is use and not each.operator for each in writes)


def _is_late(variable: nodes.Variable, link: Origin) -> bool:
    """Whether it is a number that gets its value only after the link."""
    late = (each.at.start > link.expression.at.start for each in variable.writes)
    return variable.type.is_arithmetic and variable.at.start < link.expression.at.start and any(late)


def _is_divided(use: Expr) -> bool:
    return re.compile(r"\s*(?:/\s*(?:sizeof|\d)|>>)").match(use.at.view.text, use.at.end) is not None


def _knows(link: Origin, element: Type) -> bool:
    """Whether the function deals in this type, and not in bytes on behalf of any caller."""
    function, body = link.frame.function, link.frame.body
    fields = function.record.fields.values() if function.record else ()
    types = [function.return_type, *(each.type for each in (*body.variables, *fields))]
    pointees = (each.plain.pointee for type_ in types for each in (type_, type_.plain.pointee))
    bound = (each for each in body.scope.bindings.values() if isinstance(each, Type))
    return any(each.key == element.key for each in (*pointees, *bound))
