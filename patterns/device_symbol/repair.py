"""Names the variable in the symbol calls, and asks the runtime for its address everywhere else."""

from __future__ import annotations

import re
from functools import reduce

from msgspec.structs import replace

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Statement
from fixer.ir.scope import Found
from fixer.ir.types import Form
from fixer.memory import sides
from fixer.memory.events import Copy, Operand, Run, SymbolQuery
from fixer.memory.origins import statement_holding
from fixer.memory.state import State
from fixer.memory.symbols import Mention
from fixer.program.declarations import VariableDeclaration
from fixer.repair import naming
from fixer.repair.checks import check_launch, checked
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import Spot, siblings, spot_in, spot_of
from fixer.repair.transfers import declaration
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.source.file import Range
from fixer.syntax.view import Span


def unquote(call: Copy | SymbolQuery, text: nodes.Text, patch: Patch) -> None:
    name = source(text.at).strip('"')
    *qualifiers, last = name.split("::")
    meaning = call.site.frame.body.scope.resolve(last, tuple(qualifiers))
    found = (
        [each for each in meaning.declarations if isinstance(each, VariableDeclaration)]
        if isinstance(meaning, Found)
        else []
    )
    on_device = [each for each in found if each.view.cuda_qualifiers(each.node.start_byte, each.name_node.start_byte)]
    if not any(each.view is not text.at.view or each.node.start_byte < text.at.start for each in on_device):
        raise NoFix(
            f"no device variable `{name}` is declared ahead of this call; declare it, and pass it without quotes"
        )
    is_hidden = any(each.name == name for each in call.site.frame.body.variables)
    assert call.symbol is not None
    patch.title = "Pass the variable, not its name"
    patch.replace(call.symbol.expression.at, "::" * is_hidden + name)


def _is_symbol(variable: nodes.Variable) -> bool:
    """A reference to an array serves the symbol calls as the array does."""
    return bool(variable.spaces) or (variable.type.form is Form.REFERENCE and variable.type.plain.form is Form.ARRAY)


def _located(address: Expr, spot: Spot) -> tuple[nodes.Name, str] | None:
    """The variable and the offset in bytes of `&v`, `v + i`, `&v[i][j]` or `v.field`."""
    offsets: list[str] = []
    scope = spot.body.scope
    current = nodes.uncast(address)
    current = current.operand if isinstance(current, nodes.Address) else current
    while not isinstance(current, nodes.Name):
        if isinstance(current, nodes.Member) and current.object.type.record is not None:
            holder = spell_type(current.object.type.with_const(False), scope)
            offsets.append(f"offsetof({holder}, {current.name})")
            current = current.object
            continue
        if isinstance(current, nodes.Index):
            base, index = current.base, current.index
        elif isinstance(current, nodes.Binary) and current.operator == "+":
            base, index = current.left, current.right
        else:
            return None
        if base.type.form is not Form.ARRAY:
            return None
        if index is not None and index.at.text != "0":
            element = base.type.pointee.with_const(False)
            measured = (
                expressions.element(source(base.at), "0") if element.form is Form.ARRAY else spell_type(element, scope)
            )
            offsets.append(expressions.product(source(index.at), f"sizeof({measured})"))
        current = base
    return (current, " + ".join(reversed(offsets))) if _is_symbol(current.variable) else None


def name_variable(call: Copy | SymbolQuery, operand: Operand, first: Expr, patch: Patch) -> None:
    given, expression, spot = operand.expression, call.expression, spot_of(call.site)
    assert isinstance(expression, nodes.ExternalCall)
    patch.title = "Pass the variable itself"
    located = _located(given, spot)
    if located is None:
        root = nodes.variable_of(nodes.root_of(first))
        if root is None or not root.spaces or not operand.targets[0].at_start:
            raise NoFix("pass the variable itself, and the position within it as the offset")
        patch.title = "Pick the overload that takes the variable's address"
        patch.replace(given.at, f"(const void*){expressions.tight(source(nodes.uncast(given).at))}")
        return
    name, offset = located
    patch.replace(given.at, source(name.at))
    if not offset:
        return
    if not isinstance(call, Copy):
        raise NoFix("ask for the whole variable's address, and take the part's from that")
    _need_offsetof(patch, spot, offset)
    if len(expression.arguments) == 3:
        patch.suffix(expression.arguments[2].at, f", {offset}")
    else:
        old = source(expression.arguments[3].at)
        patch.replace(expression.arguments[3].at, offset if old == "0" else expressions.binary(offset, "+", old))


def _need_offsetof(patch: Patch, spot: Spot, offset: str) -> None:
    if "offsetof" in offset:
        patch.need_include(spot.written.path, "<stddef.h>", "<cstddef>")


def copy_plainly(copy: Copy, patch: Patch) -> None:
    call = copy.expression
    assert isinstance(call, nodes.ExternalCall)
    if len(call.arguments) > 3 and call.arguments[3].at.text != "0":
        raise NoFix("use `cudaMemcpy`, with the offset added to the pointer")
    patch.title = "Copy with `cudaMemcpy`"
    patch.replace(call.name_at, "cudaMemcpyAsync" if "Async" in call.name else "cudaMemcpy")
    kind = "cudaMemcpyHostToDevice" if copy.to_device else "cudaMemcpyDeviceToHost"
    if len(call.arguments) == 3:
        patch.suffix(call.arguments[2].at, f", {kind}")
    elif copy.kind is None:
        patch.replace(call.arguments[3].at, kind)
    else:
        _remove_argument(patch, call, 3)


def _remove_argument(patch: Patch, call: nodes.ExternalCall, position: int) -> None:
    before, own = exact(call.arguments[position - 1].at), exact(call.arguments[position].at)
    patch.replace(Range(own.path, before.end, own.end), "")


def _as_symbol_copy(run: Run, mention: Mention, patch: Patch) -> bool:
    """Turn the `cudaMemcpy` that is given the variable into its symbol form."""
    copy = next((each for each in run.of(Copy) if each.expression.at.holds(mention.name.at)), None)
    if copy is None or copy.api not in ("cudaMemcpy", "cudaMemcpyAsync") or copy.kind is None:
        return False
    call, spot = copy.expression, spot_in(mention.frame, mention.statement)
    assert isinstance(call, nodes.ExternalCall)
    is_upload = copy.destination.expression.at.holds(mention.name.at)
    own, other = (copy.destination, copy.source) if is_upload else (copy.source, copy.destination)
    located = _located(own.expression, spot)
    other_is_symbol = other.region is not None and other.region.variable is not None and other.region.variable.spaces
    if located is None or other_is_symbol or call.name_at.written is None:
        return False
    name, offset = located
    said = copy.from_device if is_upload else copy.to_device
    on_device = sides.likely_on_device(run, copy, other)
    is_crossed = on_device is False and said is True and copy.to_device != copy.from_device
    if is_crossed:
        # With a real pointer in place, `copy-arguments` decides which way the data goes.
        return False
    on_device = said if on_device is None else on_device
    plain = "cudaMemcpyHostToDevice" if is_upload else "cudaMemcpyDeviceToHost"
    kind = source(copy.kind.at) if on_device is None else "cudaMemcpyDeviceToDevice" if on_device else plain
    patch.title = "Copy with the symbol call"
    patch.replace(call.name_at, f"cudaMemcpy{'To' if is_upload else 'From'}Symbol{copy.api.removeprefix('cudaMemcpy')}")
    patch.replace(own.expression.at, source(name.at))
    _need_offsetof(patch, spot, offset)
    if kind != plain or "Async" in copy.api:
        patch.replace(copy.kind.at, f"{offset or 0}, {kind}")
    elif offset:
        patch.replace(copy.kind.at, offset)
    else:
        _remove_argument(patch, call, 3)
    return True


def spot_ahead_of(mentions: list[Mention]) -> Spot:
    """Where a declaration reaches all the mentions: ahead of the first, outside any loop that holds it."""
    frame = mentions[0].frame
    if "device" in frame.function.spaces:
        raise NoFix("the function is compiled for the device too; give the host its own copy of the data")

    def common(first: Statement, second: Statement) -> Statement:
        pair = siblings(first, second)
        return first if pair is None else pair[0]

    statement = reduce(common, (spot_in(frame, each.statement).statement for each in mentions))
    outer = [each for each in nodes.ancestors(statement) if isinstance(each, (nodes.Loop, nodes.Switch))]
    return spot_in(frame, outer[-1] if outer else statement)


def _inside_helper(run: Run, mention: Mention) -> Mention:
    """A reference to an array cannot be given a pointer, so the helper's one use of it is what has to change."""
    for frame in run.frames:
        pairs = zip(frame.body.parameters, frame.arguments, strict=False)
        parameter = next((each for each, given in pairs if given is mention.name), None)
        if (
            parameter is None
            or parameter.type.form is not Form.REFERENCE
            or parameter.type.plain.form is not Form.ARRAY
        ):
            continue
        uses = [
            each
            for each in parameter.uses
            if not re.search(r"sizeof\s*\(?\s*$", each.at.view.text[: each.at.start][-12:])
        ]
        position, declaration = frame.body.parameters.index(parameter), frame.function.declaration
        given = (each.arguments[position] for each in run.frames if each.function.declaration is declaration)
        statement = statement_holding(frame.body.block, uses[0].at) if len(uses) == 1 else None
        if statement is None or not all(getattr(nodes.variable_of(each), "spaces", None) for each in given):
            raise NoFix("the array is passed by reference; let that function copy with `cudaMemcpyToSymbol`")
        return replace(mention, frame=frame, statement=statement, name=uses[0])
    return mention


def take_device_address(run: Run, taken: list[Mention], patch: Patch) -> None:
    rest = [each for each in taken if not _as_symbol_copy(run, _inside_helper(run, each), patch)]
    if not rest:
        return
    patch.title = "Ask the runtime for the variable's address"
    first, spot = rest[0], spot_ahead_of(rest)
    symbol, type_ = source(first.name.at), first.name.type
    is_array = type_.form is Form.ARRAY
    if len(rest) == 1 and _fills_own_pointer(patch, first, symbol):
        return
    pointer = naming.device_name(patch, spot, symbol, kind="address")
    speller = Speller(run, first.frame, spot.statement, State())
    declared = declaration(speller, type_.pointee if is_array else type_, f"*{pointer}")
    patch.before(spot, f"{declared};\n{_query(patch, spot, pointer, symbol)}", declares=True)
    for each in rest:
        _redirect(patch, each, pointer, is_array)
        if isinstance(getattr(each.statement, "expression", None), nodes.Launch):
            check_launch(patch, spot_in(each.frame, each.statement))


def _query(patch: Patch, spot: Spot, pointer: str, symbol: str) -> str:
    return checked(patch, spot, f"cudaGetSymbolAddress((void**)&{pointer}, {symbol})")


def _fills_own_pointer(patch: Patch, mention: Mention, symbol: str) -> bool:
    """`T* p = symbol;` needs no second pointer."""
    statement = mention.statement
    if not isinstance(statement, nodes.Declare) or len(statement.variables) > 1 or mention.part is not mention.name:
        return False
    [variable], spot = statement.variables, spot_in(mention.frame, statement)
    is_plain = variable.type.form is Form.POINTER and not variable.type.const and "auto" not in statement.at.text
    if not is_plain or variable.initializer is not mention.address or spot.statement is not statement:
        return False
    equals = statement.at.view.text.rfind("=", variable.at.end, mention.name.at.start)
    if equals < 0 or variable.storage is not nodes.Storage.LOCAL or mention.address is None:
        return False
    start = len(statement.at.view.text[:equals].rstrip())
    patch.replace(Span(statement.at.view, start, mention.address.at.end), "")
    patch.after(spot, _query(patch, spot, variable.name, symbol))
    return True


def _redirect(patch: Patch, mention: Mention, pointer: str, is_array: bool) -> None:
    name = mention.name
    if mention.part is name and isinstance(mention.parent, nodes.Address):
        patch.replace(mention.parent.at, pointer)
    elif is_array:
        patch.replace(name.at, pointer)
    else:
        member = next(
            each for each in nodes.walk(mention.part) if isinstance(each, nodes.Member) and each.object is name
        )
        patch.replace(member.at, f"{pointer}->{member.name}")
