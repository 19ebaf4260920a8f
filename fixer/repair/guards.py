"""Keeps a kernel's surplus threads out of its buffers: mends the guard that it has, or adds one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fixer.ir import nodes
from fixer.ir.nodes import Binary, Statement
from fixer.memory.bounds import Bound, bounds_for, guards_of, is_cured, one_too_many
from fixer.memory.dimensions import grid_indices
from fixer.memory.events import Launch, Run
from fixer.memory.indices import Compared
from fixer.memory.reaches import Overrun, overruns_in
from fixer.memory.witness import NO_LIMITS, Limits, maximise
from fixer.preprocess.macros import Macro
from fixer.repair.functor_guards import guard_functor
from fixer.repair.guarded_accesses import AccessGuards
from fixer.repair.kernel_code import needs_all_threads
from fixer.repair.kernel_lengths import Lengths, host_speller
from fixer.repair.macros import are_all_uses
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import spot_in
from fixer.rewrite import expressions
from fixer.source.file import Range
from fixer.symbolic.numbers import ZERO
from fixer.symbolic.operations import evaluate, less, same_value
from fixer.syntax.view import Span

_TIGHTENED = {"<=": "<", ">": ">=", ">=": ">", "<": "<="}


def keep_inside(patch: Patch, run: Run, launch: Launch, overruns: list[Overrun], limits: Limits = NO_LIMITS) -> None:
    """`limits` are the numbers of blocks, where the same fix changes the grid."""
    assert launch.frame is not None
    patch.claim(launch.frame.body.block.at)
    if tests := [] if limits else one_too_many(launch, overruns):
        for test in tests:
            _tighten(patch, test, overruns[0])
            if (macro := _macro_with(test.expression)) and not _is_wrong_everywhere(patch, run, macro):
                patch.doubt = f"other uses of `{macro.name}` may need the last index"
        return
    lengths = Lengths(patch, run, launch)
    bounds = bounds_for(launch, overruns, limits)
    tests = [each for each in guards_of(launch, overruns) if each.site.frame is launch.frame]
    if not bounds and _add_lower_bound(patch, overruns, tests):
        return
    in_callee = any(each.reach.event.site.frame is not launch.frame for each in overruns)
    if in_callee and lengths.has_other_instances and guard_functor(lengths, overruns, limits):
        return
    if not bounds and in_callee and _return_at_the_start(lengths, overruns, limits):
        return
    if any(each.is_shifted for each in bounds) and needs_all_threads(run, launch):
        bounds = []
    patch.doubt = next((each.doubt for each in bounds if each.doubt), patch.doubt)
    missing = [] if _mend_logic(patch, bounds, tests) else bounds
    missing = [each for each in missing if not _mend_test(lengths, each, bounds, tests)]
    if bounds and not missing:
        patch.title = "Compare each index with its own length"
    elif missing and not needs_all_threads(run, launch) and all(_runs_once(each.index.statement) for each in missing):
        patch.title = "Return from the threads past the end"
        _return_early(lengths, missing)
    else:
        patch.title = "Guard the accesses past the end"
        AccessGuards(lengths).add(overruns, missing)


def _operator_of(test: Binary) -> Span:
    view, start = test.at.view, test.at.view.text.index(test.operator, test.left.at.end)
    return Span(view, start, start + len(test.operator))


def make_strict(patch: Patch, test: Binary) -> None:
    patch.title = "Leave out the index that equals the length"
    at: Span | Range = _operator_of(test)
    if (macro := _macro_with(test)) and macro.at:
        operator = re.compile(rf"(?<![-<>]){test.operator}(?![<>=])")
        found = list(operator.finditer(patch.scan(macro.at.path).code, macro.at.start, macro.at.end))
        at = Range(macro.at.path, *found[0].span()) if len(found) == 1 else at
    patch.replace(at, _TIGHTENED[test.operator])


def _macro_with(test: nodes.Expr) -> Macro | None:
    """The macro in whose body the comparison is written."""
    return (_operator_of(test) if isinstance(test, Binary) else test.at).macro


def _is_wrong_everywhere(patch: Patch, run: Run, macro: Macro) -> bool:
    """Whether each use of the macro is proven to go one too far."""
    tests = (test for each in run.of(Launch) if (found := overruns_in(each)) for test in one_too_many(each, found))
    wrong = {each.expression.at.around for each in tests if _macro_with(each.expression) is macro}
    return are_all_uses(patch, macro, wrong)


def _tighten(patch: Patch, test: Compared, sample: Overrun) -> None:
    assert isinstance(test.expression, Binary)
    operator = test.expression.operator
    make_strict(patch, test.expression)
    index = test.left if operator in ("<=", ">") else test.right
    first = maximise(-index, (), sample.scenario.values)
    is_plain = not any(isinstance(each, Binary) for each in (test.expression.left, test.expression.right))
    if is_plain and first is not None and evaluate(index, first) == 1:
        patch.doubt = "the index counts from 1, so it may be the start that is wrong"


def _add_lower_bound(patch: Patch, overruns: list[Overrun], tests: Sequence[Compared]) -> bool:
    """`a[i - 1]` under a guard that leaves out the last element, but not the first."""
    for test in tests:
        written = test.expression
        is_plain = isinstance(written, Binary) and isinstance(written.left, nodes.Name)
        if is_plain and isinstance(written, Binary) and written.operator in ("<", ">="):
            if test.site.statement.at.text.count("||" if written.operator == "<" else "&&"):
                continue
            if is_cured(overruns, [less(ZERO, test.left)]):
                name = source(written.left.at)
                patch.prefix(written.at, f"{name} > 0 && " if written.operator == "<" else f"{name} == 0 || ")
                patch.title = "Leave out the first element, which has no neighbour"
                if test.right.terms.get((), 0) >= 0:
                    patch.doubt = "the first element is no longer computed"
                return True
    return False


def _mend_logic(patch: Patch, bounds: Sequence[Bound], tests: Sequence[Compared]) -> bool:
    """`x < w || y < h`, and `x >= w && y >= h` ahead of a return."""
    right = {
        test.expression: bound
        for test in tests
        for bound in bounds
        if test.left == bound.index.value and any(same_value(test.right, each) for each in bound.lengths)
    }
    if len(bounds) < 2 or set(right.values()) != set(bounds):
        return False
    statement = next(each.site.statement for each in tests if each.expression in right)
    wrong = "||" if getattr(next(iter(right)), "operator", "") == "<" else "&&"
    joins = [
        each
        for each in nodes.walk(getattr(statement, "condition", None) or statement)
        if isinstance(each, Binary) and each.operator == wrong and each.right in right
    ]
    for join in joins:
        patch.replace(_operator_of(join), "&&" if wrong == "||" else "||")
    return bool(joins)


def _mend_test(lengths: Lengths, bound: Bound, bounds: Sequence[Bound], tests: Sequence[Compared]) -> bool:
    """Correct a comparison that has the right index or the right length, but not both."""
    patch, index = lengths.patch, bound.index
    upper = [each for each in tests if getattr(each.expression, "operator", "") in ("<", ">=") and each.right.terms]
    for test in upper:
        assert isinstance(test.expression, Binary)
        is_alone = all(each is test or each.left != test.left for each in upper)
        if is_alone and test.left == index.value and not any(same_value(test.right, each) for each in bound.lengths):
            _mend_length(lengths, bound, test.expression.right, test.site.statement)
            return True
    # A test such as `i - lane >= n` keeps whole warps together on purpose.
    for test in () if needs_all_threads(lengths.run, lengths.launch) else upper:
        assert isinstance(test.expression, Binary)
        is_repeated = any(each is not test and each.left == test.left for each in upper)
        is_spare = test.left != index.value and (is_repeated or all(test.left != each.index.value for each in bounds))
        has_length = any(same_value(test.right, each) for each in bound.lengths)
        in_loop = any(each.frame.on_device for each in test.site.loops)
        if has_length and is_spare and not in_loop and index.variable.at.end < test.expression.at.start:
            patch.replace(test.expression.left.at, index.variable.name)
            return True
    return False


def _mend_length(lengths: Lengths, bound: Bound, written: nodes.Expr, statement: Statement) -> None:
    patch, launch, sample = lengths.patch, lengths.launch, bound.overruns[0]
    assert launch.frame is not None
    text = lengths.existing(bound.lengths, statement, sample, bound.index.variable)
    parameters, variable = launch.frame.body.parameters, nodes.variable_of(written)
    if variable is None or variable not in parameters or (text and variable.name not in text.split()):
        patch.replace(written.at, text or lengths.spell(bound.lengths, statement, sample, bound.index.variable))
    elif bound.doubt and text:
        patch.replace(written.at, text)
    else:
        argument = launch.arguments[parameters.index(variable)].expression
        patch.replace(argument.at, host_speller(lengths.run, launch).number(bound.lengths[0]))
        if len(variable.uses) > 1:
            patch.doubt = f"the kernel uses `{variable.name}` for more than its guard"


def _runs_once(statement: Statement) -> bool:
    return all(isinstance(each, nodes.Block) for each in list(nodes.ancestors(statement))[1:])


def _return_early(lengths: Lengths, bounds: list[Bound]) -> None:
    patch, frame = lengths.patch, lengths.launch.frame
    assert frame is not None
    last = max((each.index.statement for each in bounds), key=lambda each: each.at.start)
    uses = (each.reach.event.site.statement_in(frame) for bound in bounds for each in bound.overruns)
    together = all(each is not None and each.at.start >= last.at.end for each in uses)
    for group in [bounds] if together else [[each] for each in bounds]:
        after = last if together else group[0].index.statement
        assert isinstance(after.parent, nodes.Block)
        following = [each for each in after.parent.statements if each.at.start > after.at.start]
        if not following:
            raise NoFix("the index is used in the statement that declares it; declare it on its own")
        tests = []
        for bound in group:
            length = lengths.spell(bound.lengths, following[0], bound.overruns[0], bound.index.variable)
            tests.append(expressions.binary(bound.index.variable.name, ">=", length))
        condition = " || ".join(tests)
        late = next((each for each in following if _is_return_if(each, condition)), None)
        patch.after(spot_in(frame, after), f"if ({condition}) return;" if late is None else source(late.at))
        if late is not None:
            patch.replace_statement(spot_in(frame, late), "")


def _return_at_the_start(lengths: Lengths, overruns: list[Overrun], limits: Limits) -> bool:
    """For a kernel that leaves its index to a function, which other kernels may call too."""
    patch, launch, frame = lengths.patch, lengths.launch, lengths.launch.frame
    assert frame is not None
    bounds = bounds_for(launch, overruns, limits, grid_indices(launch))
    if not bounds or needs_all_threads(lengths.run, launch):
        return False
    first = frame.body.block.statements[0]
    limited = ((each.index.variable, each) for each in bounds)
    tests = (
        f"{index.name} >= {lengths.spell(each.lengths, first, each.overruns[0], index)}" for index, each in limited
    )
    patch.at_start_of(frame.body, f"if ({' || '.join(tests)}) return;")
    patch.title = "Return from the threads past the end"
    patch.doubt = next((each.doubt for each in bounds if each.doubt), patch.doubt)
    return True


def _is_return_if(statement: Statement, condition: str) -> bool:
    """Whether it is the very guard that is needed, standing too late."""
    if not isinstance(statement, nodes.If) or statement.otherwise is not None:
        return False
    same = "".join(statement.condition.at.text.split()) == "".join(condition.split())
    return same and statement.then.at.text.strip("{}; \t\r\n") == "return"
