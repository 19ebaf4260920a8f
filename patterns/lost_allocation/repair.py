"""Lets an allocation reach the pointer that it was meant for."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.nodes import Variable
from fixer.ir.overloads import is_lvalue
from fixer.ir.types import Form
from fixer.memory import mentions
from fixer.memory.events import Allocate, Frame
from fixer.repair import references, releases
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spots import spot_in
from fixer.rewrite import expressions
from fixer.rules.wording import quoted
from fixer.source.file import Range


def drop_ampersand(made: Allocate, patch: Patch) -> None:
    assert made.destination is not None
    address = nodes.uncast(made.destination.expression)
    assert isinstance(address, nodes.Address)
    patch.title = "Allocate into the caller's pointer"
    patch.replace(address.at, source(address.operand.at))
    given = nodes.variable_of(address.operand)
    body = made.site.frame.body
    calls = (
        each for each in nodes.walk(body.block) if isinstance(each, nodes.ExternalCall) and each is not made.expression
    )
    for call in calls:
        for argument in map(nodes.uncast, call.arguments if call.name.startswith("cudaMem") else ()):
            if isinstance(argument, nodes.Name) and argument.variable is given:
                patch.prefix(argument.at, "*")


def unshadow(frame: Frame, variable: Variable, patch: Patch) -> None:
    declaration = next(
        each for each in nodes.walk(frame.body.block) if isinstance(each, nodes.Declare) and variable in each.variables
    )
    spot = spot_in(frame, declaration)
    patch.title = f"Use the outer `{variable.name}`"
    if len(declaration.variables) > 1:
        hidden = [each for each in declaration.variables if frame.body.scope.resolve(each.name) is not None]
        if len(hidden) < len(declaration.variables) or any(each.initializer for each in hidden):
            raise NoFix("the declaration declares other variables too; remove this one from it")
        releases.remove(patch, spot)
    elif variable.initializer is None or variable.initializer.constant is not None:
        releases.remove(patch, spot)
    else:
        whole, name = exact(declaration.at), exact(variable.at)
        patch.replace(Range(whole.path, whole.start, name.start), "")


def bind_item(loop: nodes.Loop, patch: Patch) -> None:
    variable, sequence = loop.item, loop.sequence
    assert variable is not None
    if isinstance(sequence, nodes.Construct) and sequence.at.text.startswith("{"):
        _list_addresses(variable, sequence, loop, patch)
    elif sequence is not None and is_lvalue(sequence) and not sequence.type.const:
        patch.title = f"Make `{variable.name or variable.at.text}` a reference to the element"
        references.add_mark(patch, variable.at, "&")
    else:
        raise NoFix("the loop cannot change what it runs over")


def _list_addresses(variable: Variable, listed: nodes.Construct, loop: nodes.Loop, patch: Patch) -> None:
    """A braced list holds copies, which a reference would not help."""
    items = [nodes.uncopied(each) for each in listed.arguments]
    if not all(is_lvalue(each) and not each.type.const for each in items):
        raise NoFix("the list holds something that cannot receive a pointer")
    patch.title = "Loop over the addresses"
    if "auto" not in variable.declaration.text or "*" in variable.declaration.text:
        references.add_mark(patch, variable.at, "*")
    _pass_address(loop.body, variable, items, patch)


def bind_parameter(variable: Variable, patch: Patch) -> None:
    patch.title = f"Make `{variable.name}` a reference to the element"
    references.add_mark(patch, variable.at, "&")


def bind_local(variable: Variable, original: nodes.Expr, patch: Patch) -> None:
    patch.title = f"Make `{variable.name or variable.at.text}` a reference to {quoted(original)}"
    references.add_mark(patch, variable.at, "&")


def pass_by_reference(steps: list[tuple[Frame, Variable]], patch: Patch) -> None:
    """`steps` are the by-value parameters that the pointer travels through, innermost first."""
    patch.title = f"Pass `{steps[0][1].name}` so that the caller gets the allocation"
    for frame, parameter in steps:
        function, position = frame.function, frame.body.parameters.index(parameter)
        calls = list(mentions.calls_of(patch.model, function))
        if any(not isinstance(call, (nodes.Call, nodes.Construct)) for _, call in calls):
            raise NoFix("not every use of the function is a plain call; pass the pointer by reference")
        given = [
            (body, call.arguments[position]) for body, call in calls if isinstance(call, (nodes.Call, nodes.Construct))
        ]
        given = [(body, nodes.uncopied(each)) for body, each in given]
        if not all(is_lvalue(nodes.uncast(each)) and not nodes.uncast(each).type.const for _, each in given):
            raise NoFix("a caller passes something that cannot receive a pointer; return the pointer instead")
        if any(isinstance(each, nodes.Assign) and each.operator for each in parameter.writes):
            raise NoFix("the function moves the pointer along; return the allocation instead")
        others = mentions.unread_users(patch.model, function.declaration)
        is_c = any(body.scope.view.file.suffix == ".c" for body in (frame.body, *(body for body, _ in given)))
        fits = all(is_lvalue(each) and each.type.key == parameter.type.key for _, each in given)
        if fits and not is_c:
            references.mark_parameter(patch, function, position, "&")
            patch.doubt = f"{others[0]} also uses the function" if others else patch.doubt
        elif others or len(steps) > 1:
            raise NoFix("several functions or programs have to change; pass the pointer's address")
        else:
            references.mark_parameter(patch, function, position, "*")
            _pass_address(frame.body.block, parameter, [each for _, each in given], patch)


def _pass_address(code: nodes.Node, parameter: Variable, arguments: list[nodes.Expr], patch: Patch) -> None:
    name = parameter.name
    done: set[nodes.Node] = set()
    for node in nodes.walk(code):
        inner = (
            node.operand if isinstance(node, nodes.Address) else node.object if isinstance(node, nodes.Member) else None
        )
        if isinstance(node, nodes.Member) and isinstance(inner, nodes.Index) and inner.index is None:
            inner = inner.base
        elif isinstance(node, nodes.Index) and node.index is not None:
            inner = node.base
        if isinstance(inner, nodes.Name) and inner.variable is parameter:
            done.add(inner)
            if isinstance(node, nodes.Address):
                patch.replace(node.at, name)
            elif isinstance(node, nodes.Member) and parameter.type.form is Form.RECORD:
                patch.replace(node.at, f"{name}->{node.name}")
            else:
                patch.replace(inner.at, f"(*{name})")
    for use in parameter.uses:
        if use not in done:
            patch.replace(use.at, f"*{name}")
    for argument in arguments:
        bare = nodes.uncast(argument)
        cast = "" if bare.type.key == parameter.type.key else f"({parameter.type.key}*)"
        text = cast + expressions.address_of(source(bare.at))
        patch.replace(argument.at, patch.style(exact(argument.at).path).inline(text))
