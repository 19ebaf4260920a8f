"""A size in bytes that does not fit the buffer that it is for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.memory.events import Launch, Run
from fixer.rules.rule import Fault, Link, ParsedFile, Phase, Rule
from fixer.rules.wording import calls_to, origin, quoted
from fixer.symbolic.operations import evaluate

from .judging import Judge, Mistake
from .sizes import Sized, Slip, sizes_in

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def _judge(run: Run) -> Iterator[Fault]:
    sizes = sizes_in(run)
    mistakes = Judge(run, sizes).judge() if sizes else []
    if not mistakes and any(each.rows for each in sizes):
        from .pitches import wrong_pitches

        yield from wrong_pitches(run, sizes)
    for group in _groups(mistakes):
        first = next((each for each in group if each.use is not None), group[0])
        yield Fault(
            at=first.sized.expression.at,
            message=_message(first),
            trace=_trace(first, group),
            subjects=[region for each in group for region in _spoiled(each)],
            repair=partial(_repair, run, group, mistakes, sizes) if first.correction else None,
            note="" if first.correction else "make the size, the offset and the element types agree with the buffers",
            event=first.sized.event,
        )


def _spoiled(mistake: Mistake) -> list[object]:
    """A wrong transfer leaves the buffers as large as they were, so kernels can still be judged against them."""
    return [*mistake.sized.regions] if mistake.sized.allocates or not mistake.correction else [mistake.sized.event]


def _groups(mistakes: list[Mistake]) -> list[list[Mistake]]:
    """Mistakes of one cause: those about one buffer, and those with the very same wrong size."""
    groups: list[list[Mistake]] = []
    for mistake in mistakes:
        related = [group for group in groups if any(_are_related(mistake, each) for each in group)]
        groups = [group for group in groups if group not in related]
        groups.append([*(each for group in related for each in group), mistake])
    return groups


def _are_related(one: Mistake, other: Mistake) -> bool:
    if one.correction is None or other.correction is None:
        return False
    same_text = one.sized.expression.at.text == other.sized.expression.at.text
    return (same_text and one.sized.size == other.sized.size) or not set(one.sized.regions).isdisjoint(
        other.sized.regions
    )


def _message(mistake: Mistake) -> str:
    sized, correction, use = mistake.sized, mistake.correction, mistake.use
    subject = quoted(sized.expression)
    if isinstance(sized.event, Launch) and sized.event.shared_bytes is None:
        subject = "the launch gives no dynamic shared memory"
    elif correction is not None and correction.slip is Slip.LENGTH and use is not None:
        subject += " is too small" if sized.allocates else " is too large"
    elif correction is not None:
        subject += f" {correction.slip.value}"
    else:
        subject += " does not fit the buffer"
    if use is None:
        whole = "the buffer has no room for its data" if sized.allocates else "only a part of the data is set"
        return f"{subject}, so {whole}"
    scenario, end = use.samples[0]
    extent = evaluate(sized.size if sized.allocates else use.reach.extent or sized.size, scenario.values)
    if any(each.name == "?" for each in scenario.guessed):
        return f"{subject}, so the buffer is overrun"
    witness = f"{scenario}," if str(scenario) else ""
    return f"{subject}:{witness} {end} bytes of a buffer of {extent} are used"


def _trace(first: Mistake, group: list[Mistake]) -> list[Link]:
    sized = first.sized
    links = [] if sized.allocates else [link for region in sized.regions for link in origin(region)]
    links += calls_to(sized.event)
    if first.proof is not None and first.proof is not sized.event:
        verb = "this goes past the end" if sized.allocates else "this reads what was never copied"
        links.append((first.proof.expression.at, verb))
    return links + [(each.sized.expression.at, "this size is wrong too") for each in group if each is not first]


def _repair(run: Run, group: list[Mistake], mistakes: list[Mistake], sizes: list[Sized], patch: Patch) -> None:
    from .repair import Mender

    Mender(patch, run, mistakes, sizes).mend(group)


def _judge_file(file: ParsedFile) -> Iterator[Fault]:
    from .volumes import wrong_widths

    yield from wrong_widths(file)


RULE = Rule(
    group="bugs",
    phase=Phase.SIZE,
    summary="An allocation, a copy or a launch is given the wrong number of bytes",
    judge_run=_judge,
    judge_file=_judge_file,
    trigger="make_cudaPitchedPtr",
)
