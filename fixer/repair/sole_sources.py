"""Follows a kernel's host pointer back to the expressions whose value goes nowhere else, and so may be changed."""

from __future__ import annotations

from collections.abc import Iterator

from fixer.ir import nodes
from fixer.ir.known_types import OPTIONAL
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory import origins
from fixer.memory.events import Copy, Frame, Run
from fixer.memory.origins import Origin
from fixer.memory.reach import Reached, Root
from fixer.memory.usage import usages

Members = tuple[str, ...]


def sole_leaf(root: Root) -> Reached | None:
    """The one host buffer behind the root, if the pointer is to its start and it holds no others."""
    found = [each for each in root.tree.walk() if each.is_on_host]
    is_plain = len(found) == 1 and len(found[0].links) == 1 and not found[0].children
    return found[0] if is_plain and found[0].links[0].target.at_start and not root.is_reference else None


def sole_sources(run: Run, root: Root) -> Iterator[Origin]:
    """From the launch outwards. Where a test picks between two values, both are given."""
    leaf = sole_leaf(root)
    if leaf is None or root.argument is None or root.captured_by is not None or not (run.from_main and run.is_complete):
        return
    start = Origin(root.argument.expression, root.use.site.frame)
    members = tuple(step for step in leaf.key if isinstance(step, str) and step.isidentifier())
    if leaf is not root.tree:
        if leaf not in root.tree.children or members != leaf.key:
            return
        if root.tree.links:
            # The object went to the device in one copy, and does not come back.
            history = [each for region in root.tree.regions for each in usages(region) if not each.by_device]
            copies = [each for each in history if isinstance(each.event, Copy) or each.by_host_code]
            upload = copies[0].event if len(copies) == 1 and copies[0].writes else None
            if not isinstance(upload, Copy) or not root.tree.is_single:
                return
            start = Origin(upload.source.expression, upload.site.frame)
    yield from _sources(run, start, members, origins.MAX_STEPS)


def _sources(run: Run, origin: Origin, members: Members, steps: int) -> Iterator[Origin]:
    """`members` lead from the expression's value to the pointer."""
    expression = nodes.uncast(nodes.uncopied(origin.expression))
    origin = Origin(expression, origin.frame)
    if not members and expression.type.is_address:
        yield origin
    for earlier, rest in _inputs(run, origin, members) if steps else ():
        if earlier is not None:
            yield from _sources(run, earlier, rest, steps - 1)


def _inputs(run: Run, origin: Origin, members: Members) -> Iterator[tuple[Origin | None, Members]]:
    expression, frame = origin.expression, origin.frame
    if isinstance(expression, nodes.Conditional):
        arms = [each for each in nodes.children(expression) if isinstance(each, Expr)][1:]
        yield from ((Origin(each, frame), members) for each in arms)
    elif isinstance(expression, nodes.Address) and members:
        yield Origin(expression.operand, frame), members
    elif isinstance(expression, nodes.Construct) and expression.type.family == OPTIONAL:
        yield from ((Origin(each, frame), members) for each in expression.arguments[:1])
    elif isinstance(expression, nodes.Construct) and members and expression.constructor is None:
        yield origins.member(run, origin, members[0]), members[1:]
    elif isinstance(expression, nodes.Member):
        if expression.object.type.family == OPTIONAL:
            yield Origin(expression.object, frame), members
        elif not isinstance(nodes.root_of(expression), nodes.This):
            yield Origin(expression.object, frame), (expression.name, *members)
        elif _is_read_only_by(run, expression):
            yield from ((each, members) for each in _stored_in(run, expression, frame))
    elif isinstance(expression, nodes.Call):
        if all(each.call is expression for each in run.frames if each.function is expression.function):
            yield origins.previous(run, origin), members
    elif isinstance(expression, nodes.Name) and _is_used_only_by(origin, expression, members):
        variable = expression.variable
        if variable in frame.body.parameters:
            given = dict(zip(frame.body.parameters, frame.arguments, strict=False)).get(variable)
            yield Origin(given, frame.caller) if given and frame.caller else None, members
        elif variable in frame.places and variable.storage is nodes.Storage.LOCAL:
            yield Origin(variable.initializer, frame) if variable.initializer else None, members
        elif frame.captures is not None:
            yield Origin(expression, frame.captures), members


def _stored_in(run: Run, member: nodes.Member, reader: Frame) -> Iterator[Origin]:
    """What the same object's constructor and methods put into the member."""
    for frame in (each for each in run.frames if each.this == reader.this):
        yield from (Origin(value, frame) for field, value in frame.body.initializers if field is member.field)
        for node in nodes.walk(frame.body.block):
            if isinstance(node, nodes.Assign) and not node.operator and node.target.at.text == member.at.text:
                yield Origin(node.value, frame)


def _is_used_only_by(origin: Origin, use: nodes.Name, members: Members) -> bool:
    """Uses of an object's other members do not count."""
    parts = (each for each in nodes.walk(origin.frame.body.block) if isinstance(each, nodes.Member))
    harmless = {each.object.at for each in parts if members and each.name != members[0]}
    is_alias = use.variable.type.form is Form.REFERENCE and not use.variable.type.plain.const
    return not is_alias and all(each.at in (use.at, *harmless) for each in use.variable.uses)


def _is_read_only_by(run: Run, use: nodes.Member) -> bool:
    for body in {each.body for each in run.frames}:
        code = list(nodes.walk(body.block)) if use.name in body.block.at.text else []
        stores = {each.target for each in code if isinstance(each, nodes.Assign)}
        mentions = (each for each in code if isinstance(each, nodes.Member) and each.field is use.field)
        if any(each.at != use.at and each not in stores for each in mentions):
            return False
    return True
