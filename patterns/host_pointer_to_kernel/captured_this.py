"""A device lambda uses a member, and so captures `this`, which points to the host's object."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.events import Frame, Launch, Run
from fixer.memory.origins import statement_holding
from fixer.memory.reach import is_pageable, shares_host_memory
from fixer.memory.values import Pointer
from fixer.rules import wording
from fixer.rules.rule import Fault

if TYPE_CHECKING:
    from fixer.repair.patch import Patch


def judge(run: Run) -> Iterator[Fault]:
    for frame in run.frames:
        host = frame.captures
        if host is None or not frame.on_device or host.on_device or shares_host_memory(run):
            continue
        if not isinstance(host.this, Pointer) or not is_pageable(host.this.region):
            continue
        members = [each for each in nodes.walk(frame.body.block) if _is_own_member(each)]
        captures = frame.function.declaration.at.text.partition("]")[0].replace(" ", "")
        if members and "*this" not in captures:
            yield Fault(
                at=members[0].at,
                message=f"the device lambda reaches {wording.quoted(members[0].at)} through `this`, a host pointer",
                trace=wording.origin(host.this.region),
                repair=partial(_copy_members, run, frame, host),
            )


def _is_own_member(node: nodes.Node) -> bool:
    owner = node.object if isinstance(node, nodes.Member) else None
    return isinstance(owner, nodes.Index) and isinstance(owner.base, nodes.This)


def _copy_members(run: Run, frame: Frame, host: Frame, patch: Patch) -> None:
    """Locals are captured by value."""
    from fixer.repair import naming
    from fixer.repair.checks import check_launch
    from fixer.repair.patch import NoFix
    from fixer.repair.spots import spot_in, spot_of

    inside = list(nodes.walk(frame.body.block))
    members = [each for each in inside if isinstance(each, nodes.Member) and _is_own_member(each)]
    changed = [each.target for each in inside if isinstance(each, nodes.Assign)]
    changed += [each.operand for each in inside if isinstance(each, nodes.Address)]
    is_plain = all(
        (each.type.is_arithmetic or each.type.form is Form.POINTER) and each not in changed for each in members
    )
    by_default = frame.function.declaration.at.text.lstrip("[ ").startswith("=")
    if not is_plain or not by_default or sum(isinstance(each, nodes.This) for each in inside) > len(members):
        raise NoFix("copy the members that it needs to locals, or capture `*this` (C++17)")
    spot = spot_in(host, statement_holding(host.body.block, frame.body.block.at) or host.body.block)
    patch.title = "Capture copies of the members"
    names: dict[str, str] = {}
    for member in members:
        if member.name not in names:
            names[member.name] = naming.plain_name(patch, spot, "local", naming.stem_of(member.name))
            patch.before(spot, f"auto {names[member.name]} = {member.name};", declares=True)
        patch.replace(member.at, names[member.name])
    for launch in run.of(Launch):
        if launch.frame is not None and any(event.site.frame is frame for event in launch.events):
            check_launch(patch, spot_of(launch.site))
