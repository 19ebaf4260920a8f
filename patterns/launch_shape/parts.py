"""A loop that launches a kernel on equal parts of a buffer, whose length it divides rounding down."""

from __future__ import annotations

from functools import partial

from fixer.ir import nodes
from fixer.memory import origins
from fixer.memory.bounds import comparisons_in
from fixer.memory.chunking import Chunking, chunking_of
from fixer.memory.events import Copy, Fill, Launch, Operand, Run
from fixer.memory.reaches import reaches_in
from fixer.memory.scenarios import scenarios
from fixer.repair.patch import Patch
from fixer.rules.rule import Fault
from fixer.rules.wording import kernel_name
from fixer.symbolic.numbers import Num, Operation
from fixer.symbolic.operations import evaluate, operands_of, same_value


def dropped_remainder(run: Run, launch: Launch) -> Fault | None:
    for reach in reaches_in(launch) if launch.site.loops else ():
        element = run.model.size_of(reach.target.region.type.element)
        chunking = chunking_of(launch, reach.target, element)
        quotient = chunking and operands_of(chunking.length, "/")
        if not chunking or not quotient or not same_value(quotient[0], chunking.total):
            continue
        given = next((each for each in launch.arguments if each.number == chunking.length), None)
        is_tested = any(each.right == chunking.length for each in comparisons_in(launch))
        passes = chunking.loop.counter.limit
        if given is None or passes is None or not is_tested or _has_other_work(run, chunking):
            return None
        for scenario in scenarios(launch.site, quotient):
            total, parts, done = (evaluate(each, scenario.values) for each in (*quotient, passes))
            if total and parts and parts == done and total % parts and total > parts * parts:
                return Fault(
                    at=origins.chain(run, origins.origin_at(launch.site, given.expression))[-1].expression.at,
                    message=f"{parts} parts of {total // parts} cover {total - total % parts} of {total} elements"
                    f"{scenario}: the division rounds down",
                    trace=[(launch.expression.at, f"{kernel_name(launch)} is launched on each part")],
                    subjects=[launch],
                    repair=partial(_repair, run, launch, given, chunking),
                )
        return None
    return None


def _has_other_work(run: Run, chunking: Chunking) -> bool:
    """Whether anything knows of the remainder, or of where the parts end."""
    for event in (each for each in run.events if isinstance(each, (Launch, Copy, Fill))):
        is_inside = any(each.loop is chunking.loop.loop for each in event.site.loops)
        for number in _numbers_of(event):
            operations = (each for each in number.atoms() if isinstance(each, Operation))
            if any(each.operator in ("%", "if") and chunking.total.atom in _atoms(each) for each in operations):
                return True
            if not is_inside and any(each is chunking.length.atom for each in number.atoms()):
                return True
    frame = chunking.loop.frame
    holders = (each for each in frame.body.variables if each.initializer and "/" in each.initializer.at.text)
    uses = (use for each in holders for use in each.uses if use.at.start > chunking.loop.loop.at.end)
    remainders = (each for each in nodes.walk(frame.body.block) if getattr(each, "operator", "") == "%")
    return any(uses) or any(each.at.start > chunking.loop.loop.at.start for each in remainders)


def _atoms(operation: Operation) -> set[object]:
    return {atom for each in operation.operands for atom in each.atoms()}


def _numbers_of(event: Launch | Copy | Fill) -> list[Num]:
    operands = event.arguments if isinstance(event, Launch) else [event.destination, event.size]
    offsets = (each.offset for operand in operands for each in operand.targets)
    return [each for each in (*(operand.number for operand in operands), *offsets) if each is not None]


def _repair(run: Run, launch: Launch, given: Operand, chunking: Chunking, patch: Patch) -> None:
    from .repair import cover_remainder

    cover_remainder(patch, run, launch, given, chunking)
