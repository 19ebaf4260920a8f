"""Mends the caller of a helper that reads through a view, since the helper may serve host memory too."""

from __future__ import annotations

from functools import partial

from fixer.ir import nodes
from fixer.ir.types import Form, Type
from fixer.memory.events import Access, Frame, Run, Site
from fixer.memory.usage import usages
from fixer.memory.values import Pointer
from fixer.repair import naming
from fixer.repair.givens import has_effects, is_getter
from fixer.repair.lengths import Measurer
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.plans import Plan
from fixer.repair.spelling import Speller
from fixer.repair.transfers import Transfers, declaration
from fixer.repair.windows import Window, widenings
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ZERO

from .fetching import include_runtime, require_plain, wait_for_launches


def plans_in_callers(run: Run, access: Access, sound: list[Access]) -> list[Plan]:
    """`sound` are the accesses that the same code makes to host memory. The nearest caller comes first."""
    plans: list[Plan] = []
    for callee, _ in access.site.chain():
        if callee.caller is None or callee.call_statement is None or not isinstance(callee.call, nodes.Call):
            break
        window = Window.at(callee.caller, callee.call_statement)
        if not any(window.covers(statement) for each in sound for _, statement in each.site.chain()):
            plans += [partial(plan, run, access, callee, window) for plan in (_fetch_result, _pass_host_view)]
    return plans


def _is_only_read(access: Access, window: Window) -> bool:
    inside = (each for each in usages(access.targets[0].region) if window.holds(each.event.site))
    return all(each.by_host_code and not each.writes for each in inside)


def _speller(run: Run, access: Access, window: Window) -> Speller:
    assert access.state is not None
    return Speller(run, window.frame, window.first.statement, access.state, window.last.statement)


def _fetch_result(run: Run, access: Access, callee: Frame, window: Window, patch: Patch) -> None:
    """The helper only returns one element, which the caller can fetch itself."""
    call, element, statement = callee.call, access.expression, window.first.statement
    assert isinstance(call, nodes.Call)
    result = access.site.statement
    is_whole = isinstance(result, nodes.Return) and result.value is element and access.site.frame is callee
    is_certain = isinstance(statement, (nodes.Declare, nodes.Evaluate, nodes.Return)) and not any(
        mark in statement.at.text for mark in ("&&", "||", "?")
    )
    if not (is_whole and is_certain and is_getter(call) and window.keeps(call) and _is_only_read(access, window)):
        raise NoFix("the helper does more than return an element")
    if has_effects(call) or not element.type.is_arithmetic or call.type.key != element.type.key:
        raise NoFix("the helper does more than return an element")
    speller = _speller(run, access, window)
    address = expressions.address_of(_in_callers_terms(element, callee, speller))
    name = naming.host_name(patch, window.first, "_".join(naming.words_in(call.function.name)), "value")
    include_runtime(patch, window.first)
    transfers = Transfers(patch, window.first)
    fetch = [*wait_for_launches(transfers, access), transfers.download(f"&{name}", address, f"sizeof({name})")]
    patch.title = "Fetch the element that the helper would read"
    patch.before(window.first, "\n".join([f"{declaration(speller, element.type, name)};", *fetch]), declares=True)
    patch.replace(call.at, name)


def _in_callers_terms(expression: nodes.Expr, callee: Frame, speller: Speller) -> str:
    """The expression with the call's arguments in place of the parameters."""
    assert isinstance(callee.call, nodes.Call)
    inner = partial(_in_callers_terms, callee=callee, speller=speller)
    if isinstance(expression, nodes.Integer):
        return source(expression.at)
    if isinstance(expression, nodes.Binary):
        return expressions.binary(inner(expression.left), expression.operator, inner(expression.right))
    if isinstance(expression, nodes.Index):
        if isinstance(expression.base, nodes.This) and callee.call.receiver is not None:
            return source(callee.call.receiver.at)
        base = inner(expression.base)
        return (
            expressions.element(base, inner(expression.index)) if expression.index else expressions.dereferenced(base)
        )
    if isinstance(expression, nodes.Member) and expression.field and speller.may_access(expression.field):
        return expressions.member(inner(expression.object), expression.name)
    if isinstance(expression, nodes.Name):
        given = dict(zip(callee.body.parameters, callee.arguments, strict=False)).get(expression.variable)
        given = given and nodes.uncopied(given)
        is_written_out = given and callee.call.at.holds(given.at) and not isinstance(given, nodes.Construct)
        if given and is_written_out and given.type.plain.key == expression.type.plain.key:
            return source(given.at)
    raise NoFix("the helper's element cannot be written in its caller")


def _pass_host_view(run: Run, access: Access, callee: Frame, window: Window, patch: Patch) -> None:
    """The helper gets a copy of the view that points to a host copy of the buffer."""
    call, start = callee.call, Pointer(access.targets[0].region, (ZERO,))
    assert call is not None
    # Any other result could keep the address of the copy.
    if not (call.type.is_arithmetic or call.type.form is Form.VOID) or not _is_only_read(access, window):
        raise NoFix("the helper does more than read")
    names = [each for each in nodes.walk(call) if isinstance(each, nodes.Name) and each.type.record]
    pointers = {each.text for each in _speller(run, access, window).pointers_to(start)}
    found = [
        (name, field)
        for name in names
        if name.type.record is not None
        for field in name.type.record.fields.values()
        if field.type.form is Form.POINTER and not field.type.const
        if expressions.member(name.variable.name, field.name) in pointers
    ]
    if len({(name.variable, field) for name, field in found}) != 1:
        raise NoFix("no one view holds the pointer")
    view, field = found[0]
    element = field.type.pointee.with_const(False)
    require_plain(view.type)
    require_plain(element)
    if not _leaves_alone(run, view.type, window):
        raise NoFix("the helper changes the view")

    def is_fine(wider: Window) -> bool:
        return wider.keeps(view) and _is_only_read(access, wider) and _leaves_alone(run, view.type, wider)

    window = widenings(window, is_fine)[0]
    speller, text = _speller(run, access, window), view.variable.name
    device = expressions.member(text, field.name)
    owner = next((each for each in speller.in_scope if each.text == text), None)
    include_runtime(patch, window.first)
    transfers = Transfers(patch, window.first)
    if owner is None or not window.keeps(view) or element.key == "bool" or transfers.style.is_c:
        raise NoFix("the view cannot be copied here")
    length = Measurer(speller, device, element, owner).measure(start)
    name = naming.host_name(patch, window.first, text, "view")
    buffer = naming.plain_name(patch, window.first, name, "data")
    declared, address, _ = transfers.host_array(speller.type(element), buffer, length.count)
    lines = [declared, *wait_for_launches(transfers, access), transfers.download(address, device, length.size)]
    lines += [f"{declaration(speller, view.type, name)} = {text};", f"{name}.{field.name} = {address};"]
    patch.title = "Give the helper a view of a host copy"
    patch.before(window.first, "\n".join(lines), declares=True)
    for each, _ in found:
        patch.replace(each.at, name)


def _leaves_alone(run: Run, view: Type, window: Window) -> bool:
    """Whether no object of the view's class is changed in the window, or in what it calls."""
    called = [
        each for each in run.frames if window.holds(Site(each, each.body.block, 0, (), ())) and each is not window.frame
    ]
    code = [*window.statements, *(each.body.block for each in called if not each.function.is_constructor)]
    targets = (node.target for each in code for node in nodes.walk(each) if isinstance(node, nodes.Assign))
    return not any(
        (each.object if isinstance(each, nodes.Member) else each).type.record is view.record for each in targets
    )
