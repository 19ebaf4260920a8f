"""The statement that makes a lost allocation, and the variables that hold it."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.nodes import Statement
from fixer.memory import lifetimes
from fixer.memory.events import Frame
from fixer.memory.values import Region
from fixer.repair.patch import NoFix, Patch
from fixer.repair.spots import spot_in


def made_in(region: Region, frame: Frame) -> Statement:
    statement = region.allocation.site.statement_in(frame) if region.allocation else None
    if statement is None:
        raise NoFix("the memory comes from another function; release it where it is last used")
    return spot_in(frame, statement).statement


def holders_in(region: Region, frame: Frame) -> list[nodes.Variable]:
    variables = (place.region.variable for place, _ in lifetimes.homes_of(region))
    return [each for each in variables if each is not None and each in frame.places]


def start_null(variable: nodes.Variable, patch: Patch) -> None:
    if not variable.type.is_address or variable.type.length is not None:
        raise NoFix("the pointer is not always set there; start it as null, and release it")
    patch.suffix(variable.declarator, f" = {patch.style(variable.at.view.file.path).null}")
