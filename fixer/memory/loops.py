"""Summarises a loop: one pass that stands for any iteration, and a second where the first changed something."""

from __future__ import annotations

from functools import partial, reduce

from fixer.ir import nodes
from fixer.ir.nodes import Assign, Binary, Expr, Loop, Name, Variable
from fixer.ir.types import Form
from fixer.memory import arithmetic, cells, containers, evaluation, execution, leaks, objects, variables
from fixer.memory.events import Iteration
from fixer.memory.machine import Exit, Machine, is_composite
from fixer.memory.state import State, join, merge, pointers_in
from fixer.memory.values import EVERY, FILL, LENGTH, UNKNOWN, Choice, Key, Pointer, Region, Value
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, of, opaque

# Second passes double the work at each level of nesting.
MAX_REPEAT_DEPTH = 4


def run_loop(m: Machine, loop: Loop) -> None:
    if loop.setup is not None:
        execution.execute(m, loop.setup)
        m.statement = loop
    if loop.condition is not None and loop.condition.constant == ZERO:
        _once(m, loop)
    elif not m.state.dead:
        first, length = (UNKNOWN, None) if loop.sequence is None else containers.elements(m, loop.sequence)
        if isinstance(first, list):
            _one_by_one(m, loop, first)
        else:
            _Summary(m, loop, first, length).run()


def _once(m: Machine, loop: Loop) -> None:
    """`do { ... } while (0)`."""
    if not loop.tests_first:
        after = Exit(len(m.activation.cleanups))
        _run_body(m, loop, after, after)
        m.state = reduce(merge, [*(state for state, _ in after.paths), m.state])


def _run_body(m: Machine, loop: Loop, breaks: Exit, continues: Exit) -> None:
    m.activation.breaks.append(breaks)
    m.activation.continues.append(continues)
    execution.execute(m, loop.body)
    m.activation.breaks.pop()
    m.activation.continues.pop()
    m.statement = loop


def _bind_item(m: Machine, loop: Loop, element: Value) -> None:
    item = loop.item
    if item is None or loop.sequence is None:
        return
    m.access(element, loop.sequence, None, writes=False, reads=True)
    if item.type.form is Form.REFERENCE:
        m.frame.places[item] = variables.as_place(element)
    else:
        known = m.frame.places.get(item)
        place = known if isinstance(known, Pointer) else variables.new_place(m, item.type, item)
        m.frame.places[item] = place
        if is_composite(item.type):
            objects.copy_object(m, place, element, item.type, loop.sequence, "variable")
            if objects.needs_destruction(item.type):
                m.activation.cleanups.append((place, item.type, loop.sequence))
        else:
            m.poke(place, m.identified(m.peek(element, item.type), item.type, item.name), item.type)
    variables.place_bindings(m, item)


def _one_by_one(m: Machine, loop: Loop, elements: list[Pointer]) -> None:
    breaks = Exit(len(m.activation.cleanups))

    def run(element: Pointer, continues: Exit) -> None:
        _bind_item(m, loop, element)
        _run_body(m, loop, breaks, continues)

    # Sizes to try are like calls of one function, which a fix serves one by one.
    out_of = 1 if loop.sequence and containers.lists_cases(loop.sequence) else len(elements)
    for element in elements:
        if not m.state.dead:
            counter, continues = Symbol("iteration", Kind.COUNTER, limit=ONE), Exit(breaks.cleanup_depth)
            m.loops += (Iteration(loop, m.frame, counter, False, m.tick, out_of),)
            execution.scoped(m, loop, partial(run, element, continues))
            m.state = reduce(merge, [*(state for state, _ in continues.paths), m.state])
            m.loops = m.loops[:-1]
    m.state = reduce(merge, [*(state for state, _ in breaks.paths), m.state])


def _is_invariant(expression: Expr, written: dict[Variable, list[Expr]]) -> bool:
    for node in nodes.walk(expression):
        if isinstance(node, Assign) or (isinstance(node, Name) and node.variable in written):
            return False
    return True


def _stride(loop: Loop, variable: Variable, writes: list[Expr]) -> tuple[str, Expr] | None:
    """`("+", step)` for a variable that each iteration moves once, by the same step, as its last act."""
    write = writes[0]
    if len(writes) != 1 or not isinstance(write, Assign) or not isinstance(write.target, Name):
        return None
    top = loop.body.statements if isinstance(loop.body, nodes.Block) else [loop.body]
    in_body = any(isinstance(each, nodes.Evaluate) and each.expression is write for each in top)
    if not in_body and not (loop.step is not None and loop.step.at.holds(write.at)):
        return None
    if in_body and "continue" in loop.body.at.text:
        return None
    if write.operator in ("+", "-"):
        return write.operator, write.value
    moved = write.value
    if not write.operator and isinstance(moved, Binary) and moved.operator in ("+", "-"):
        return (moved.operator, moved.right) if nodes.variable_of(moved.left) is variable else None
    return None


class _Summary:
    def __init__(self, m: Machine, loop: Loop, sequence: Value, trips: Num | None) -> None:
        self.m = m
        self.loop = loop
        self.written: dict[Variable, list[Expr]] = {}
        for variable, write in loop.writes:
            if not loop.body.at.holds(variable.at):
                self.written.setdefault(variable, []).append(write)
        # Variables that move by a fixed step: their place, first value and step.
        self.strides: dict[Variable, tuple[Pointer, Value, Value]] = {}
        self.scrambled: list[tuple[Variable, Pointer]] = []
        self.sequence = sequence
        self.trips = trips
        self.breaks = Exit(len(m.activation.cleanups))

    def run(self) -> None:
        m, loop = self.m, self.loop
        self._classify()
        if self.trips is not None and self.trips.value == 0:
            return
        before, exits = m.state.copy(), len(m.activation.returns.paths)
        start_tick, allocated = m.tick, len(m.allocations)
        if not self._pass(is_repeat=False):
            m.state = before
            return
        if not m.state.dead:
            self._settle(before, start_tick, allocated)
        self._scramble()
        for variable, (place, _, _) in self.strides.items():
            m.poke(place, self._scrambled_value(variable, place), variable.type)
        paths = [state for state, _ in self.breaks.paths]
        if loop.condition is not None and loop.condition.constant is not None and paths:
            m.state.dead = True
        m.state = reduce(lambda first, second: merge(first, second, operations.truth(opaque())), [*paths, m.state])
        if not m.state.dead:
            m.state.facts = before.facts
            if len(m.activation.returns.paths) > exits:
                m.state.assume(operations.truth(opaque()))

    def _classify(self) -> None:
        m = self.m
        for variable, writes in self.written.items():
            place = variables.place_of(m, variable)
            type_ = variable.type.plain
            if type(place) is not Pointer or not (type_.is_arithmetic or type_.form is Form.POINTER):
                continue
            stride = _stride(self.loop, variable, writes) if type_.form is not Form.FLOAT else None
            if stride is not None and _is_invariant(stride[1], self.written):
                step = evaluation.value(m, stride[1])
                step = -step if stride[0] == "-" and type(step) is Num else step
                self.strides[variable] = place, m.peek(place, type_), step
            elif (type_.is_arithmetic and type_.alias != "CUdeviceptr") or any(
                isinstance(write, Assign) and _moves_within(write, variable) for write in writes
            ):
                self.scrambled.append((variable, place))

    def _scrambled_value(self, variable: Variable, place: Pointer) -> Value:
        m, type_ = self.m, variable.type.plain
        held = m.peek(place, type_)
        if type(held) in (Pointer, Choice):
            return arithmetic.advance(m, held, UNKNOWN, type_.pointee)
        return of(Symbol(variable.name, Kind.OPAQUE, about=self.loop)) if type_.form is Form.INTEGER else UNKNOWN

    def _scramble(self) -> None:
        for variable, place in self.scrambled:
            self.m.poke(place, self._scrambled_value(variable, place), variable.type.plain)

    def _pass(self, is_repeat: bool) -> bool:
        """Run the body once, for any iteration. False if the loop is known not to run."""
        m, loop = self.m, self.loop
        counter = Symbol("iteration", Kind.COUNTER)
        facts = m.state.facts
        if not is_repeat and loop.tests_first and not self._enters():
            return False
        self._scramble()
        self._set_strides(of(counter))
        iteration = Iteration(loop, m.frame, counter, is_repeat, m.tick)
        m.loops += (iteration,)
        if loop.condition is not None and loop.tests_first:
            gate = evaluation.condition(m, loop.condition)
            self.trips = _trip_count(gate, counter)
            if gate.value is None:
                m.state.assume(gate)
        elif self.trips is not None:
            m.state.assume(operations.less(of(counter), self.trips))
        continues, exits = Exit(self.breaks.cleanup_depth), self._exits()
        execution.scoped(m, loop, lambda: self._body(counter, continues))
        # Later iterations are proven to run only if nothing but the condition ends the loop.
        counter.limit = self.trips if loop.tests_first and self._exits() == exits else ONE
        m.state = reduce(merge, [*(state for state, _ in continues.paths), m.state])
        if not m.state.dead:
            for expression in (loop.step, None if loop.tests_first else loop.condition):
                if expression is not None and not self._only_strides(expression):
                    evaluation.value(m, expression)
            m.state.facts = facts
        m.loops = m.loops[:-1]
        return True

    def _exits(self) -> int:
        """How many paths have left by `break`, `return` or `goto` so far."""
        activation = self.m.activation
        return len(self.breaks.paths) + len(activation.returns.paths) + sum(map(len, activation.labels.values()))

    def _only_strides(self, expression: Expr) -> bool:
        return isinstance(expression, Assign) and nodes.variable_of(expression.target) in self.strides

    def _enters(self) -> bool:
        m, condition = self.m, self.loop.condition
        if condition is None or m.on_device or not isinstance(condition, Binary) or "(" in condition.at.text:
            return True
        outer, m.state, trial, m.trial = m.state, m.state.copy(), m.trial, []
        gate = evaluation.condition(m, condition)
        verdict = m.state.decide(gate)
        m.state, m.trial = outer, trial
        return verdict is not False

    def _set_strides(self, count: Num) -> None:
        m = self.m
        for variable, (place, first, step) in self.strides.items():
            moved = step * count if type(step) is Num else UNKNOWN
            if type(first) is Num and type(moved) is Num:
                current: Value = first + moved
            elif type(first) in (Pointer, Choice):
                current = arithmetic.advance(m, first, moved, variable.type.plain.pointee)
            else:
                current = opaque(variable.name) if variable.type.plain.form is Form.INTEGER else UNKNOWN
            cells.store(m.state, place, current)

    def _body(self, counter: Symbol, continues: Exit) -> None:
        m, item = self.m, self.loop.item
        if item is not None:
            _bind_item(m, self.loop, arithmetic.advance(m, self.sequence, of(counter), item.type.plain))
        _run_body(m, self.loop, self.breaks, continues)

    def _changes(self, before: State, start_tick: int) -> list[tuple[Region, Key, Value, Value]]:
        """The cells that outlive an iteration and that the pass changed, with their values before and after."""
        handled = {place.region for _, place in self.scrambled} | {each[0].region for each in self.strides.values()}
        changes = []
        for region, after in self.m.state.cells.items():
            old = before.cells.get(region, region.initial)
            if after is old or region in handled or (region not in before.cells and region.born > start_tick):
                continue
            if region.variable is not None and self.loop.at.holds(region.variable.at):
                continue
            for key, value in after.items():
                if EVERY not in key and key[-1:] != (FILL,) and key in old and old[key] != value:
                    changes.append((region, key, old[key], value))
        return changes

    def _settle(self, before: State, start_tick: int, allocated: int) -> None:
        """Turn the state after one iteration into the state after all of them."""
        m = self.m
        if self.trips is not None and self.trips.value == 1:
            return
        changes = self._changes(before, start_tick)
        for region, key, old, new in changes:
            if Num in (type(old), type(new)) and not any(pointers_in(old)) and not any(pointers_in(new)):
                m.state.cells[region] = {**m.state.cells[region], key: opaque() if not m.on_device else UNKNOWN}
                if key[-1:] == (LENGTH,):
                    containers.lose_length(m, Pointer(region, cells.steps_of(key[:-1])))
        lifetimes_changed = any(region.born <= start_tick for region in m.state.ended.keys() - before.ended.keys())
        held = [region for region in m.allocations[allocated:] if m.state.is_live(region) and not region.many]
        matters = changes or lifetimes_changed or held or m.state.pending != before.pending
        if any(each.is_repeat for each in m.loops):
            # The first pass of the outer loop has shown what this one does twice. Only a count can be new.
            matters = self.trips is not None and any(_steps_evenly(old, new) for _, _, old, new in changes)
        first = m.state.copy()
        if matters and not m.on_device and m.steps < m.budget and len(m.loops) < MAX_REPEAT_DEPTH:
            cells.unsweep(m.state, before)
            self._pass(is_repeat=True)
            if m.state.dead:
                m.state = first
                return
            leaks.check_iteration(m, held, self.loop)
        for region, key, old, new in changes:
            self._settle_cell(region, key, old, new, first.cells[region][key], start_tick)

    def _settle_cell(self, region: Region, key: Key, old: Value, once: Value, widened: Value, start_tick: int) -> None:
        m = self.m
        current = m.state.cells_of(region).get(key)
        if current is None:
            return
        if type(old) is Num and type(once) is Num:
            steady = type(current) is Num and type(widened) is Num and current - widened == once - old
            if steady and self.trips is not None and not self.loop.leaves_early and _steps_evenly(old, once):
                current = old + (once - old) * self.trips
                if key[-1:] == (LENGTH,):
                    containers.set_length(m, Pointer(region, cells.steps_of(key[:-1])), current)
            elif current not in (once, widened):
                # Not `widened`, which is what the second pass began with, and sized its buffers by.
                current = opaque() if type(widened) is Num else widened
                if key[-1:] == (LENGTH,) and type(current) is Num:
                    containers.set_length(m, Pointer(region, cells.steps_of(key[:-1])), current)
        elif not any(pointer.region.born > start_tick for pointer in pointers_in(current)):
            # Pointers that trade places: which is where depends on the number of iterations.
            count = self.trips.value if self.trips is not None and not self.loop.leaves_early else None
            if count and current == old and type(once) is Pointer and type(old) is Pointer:
                current = once if count % 2 else old
            elif current != once:
                current = join(None, join(None, once, current), old)
        m.state.cells[region] = {**m.state.cells_of(region), key: current}


def _steps_evenly(old: Value, new: Value) -> bool:
    return type(old) is Num and type(new) is Num and (new - old).is_literal


def _moves_within(write: Assign, variable: Variable) -> bool:
    return bool(write.operator) or (isinstance(write.value, Binary) and nodes.variable_of(write.value.left) is variable)


def _trip_count(gate: Num, counter: Symbol) -> Num | None:
    """How often a loop runs whose condition is `a * counter + b < 0`, or its negation."""
    tested = operations.operands_of(gate, "negative")
    if tested is not None:
        difference = tested[0]
    elif (tested := operations.operands_of(ONE - gate, "negative")) is not None:
        difference = -tested[0] - ONE
    else:
        return None
    parts = difference.split(counter)
    if parts is None or not operations.exceeds(parts[0], ZERO):
        return None
    slope, rest = parts
    return operations.divide(slope - ONE - rest, slope)
