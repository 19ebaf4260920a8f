"""Lets an object whose destructor releases the memory live longer."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Statement, Variable
from fixer.memory import lifetimes, mentions
from fixer.memory.events import Event, Frame, Release
from fixer.memory.origins import statement_holding
from fixer.repair import naming, releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import spot_in

_DIES_FIRST = "the object that owns the memory dies first; let it live until the last use"
_KEEPING = re.compile(r"\s*\.\s*(?:push_back|emplace_back|back|reserve|clear)\b")


def prolong(release: Release, uses: list[Event], frame: Frame, patch: Patch) -> None:
    if _hand_to_keeper(release, frame, patch):
        return
    inner = next((each for each, _ in release.site.chain() if each.caller is frame), None)
    if inner is not None and not inner.function.is_destructor:
        raise NoFix(_DIES_FIRST)
    made = release.expression if inner is None else inner.call
    variable = next((each for each in frame.body.variables if made is not None and each.initializer is made), None)
    later = list(filter(None, (each.site.statement_in(frame) for each in uses)))
    if inner is None and getattr(made, "name", "") == "reset":
        _reset_later(release, later, frame, patch)
    elif variable is not None:
        _declare_earlier(variable, later, frame, patch)
    elif made is not None:
        _name_temporary(release, made, later, frame, patch)
    else:
        raise NoFix(_DIES_FIRST)


def _hand_to_keeper(release: Release, user: Frame, patch: Patch) -> bool:
    """A method leaves the address in its object, which has one list of such owners. The local owner joins them."""
    frame, owner = release.site.frame, lifetimes.expired_local(release)
    record, region = frame.function.record, release.operand.region
    if (
        owner is None
        or not owner.uses
        or record is None
        or region is None
        or frame is user
        or frame.function.declaration.is_const
    ):
        return False
    lists = [each for each in record.own_fields if each.type.family == "vector" and each.type.target is not None]
    keepers = [each for each in lists if each.type.target and each.type.target.key == owner.type.key]
    declaration = statement_holding(frame.body.block, owner.at)
    block = declaration.parent if declaration else None
    if len(keepers) != 1 or owner.type.const or not isinstance(block, nodes.Block) or frame.function.is_static:
        return False
    if any(each.name == keepers[0].name for each in frame.body.variables):
        return False
    last = next(each for each in reversed(block.statements) if any(each.at.holds(use.at) for use in owner.uses))
    between = (each for each in nodes.walk(block) if owner.at.start < each.at.start < last.at.end)
    if any(isinstance(each, (nodes.Return, nodes.Jump)) and not each.at.uses for each in between):
        return False
    # A list that is indexed or walked gives its positions a meaning, which one more element would change.
    code = [node for _, body in mentions.bodies_naming(patch.model, keepers[0].name) for node in mentions.code_of(body)]
    named = (each.at for each in code if isinstance(each, nodes.Member) and each.field is keepers[0])
    if not all(_KEEPING.match(each.view.text, each.end) for each in named):
        patch.doubt = f"other code reads `{keepers[0].name}`, and would see one more element"
    spot = spot_in(frame, last)
    patch.title = f"Keep `{owner.name}` in `{keepers[0].name}`"
    patch.after(spot, f"{keepers[0].name}.push_back(std::move({owner.name}));")
    patch.need_include(spot.written.path, "<utility>", "<memory>")
    return True


def _reset_later(release: Release, uses: list[Statement], frame: Frame, patch: Patch) -> None:
    """For `owner.reset();`, where nothing looks at the owner again."""
    call, statement = release.expression, release.site.statement
    owner = nodes.variable_of(call.receiver) if isinstance(call, nodes.ExternalCall) and call.receiver else None
    block = statement.parent
    if owner is None or getattr(call, "arguments", True) or getattr(statement, "expression", None) is not call:
        raise NoFix(_DIES_FIRST)
    is_last = owner.storage is nodes.Storage.LOCAL and all(each.at.start < call.at.end for each in owner.uses)
    if not is_last or release.site.loops or not isinstance(block, nodes.Block) or not _outlasts(statement, uses):
        raise NoFix(_DIES_FIRST)
    last = next(each for each in reversed(block.statements) if any(each.at.holds(use.at) for use in uses))
    spot = spot_in(frame, statement)
    patch.title = f"Reset `{owner.name}` behind the last use"
    if not isinstance(last, nodes.Return):
        patch.after(spot.moved_to(last), releases.text_of(patch, spot))
    releases.remove(patch, spot)


def _outlasts(statement: Statement, uses: list[Statement]) -> bool:
    """Whether a variable that is declared beside the statement lives through the uses."""
    block = statement.parent
    return isinstance(block, nodes.Block) and all(block.at.holds(each.at) for each in uses)


def _declare_earlier(variable: Variable, uses: list[Statement], frame: Frame, patch: Patch) -> None:
    """For the first statement of a plain pair of braces, which runs just the same ahead of them."""
    declaration = statement_holding(frame.body.block, variable.at)
    block = declaration.parent if isinstance(declaration, nodes.Declare) else None
    if not isinstance(block, nodes.Block) or block.statements[0] is not declaration or not _outlasts(block, uses):
        raise NoFix(_DIES_FIRST)
    assert isinstance(declaration, nodes.Declare)
    is_unique = sum(each.name == variable.name for each in frame.body.variables) == 1
    if len(declaration.variables) > 1 or not is_unique or not patch.is_free(frame.body, variable.name):
        raise NoFix(_DIES_FIRST)
    spot = spot_in(frame, declaration)
    patch.title = f"Declare `{variable.name}` outside the block"
    patch.before(spot.moved_to(block), releases.text_of(patch, spot), declares=True)
    releases.remove(patch, spot)


def _name_temporary(release: Release, owner: Expr, uses: list[Statement], frame: Frame, patch: Patch) -> None:
    """An owner that has no name dies with its statement. With one, it lives to the end of the block."""
    statement, region = release.site.statement_in(frame), release.operand.region
    made = region.allocation.site.statement_in(frame) if region and region.allocation else None
    if not isinstance(statement, (nodes.Evaluate, nodes.Declare)) or made is not statement:
        raise NoFix(_DIES_FIRST)
    may_be_skipped = re.search(r"\?|&&|\|\|", statement.at.text)
    if may_be_skipped or not statement.at.holds(owner.at) or not _outlasts(statement, uses):
        raise NoFix(_DIES_FIRST)
    type_ = owner.type.target or owner.type
    word = naming.words_in(owner.function.name if isinstance(owner, nodes.Call) else type_.key.partition("<")[0])[-1]
    # A function's name may end in a word that names no thing, as `From` does.
    if isinstance(owner, nodes.Call) and isinstance(statement, nodes.Declare) and statement.variables:
        name = naming.plain_name(patch, spot_in(frame, statement), statement.variables[0].name, "owner")
    else:
        name = patch.fresh(frame.body, word, "owner", "kept")
    patch.title = "Keep the owner in a variable"
    # Before C++17, `auto buffer = Buffer(n)` needs a copy constructor.
    declared = "auto" if owner.type.record is None else "auto&&"
    patch.before(spot_in(frame, statement), f"{declared} {name} = {source(owner.at)};", declares=True)
    patch.replace(owner.at, name)
