"""Picks the repair of a copied owner: a reference where no copy is wanted, else the class's special members."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.functions import Body, Function
from fixer.ir.nodes import Variable
from fixer.ir.overloads import is_lvalue
from fixer.ir.records import Record
from fixer.ir.types import Form
from fixer.memory import mentions
from fixer.memory.events import ObjectCopy, Run
from fixer.repair import references
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spots import spot_in
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.source.file import Range

from .inventory import Inventory
from .special_members import SpecialMembers


def plan(run: Run, copy: ObjectCopy, owners: list[Record], patch: Patch) -> None:
    if copy.purpose == "argument" and copy.parameter is not None and _by_reference(*copy.parameter, patch):
        return
    if copy.purpose == "capture" and _capture_by_reference(copy, patch):
        return
    loop = copy.site.statement
    is_item = isinstance(loop, nodes.Loop) and copy.expression is loop.sequence
    if is_item and isinstance(loop, nodes.Loop) and loop.item is not None and not _changes(loop.body, loop.item):
        patch.title = f"Make `{loop.item.name}` a reference"
        references.add_mark(patch, loop.item.at, "&")
        return
    for owner in owners:
        uses = Inventory(run, owner)
        uses.copies |= copy.purpose in ("launch", "argument", "capture") and copy.transfer is nodes.Transfer.COPY
        uses.moves |= copy.transfer is nodes.Transfer.MOVE or copy.purpose == "growth"
        patch.title = (
            f"Keep copies of `{owner.name}` from owning its memory" if uses.copies else f"Let `{owner.name}` move"
        )
        patch.doubt = uses.doubt or patch.doubt
        SpecialMembers(patch, owner, uses).add()
        for given in uses.last_uses.values():
            patch.prefix(given.at, "std::move(")
            patch.suffix(given.at, ")")
            patch.need_include(exact(given.at).path, "<utility>")
        for vector in uses.filled:
            _fill_one_by_one(run, vector, patch)


def _fill_one_by_one(run: Run, vector: nodes.Construct, patch: Patch) -> None:
    """Each element of `vector<T> v(n, T(size))` needs an allocation of its own."""
    items = vector.arguments if vector.braced else vector.arguments[1:]
    are_fresh = all(
        isinstance(each, (nodes.Construct, nodes.Call)) and not getattr(each, "transfer", None) for each in items
    )
    for frame in run.frames if are_fresh else ():
        for statement in nodes.walk(frame.body.block):
            if isinstance(statement, nodes.Declare) and [each.initializer for each in statement.variables] == [vector]:
                variable, spot = statement.variables[0], spot_in(frame, statement)
                adds = "\n".join(f"{variable.name}.push_back({source(each.at)});" for each in items)
                if not vector.braced:
                    index, count = patch.fresh(frame.body, "i", "k"), vector.arguments[0]
                    bound = expressions.binary(index, "<", source(count.at))
                    type_name = spell_type(count.type.with_const(False), frame.body.scope)
                    adds = f"for ({type_name} {index} = 0; {bound}; ++{index}) {adds}"
                name = exact(variable.at)
                patch.replace(Range(name.path, name.end, spot.written.end), ";")
                patch.after(spot, adds)
                return
    raise NoFix("the vector's elements would share allocations; add each of them with `emplace_back`")


def _by_reference(function: Function, position: int, patch: Patch) -> bool:
    body = function.body(device=False)
    if body is None or function.is_lambda or function.name.startswith("operator=") or function.declaration.is_virtual:
        return False
    parameter = body.parameters[position]
    calls = [call for _, call in mentions.calls_of(patch.model, function)]
    if any(isinstance(each, nodes.FunctionName) for each in calls) or _changes(body.block, parameter):
        return False
    if any(_moves(each, parameter) for _, value in body.initializers for each in nodes.walk(value)):
        return False
    given = [
        nodes.uncopied(each.arguments[position]) for each in calls if isinstance(each, (nodes.Call, nodes.Construct))
    ]
    is_const = parameter.type.const or _only_reads(body, parameter)
    if not is_const and not all(is_lvalue(each) and not _is_const(each) for each in given):
        return False
    is_stored = any(
        isinstance(value, nodes.Construct) and value.transfer and nodes.variable_of(value.arguments[0]) is parameter
        for _, value in body.initializers
    )
    if is_stored and not all(map(is_lvalue, given)):
        return False
    patch.title = f"Pass `{parameter.name}` by reference"
    references.mark_parameter(patch, function, position, "&", const=is_const)
    return True


def _capture_by_reference(copy: ObjectCopy, patch: Patch) -> bool:
    """For an object that stays as it is, and that is the caller's or outlives the closure."""
    statement, variable = copy.site.statement, nodes.variable_of(nodes.uncopied(copy.expression))
    closures = (each for each in nodes.walk(statement) if isinstance(each, nodes.Lambda)) if statement else ()
    closure = next((each for each in closures if (variable, copy.expression) in each.copies), None)
    if closure is None or variable is None or "device" in closure.function.spaces:
        return False
    block = copy.site.frame.body.block
    is_kept = not isinstance(statement, (nodes.Declare, nodes.Evaluate)) or any(
        isinstance(each, nodes.Assign) or getattr(each, "name", "").startswith(("push", "emplace", "insert", "thread"))
        for each in nodes.walk(statement)
        if each.at.holds(closure.at)
    )
    if (is_kept and variable.type.form is not Form.REFERENCE) or variable.writes or _changes(block, variable):
        return False
    if re.search(r"\bmutable\b", closure.at.text.partition("{")[0]):
        return False
    patch.title = f"Capture `{variable.name}` by reference"
    written = nodes.uncopied(copy.expression).at
    if written.text != "=":
        if re.match(r"\[\s*&\s*,", closure.at.text):
            return False
        patch.prefix(written, "&")
    elif len(closure.copies) == 1 and "this" not in closure.at.text and copy.site.frame.function.record is None:
        patch.replace(written, f"&{variable.name}" if closure.uses == [variable] else f"=, &{variable.name}")
    else:
        patch.suffix(written, f", &{variable.name}")
    return True


def _is_const(expression: nodes.Expr) -> bool:
    root = nodes.root_of(expression)
    return expression.type.const or root.type.const or root.type.pointee.const


def _moves(node: nodes.Node, variable: Variable) -> bool:
    return isinstance(node, nodes.Cast) and node.type_at is None and nodes.variable_of(node) is variable


def _is_part(expression: nodes.Expr, variable: Variable | None) -> bool:
    """Whether it lies inside the variable's own bytes, or with no variable inside `*this`."""
    while isinstance(expression, nodes.Member):
        expression = expression.object
    if variable is None:
        return isinstance(expression, nodes.Index) and isinstance(expression.base, nodes.This)
    return isinstance(expression, nodes.Name) and expression.variable is variable


def _changes(code: nodes.Node, variable: Variable | None, depth: int = 0) -> bool:
    """Whether the code may change the object itself, which through a reference the caller would see."""
    for node in nodes.walk(code):
        if isinstance(node, nodes.Assign) and _is_part(node.target, variable):
            return True
        if (
            isinstance(node, nodes.Address)
            and isinstance(node.operand, nodes.Member)
            and _is_part(node.operand, variable)
        ):
            return True
        if variable is not None and _moves(node, variable):
            return True
        if isinstance(node, nodes.Call) and node.receiver is not None and _is_part(node.receiver, variable):
            body = None if node.function.declaration.is_const else node.function.body(device=False)
            if body is not None and (depth > 3 or _changes(body.block, None, depth + 1)):
                return True
    return False


def _only_reads(body: Body, parameter: Variable) -> bool:
    """Whether every use also compiles for a const object."""
    allowed: set[nodes.Node] = set()
    for node in mentions.code_of(body):
        if isinstance(node, nodes.Member) and (node.type.is_arithmetic or node.type.form is Form.POINTER):
            allowed.add(nodes.root_of(node) if _is_part(node, parameter) else node)
        elif isinstance(node, nodes.Call) and node.receiver is not None and node.function.declaration.is_const:
            allowed.add(nodes.root_of(node.receiver))
        elif isinstance(node, nodes.Construct) and node.transfer is nodes.Transfer.COPY:
            allowed.add(node.arguments[0])
    return not parameter.writes and allowed.issuperset(parameter.uses)
