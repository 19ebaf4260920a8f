"""Repeats the statement that handed an address to an object, once the memory has been replaced."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Statement
from fixer.memory.events import Allocate, Event, Frame, Release, Run, Store
from fixer.memory.values import Pointer, Region
from fixer.repair import classes, releases
from fixer.repair.patch import Patch
from fixer.repair.spots import Spot, spot_in

_ACTIVE = (nodes.IndirectCall, nodes.New, nodes.Delete, nodes.Launch, nodes.Unknown)


def rebind(run: Run, region: Region, release: Release, made: Allocate, use: Event, patch: Patch) -> bool:
    stores = [each for each in run.of(Store) if each.place.path and each.site.tick < use.site.tick]
    latest = {(each.place.region, each.place.path): each for each in stores}
    stale = [each for each in latest.values() if isinstance(each.value, Pointer) and each.value.region is region]
    for frame, renewal in release.site.chain():
        if made.site.statement_in(frame) is not renewal or not isinstance(renewal, nodes.Evaluate):
            continue
        bindings = [_binding(run, each, frame, renewal) for each in stale]
        spots = [each for each in bindings if each is not None]
        if not spots or len(spots) < len(bindings):
            continue
        code = list(dict.fromkeys(releases.text_of(patch, each) for each in spots))
        patch.title = f"Repeat `{code[0].rstrip(';')}` for the new allocation"
        if frame.body.block.statements[-1] is renewal:
            classes.append_to_body(patch, frame.function, frame.body, code)
        else:
            patch.after(spot_in(frame, renewal), "\n".join(code))
        return True
    return False


def _binding(run: Run, store: Store, frame: Frame, renewal: Statement) -> Spot | None:
    """A statement that made the store, and that means the same behind the renewal."""
    for binder, statement in store.site.chain():
        if not isinstance(statement, nodes.Evaluate) or not _only_binds(statement.expression):
            continue
        spot = spot_in(binder, statement)
        names = [each.variable for each in nodes.walk(statement) if isinstance(each, nodes.Name)]
        if binder is frame:
            is_valid = releases.is_valid_at(spot, renewal) and statement.parent in list(nodes.ancestors(renewal))
        else:
            is_same_object = isinstance(frame.this, Pointer) and frame.this == binder.this
            is_valid = is_same_object and frame.function.record is binder.function.record and not names
            members = {each.name for each in nodes.walk(statement) if isinstance(each, nodes.Member)}
            is_valid &= statement.parent is binder.body.block
            is_valid &= members.isdisjoint(each.name for each in frame.body.variables)
        # Where other code points the member elsewhere, it is not known which memory it should follow.
        rivals = (each for each in run.of(Store) if each.place == store.place and isinstance(each.value, Pointer))
        if is_valid and all(releases.runs_under(each, spot) for each in rivals):
            return spot
    return None


def _only_binds(expression: Expr, depth: int = 0) -> bool:
    """Whether it does nothing but copy values, so that it may run again."""
    for node in nodes.walk(expression):
        if isinstance(node, nodes.Call):
            body = node.function.body(device=False) if depth < releases.MAX_WRAPPER_DEPTH else None
            if body is None or node.virtual:
                return False
            for statement in body.block.statements:
                inner = getattr(statement, "expression", None) or getattr(statement, "value", None)
                if not isinstance(statement, (nodes.Evaluate, nodes.Return)) or not inner:
                    return False
                if not _only_binds(inner, depth + 1):
                    return False
        elif isinstance(node, nodes.ExternalCall):
            if node.name not in ("get", "data", "size"):
                return False
        elif isinstance(node, nodes.Assign):
            if node.operator or node.target.at.text in (each.at.text for each in nodes.walk(node.value)):
                return False
        elif isinstance(node, _ACTIVE) or getattr(node, "constructor", None):
            return False
    return True
