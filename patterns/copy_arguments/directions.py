"""A copy whose direction contradicts its operands, or what the program does with them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.memory import origins, sides
from fixer.memory.events import Access, Copy, Operand, Run
from fixer.memory.handovers import handovers
from fixer.memory.sides import Flow
from fixer.memory.values import Space
from fixer.repair.macros import are_all_uses
from fixer.repair.patch import NoFix, Patch
from fixer.rules.rule import Fault, Link
from fixer.rules.wording import calls_to, origin, quoted
from fixer.source.file import Range
from fixer.syntax.view import Span

from .ampersands import spoiled_by
from .levels import SHARED, innermost, levels, swap

_SIDES = ("Host", "Device")


def judge(run: Run, copy: Copy) -> Fault | None:
    found = _diagnose(run, copy)
    if found is None:
        return None
    message, trace, flow = found
    given = next(_levels(run, copy, copy.destination.expression), None)
    calls = (each.call for each, _ in reversed(copy.site.chain()) if given and each.call and given[0] in each.arguments)
    place = next(calls, copy.expression)
    if place is not copy.expression:
        trace = [*trace, (copy.expression.at, "it is copied here")]
    repair = partial(_repair, run, copy, flow)
    return Fault(
        at=place.at,
        message=message,
        trace=calls_to(copy) + trace,
        subjects=[copy, *spoiled_by(copy)],
        repair=repair,
        event=copy,
    )


def _levels(run: Run, copy: Copy, *arguments: Expr) -> Iterator[list[Expr]]:
    """A wrapper that is told the kind is right as it is, so only its callers count."""
    skipped = len(list(handovers(copy.site, copy.kind))) - 1 if copy.kind else 0
    return levels(run, copy, partial(_diagnose, run), *arguments, skipped=skipped)


def _diagnose(run: Run, copy: Copy) -> tuple[str, list[Link], Flow | None] | None:
    """What is wrong, the lines that show it, and the way that the data should go if the fault says so."""
    flow = None
    trace: list[Link] = []
    if wrong := _contradicting(run, copy):
        region = wrong[0].targets[0].region
        role = "destination" if wrong[0] is copy.destination else "source"
        said = (
            quoted(_as_given(copy, copy.kind))
            if copy.kind is not None and wrong[0] is not copy.symbol
            else f"`{copy.api}`"
        )
        given = quoted(_as_given(copy, wrong[0].expression))
        message = f"the {role} {given} is {region.space.value}, which contradicts {said}"
        trace = origin(region)
    elif _names_symbol_last(copy):
        message = f"`{copy.api}` has the device variable and the buffer in each other's places"
    elif _symbol_contradicts_kind(copy) and copy.kind is not None:
        message, flow = f"{quoted(copy.kind)} contradicts `{copy.api}`", Flow(False)
    elif made := sides.overwrites_result(run, copy):
        message = f"this upload overwrites the kernel's unfetched result in {quoted(copy.destination.expression)}"
        trace, flow = [(made.expression.at, "the kernel writes its result here")], Flow(True)
    elif read := sides.fetches_nothing(run, copy):
        message = f"this copy overwrites data with {quoted(copy.source.expression)}, which nothing has written"
        trace, flow = [(read.expression.at, "the kernel then reads it, still unwritten")], Flow(True)
    else:
        return None
    return message, trace, flow


def _as_given(copy: Copy, argument: Expr) -> Expr:
    """The argument as the outermost caller that hands it on writes it."""
    return nodes.uncast(list(handovers(copy.site, argument))[-1].expression)


def _is_symbol(operand: Operand) -> bool:
    return operand.region is not None and operand.region.space is Space.SYMBOL


def _names_symbol_last(copy: Copy) -> bool:
    other = copy.source if copy.symbol is copy.destination else copy.destination
    return copy.symbol is not None and _is_symbol(other) and not _is_symbol(copy.symbol) and bool(copy.symbol.targets)


def _symbol_contradicts_kind(copy: Copy) -> bool:
    return any(operand is copy.symbol and said is False for operand, said in sides.claims(copy))


def _contradicting(run: Run, copy: Copy) -> list[Operand]:
    wrong = sides.misplaced(run, copy)
    if not wrong or (copy.symbol is None and any(_is_symbol(each) for each, _ in sides.claims(copy))):
        return []
    return [] if copy.site.facts and all(_may_test_side(run, copy, each) for each in wrong) else wrong


def _may_test_side(run: Run, copy: Copy, operand: Operand) -> bool:
    """Whether a condition that the analysis could not decide may be what keeps this memory away from this call."""
    region = operand.targets[0].region
    for given in handovers(copy.site, operand.expression):
        if "PointerGetAttribute" in given.frame.body.block.at.text:
            return True
        root = nodes.variable_of(nodes.root_of(given.expression))
        for test in (each.condition for each in nodes.ancestors(given.statement) if isinstance(each, nodes.If)):
            calls = (each for each in nodes.walk(test) if isinstance(each, (nodes.Call, nodes.ExternalCall)))
            asked = (each for call in calls if not call.at.holds(given.expression.at) for each in call.arguments)
            if root is not None and any(nodes.variable_of(each) is root for each in asked):
                return True
    rivals = (each for each in region.history if type(each) in (Copy, Access) and sides.is_exclusive(copy.state, each))
    sound = [each for each in rivals if not (type(each) is Copy and sides.misplaced(run, each))]
    given_here = nodes.variable_of(nodes.root_of(operand.expression))
    return bool(sound) and (given_here is None or given_here.storage is not nodes.Storage.LOCAL)


def _is_const(expression: Expr) -> bool:
    return expression.type.pointee.element.const


def _flow(run: Run, copy: Copy) -> Flow:
    into, out_of = (_as_given(copy, each.expression) for each, _ in sides.claims(copy))
    if _is_const(into) != _is_const(out_of):
        return Flow(_is_const(into))
    return sides.intended_flow(run, copy)


def _sides(run: Run, copy: Copy) -> tuple[bool, bool]:
    """Whether the destination and the source are on the device."""
    into, out_of = (sides.likely_on_device(run, copy, each) for each, _ in sides.claims(copy))
    if _names_symbol_last(copy):
        return copy.symbol is copy.source, copy.symbol is copy.destination
    crosses = copy.to_device != copy.from_device
    if into is None:
        into = not out_of if crosses else bool(copy.to_device)
    if out_of is None:
        out_of = not into if crosses else bool(copy.from_device)
    return into, out_of


def _repair(run: Run, copy: Copy, flow: Flow | None, patch: Patch) -> None:
    into, out_of = _sides(run, copy)
    if flow is None:
        # Swapping helps only if it makes the kind right.
        fits_swapped = (out_of, into) == (copy.to_device, copy.from_device)
        flow = _flow(run, copy) if fits_swapped else Flow(False)
    if not flow.is_certain:
        patch.doubt = "both sides hold data that is used later, so the copy may be meant to go the other way"
    if not (into or out_of) and (copy.to_device or copy.from_device):
        _retarget(run, copy, patch)
        return
    if copy.symbol is not None and not _symbol_contradicts_kind(copy):
        if _names_symbol_last(copy) and not flow.is_reversed:
            _turn_symbol_call(copy, into, out_of, patch)
            return
        flow = flow if _names_symbol_last(copy) else Flow(False)
    patch.title = "Swap the source and the destination" if flow.is_reversed else "Correct the direction of the copy"
    if flow.is_reversed:
        _swap(run, copy, patch)
        into, out_of = out_of, into
    if (into, out_of) != (copy.to_device, copy.from_device):
        _set_kind(run, copy, into, out_of, patch)


def _swap(run: Run, copy: Copy, patch: Patch) -> None:
    call = copy.expression
    assert isinstance(call, nodes.ExternalCall)
    options = _levels(run, copy, copy.destination.expression, copy.source.expression)
    first, second = innermost(each for each in options if not _is_const(nodes.uncast(each[1])))
    if isinstance(second, nodes.Cast) and (_is_const(second) or copy.api.startswith("cuMem")):
        first, second = nodes.uncast(first), nodes.uncast(second)
    swap(patch, first, second)
    if copy.rows is not None and _pitches_are_swapped(copy):
        if not call.at.holds(first.at):
            raise NoFix(SHARED)
        swap(patch, call.arguments[1], call.arguments[3])


def _pitches_are_swapped(copy: Copy) -> bool:
    """Each pitch goes with its pointer, unless the allocation's own pitch already stands on the other side."""
    assert isinstance(copy.expression, nodes.ExternalCall)
    pitches = copy.expression.arguments[1], copy.expression.arguments[3]
    for operand, opposite in zip((copy.destination, copy.source), reversed(pitches), strict=True):
        made = operand.region.allocation if operand.region else None
        if made is not None and "Pitch" in made.api and isinstance(made.expression, nodes.ExternalCall):
            return made.expression.arguments[1].at.text.lstrip("& ") != opposite.at.text
    return True


def _set_kind(run: Run, copy: Copy, into: bool, out_of: bool, patch: Patch) -> None:
    call = copy.expression
    assert isinstance(call, nodes.ExternalCall)
    kind = f"cudaMemcpy{_SIDES[out_of]}To{_SIDES[into]}"
    if copy.kind is not None:
        options = [each[0] for each in _levels(run, copy, copy.kind)]
        if not options:
            _set_computed_kind(run, copy, copy.kind, kind, patch)
            return
        at = _definition(run, copy, options[-1]).at
        patch.replace(at.written or _in_macro(run, at, patch), kind)
        return
    if next(_levels(run, copy, call), None) is None:
        raise NoFix(SHARED)
    if copy.symbol is not None:
        patch.suffix(call.arguments[-1].at, ", 0" * (len(call.arguments) == 3) + f", {kind}")
        return
    # The driver's calls take a pointer on the host side and an integer on the device side.
    for operand, on_device in zip((copy.destination, copy.source), (into, out_of), strict=True):
        given = operand.expression
        if (
            isinstance(given, nodes.Cast)
            and nodes.uncast(given).type.is_address != on_device
            and sides.misplaced(run, copy)
        ):
            patch.replace(given.at, nodes.uncast(given).at.source or given.at.text)
    patch.replace(call.name_at, re.sub("[HD]to[HD]", f"{'HD'[out_of]}to{'HD'[into]}", call.name))


def _set_stored_kind(run: Run, copy: Copy, kind: Expr, wanted: str, patch: Patch) -> bool:
    """The kind is a member of an object, whose own initialiser no sound copy depends on."""

    def source_of(each: Copy, given: Expr) -> Expr:
        return origins.chain(run, origins.origin_at(each.site, given))[-1].expression

    written = source_of(copy, kind)
    sound = (each for each in run.of(Copy) if each.expression is copy.expression and not _diagnose(run, each))
    if not written.at.text.startswith("cudaMemcpy") or any(source_of(each, kind) is written for each in sound):
        return False
    patch.replace(written.at, wanted)
    return True


def _set_computed_kind(run: Run, copy: Copy, kind: Expr, wanted: str, patch: Patch) -> None:
    """A wrapper picks one of two kinds by a flag or an enumerator, and this caller gives the wrong one."""
    if _set_stored_kind(run, copy, kind, wanted, patch):
        return
    names = (each for each in nodes.walk(origins.settled(kind)) if isinstance(each, nodes.Name))
    flags = [each for each in names if each.variable in copy.site.frame.body.parameters]
    options = [each[0] for each in levels(run, copy, partial(_diagnose, run), *flags)] if len(flags) == 1 else []
    given = nodes.uncast(options[-1]) if options else None
    if given is None or given.constant is None:
        raise NoFix(SHARED)
    scope, _, name = given.at.text.rpartition("::")
    scans = (each.scan.code for each in copy.site.frame.body.scope.inclusion.unit.files.values())
    two = re.compile(r"\benum\b[^{};]*\{\s*(\w+)(?:\s*=\s*\d+)?\s*,\s*(\w+)(?:\s*=\s*\d+)?\s*,?\s*\}")
    pairs = [("true", "false"), *(each for code in scans for each in two.findall(code))]
    others = {pair[pair[0] == name] for pair in pairs if name in pair}
    if len(others) != 1:
        raise NoFix(SHARED)
    patch.replace(given.at, f"{scope}{'::' * bool(scope)}{others.pop()}")


def _in_macro(run: Run, kind: Span, patch: Patch) -> Range:
    """The kind in the definition of a macro, every use of which has this same fault."""
    macro = kind.uses[-1].macro
    uses = [each for each in run.of(Copy) if each.kind and each.kind.at.uses and each.kind.at.uses[-1].macro is macro]
    first_passes = [each for each in uses if not each.site.is_repeat]
    alike = {
        _sides(run, each) if _diagnose(run, each) and not _flow(run, each).is_reversed else None
        for each in first_passes
    }
    written = {(each.kind.at.view, each.kind.at.uses[-1].written_start) for each in uses if each.kind}
    code = patch.scan(macro.at.path).code[macro.at.start : macro.at.end] if macro.at else ""
    if macro.at is None or len(alike) > 1 or not are_all_uses(patch, macro, written) or code.count(kind.text) != 1:
        raise NoFix(f"the kind is in the macro `{macro.name}`, where an edit would affect every use")
    start = macro.at.start + code.index(kind.text)
    return Range(macro.at.path, start, start + len(kind.text))


def _definition(run: Run, copy: Copy, kind: Expr) -> Expr:
    """Where the kind is kept in a variable that only this call reads, its initialiser."""
    variable = nodes.variable_of(kind)
    is_private = variable is not None and len(variable.uses) == 1 and variable.storage is nodes.Storage.LOCAL
    earlier = origins.previous(run, origins.origin_at(copy.site, kind)) if is_private else None
    return earlier.expression if earlier else kind


def _turn_symbol_call(copy: Copy, into: bool, out_of: bool, patch: Patch) -> None:
    call = copy.expression
    assert isinstance(call, nodes.ExternalCall)
    patch.title = "Copy in the other direction"
    patch.replace(call.name_at, re.sub("To|From", "To" if into else "From", call.name))
    if copy.kind is not None:
        patch.replace(copy.kind.at, f"cudaMemcpy{_SIDES[out_of]}To{_SIDES[into]}")


def _retarget(run: Run, copy: Copy, patch: Patch) -> None:
    """Both operands are on the host, so one of them names the wrong buffer, or the copy is not for the device."""
    from .repair import forgotten_buffer

    if copy.to_device != copy.from_device and (meant := forgotten_buffer(run, copy)):
        patch.title = f"Copy {'to' if copy.to_device else 'from'} `{meant}`"
        patch.replace((copy.destination if copy.to_device else copy.source).expression.at, meant)
        return
    if copy.kind is None or copy.symbol is not None:
        raise NoFix("both operands are on the host; name the device buffer, or use `memcpy`")
    patch.title = "Copy from host to host"
    patch.doubt = "both operands are on the host, so one of them may be the wrong buffer"
    _set_kind(run, copy, False, False, patch)
