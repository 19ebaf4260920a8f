"""Two members share memory, because one was assigned from the other, and a teardown releases both."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.records import Field
from fixer.memory import lifetimes, mentions
from fixer.memory.events import Frame, Release, Run
from fixer.memory.values import Pointer, Region
from fixer.repair import releases
from fixer.repair.patch import Patch
from fixer.repair.spelling import Speller
from fixer.repair.spots import Spot
from fixer.symbolic.numbers import ZERO


def spare_borrower(run: Run, region: Region, first: Release, second: Release, frame: Frame, patch: Patch) -> bool:
    early, late = (releases.release_spot(each, frame) for each in (first, second))
    if early is None or late is None or first.site.facts != second.site.facts:
        return False
    sides = ((first, early, late, releases.is_made_again), (second, late, early, releases.is_repeated))
    for release, own, other, is_spare in sides:
        for borrower in _members(own) - _members(other):
            sources = _sources(patch, borrower, own)
            lenders = [each for each in sources if each in _members(other) - _members(own)]
            if not lenders:
                continue
            if len(lenders) < len(sources):
                return _let_go_if_shared(run, region, first, early, borrower, frame, patch)
            if spot := releases.removable(run, release, frame, is_spare):
                patch.title = f"Leave the release to the owner, as `{borrower.name}` only borrows the memory"
                releases.remove(patch, spot)
                return True
    return False


def _members(spot: Spot) -> set[Field]:
    return {each.field for each in nodes.walk(spot.statement) if isinstance(each, nodes.Member) and each.field}


def _sources(patch: Patch, field: Field, teardown: Spot) -> list[Field | None]:
    """For each place that may fill the member, reached or not: the member that it copies, if it does that."""
    found: list[Field | None] = []
    for _, body in mentions.bodies_naming(patch.model, field.name):
        values = [value for each, value in body.initializers if each is field and getattr(value, "arguments", True)]
        for node in nodes.walk(body.block):
            if isinstance(node, nodes.Assign) and lifetimes.named_field(node.target) is field:
                values.append(node.value)
            elif isinstance(node, nodes.Expr) and not teardown.statement.at.holds(node.at) and _may_fill(node, field):
                found.append(None)
        values = [arm for each in values for arm in _arms(each)]
        found += [lifetimes.named_field(nodes.uncopied(each)) for each in values if each.constant != ZERO]
    return found


def _arms(value: nodes.Expr) -> list[nodes.Expr]:
    return [*_arms(value.then), *_arms(value.otherwise)] if isinstance(value, nodes.Conditional) else [value]


def _may_fill(node: nodes.Expr, field: Field) -> bool:
    """Whether it hands on the member's address or a reference to it, or assigns a pointer inside it."""
    given: list[nodes.Expr] = []
    if isinstance(node, nodes.Address):
        given = [node.operand]
    elif isinstance(node, nodes.Assign) and node.target.type.is_address:
        given = [node.target]
    elif isinstance(node, nodes.Call):
        pairs = zip(node.arguments, node.function.parameter_types, strict=False)
        given = [each for each, type_ in pairs if type_.plain is not type_ and not type_.plain.const]
        given += [node.receiver] if node.receiver and not node.function.declaration.is_const else []
    return any(isinstance(each, nodes.Member) and each.field is field for one in given for each in nodes.walk(one))


def _let_go_if_shared(
    run: Run, region: Region, first: Release, early: Spot, borrower: Field, frame: Frame, patch: Patch
) -> bool:
    """Other code gives the member memory of its own, so its release has to stay."""
    named = Speller(run, frame, early.statement, first.state).pointers_to(Pointer(region, (ZERO,)))
    holders = {each.place: each for each in reversed(list(named)) if each.place and each.place.path}
    own = [each for place, each in holders.items() if borrower.name in place.path and not each.type.const]
    others = [each for place, each in holders.items() if borrower.name not in place.path]
    if len(own) != 1 or len(others) != 1 or frame.function.declaration.is_const:
        return False
    if any(each.type.pointee.const or each.type.plain.const for each in frame.body.parameters):
        return False
    name, null = own[0].text, patch.style(early.written.path).null
    patch.title = f"Let go of `{name}` where it only borrows the memory"
    patch.before(early, f"if ({name} == {others[0].text}) {name} = {null};")
    return True
