"""Follows a value back to the expressions that computed it: through variables, parameters, members and results."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator

from msgspec import Struct

from fixer.ir import nodes
from fixer.ir.known_types import parts_of
from fixer.ir.nodes import Assign, Expr, Statement, Storage, Variable
from fixer.memory.events import Frame, Run, Site
from fixer.memory.values import Pointer
from fixer.syntax.view import Span

MAX_STEPS = 16
_DIM3_AXES = "xyz"


class Origin(Struct, eq=False):
    expression: Expr
    frame: Frame
    # The variable or parameter that holds it on its way to the use.
    holder: Variable | None = None
    # Whether it is only an operand of the expression ahead of it in the trail.
    is_operand: bool = False

    @property
    def statement(self) -> Statement | None:
        """None outside a function's body."""
        return statement_holding(self.frame.body.block, self.expression.at)

    @property
    def is_argument(self) -> bool:
        return self.holder is not None and self.holder.storage is Storage.PARAMETER


def statement_holding(block: Statement, at: Span) -> Statement | None:
    if not block.at.holds(at):
        return None
    if isinstance(block, nodes.Block):
        first = bisect_left(block.statements, at.end, key=lambda each: each.at.end)
        parts = block.statements[first : first + 1]
    else:
        parts = [each for each in nodes.children(block) if isinstance(each, Statement)]
    inner = (statement_holding(each, at) for each in parts)
    return next(filter(None, inner), block)


def settled(expression: Expr) -> Expr:
    """The expression behind casts, copies and variables that never change. It needs no run."""
    for _ in range(MAX_STEPS):
        variable = nodes.variable_of(expression)
        if variable is None or variable.writes or variable.initializer is None or variable.storage is Storage.PARAMETER:
            break
        expression = variable.initializer
    return nodes.uncast(nodes.uncopied(expression))


def origin_at(site: Site, expression: Expr) -> Origin:
    return Origin(expression, site.frame)


def chain(run: Run, origin: Origin) -> list[Origin]:
    """The expression, then each earlier one that has the same value."""
    found = [origin]
    while len(found) < MAX_STEPS and (earlier := previous(run, found[-1])) is not None:
        found.append(earlier)
    return found


def trails(run: Run, origin: Origin, wanted: Callable[[Expr], bool], steps: int = MAX_STEPS) -> Iterator[list[Origin]]:
    """The ways from the expression to each wanted one that goes into its value."""
    expression = nodes.uncast(origin.expression)
    if wanted(expression):
        yield [origin]
        return
    if (earlier := previous(run, origin)) is not None:
        inputs = [earlier]
    elif isinstance(expression, (nodes.Binary, nodes.ExternalCall, nodes.Construct, nodes.Conditional)):
        operands = (each for each in nodes.children(expression) if isinstance(each, Expr))
        inputs = [Origin(each, origin.frame, is_operand=True) for each in operands]
    else:
        inputs = []
    for each in inputs if steps else ():
        for trail in trails(run, each, wanted, steps - 1):
            yield [origin, *trail]


def previous(run: Run, origin: Origin) -> Origin | None:
    expression = nodes.uncopied(nodes.uncast(origin.expression))
    if isinstance(expression, nodes.Name):
        return _definition(origin.frame, expression, None)
    if isinstance(expression, nodes.Member):
        return member(run, Origin(expression.object, origin.frame), expression.name) or _only_write(
            run, expression, origin.frame
        )
    if isinstance(expression, nodes.Call):
        frames = (each for each in run.frames if each.call is expression and each.caller is origin.frame)
        if (frame := next(frames, None)) is not None:
            results = [each.value for each in nodes.walk(frame.body.block) if isinstance(each, nodes.Return)]
            return Origin(results[0], frame) if len(results) == 1 and results[0] is not None else None
    return None


def member(run: Run, whole: Origin, name: str) -> Origin | None:
    """What gives one member of a struct, or one axis of a `dim3`, its value."""
    current: Origin | None = whole
    for _ in range(MAX_STEPS):
        if current is None:
            break
        expression = nodes.uncopied(nodes.uncast(current.expression))
        if expression.type.is_arithmetic:
            return current if name == "x" else None
        if isinstance(expression, nodes.Construct) and expression.constructor is None and not expression.transfer:
            record = expression.type.record
            names = record.fields if record else parts_of(expression.type) or _DIM3_AXES
            given = dict(zip(names, expression.arguments, strict=False))
            if any(isinstance(each, nodes.Designated) for each in expression.arguments):
                given = {each.name: each.value for each in expression.arguments if isinstance(each, nodes.Designated)}
            return Origin(given[name], current.frame) if name in given else None
        if receiver := _receiver(run, current.frame, expression):
            current = receiver
        elif isinstance(expression, nodes.Name):
            current = _definition(current.frame, expression, name)
            if current is not None and current.holder is None:
                return current
        else:
            current = previous(run, current)
    return None


def _receiver(run: Run, frame: Frame, expression: Expr) -> Origin | None:
    """For `*this`: the object as the caller names it, if no method may have changed it."""
    is_self = isinstance(expression, nodes.Index) and isinstance(expression.base, nodes.This)
    if not is_self or not isinstance(frame.call, nodes.Call) or frame.call.receiver is None or frame.caller is None:
        return None
    methods = (each.function for each in run.frames if each.function.record is frame.function.record)
    is_steady = all(each.declaration.is_const or each.is_constructor or each.is_destructor for each in methods)
    return Origin(frame.call.receiver, frame.caller) if is_steady else None


def _definition(frame: Frame, use: nodes.Name, part: str | None) -> Origin | None:
    """The one write that reaches a use. It has no holder if it sets just the member called `part`."""
    variable = use.variable
    writes = [each for each in variable.writes if part is None or _member_written(each) in (part, None)]
    if variable not in frame.places:
        if frame.captures is not None:
            return _definition(frame.captures, use, part)
        if writes or variable.initializer is None:
            return None
        return Origin(variable.initializer, frame, variable)
    block = frame.body.block
    here = statement_holding(block, use.at) or block
    around = list(nodes.ancestors(here))
    earlier = [each for each in writes if each.at.end <= use.at.start]
    since = earlier[-1].at.start if earlier else variable.at.start
    loops = [each for each in around if isinstance(each, nodes.Loop) and each.at.start > since]
    if any(loop.at.holds(write.at) for loop in loops for write in writes):
        return None
    if earlier:
        last = earlier[-1]
        statement = statement_holding(block, last.at)
        if not isinstance(last, Assign) or last.operator or statement is None or statement.parent not in around:
            return None
        is_part = _member_written(last) is not None
        return None if is_part and part is None else Origin(last.value, frame, None if is_part else variable)
    if variable.storage is not Storage.PARAMETER:
        return None if variable.initializer is None else Origin(variable.initializer, frame, variable)
    position = frame.body.parameters.index(variable)
    if frame.caller is None or position >= len(frame.arguments):
        return None
    return Origin(frame.arguments[position], frame.caller, variable)


def _member_written(write: Expr) -> str | None:
    return write.target.name if isinstance(write, Assign) and isinstance(write.target, nodes.Member) else None


def _only_write(run: Run, use: nodes.Member, user: Frame) -> Origin | None:
    """What a member is set to, if the whole run sets it in one place. What other objects' methods do is left out."""
    frames = [each for each in run.frames if use.field and not each.on_device]
    own = [each for each in frames if each.this == user.this] if isinstance(nodes.root_of(use), nodes.This) else []
    is_told_apart = isinstance(user.this, Pointer) and any(each.function.is_constructor for each in own)
    found: dict[Expr, Frame] = {}
    for frame in {each.body: each for each in (*frames, *own * is_told_apart)}.values():
        is_foreign = is_told_apart and frame not in own and frame.function.record is user.function.record
        found |= {value: frame for field, value in frame.body.initializers if field is use.field and not is_foreign}
        for node in nodes.walk(frame.body.block) if use.name in frame.body.block.at.text else ():
            if isinstance(node, Assign) and isinstance(node.target, nodes.Member) and node.target.field is use.field:
                found[node if node.operator else node.value] = frame
    return Origin(*found.popitem()) if len(found) == 1 else None
