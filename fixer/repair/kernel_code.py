"""Questions about all the code that a launch may run, which is more than the analysis entered."""

from __future__ import annotations

import re
from collections.abc import Iterable

from fixer.ir import nodes
from fixer.ir.functions import Body
from fixer.ir.nodes import Statement
from fixer.memory.events import Frame, Launch, Run

_COLLECTIVE = (
    r"__sync(?:threads|warp)|__(?:shfl|ballot|any|all|match|reduce)|\bsync\s*\(|\.shfl|\bcg::|cub::|\b(?:bar|shfl)\.sync"
    r"|cooperative_groups|wmma::|Block(?:Reduce|Scan|Load|Store)|Warp(?:Reduce|Scan)"
)


# Templates can call themselves with ever new arguments.
_MAX_CALLEES = 200


def _bodies(run: Run, launch: Launch) -> list[Body]:
    """The kernel and the functions that it calls."""
    frames: dict[Frame | None, None] = {launch.frame: None}
    for frame in run.frames:
        if frame.caller in frames:
            frames[frame] = None
    bodies = list(dict.fromkeys(each.body for each in frames if each is not None))
    # The analysis does not enter every call.
    for body in bodies:
        called = (each.function.body(device=True) for each in nodes.walk(body.block) if isinstance(each, nodes.Call))
        bodies += [each for each in dict.fromkeys(called) if each is not None and each not in bodies]
        if len(bodies) > _MAX_CALLEES:
            break
    return list({each.block.at: each for each in bodies}.values())


def device_code(run: Run, launch: Launch) -> str:
    return "\n".join(each.block.at.text for each in _bodies(run, launch))


def device_nodes(run: Run, launch: Launch) -> list[nodes.Node]:
    return [node for body in _bodies(run, launch) for node in nodes.walk(body.block)]


def builtin_uses(code: Iterable[nodes.Node], name: str, axes: str = "xyz") -> list[nodes.Node]:
    """The reads of such as `blockIdx.x`, and the code that was not understood and may hold one."""

    def is_use(node: nodes.Node) -> bool:
        if isinstance(node, nodes.Member) and isinstance(node.object, nodes.ExternalName):
            return node.object.name == name and node.name in axes
        return isinstance(node, (nodes.Unknown, nodes.Lambda)) and name in node.at.text

    return list(filter(is_use, code))


def declares_shared_memory(run: Run, launch: Launch) -> bool:
    variables = (each.variable for each in device_nodes(run, launch) if isinstance(each, nodes.Name))
    return any("shared" in each.spaces for each in variables)


def needs_all_threads(run: Run, launch: Launch) -> bool:
    """Whether a thread that returned early would leave others at a barrier, or missing from a shuffle."""
    return re.search(_COLLECTIVE, device_code(run, launch)) is not None


def is_collective(statement: Statement) -> bool:
    """Whether all threads must reach the statement, for a barrier or a shuffle in it or in a function that it calls."""
    calls = (each.function.body(device=True) for each in nodes.walk(statement) if isinstance(each, nodes.Call))
    texts = [statement.at.text, *(each.block.at.text for each in calls if each is not None)]
    return any(re.search(_COLLECTIVE, each) for each in texts)
