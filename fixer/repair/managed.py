"""Moves a member's buffer to managed memory, for an object that already lives there."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.records import Field
from fixer.memory.events import Allocate, Release, Run
from fixer.memory.lifetimes import released_operand
from fixer.memory.reach import Root, type_at
from fixer.memory.values import Region, Space
from fixer.repair.checks import check_launch
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.plans import Plan, works
from fixer.repair.spots import Spot, spot_at, spot_of
from fixer.repair.transfers import Transfers
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions


def move_to_managed(run: Run, root: Root) -> Plan | None:
    holder = root.tree.path_to_host()[-2:-1]
    if not holder or not holder[0].links or any(region.space is not Space.MANAGED for region in holder[0].regions):
        return None
    regions = [region for node in holder[0].walk() if node.is_on_host for region in node.regions]
    made = {region.allocation.expression for region in regions if region.allocation}
    # Whatever else the same statements allocate moves too, so it must be released the new way as well.
    moved = [each.region for each in run.of(Allocate) if each.expression in made]

    def plan(patch: Patch) -> None:
        patch.title = "Keep the member in managed memory, like its object"
        for region in {region.allocation and region.allocation.expression: region for region in regions}.values():
            _allocate(patch, region)
        freeing = {each.expression for region in moved for each in region.history if isinstance(each, Release)}
        releases = [each for each in run.of(Release) if each.expression in freeing]
        if any(target.region not in moved for each in releases for target in each.operand.targets):
            raise NoFix("the statement that frees it also frees other host memory")
        frees = {each.expression: (spot_of(each.site), each.operand.expression) for each in releases}
        for node in holder[0].walk():
            for child in node.children:
                if child.is_on_host and child.key and isinstance(name := child.key[-1], str):
                    record = type_at(node.type, child.key[:-1]).record
                    frees |= _own_releases(record.fields[name], made) if record else {}
        for expression, (spot, pointer) in frees.items():
            if not isinstance(spot.statement, nodes.Evaluate) or spot.statement.expression is not expression:
                raise NoFix("the release is part of a larger statement")
            patch.replace_statement(spot, Transfers(patch, spot).free(source(pointer.at)))
        check_launch(patch, spot_of(root.use.site))

    return plan if works(run, plan) else None


def _own_releases(field: Field, moved: set[nodes.Expr]) -> dict[nodes.Expr, tuple[Spot, nodes.Expr]]:
    """Where the member's class frees it, whether or not the run came there."""
    found: dict[nodes.Expr, tuple[Spot, nodes.Expr]] = {}
    for method in field.owner.all_methods:
        if (body := method.body(device=False)) is None:
            continue
        sources = [value for each, value in body.initializers if each is field]
        for statement in nodes.walk(body.block):
            action = statement.expression if isinstance(statement, nodes.Evaluate) else None
            if isinstance(action, nodes.Assign) and _is_member(action.target, field):
                sources.append(action.value)
            pointer = action and released_operand(action)
            if isinstance(statement, nodes.Evaluate) and pointer and _is_member(pointer, field):
                found[statement.expression] = spot_at(method, body, statement), pointer
        if any(
            isinstance(each, (nodes.New, nodes.ExternalCall)) and each not in moved
            for each in map(nodes.uncast, sources)
        ):
            raise NoFix("the class also allocates the member elsewhere")
    return found


def _is_member(expression: nodes.Expr, field: Field) -> bool:
    member = nodes.uncast(expression)
    return isinstance(member, nodes.Member) and member.field is field


def _allocate(patch: Patch, region: Region) -> None:
    allocation, record = region.allocation, region.type.record
    if allocation is None or region.container or (record and (record.declared(record.name) or record.destructor)):
        raise NoFix("it is no plain heap buffer")
    spot, made = spot_of(allocation.site), allocation.expression
    statement, lines = spot.statement, []
    assignment = statement.expression if isinstance(statement, nodes.Evaluate) else None
    if isinstance(assignment, nodes.Assign) and nodes.uncast(assignment.value) is made:
        pointer = source(assignment.target.at)
    elif (
        isinstance(statement, nodes.Declare)
        and len(statement.variables) == 1
        and nodes.uncast(statement.variables[0].initializer or made) is made
    ):
        pointer = statement.variables[0].name
        lines.append(f"{spell_type(statement.variables[0].type.with_const(False), spot.body.scope)} {pointer};")
    else:
        pointer = _initialised_member(allocation)
    zeroes = allocation.api == "calloc"
    if isinstance(made, nodes.New):
        initial = made.initializer
        if initial is not None and not (isinstance(initial, nodes.Construct) and not initial.arguments):
            raise NoFix("the elements have initial values")
        zeroes = isinstance(initial, nodes.Construct) and initial.zeroes
        size = expressions.product(
            source(made.count.at) if made.count else "1", f"sizeof({spell_type(made.type.pointee, spot.body.scope)})"
        )
    elif isinstance(made, nodes.ExternalCall) and allocation.api in ("malloc", "calloc"):
        size = expressions.product(*(source(each.at) for each in made.arguments))
    else:
        raise NoFix("it is no plain heap buffer")
    transfers = Transfers(patch, spot)
    lines.append(transfers.allocate(pointer, size, "cudaMallocManaged"))
    if zeroes:
        patch.need_include(spot.written.path, "<cstring>", "<string.h>")
        lines.append(f"memset({pointer}, 0, {size});")
    if statement is spot.body.block:
        patch.replace(made.at, transfers.style.null)
        patch.at_start_of(spot.body, "\n".join(lines))
    else:
        patch.replace_statement(spot, "\n".join(lines))


def _initialised_member(allocation: Allocate) -> str:
    for field, initial in allocation.site.frame.body.initializers:
        if field is not None and nodes.uncast(initial) is allocation.expression and not field.type.const:
            return field.name
    raise NoFix("the allocation is part of a larger statement")
