"""Guards single accesses, for kernels whose threads must all go on: to a barrier, a shuffle or their next element."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Assign, Binary, Expr, Index, Statement
from fixer.ir.types import Form
from fixer.memory.bounds import Bound, guards_of
from fixer.memory.dimensions import axes_of, global_index
from fixer.memory.events import Access
from fixer.memory.reaches import Overrun
from fixer.memory.values import Pointer
from fixer.repair.kernel_code import device_code, is_collective, needs_all_threads
from fixer.repair.kernel_lengths import KernelSpeller, Lengths
from fixer.repair.patch import NoFix, source
from fixer.repair.spots import spot_in
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ZERO, Kind, Num

_EXTREMUM = r"\b(?:f?m(?:ax|in)f?|M(?:AX|IN)|atomicM(?:ax|in))\s*\("


class _Limit(Struct, frozen=True):
    index: str
    length: str

    def __str__(self) -> str:
        return expressions.binary(self.index, "<", self.length)


class AccessGuards:
    def __init__(self, lengths: Lengths) -> None:
        assert lengths.launch.frame is not None
        self.lengths = lengths
        self.patch = lengths.patch
        self.launch = lengths.launch
        self.frame = lengths.launch.frame
        self.code = device_code(lengths.run, lengths.launch)
        self.needs_all_threads = needs_all_threads(lengths.run, lengths.launch)

    def add(self, overruns: Sequence[Overrun], bounds: Sequence[Bound]) -> None:
        by_statement: dict[Statement, dict[Access, tuple[_Limit, ...]]] = {}
        for overrun in overruns:
            access = overrun.reach.event
            statement = access.site.statement_in(self.frame)
            assert isinstance(access, Access) and statement is not None
            if bounds:
                needed = [each for each in bounds if overrun in each.overruns]
                limits = tuple(self._limit(each, statement) for each in needed)
            else:
                limits = self._own_limits(overrun, statement)
            if limits:
                by_statement.setdefault(statement, {})[access] = limits
        wrapped: list[tuple[Statement, tuple[_Limit, ...]]] = []
        for statement, accesses in sorted(by_statement.items(), key=lambda each: each[0].at.start):
            outer = {limit for other, limits in wrapped if other.at.holds(statement.at) for limit in limits}
            accesses = {access: limits for access, limits in accesses.items() if not outer.issuperset(limits)}
            if accesses:
                wrapped.append((statement, self._guard(statement, accesses)))

    def _limit(self, bound: Bound, statement: Statement) -> _Limit:
        variable = bound.index.variable
        return _Limit(variable.name, self.lengths.spell(bound.lengths, statement, bound.overruns[0], variable))

    def _own_limits(self, overrun: Overrun, statement: Statement) -> tuple[_Limit, ...]:
        """From the access's own index: the whole of it for a buffer of one row, else its row and its column."""
        reach, element = overrun.reach, _element_in(overrun.reach.event.expression)
        variable = nodes.variable_of(element.base) if element else None
        parameters = dict(zip(self.frame.body.parameters, self.launch.parameters, strict=False))
        base = parameters.get(variable) if variable and not variable.writes else None
        index = element and element.index
        refusal = NoFix("no limit on an index variable ends it; check each part of the index against its length")
        if element is None or index is None or not isinstance(base, Pointer) or base.offset != ZERO:
            raise refusal
        size = self.lengths.run.model.size_of(element.type).folded((Kind.SIZE,))
        length = reach.extent and reach.extent.folded((Kind.SIZE,)).exact_quotient(size)
        if not length or (overrun.value_of(reach.start) or 0) < 0 or any(type(e) is Assign for e in nodes.walk(index)):
            raise refusal
        if guards_of(self.launch, [overrun]) and not self.needs_all_threads and not reach.event.site.loops:
            self.patch.doubt = "the access is to a neighbour that does not exist, and is now left out"
        if not self.needs_all_threads and self._is_read_by_a_loop(overrun):
            self.patch.doubt = "no thread is surplus here, so the loop's bound or the index may be what is wrong"
        if self._is_moved(index):
            self.patch.doubt = "the index is changed after it is computed, and that may be what is wrong"
        if len(axes_of(self.launch, reach.start)) == 1:
            return (_Limit(source(index.at), self.lengths.spell([length], statement, overrun)),)
        speller = KernelSpeller(self.lengths.run, self.launch, statement)
        uniform = {each.text: each.value for each in speller.in_scope if isinstance(each.value, Num)}
        terms = _terms(index)
        for term in (each for each in terms if isinstance(each, Binary) and each.operator == "*"):
            for row, width in ((term.left, term.right), (term.right, term.left)):
                columns = width.constant or uniform.get(width.at.text)
                rows = length.exact_quotient(columns) if columns else None
                if rows is not None and len(terms) > 1 and (height := speller.length([rows])):
                    column = " + ".join(source(each.at) for each in terms if each is not term)
                    return _Limit(source(row.at), height), _Limit(column, source(width.at))
        raise refusal

    def _is_moved(self, index: Expr) -> bool:
        """Whether a variable in it is stepped outside any loop, as by `row += 1`."""
        loops = [each.at for each in nodes.walk(self.frame.body.block) if isinstance(each, nodes.Loop)]
        writes = (write for each in nodes.walk(index) if isinstance(each, nodes.Name) for write in each.variable.writes)
        steps = (each for each in writes if isinstance(each, Assign) and each.operator and each.value.constant)
        return any(not any(loop.holds(each.at) for loop in loops) for each in steps)

    def _is_read_by_a_loop(self, overrun: Overrun) -> bool:
        """Whether threads that have passed a test of their own index read too far in an inner loop."""
        reach, own = overrun.reach, [global_index(self.launch, axis) for axis in range(3)]
        loops = (each for each in reach.event.site.loops if each.frame.on_device and each.counter in reach.start.free)
        is_tested = any(each.left in own for each in guards_of(self.launch, [overrun]))
        return is_tested and any(loops) and isinstance(reach.event, Access) and not reach.event.writes

    def _guard(self, statement: Statement, accesses: dict[Access, tuple[_Limit, ...]]) -> tuple[_Limit, ...]:
        """Returns the limits that now hold in all of the statement."""
        stored = (limit for access, limits in accesses.items() if access.writes for limit in limits)
        whole = tuple(dict.fromkeys(stored))
        expression = statement.expression if isinstance(statement, nodes.Evaluate) else None
        is_skippable = not is_collective(statement) and (
            (expression is not None and (not isinstance(expression, Assign) or bool(expression.operator)))
            or (isinstance(statement, nodes.If) and statement.otherwise is None)
        )
        if len(set(accesses.values())) == 1 and (whole or (is_skippable and not self._reads_more(accesses))):
            whole = next(iter(accesses.values()))
        if whole:
            self._wrap(statement, " && ".join(map(str, whole)))
        loads = {access: limits for access, limits in accesses.items() if not set(whole).issuperset(limits)}
        if loads:
            self._neutralise(statement, loads)
        return whole

    def _reads_more(self, loads: dict[Access, tuple[_Limit, ...]]) -> bool:
        """Whether the statement also reads their buffer where it is valid, as in `a[i] + a[i + blockDim.x]`."""
        places = {(each.site.statement, each.targets[0].region) for each in loads}
        others = (each for each in self.launch.accesses if each not in loads and not each.writes)
        return any((each.site.statement, each.targets[0].region) in places for each in others)

    def _wrap(self, statement: Statement, condition: str) -> None:
        spot = spot_in(self.frame, statement)
        if is_collective(statement) or spot.statement is not statement or isinstance(statement, nodes.Declare):
            raise NoFix("the access shares a statement with a barrier, a shuffle or a declaration; split it")
        if isinstance(statement, nodes.If):
            test = statement.condition.at
            self.patch.replace(test, expressions.binary(condition, "&&", source(test)))
            return
        opening = self.patch.style(spot.written.path).inline(f"if ({condition}) ")
        needs_braces = isinstance(statement.parent, nodes.If)
        self.patch.prefix(spot.written, "{ " * needs_braces + opening)
        if needs_braces:
            self.patch.suffix(spot.written, " }")

    def _neutralise(self, statement: Statement, loads: dict[Access, tuple[_Limit, ...]]) -> None:
        """Surplus threads take a value that does not change what the block works out."""
        first = next(iter(loads))
        calls = (frame.call for frame, _ in first.site.chain() if frame.caller is self.frame)
        target, value = _assignment(statement, next(calls, None) or first.expression)
        name = re.escape(target)
        combined = "\n".join(each for each in self.code.split(";") if re.search(rf"\b{name}\b", each))
        # A value that is only passed on is combined under another name.
        text = combined if re.search(rf"\b{name}\b[^;=]*[-+*|^]=|{_EXTREMUM}", combined) else self.code
        compares = re.search(rf"{_EXTREMUM}|\b{name}\s*(?:\[[^\]]*\])\s*[<>]=?\s*\w+\s*\[", text) is not None
        adds = re.search(r"\+=|atomicAdd", text) is not None
        multiplies = re.search(rf"\b{name}\s*(?:\[[^\]]*\])?\s*\*=\s*(?:\w+\s*\[|__shfl)", text) is not None
        tested = re.search(rf"\b{name}\s*(?:[<>]|[=!]=)|(?:[<>]=?|[=!]=)\s*{name}\b(?!\s*\[)|\w\({name}\)", combined)
        if (compares and adds) or (tested and not compares and "Reduce" not in combined):
            self.patch.doubt = "check that the value which surplus threads now take leaves the result as it is"
        is_one = len(set(loads.values())) == 1 and value.type.is_arithmetic and not is_collective(statement)
        if is_one and not compares and not self._reads_more(loads) and not self._calls_a_writer(statement):
            self._choose(value, next(iter(loads.values())), multiplies, is_whole=True)
            return
        if any(each.site.frame is not self.frame for each in loads):
            raise NoFix("a function that the kernel calls reads past the end; give it the length")
        for access, limits in loads.items():
            if compares or not access.expression.type.is_arithmetic:
                self._clamp(access.expression, limits)
                if not compares:
                    self.patch.doubt = "surplus threads now read the last element again; check that it is not counted"
            else:
                self._choose(access.expression, limits, multiplies, is_whole=access.expression is value)

    def _calls_a_writer(self, statement: Statement) -> bool:
        inside = (each for each in self.launch.accesses if each.site.frame is not self.frame)
        return any(each.writes and each.site.statement_in(self.frame) is statement for each in inside)

    def _choose(self, value: Expr, limits: tuple[_Limit, ...], multiplies: bool, is_whole: bool) -> None:
        ending = "" if value.type.form is not Form.FLOAT else ".0f" if value.type.size == 4 else ".0"
        is_loose = isinstance(value, (nodes.Conditional, Assign))
        condition = " && ".join(map(str, limits))
        condition = f"({condition})" if len(limits) > 1 else condition
        self.patch.prefix(value.at, f"{'(' * (not is_whole)}{condition} ? {'(' * is_loose}")
        self.patch.suffix(value.at, f"{')' * is_loose} : {int(multiplies)}{ending}{')' * (not is_whole)}")

    def _clamp(self, load: Expr, limits: tuple[_Limit, ...]) -> None:
        """The last element again changes no minimum or maximum."""
        element = _element_in(load)
        if element is None or element.index is None or [each.index for each in limits] != [source(element.index.at)]:
            raise NoFix("surplus threads need a neutral value in place of the element; guard the load")
        [limit] = limits
        self.patch.replace(element.index.at, f"{limit} ? {limit.index} : {expressions.binary(limit.length, '-', '1')}")


def _terms(total: Expr) -> list[Expr]:
    is_sum = isinstance(total, Binary) and total.operator == "+"
    return _terms(total.left) + _terms(total.right) if isinstance(total, Binary) and is_sum else [total]


def _element_in(access: Expr) -> Index | None:
    while isinstance(access, (nodes.Member, nodes.Address, nodes.Cast)):
        access = access.object if isinstance(access, nodes.Member) else access.operand
    return access if isinstance(access, Index) else None


def _assignment(statement: Statement, load: Expr) -> tuple[str, Expr]:
    """The name of the variable or array that the statement puts the loaded value in, and that value."""
    for variable in statement.variables if isinstance(statement, nodes.Declare) else ():
        if variable.initializer is not None and variable.initializer.at.holds(load.at):
            return variable.name, nodes.uncopied(variable.initializer)
    for node in nodes.walk(statement):
        if isinstance(node, Assign) and node.value.at.holds(load.at):
            return nodes.root_of(node.target).at.text, node.value
    raise NoFix("surplus threads must still reach the barrier; guard the load, with a neutral value for them")
