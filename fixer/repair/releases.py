"""Writes, moves and removes the statements that release memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from fixer.ir import nodes
from fixer.ir.nodes import Expr, Statement
from fixer.ir.types import Form
from fixer.memory import lifetimes
from fixer.memory.cuda_api import RELEASERS
from fixer.memory.events import Allocate, Event, Frame, Release, Run, Store
from fixer.memory.state import State
from fixer.memory.values import Pointer, Region
from fixer.repair.checks import checked
from fixer.repair.launch_checks import only_waits
from fixer.repair.patch import NoFix, Patch
from fixer.repair.spelling import Speller
from fixer.repair.spots import Spot, common_frame, is_macro_use, spot_in
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.source.file import Range
from fixer.symbolic.numbers import ZERO

MAX_WRAPPER_DEPTH = 3
_FAILURE_CALLS = ("printf", "fprintf", "puts", "fputs", "perror", "abort", "exit", "terminate", "cudaGetErrorString")


def release_call(api: str, pointer: str) -> str:
    return f"{api} {expressions.tight(pointer)}" if api.startswith("delete") else f"{api}({pointer})"


def checks_releases(spot: Spot) -> bool | None:
    """Whether the function checks all of its CUDA releases. None if it makes none."""
    code = list(nodes.walk(spot.body.block))
    calls = {each for each in code if isinstance(each, nodes.ExternalCall) and each.name in RELEASERS}
    bare = (each.expression for each in code if isinstance(each, nodes.Evaluate) and not is_macro_use(each))
    return calls.isdisjoint(map(nodes.uncast, bare)) if calls else None


def checked_release(patch: Patch, spot: Spot, api: str, pointer: str) -> str:
    """A destructor gets a check only beside others, which show how it may fail."""
    call = release_call(api, pointer)
    may_check = not spot.function.is_destructor or checks_releases(spot)
    return checked(patch, spot, call) if api in RELEASERS and may_check else f"{call};"


def release_statement(patch: Patch, spot: Spot, region: Region, pointer: str) -> str:
    allowed = lifetimes.releasers(region, patch.settings)
    if not allowed:
        raise NoFix("the call that releases this memory is not known")
    return checked_release(patch, spot, allowed[0], pointer)


def name_of(run: Run, region: Region, frame: Frame, statement: Statement, state: State) -> str:
    """An expression for the start of the region that a release just ahead of the statement can take."""
    for each in Speller(run, frame, statement, state).pointers_to(Pointer(region, (ZERO,))):
        if not each.type.pointee.const:
            return each.text
    raise NoFix("no expression in scope points to the memory there")


def only_releases(statement: Statement, depth: int = 0) -> bool:
    """Whether it does nothing but release memory, check that, and reset pointers."""
    if is_macro_use(statement) and any(map(lifetimes.released_operand, nodes.walk(statement))):
        return not any(isinstance(each, nodes.Launch) for each in nodes.walk(statement))
    if isinstance(statement, nodes.Block):
        return all(only_releases(each, depth) for each in statement.statements)
    if depth > 0 and _is_checked_by_hand(statement):
        return True
    if isinstance(statement, nodes.If):
        is_plain = not any(
            isinstance(each, (nodes.Call, nodes.ExternalCall)) for each in nodes.walk(statement.condition)
        )
        return is_plain and statement.otherwise is None and only_releases(statement.then, depth)
    if isinstance(statement, nodes.Loop):
        return only_releases(statement.body, depth)
    if isinstance(statement, nodes.Return):
        return depth > 0 and statement.value is None
    return isinstance(statement, nodes.Evaluate) and _is_release(nodes.uncast(statement.expression), depth)


def _is_checked_by_hand(statement: Statement) -> bool:
    """Whether it hands on or keeps the status of a release, or only reports that one failed."""

    def is_status(expression: Expr | None) -> bool:
        variable = nodes.variable_of(expression) if expression else None
        given = variable.initializer if variable and not variable.writes else expression
        return given is not None and lifetimes.released_operand(given) is not None

    if isinstance(statement, nodes.Declare):
        return all(is_status(each.initializer) for each in statement.variables)
    if isinstance(statement, nodes.Return):
        return is_status(statement.value)
    if not isinstance(statement, nodes.If) or statement.otherwise is not None:
        return False
    test = statement.condition
    is_failure = (
        isinstance(test, nodes.Binary) and test.operator == "!=" and any(map(is_status, (test.left, test.right)))
    )
    work = (nodes.Call, nodes.ExternalCall, nodes.IndirectCall, nodes.Assign, nodes.Launch, nodes.Unknown)
    calls = (each for each in nodes.walk(statement.then) if isinstance(each, work))
    return (is_failure or is_status(test)) and all(getattr(each, "name", "") in _FAILURE_CALLS for each in calls)


def _is_release(expression: Expr, depth: int) -> bool:
    if isinstance(expression, nodes.Assign):
        is_status = len(getattr(nodes.variable_of(expression.target), "writes", ())) > 1
        is_reset = expression.value.constant == ZERO and (depth > 0 or expression.target.type.is_address)
        return is_reset or (is_status and lifetimes.released_operand(expression.value) is not None)
    given = expression.arguments if isinstance(expression, (nodes.Call, nodes.ExternalCall)) else []
    if any(lifetimes.released_operand(nodes.uncast(each)) for each in (expression, *given)):
        return True
    if isinstance(expression, nodes.Call) and depth < MAX_WRAPPER_DEPTH:
        body = expression.function.body(device=False)
        return body is not None and only_releases(body.block, depth + 1)
    return isinstance(expression, nodes.ExternalCall) and expression.name == "~"


def release_spot(release: Release, frame: Frame) -> Spot | None:
    """The frame's statement that makes the release, with its null test, if it does nothing else."""
    statement = release.site.statement_in(frame)
    if statement is None or statement is frame.body.block or isinstance(release, lifetimes.Expiry):
        return None
    spot = spot_in(frame, statement)
    is_direct = frame is release.site.frame and isinstance(spot.statement, nodes.Evaluate)
    is_direct = is_direct and getattr(spot.statement, "expression", None) is release.expression
    if isinstance(spot.statement, (nodes.Block, nodes.Loop)) and not is_macro_use(spot.statement):
        return None
    if not is_direct and not only_releases(spot.statement):
        return None
    guard = next((each for each in nodes.ancestors(spot.statement) if isinstance(each, nodes.If)), None)
    if guard is not None and guard is not spot.statement and only_releases(guard):
        operands = [each for each in map(lifetimes.released_operand, nodes.walk(guard)) if each is not None]
        if len(operands) == 1 and nodes.uncast(operands[0]).at.text in guard.condition.at.text:
            return spot.moved_to(guard)
    return spot


def with_loop(spot: Spot) -> Spot:
    """The loop that the statement is all of, else the statement."""
    statement = spot.statement
    if isinstance(statement.parent, nodes.Block) and len(statement.parent.statements) == 1:
        statement = statement.parent
    loop = statement.parent
    is_local = isinstance(loop, nodes.Loop) and (isinstance(loop.setup, nodes.Declare) or loop.item is not None)
    return spot.moved_to(loop) if loop is not None and is_local else spot


def runs_under(event: Event, spot: Spot) -> bool:
    """Whether the event happens during the statement, in any call of its function."""
    return any(spot.statement.at.holds(statement.at) for _, statement in event.site.chain())


def removable(run: Run, release: Release, outermost: Frame, is_spare: Callable[[Release], bool]) -> Spot | None:
    """A statement that makes the release and, whenever it runs, no release but spare ones."""
    frames = [frame for frame, _ in release.site.chain()]
    # Only a whole program shows every caller of a function.
    for frame in reversed(frames[: frames.index(outermost) + 1]) if run.from_main else [outermost]:
        if frame.function.is_destructor and frame is not outermost:
            break
        spot = release_spot(release, frame)
        if spot and all(
            is_spare(each) for each in run.of(Release) if each.operand.value != ZERO and runs_under(each, spot)
        ):
            return spot
    return None


def with_reset(spot: Spot, release: Release) -> Iterator[Spot]:
    """The statement, and the one after it if that only sets the released pointer to null."""
    yield spot
    block = spot.statement.parent
    following = block.statements[block.statements.index(spot.statement) + 1 :] if isinstance(block, nodes.Block) else []
    reset = following[0].expression if following and isinstance(following[0], nodes.Evaluate) else None
    names = (nodes.uncast(each).at.text for _, each in lifetimes.as_passed(release))
    if isinstance(reset, nodes.Assign) and reset.value.constant == ZERO and reset.target.at.text in names:
        yield spot.moved_to(following[0])


def text_of(patch: Patch, spot: Spot) -> str:
    """The statement as it is written, fit to be added somewhere else."""
    written = spot.written
    file = patch.file(written.path)
    margin = file.indent_at(written.start)
    first, *rest = file.text[written.start : written.end].replace("\r\n", "\n").split("\n")
    unit = patch.style(written.path).indent
    lines = [first]
    for line in rest:
        inner = line.removeprefix(margin)
        lead = inner[: len(inner) - len(inner.lstrip())]
        lines.append(lead.replace(unit, "    ") + inner.lstrip())
    return "\n".join(lines)


def is_valid_at(spot: Spot, target: Statement) -> bool:
    """Whether the locals that the statement names are in scope at another."""
    own = spot.statement.at
    names = (each.variable for each in nodes.walk(spot.statement) if isinstance(each, nodes.Name))
    locals_ = [each for each in names if each.storage is nodes.Storage.LOCAL and not own.holds(each.at)]
    return all(each.declarator.end <= target.at.start < each.scope_end for each in locals_)


def remove(patch: Patch, spot: Spot) -> None:
    """Delete a statement, without leaving two blank lines in its place."""
    written, file = spot.written, patch.file(spot.written.path)
    start, end = file.line_start(written.start), file.next_line_start(written.end)
    is_alone = not (file.text[start : written.start] + file.text[written.end : end]).strip()
    above, below = file.text[file.line_start(start - 1) : start], file.text[end : file.next_line_start(end)]
    if is_alone and not spot.is_lone_body and not above.strip() and not below.strip():
        patch.replace(Range(written.path, start, end + len(below)), "")
    elif not is_alone and not spot.is_lone_body and file.text[start : written.start].strip():
        gap = len(file.text[start : written.start]) - len(file.text[start : written.start].rstrip())
        patch.replace(Range(written.path, written.start - gap, written.end), "")
    else:
        patch.replace_statement(spot, "")


def is_repeated(release: Release) -> bool:
    region = release.operand.region
    return region is not None and release.state.release_of(region) is not None


def is_made_again(release: Release) -> bool:
    """Whether another statement releases the memory later, whenever this one runs."""
    region, site = release.operand.region, release.site
    statements = [each for _, each in site.chain()]
    later = [each for each in lifetimes.releases_of(region) if each.site.tick > site.tick] if region else []
    return any(
        set(site.facts).issuperset(each.site.facts) and [inner for _, inner in each.site.chain()] != statements
        for each in later
    )


def move_past(patch: Patch, run: Run, release: Release, uses: list[Event], region: Region) -> None:
    """Move a release behind the last of the events that come after it."""
    frame = common_frame(release.site, *(each.site for each in uses))
    own = release.site.statement_in(frame)
    assert own is not None
    last = max(uses, key=lambda each: each.site.tick)
    anchor = _behind(own, [each.site.statement_in(frame) or own for each in uses], release, last, frame)
    target = spot_in(frame, anchor)
    made = region.allocation.site.statement_in(frame) if region.allocation is not None else None
    if made is not None and isinstance(anchor, nodes.Loop) and anchor.at.holds(made.at):
        raise NoFix("the loop allocates the memory again, but a pointer to the old memory lives on; update that one")

    def is_early(other: Release) -> bool:
        held = other.operand.region
        return (
            held is None
            or any(each.site.tick > other.site.tick for each in held.history)
            or is_repeated(other)
            or other is release
        )

    spot = _whole_teardown(run, release, frame, last) or removable(run, release, frame, is_early)
    if spot is None and not _allocates_between(run, frame, own, anchor):
        # It is early only in some calls, and a later release does the others no harm.
        spot = release_spot(release, frame)
    if spot is None:
        raise NoFix("the release is part of other work; move it behind the last use")
    moved = list(with_reset(spot, release))
    if spot.body is frame.body:
        if not is_valid_at(spot, anchor) or _is_reassigned(moved, anchor):
            raise NoFix(
                "the pointer has another value after the last use; release the memory there, or update the copy"
            )
        code = "\n".join(text_of(patch, each) for each in moved)
    else:
        state = getattr(last, "state", None) or release.state
        code = release_statement(patch, target, region, name_of(run, region, frame, anchor, state))
        if len([each for each in run.of(Release) if runs_under(each, spot) and not each.site.is_repeat]) > 1:
            raise NoFix("the function releases this memory for several callers; move the release behind each last use")
    patch.title = (
        "Move the release behind the loop" if isinstance(anchor, nodes.Loop) else "Move the release behind the last use"
    )
    for each in moved:
        remove(patch, each)
    add_behind(patch, target, code)


def _whole_teardown(run: Run, release: Release, frame: Frame, last: Event) -> Spot | None:
    """A call that only releases moves as one, if no pointer changes and no other memory comes or goes meanwhile."""
    spot = release_spot(release, frame) if frame is not release.site.frame and not release.site.loops else None
    changes: list[Event] = [*run.of(Allocate), *run.of(Release)]
    changes = [each for each in changes if getattr(each, "api", "").startswith("cu")]
    changes += [each for each in run.of(Store) if each.place.path]
    between = (each for each in changes if release.site.tick < each.site.tick < last.site.tick)
    return spot if spot and all(runs_under(each, spot) for each in between) else None


def _allocates_between(run: Run, frame: Frame, first: Statement, last: Statement) -> bool:
    made = (each for each in run.of(Allocate) if each.region.container is None)
    statements = (statement for each in made for outer, statement in each.site.chain() if outer.body is frame.body)
    return any(first.at.start <= each.at.start < last.at.end for each in statements)


def add_behind(patch: Patch, spot: Spot, code: str) -> None:
    """Add statements behind one. A returned value is worked out first."""
    statement = spot.statement
    if not isinstance(statement, nodes.Return):
        patch.after(spot, code)
        return
    value = statement.value
    if value is None or value.type.is_address or spot.function.return_type.form is Form.REFERENCE:
        raise NoFix("the function returns a pointer into this memory; let the caller release it")
    name, written = patch.fresh(spot.body, "result", "value"), spot.written
    if not patch.scan(written.path).code.startswith("return", written.start):
        raise NoFix("a macro returns here, and the repair needs a statement after its work")
    # The value stays where it is, as other edits may lie inside it.
    declared = patch.style(written.path).inline(f"{spell_type(spot.function.return_type, spot.body.scope)} {name} =")
    patch.replace(Range(written.path, written.start, written.start + len("return")), declared)
    patch.after(spot, f"{code}\nreturn {name};", no_longer_returns=True)


def _behind(own: Statement, uses: list[Statement], release: Release, last: Event, frame: Frame) -> Statement:
    """The statement of the innermost block around the release that all uses are over after."""
    passes = [each for each in last.site.loops if each.frame is frame and each not in release.site.loops]
    around = next((each.loop for each in passes if each.loop.at.holds(own.at)), own)
    holders = list(nodes.ancestors(around))
    block = next(
        each for each in holders[1:] if isinstance(each, nodes.Block) and all(each.at.holds(use.at) for use in uses)
    )
    inside = [each for each in block.statements if any(each.at.holds(use.at) for use in (around, *uses))]
    if not inside:
        raise NoFix("the memory is used by a destructor; release it there")
    position = block.statements.index(inside[-1])
    # Work that was only started is waited for first.
    while position + 1 < len(block.statements) and only_waits(block.statements[position + 1]):
        position += 1
    return block.statements[position]


def _is_reassigned(moved: list[Spot], anchor: Statement) -> bool:
    """Whether a pointer that the release reads may change before the end of `anchor`."""
    start = min(moved[0].statement.at.start, anchor.at.start)
    operands = [each for each in nodes.walk(moved[0].statement) if isinstance(each, (nodes.Name, nodes.Member))]
    texts = {each.at.text for each in operands if each.type.is_address or each.type.is_arithmetic}
    for node in nodes.walk(moved[0].body.block):
        changed = (
            node.target if isinstance(node, nodes.Assign) else node.operand if isinstance(node, nodes.Address) else None
        )
        is_between = start <= node.at.start < anchor.at.end and not any(
            own.statement.at.holds(node.at) for own in moved
        )
        if changed is not None and changed.at.text in texts and is_between:
            return True
    return False


def renamed(code: str, old: str, new: str) -> str:
    return re.sub(rf"\b{re.escape(old)}\b", new, code)
