"""Places in a function where a repair can add statements."""

from __future__ import annotations

import re

from msgspec import Struct

from fixer.ir.functions import Body, Function
from fixer.ir.nodes import Block, Declare, If, Jump, Label, Loop, Return, Statement, Switch, ancestors, walk
from fixer.memory.events import Frame, Site
from fixer.source.file import Range
from fixer.syntax.view import Span

_SEMICOLON = re.compile(r"\s*;")


class Spot(Struct, frozen=True):
    """A statement as a person wrote it: never a piece of a macro's body or of a loop's header."""

    function: Function
    body: Body
    statement: Statement

    @property
    def written(self) -> Range:
        return written_range(self.statement)

    @property
    def is_lone_body(self) -> bool:
        """Whether it is the unbraced body of an `if`, an `else` or a loop."""
        parent = self.statement.parent
        return isinstance(parent, (If, Loop))

    @property
    def is_jumped_over(self) -> bool:
        """Whether a `case` or a `goto` could skip a declaration here, which C++ forbids."""
        block, here = self.statement.parent, self.statement.at.start
        if not isinstance(block, Block):
            return False
        labels = {each.name for each in block.statements if isinstance(each, Label) and each.at.start > here}
        jumps = (each for each in walk(self.body.block) if isinstance(each, Jump)) if labels else ()
        return isinstance(block.parent, Switch) or any(each.target in labels and each.at.start < here for each in jumps)

    def moved_to(self, statement: Statement) -> Spot:
        return spot_at(self.function, self.body, statement)


def is_macro_use(statement: Statement) -> bool:
    """Whether one macro writes all of the statement, but for its semicolon."""
    at = statement.at
    return bool(Span(at.view, at.start, at.start + len(at.text.rstrip("; \t\r\n"))).uses)


def keeps_status(spot: Spot) -> bool:
    """Whether the statement does something with a call's result, other than hand it to a check."""
    return isinstance(spot.statement, (Declare, Return, If)) and not is_macro_use(spot.statement)


def written_range(statement: Statement) -> Range:
    """With the semicolon that follows a macro's use."""
    around = statement.at.around
    code = statement.at.view.inclusion.scan.code
    semicolon = _SEMICOLON.match(code, around.end) if code[around.end - 1] != ";" and statement.at.uses else None
    return around if semicolon is None else Range(around.path, around.start, semicolon.end())


def spot_at(function: Function, body: Body, statement: Statement) -> Spot:
    for current in ancestors(statement):
        parent = current.parent
        if parent is None or (parent is body.block and isinstance(parent, Block)):
            return Spot(function, body, current)
        own, outer = written_range(current), written_range(parent)
        same_macro = own.start <= outer.start and outer.end <= own.end
        in_header = isinstance(parent, (If, Loop)) and parent.setup is current
        if not in_header and not (same_macro and current.at.uses):
            return Spot(function, body, current)
    raise AssertionError("a statement's ancestors end at the function's body")


def spot_in(frame: Frame, statement: Statement) -> Spot:
    return spot_at(frame.function, frame.body, statement)


def spot_of(site: Site) -> Spot:
    return spot_in(site.frame, site.statement)


def common_frame(*sites: Site) -> Frame:
    """The innermost call during which all the events happen."""
    return next(frame for frame, _ in sites[0].chain() if all(site.statement_in(frame) for site in sites[1:]))


def siblings(first: Statement, second: Statement) -> tuple[Statement, Statement] | None:
    """The statements of one block that hold the two. Both are the same one if the two part ways inside it."""
    holders = {id(each.parent): each for each in ancestors(second) if isinstance(each.parent, Block)}
    return next(((each, holders[id(each.parent)]) for each in ancestors(first) if id(each.parent) in holders), None)
