"""The running analysis: where it is, what it knows, and how it touches memory."""

from __future__ import annotations

from msgspec import Struct

from fixer.ir.model import Model
from fixer.ir.nodes import Expr, Statement
from fixer.ir.types import Form, Type
from fixer.memory import cells
from fixer.memory.events import (
    Access,
    Event,
    EventType,
    Frame,
    Iteration,
    Launch,
    NullUse,
    Operand,
    Place,
    Race,
    Run,
    Site,
    StaleUse,
    TypePun,
)
from fixer.memory.footprints import may_collide
from fixer.memory.state import State, codes_in, join, pointers_in
from fixer.memory.values import (
    DEVICE_ONLY,
    EVERY,
    UNDEFINED,
    UNKNOWN,
    Aggregate,
    Choice,
    Element,
    Key,
    Pointer,
    Ratio,
    Region,
    Route,
    Space,
    Value,
)
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, of, opaque
from fixer.symbolic.operations import divide, truth

# Statements that one run may interpret. Past this, calls are unknown.
STEP_BUDGET = 15_000
# With unknown arguments every arm of every dispatch is open, and what a run misses is an entry point of its own.
ENTRY_BUDGET = 4_000
_HOST_CANNOT_READ = (*DEVICE_ONLY, Space.SYMBOL)


class Exit(Struct, eq=False):
    """The paths that jumped to one target, and how many cleanups stand outside it."""

    cleanup_depth: int
    paths: list[tuple[State, Value]] = []


class Activation(Struct, eq=False):
    """The control state of one frame."""

    returns: Exit
    # Objects to destroy when their scope ends.
    cleanups: list[tuple[Pointer, Type, Expr]] = []
    breaks: list[Exit] = []
    continues: list[Exit] = []
    labels: dict[str, list[State]] = {}
    first_allocation: int = 0


def is_composite(type: Type) -> bool:
    return type.form is Form.RECORD or (type.form is Form.LIBRARY and type.target is not None and not is_handle(type))


def is_handle(type: Type) -> bool:
    return type.family == "device_ptr"


class Machine:
    frame: Frame
    activation: Activation
    statement: Statement

    def __init__(self, run: Run) -> None:
        self.run = run
        self.model: Model = run.model
        self.state = State()
        self.tick = 0
        self.steps = 0
        self.last_cuda_step = 0
        self.budget = STEP_BUDGET if run.from_main else ENTRY_BUDGET
        self.loops: tuple[Iteration, ...] = ()
        self.on_device = False
        self.launch: Launch | None = None
        self.statics = run.statics
        self.temporaries: list[tuple[Pointer, Type, Expr]] = []
        # What the functions that are now destroying their locals will return.
        self.results: list[Value] = []
        # CUDA allocations made by the host, in order.
        self.allocations: list[Region] = []
        # While set, events go here and nowhere else: the code is being tried, not run.
        self.trial: list[Event] | None = None
        self.is_capturing = False
        # What each `argv[i]` points to.
        self.command_line = Region(Space.UNKNOWN, initial=cells.UNKNOWN_CELLS)
        self.globals_are_unknown = False
        # Host memory that unseen code may have kept a way to write to.
        self.exposed: dict[tuple[Region, Key], Pointer] = {}
        # Some buffer has more elements than 32 bits can count, so index arithmetic is worth recording.
        self.has_huge_buffer = False
        self.thread_values: dict[tuple[str, str], Value] = {}

    def site(self) -> Site:
        self.tick += 1
        return Site(self.frame, self.statement, self.tick, self.loops, self.state.facts)

    def emit(self, event: EventType, *regions: Region) -> EventType:
        if self.trial is not None:
            self.trial.append(event)
            return event
        if self.launch is not None:
            self.launch.events.append(event)
        else:
            self.run.events.append(event)
            self.run.by_type.setdefault(type(event), []).append(event)
        for region in regions:
            region.history.append(event)
        return event

    def operand(self, expression: Expr, value: Value) -> Operand:
        return Operand(expression, value, self.state.targets(value))

    def note_use(self, event: Event, targets: tuple[Pointer, ...]) -> None:
        """Add the event to its regions' histories, and report a use of released memory."""
        if self.trial is not None:
            return
        for target in targets:
            target.region.history.append(event)
        if len(targets) == 1 and (release := self.state.release_of(targets[0].region)) is not None:
            stale = StaleUse(event.site, event.expression, targets[0].region, release, event)
            self.run.events.append(stale)
            self.run.by_type.setdefault(StaleUse, []).append(stale)

    def access(
        self, place: Value, expression: Expr, size: Num | None, writes: bool, reads: bool, certain: bool = True
    ) -> None:
        if type(place) is Pointer:
            if not place.region.tracked or place.region.space is Space.THREAD:
                return
            targets: tuple[Pointer, ...] = (place,)
        else:
            targets = self.state.targets(place)
        if not targets:
            if self.on_device and (place is UNDEFINED or place == ZERO):
                self.emit(NullUse(self.site(), expression))
            return
        if self.on_device and targets[0].route is None and targets[0].region.space in (Space.STACK, Space.STATIC):
            # A lambda's captures and constant globals reach the device by value.
            return
        event = self.emit(Access(self.site(), expression, targets, size, writes, reads, certain))
        if not certain:
            for target in targets:
                target.region.history.append(event)
            return
        self.note_use(event, targets)
        if not self.on_device:
            if targets[0].region.space in _HOST_CANNOT_READ:
                event.state = self.state.copy()
            elif self.state.pending and len(targets) == 1:
                self._check_race(event, targets[0].region)

    def _check_race(self, access: Access, region: Region) -> None:
        for pending in self.state.pending:
            if pending.region is region and (pending.writes or access.writes) and may_collide(pending.work, access):
                self.emit(Race(access.site, access.expression, region, pending.work, pending.stream, access))
                self.state.pending = tuple(each for each in self.state.pending if each.work is not pending.work)
                return

    def load(self, place: Value, expression: Expr) -> Value:
        """The value of an lvalue."""
        type_ = expression.type
        if type_.form is Form.ARRAY:
            return first_element(place)
        if type(place) is not Pointer or place.region.tracked:
            self.access(place, expression, self.model.size_of(type_), writes=False, reads=True)
        return self.peek(place, type_, expression)

    def peek(self, place: Value, type_: Type, expression: Expr | None = None) -> Value:
        """Read a place without recording an access."""
        if type(place) is Choice:
            options = [each for each in (place.first, place.second) if each is not UNDEFINED and each != ZERO]
            values = [self.peek(each, type_, expression) for each in options]
            return join(place.gate, *values) if len(values) == 2 else values[0] if values else UNKNOWN
        if type(place) is not Pointer or type_.form is Form.FLOAT:
            return UNKNOWN if type(place) is not Pointer or place.path else cells.load(self.state, place)
        if is_composite(type_):
            value: Value = cells.snapshot(self.state, place)
        else:
            value = cells.load(self.state, place)
        if self.on_device and place.region.space is not Space.THREAD:
            if expression is not None and type_.form is Form.POINTER and type(value) not in (Pointer, Choice):
                self.emit(TypePun(self.site(), expression, place, type_))
            return routed(value, place.route, place.region, place.key)
        if self.loops and type(value) is Pointer and value.region.many and self._is_from_first_pass(value.region):
            return UNKNOWN
        if value is UNKNOWN and not self.on_device and EVERY not in place.key and place.region.space not in DEVICE_ONLY:
            value = self.identified(value, type_)
            if value is not UNKNOWN and not (place.path and type(place.path[-1]) is Num and type_.is_arithmetic):
                cells.store(self.state, place, value)
        return value

    def _is_from_first_pass(self, region: Region) -> bool:
        """A loop's second pass must not take what the first stored in one element for what the next one holds."""
        made_in = region.allocation.site.loops if region.allocation and self.trial is None else ()
        return any(
            now.is_repeat and then.loop is now.loop and then is not now for now in self.loops for then in made_in[-1:]
        )

    def store(self, place: Value, value: Value, expression: Expr, reads: bool = False) -> None:
        if type(place) is not Pointer or place.region.tracked:
            self.access(place, expression, self.model.size_of(expression.type), writes=True, reads=reads)
        is_unknown = place is UNKNOWN or (type(place) is Pointer and place.region.is_borrowed)
        if is_unknown and type(value) is Pointer and not self.on_device:
            self.forget_exposed()
        self.poke(place, value, expression.type)

    def poke(self, place: Value, value: Value, type_: Type) -> None:
        """Write a place without recording an access."""
        targets = self.state.targets(place)
        if not targets:
            for pointer in pointers_in(value):
                pointer.region.escaped = True
            for pointer in pointers_in(place):
                cells.forget(self.state, pointer)
            return
        for target in targets:
            stored = value
            for pointer in pointers_in(value) if target.region.is_borrowed else ():
                pointer.region.escaped = True
            if self.on_device and target.region.space is not Space.THREAD:
                # Many threads write here, so a number that one of them computes says nothing.
                stored = without_numbers(value)
            if stored is UNKNOWN and (is_composite(type_) or (target.path and type(target.path[-1]) is Num)):
                cells.forget(self.state, target if is_composite(type_) else cells.whole_array(target))
            else:
                cells.store(self.state, target, stored, weak=len(targets) > 1)

    def identified(self, value: Value, type_: Type, name: str = "?") -> Value:
        """The value as a variable or member of this type holds it: with an identity that later uses share."""
        form = type_.form
        if form is Form.INTEGER:
            if type(value) is Ratio:
                value = divide(value.numerator, value.denominator)
            if type(value) is not Num:
                if value is UNKNOWN and not self.on_device:
                    return self.unknown_pointer() if type_.alias == "CUdeviceptr" else opaque(name)
                return truth_of(value) if type_.key == "bool" else value
            if type_.key == "bool":
                return truth(value)
            if type_.unsigned and (value.value or 0) < 0:
                return opaque(name)
            if (type_.size or 4) < 4 and not (
                value.value is not None and 0 <= value.value < 1 << 8 * (type_.size or 1) - 1
            ):
                return UNKNOWN
            if value.value and not self.on_device and value.is_literal and name != "?":
                return of(Symbol(name, Kind.NAMED, value.value))
            return value
        if form is Form.FLOAT:
            if self.on_device or type(value) not in (Num, Ratio):
                return UNKNOWN
            return Ratio(value, ONE) if type(value) is Num else value
        if value is UNKNOWN and form is Form.POINTER and not self.on_device:
            return self.unknown_pointer()
        if type(value) is Pointer and form is Form.POINTER:
            give_type(value, type_.pointee)
        return value

    def unknown_pointer(self) -> Pointer:
        return Pointer(Region(Space.UNKNOWN, born=self.tick, initial=cells.UNKNOWN_CELLS, escaped=True), (ZERO,))

    def escape(self, value: Value, expression: Expr, writes: bool = True, keeps: bool = True) -> None:
        """Code that the analysis cannot see gets this value, and may change or keep all that it reaches."""
        seen: set[tuple[Region, Key]] = set()
        pending = [(pointer, writes) for pointer in pointers_in(value)] + self._captured(value)
        while pending:
            pointer, writable = pending.pop()
            whole = cells.whole_array(pointer)
            if (whole.region, whole.key) in seen:
                continue
            seen.add((whole.region, whole.key))
            region = pointer.region
            region.escaped |= keeps
            contents = cells.snapshot(self.state, whole)
            pending += [(each, True) for each in pointers_in(contents)] + self._captured(contents)
            self.access(pointer, expression, None, writable, reads=True, certain=False)
            if writable:
                cells.forget(self.state, whole)
                if keeps and region.space in (Space.STACK, Space.HEAP):
                    self.exposed[region, whole.key] = whole

    def forget_exposed(self) -> None:
        """Unseen code runs, or a pointer is stored through an unknown one."""
        for (region, key), place in list(self.exposed.items()):
            held = self.state.cells.get(region)
            if held is None and self.trial is None and region.variable is None:
                del self.exposed[region, key]
            elif held and any(type(each) is Pointer or each == ZERO for each in held.values()):
                cells.forget(self.state, place)

    def _captured(self, value: Value) -> list[tuple[Pointer, bool]]:
        """What the lambdas in a value reach, and whether they may change it."""
        return [
            (place, is_changed or not _is_scalar(place.region.type))
            for code in codes_in(value)
            for place, is_changed in code.reached
        ]


def _is_scalar(type_: Type) -> bool:
    return type_.is_arithmetic or type_.form is Form.POINTER


def give_type(pointer: Pointer, element: Type) -> None:
    """An allocation holds what the first typed pointer to it says."""
    region = pointer.region
    if region.type.form in (Form.UNKNOWN, Form.VOID) and region.variable is None and pointer.at_start:
        region.type = element


def truth_of(value: Value) -> Value:
    """The value as a condition."""
    if type(value) is Num:
        return truth(value)
    if type(value) is Pointer:
        return ONE if value.region.space is not Space.UNKNOWN else truth(_nullness(value.region))
    if type(value) is Choice and value.gate is not None:
        return join(value.gate, *(_as_condition(truth_of(each)) for each in (value.first, value.second)))
    return UNKNOWN


def _as_condition(value: Value) -> Num:
    return value if type(value) is Num else truth(opaque())


def _nullness(region: Region) -> Num:
    if region.null_test is None:
        region.null_test = opaque()
    return region.null_test


def first_element(place: Value) -> Value:
    if type(place) is Pointer:
        place.region.tracked = True
        return Pointer(place.region, (*place.path, ZERO), place.offset, place.route)
    if type(place) is Choice:
        return Choice(place.gate, first_element(place.first), first_element(place.second), place.depth)
    return place


def member_of(place: Value, name: str) -> Place:
    if type(place) is Pointer:
        return Pointer(place.region, (*place.path, name), place.offset, place.route)
    if type(place) is Choice:
        return Choice(place.gate, member_of(place.first, name), member_of(place.second, name), place.depth)
    return UNDEFINED if place is UNDEFINED or place == ZERO else UNKNOWN


def routed(value: Value, parent: Route | None, holder: Region | None, key: Key, parameter: int | None = None) -> Value:
    """The value, with each pointer in it marked with how the kernel came by it."""
    if type(value) is Pointer:
        route = Route(parent.parameter if parent else parameter, parent, holder, key)
        return Pointer(value.region, value.path, value.offset, route)
    if type(value) is Choice:
        first, second = (routed(each, parent, holder, key, parameter) for each in (value.first, value.second))
        return Choice(value.gate, first, second, value.depth)
    if type(value) is Element:
        return routed(value.stand_in, parent, holder, key, parameter)
    if type(value) is Aggregate:
        items = value.cells.items()
        return Aggregate({part: routed(each, parent, holder, key + part, parameter) for part, each in items})
    return value


def without_numbers(value: Value) -> Value:
    if type(value) is Aggregate:
        return Aggregate({key: without_numbers(each) for key, each in value.cells.items()})
    return UNKNOWN if type(value) in (Num, Ratio) else value
