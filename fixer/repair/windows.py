"""Runs of statements that a repair wraps: something goes in ahead of them, and comes back after."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.nodes import Block, Expr, Statement
from fixer.ir.types import Form
from fixer.memory.events import Frame, Site
from fixer.memory.handovers import reassigns
from fixer.repair.launch_checks import only_waits
from fixer.repair.spots import Spot, siblings, spot_in


class Window(Struct, frozen=True):
    frame: Frame
    first: Spot
    last: Spot

    @classmethod
    def at(cls, frame: Frame, statement: Statement) -> Window:
        spot = spot_in(frame, statement)
        return cls(frame, spot, spot)

    @property
    def statements(self) -> list[Statement]:
        parent = self.first.statement.parent
        inside = parent.statements if isinstance(parent, Block) else [self.first.statement]
        return [each for each in inside if self.covers(each)]

    def covers(self, node: Statement | Expr) -> bool:
        first, last = self.first.statement.at, self.last.statement.at
        return node.at.view is first.view and first.start <= node.at.start and node.at.end <= last.end

    def holds(self, site: Site) -> bool:
        statement = site.statement_in(self.frame)
        return statement is not None and self.covers(statement)

    def stretched_to(self, statement: Statement) -> Window | None:
        """The smallest window that also holds a later statement."""
        if self.covers(statement):
            return self
        pair = siblings(self.first.statement, self.first.moved_to(statement).statement)
        if pair is None or pair[1].at.start < pair[0].at.start:
            return None
        return Window(self.frame, self.first.moved_to(pair[0]), self.first.moved_to(pair[1]))

    def around_loop(self) -> Window | None:
        loops = (each for each in nodes.ancestors(self.first.statement) if isinstance(each, nodes.Loop))
        wider = (Window.at(self.frame, loop) for loop in loops)
        return next((each for each in wider if not self.covers(each.first.statement)), None)

    @property
    def may_be_left(self) -> bool:
        """Whether a jump could skip what follows it. Leaving `main` ends the program, so that skips nothing."""
        for statement in self.statements:
            for node in nodes.walk(statement):
                if isinstance(node, nodes.Return) and self.frame.function.name != "main" and not node.at.uses:
                    return True
                if isinstance(node, nodes.Jump) and not self._lands_inside(node):
                    return True
        return False

    def _lands_inside(self, jump: nodes.Jump) -> bool:
        targets = {"break": (nodes.Loop, nodes.Switch), "continue": (nodes.Loop,)}.get(jump.target, ())
        return any(isinstance(each, targets) and self.covers(each) for each in nodes.ancestors(jump))

    def keeps(self, expression: Expr) -> bool:
        """Whether the expression can be written ahead of the window, and means the same all through it."""
        addressed = expression.operand if isinstance(expression, nodes.Address) else None
        for node in nodes.walk(expression):
            if isinstance(node, (nodes.Assign, nodes.New, nodes.Unknown)):
                return False
            if isinstance(node, nodes.Name):
                variable = node.variable
                start, end = self.first.statement.at, self.last.statement.at
                is_inner = variable.at.view is start.view and start.start <= variable.at.start < end.end
                moves = node is not addressed and (node.type.is_arithmetic or node.type.form is Form.POINTER)
                if is_inner or (moves and any(self._is_changed_by(write, node) for write in variable.writes)):
                    return False
        return True

    def _is_changed_by(self, write: Expr, name: nodes.Name) -> bool:
        """The `&` in a table of a launch's arguments changes nothing."""
        return self.covers(write) and reassigns(write, name.variable) and not write.at.holds(name.at)

    def with_checks(self) -> Window:
        """Taking in the waits, checks and timer calls that belong to a launch."""
        parent = self.first.statement.parent
        if not isinstance(parent, Block) or self.first.is_jumped_over:
            return self
        window, inside = self, parent.statements
        for statement in inside[inside.index(self.last.statement) + 1 :]:
            wider = window.stretched_to(statement)
            if wider is None or wider.may_be_left or not only_waits(statement):
                break
            window = wider
        position = inside.index(self.first.statement)
        if position and "cudaEventRecord" in inside[position - 1].at.text and only_waits(inside[position - 1]):
            return Window(self.frame, self.first.moved_to(inside[position - 1]), window.last)
        return window


def widenings(window: Window, is_fine: Callable[[Window], bool]) -> list[Window]:
    """The window and those round each loop that it can be lifted out of, the widest first."""
    found = [window]
    while (wider := found[0].around_loop()) is not None and not wider.may_be_left and is_fine(wider):
        found.insert(0, wider)
    return found
