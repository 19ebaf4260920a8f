"""What code that is added to a lambda can use of the functions around it."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.nodes import Variable
from fixer.ir.types import Form
from fixer.memory.events import Frame
from fixer.memory.origins import statement_holding


def enclosing(frame: Frame) -> list[Frame]:
    """The call, then each that it captures from."""
    return [frame, *(enclosing(frame.captures) if frame.captures else ())]


def _capture_list(frame: Frame) -> list[str]:
    return re.sub(r"\s", "", frame.function.declaration.at.text.partition("]")[0]).lstrip("[").split(",")


def reaches_this(frame: Frame) -> bool:
    return all({"&", "=", "this", "*this"}.intersection(_capture_list(each)) for each in enclosing(frame)[:-1])


def can_use(frame: Frame, variable: Variable) -> bool:
    """Whether the lambda has the outer variable, or would capture it with the value that the analysis sees."""
    if variable in frame.copies or any(frame.body.block.at.holds(use.at) for use in variable.uses):
        return True
    listed = _capture_list(frame)
    if listed[0] == "&" or f"&{variable.name}" in listed:
        return True
    is_scalar = variable.type.is_arithmetic or variable.type.form is Form.POINTER
    if listed[0] != "=" or not is_scalar or frame.captures is None:
        return False
    # A copy is made with the closure, which may be long before the call, or in an earlier pass of a loop.
    at, block = frame.body.block.at, frame.captures.body.block
    loops = (each for each in nodes.ancestors(statement_holding(block, at) or block) if isinstance(each, nodes.Loop))
    made = min((each.at.start for each in loops), default=at.start)
    return variable.at.end <= made and all(each.at.end <= made for each in variable.writes)
