"""Turns the faults that rules yield into findings: one for each place, located, with its fix planned."""

from __future__ import annotations

from msgspec.structs import replace

from fixer.ir.model import Model
from fixer.repair.patch import NoFix, Patch
from fixer.results import Finding, Fix, Location, Step
from fixer.rules.rule import Fault, Rule
from fixer.settings import Settings
from fixer.source.file import BYTE_CODEC, Range, readable
from fixer.source.workspace import Workspace
from fixer.symbolic.operations import intern_in
from fixer.syntax.view import Span

# A place that more calls reach is judged by this many of them.
MAX_PLANS = 12


def written(at: Span | Range) -> Range:
    return at if isinstance(at, Range) else at.around


def places_of(fault: Fault) -> list[Range]:
    return [written(fault.at), *(written(at) for at, _ in fault.trace)]


def locate(workspace: Workspace, at: Span | Range) -> Location:
    where = written(at)
    file = workspace.file(where.path)
    first, last = ((file.line_of(offset), file.column_of(offset)) for offset in (where.start, where.end))
    return Location(where.path, where.start, where.end, *first, *last)


def _shown(message: str) -> str:
    return readable(message.encode(BYTE_CODEC))


def _plan(fault: Fault, model: Model, settings: Settings) -> tuple[Fix | None, str]:
    if fault.repair is None:
        return None, fault.note
    intern_in(model.operations)
    patch = Patch(model, settings)
    try:
        fault.repair(patch)
        return patch.finish(), patch.doubt
    except NoFix as refusal:
        return None, "; ".join(filter(None, (str(refusal), fault.note)))


def finding_of(rule: Rule, faults: list[tuple[Fault, Model]], settings: Settings) -> Finding:
    """One finding for the faults that different calls, or different programs, show at one place."""
    first_passes = [each for each in faults if each[0].event is None or not each[0].event.site.is_repeat]
    (fault, model), *others = (first_passes or faults)[:MAX_PLANS]
    fix, note = _plan(fault, model, settings)
    for other in others if fix is not None else ():
        rival, reason = _plan(*other, settings)
        if rival is None or fix is None or (rival.edits, rival.needs) != (fix.edits, fix.needs):
            fix, note = None, reason if rival is None else "the calls that reach this place need different repairs"
            break
        fix, note = (fix, note) if rival.is_safe else (rival, reason)
    if fix is not None and fix.is_safe and _misses_an_element(fix, [each for each, _ in faults]):
        fix, note = replace(fix, is_safe=False), "the loop's other elements do not have this fault"
    workspace = model.program.sources.workspace
    steps = dict.fromkeys(Step(locate(workspace, at), _shown(message)) for at, message in fault.trace)
    return Finding(rule.name, locate(workspace, fault.at), _shown(fault.message), tuple(steps), fix, _shown(note))


def _misses_an_element(fix: Fix, faults: list[Fault]) -> bool:
    """Whether the fix edits a loop over a list, of which only some elements are at fault."""
    passes = {each for fault in faults if fault.event for each in fault.event.site.loops if each.out_of}
    for each in passes:
        body = each.loop.body.at.around
        is_edited = any(edit.path == body.path and body.start <= edit.start <= body.end for edit in fix.edits)
        if is_edited and sum(other.loop is each.loop for other in passes) < (each.out_of or 0):
            return True
    return False
