"""A size or an index is computed in 32 bits, and does not fit or may not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.memory.events import Access, Allocate, Copy, Event, Fill, Launch, Overflow, Run
from fixer.memory.indices import Computed, Widened
from fixer.memory.witness import INT_LIMIT, maximise
from fixer.rules.catalog import wants_advice
from fixer.rules.rule import Fault, ParsedFile, Phase, Rule
from fixer.rules.wording import calls_to, quoted
from fixer.symbolic.numbers import Kind, Num
from fixer.symbolic.operations import evaluate, operands_of

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


_HASH = 1 << 16


def _judge_run(run: Run) -> Iterator[Fault]:
    reported: list[Overflow] = []
    events = run.events if run.of(Overflow) else []
    sizes = [(each, size) for each in events for size in _sizes(each) if size.value]
    for event in run.of(Overflow):
        if any(_is_part(each.value, event.value) for each in reported):
            continue
        use = next((each for each, size in sizes if _is_part(event.value, size)), None)
        if use is not None:
            reported.append(event)
            yield _fault(run, event, event.value.value or 0, use)
    for launch in run.of(Launch):
        huge = [each for each in launch.accesses if _is_huge(launch, each)] if _has_huge_argument(launch) else []
        if huge and (fault := _in_kernel(run, launch, huge)):
            yield fault
        elif not huge:
            yield from _widened_late(run, (each for each in launch.events if type(each) is Widened))
    yield from () if reported else _widened_late(run, run.of(Widened))


def _widened_late(run: Run, events: Iterable[Widened]) -> Iterator[Fault]:
    """A hash wraps round on purpose, and has a large constant or a bit operation in it."""
    for event in events:
        parts = list(nodes.walk(event.expression))
        operators = {each.operator for each in parts if isinstance(each, nodes.Binary)}
        constants = (each.constant for each in parts if isinstance(each, (nodes.Integer, nodes.Name)))
        if (
            "*" not in operators
            or operators - {"*", "+"}
            or any(each and (each.value or 0) > _HASH for each in constants)
        ):
            continue
        if any(each.kind is not Kind.COUNTER for each in event.value.free):
            continue
        guards = [fact for fact in event.site.facts if any(each.kind is Kind.COUNTER for each in fact.free)]
        point = maximise(event.value, guards, {})
        largest = None if point is None else evaluate(event.value, point)
        if largest and largest >= INT_LIMIT << event.expression.type.unsigned:
            yield Fault(
                at=event.expression.at,
                message=f"{quoted(event.expression)} reaches {largest} in 32 bits, and is widened only afterwards",
                trace=calls_to(event),
                repair=partial(_repair, run, event),
                event=event,
            )


def _sizes(event: Event) -> Iterator[Num]:
    """The sizes and offsets that an event depends on."""
    if isinstance(event, Allocate):
        yield from filter(None, [event.region.extent])
    elif isinstance(event, (Copy, Fill)):
        operands = [event.destination, event.source] if isinstance(event, Copy) else [event.destination]
        yield from filter(None, [event.size.number, *(each.offset for side in operands for each in side.targets)])
    elif isinstance(event, Launch):
        yield from filter(None, (each.offset for argument in event.arguments for each in argument.targets))


def _is_part(value: Num, size: Num) -> bool:
    if (size.value or 0) < (value.value or 0):
        dividend = operands_of(size, "/")
        return dividend is not None and _is_part(value, dividend[0])
    if value.is_literal or size.is_literal:
        return bool(value.value) and (size.value or 1) % (value.value or 1) == 0
    return size.exact_quotient(value) is not None


def _has_huge_argument(launch: Launch) -> bool:
    extents = (launch.state.extent_of(each.region) for argument in launch.arguments for each in argument.targets)
    return any(each is not None and (each.value or 0) >= INT_LIMIT for each in extents)


def _is_huge(launch: Launch, access: Access) -> bool:
    extent = launch.state.extent_of(access.targets[0].region)
    return extent is not None and (extent.value or 0) >= INT_LIMIT and access.targets[0].offset is not None


def _in_kernel(run: Run, launch: Launch, accesses: list[Access]) -> Fault | None:
    for event in launch.events:
        if not isinstance(event, (Overflow, Computed)) or not (event.value.free or isinstance(event, Overflow)):
            continue
        users = (each for each in accesses if each.site.tick > event.site.tick)
        use = next((each for each in users if event.value.free <= (each.targets[0].offset or event.value).free), None)
        holder = _holder(event)
        type_ = event.expression.type if holder is None else holder.type
        if use is None or type_.size != 4 or (isinstance(event, Computed) and holder is None):
            continue
        point = maximise(event.value, use.site.facts[len(launch.site.facts) :], {})
        largest = None if point is None else evaluate(event.value, point)
        point = None if point is None else dict.fromkeys((use.targets[0].offset or event.value).free, 0) | point
        is_index = point is not None and (evaluate(use.targets[0].offset or event.value, point) or 0) >= (largest or 0)
        if largest and is_index and largest >= INT_LIMIT << type_.unsigned:
            return _fault(run, event, largest, use)
    return None


def _holder(event: Event) -> nodes.Variable | None:
    variables = event.site.frame.body.variables if isinstance(event, Computed) else []
    return next((each for each in variables if each.initializer is event.expression), None)


def _fault(run: Run, event: Overflow | Computed, value: int, use: Event) -> Fault:
    return Fault(
        at=event.expression.at,
        message=f"{quoted(event.expression)} reaches {value}, which does not fit in 32 bits",
        trace=[(use.expression.at, "it is used here")],
        subjects=[use.region] if isinstance(use, Allocate) else [],
        repair=partial(_repair, run, event),
        event=event,
    )


def _repair(run: Run, event: Overflow | Computed | Widened, patch: Patch) -> None:
    from .repair import widen_proven

    widen_proven(patch, run, event)


def _judge_file(file: ParsedFile) -> Iterator[Fault]:
    if wants_advice(file.settings):
        from .advice import narrow_sizes

        yield from narrow_sizes(file)


RULE = Rule(
    group="bugs",
    phase=Phase.TYPE,
    summary="A size or an index is computed in 32 bits",
    judge_run=_judge_run,
    judge_file=_judge_file,
    trigger=r"cudaMalloc|cudaMem(?:cpy|set)|cuMemAlloc|<<<|blockIdx",
)
