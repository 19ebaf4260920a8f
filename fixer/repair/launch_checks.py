"""Finds the statements that check a launch."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.nodes import Block, If, Statement, Switch
from fixer.repair.spots import is_macro_use

_READS_ERROR = r"\b(?:cuda|hip|gpu)(?:GetLast|PeekAtLast)Error\b"
_WAITS = r"\b(?:cuda|hip|gpu)(?:Device|Stream|Thread)Synchronize\b"
# For a checker that is defined outside the project, or that expands to nothing in a release build.
_CHECKER_NAME = (
    r"(?i)[\s;]*(?=\w*(?:err|check))\w*(?:last|launch|kernel|sync|check_?(?:cuda_?)?err|err(?:or)?_?check)\w*"
    r'\s*(?:\(\s*(?:"\s*"\s*)?\)|;)'
)
# The last error stays until it is read, so these may stand between a launch and its check.
_IN_BETWEEN = r"<< ?<|Synchronize\b|EventRecord\b"
_MAX_DEPTH = 2


def runs_on_device(function: Function) -> bool:
    """Device code can neither print to `stderr`, exit nor throw, so it gets no checks."""
    if function.is_lambda and not function.spaces and function.outer.function is not None:
        return runs_on_device(function.outer.function)
    return not function.spaces.isdisjoint(("device", "global"))


def _following(statement: Statement) -> Iterator[Statement]:
    """The statements that run next, on the way out of the blocks, branches and loops around one."""
    for current in nodes.ancestors(statement):
        parent = current.parent
        if isinstance(parent, Block):
            for each in parent.statements[parent.statements.index(current) + 1 :]:
                if isinstance(each, nodes.Jump) and each.target == "break" and _in_case(each):
                    break
                if not (isinstance(each, Block) and each.at.text.strip() == ";"):
                    yield each


def _in_case(statement: Statement) -> bool:
    around = (each for each in nodes.ancestors(statement) if isinstance(each, (Switch, nodes.Loop)))
    return isinstance(next(around, None), Switch)


def _does(pattern: str, node: nodes.Node, depth: int = _MAX_DEPTH) -> bool:
    """Whether the code matches, itself or in a small function that it calls."""
    if re.search(pattern, node.at.text):
        return True
    if not depth or not isinstance(node, (nodes.Evaluate, Block, If, nodes.Return)) or len(node.at.text) > 2000:
        return False
    bodies = (each.function.body(device=False) for each in nodes.walk(node) if isinstance(each, nodes.Call))
    return any(body and "<<<" not in body.block.at.text and _does(pattern, body.block, depth - 1) for body in bodies)


def _is_followed_by(pattern: str, statement: Statement, passes: str) -> bool:
    for each in _following(statement):
        if _does(pattern, each):
            return True
        if not re.search(passes, each.at.text):
            return False
    return False


def is_checked(statement: Statement, after_launch: bool = True) -> bool:
    """Whether the last error is read after this statement, before anything else happens."""
    if re.search(_READS_ERROR, statement.at.text):
        return True
    code = statement.at.view.inclusion.scan.code
    places = [statement, *(each for each in nodes.ancestors(statement) if _ends_with(each, statement))]
    if any(re.compile(_CHECKER_NAME).match(code, each.at.around.end) for each in places):
        return True
    return _is_followed_by(_READS_ERROR, statement, _IN_BETWEEN if after_launch else r"^$")


def _ends_with(outer: Statement, inner: Statement) -> bool:
    return isinstance(outer, (If, Switch)) or not outer.at.view.text[inner.at.end : outer.at.end].strip("} \t\r\n")


def _is_awaited(statement: Statement) -> bool:
    return re.search(_WAITS, statement.at.text) is not None or _is_followed_by(_WAITS, statement, _READS_ERROR)


def needs_wait(statement: Statement, launch: nodes.Launch) -> bool:
    """Whether a synchronisation is missing and cannot fall inside a stream capture."""
    if _is_awaited(statement):
        return False
    inclusion = launch.at.view.inclusion
    files = inclusion.unit.files.values() if len(launch.configuration) > 3 else [inclusion]
    return not any("BeginCapture" in each.scan.code for each in files)


def only_waits(statement: Statement) -> bool:
    """Whether it does no more than wait for a launch, time it or check it."""
    text = statement.at.text
    calls = set(re.findall(r"\bcuda(?!Success|Error|GetError)\w+|\bcu\w+Synchronize", text))
    if not calls:
        return isinstance(statement, nodes.If) and "cudaSuccess" in statement.condition.at.text
    is_simple = not isinstance(statement, nodes.Loop) or is_macro_use(statement)
    return (
        is_simple and "<<<" not in text and all(re.search("LastError|Synchronize|EventRecord", each) for each in calls)
    )
