"""Widens a product from its first factor, and the variables that carry its result."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fixer.ir import nodes
from fixer.ir.functions import Body, Function
from fixer.ir.nodes import Binary, Expr, Storage, Variable
from fixer.ir.records import Field
from fixer.ir.types import Form
from fixer.memory.events import Frame, Overflow, Run
from fixer.memory.indices import Computed, Widened
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.signatures import retype_parameter
from fixer.rewrite import expressions
from fixer.source.file import Range
from fixer.syntax.view import Span

from .declarations import WIDE, retype, retype_result


def is_narrow(expression: Expr | Variable) -> bool:
    return expression.type.form is Form.INTEGER and expression.type.size == 4


def widen(patch: Patch, expression: Expr, wide: str = "size_t") -> None:
    """Make each product in a sum a 64-bit one."""
    if not is_narrow(expression):
        return
    if isinstance(expression, Binary) and expression.operator in ("+", "-"):
        products = [each for each in (expression.left, expression.right) if _multiplies(each)]
        for each in products or [expression.left]:
            widen(patch, each, wide)
    elif isinstance(expression, Binary) and expression.operator in ("*", "<<") and expression.left.at.written:
        if _multiplies(expression.left):
            widen(patch, expression.left, wide)
        else:
            _cast(patch, expression.left, wide)
    elif isinstance(expression, Binary) and _multiplies(expression):
        raise NoFix("the product is in a macro's body; cast its first factor to `size_t` there")
    else:
        _cast(patch, expression, wide)


def _multiplies(expression: Expr) -> bool:
    if not isinstance(expression, Binary) or not is_narrow(expression):
        return False
    is_sum = expression.operator in ("+", "-")
    return expression.operator in ("*", "<<") or (is_sum and any(map(_multiplies, (expression.left, expression.right))))


def _cast(patch: Patch, operand: Expr, wide: str) -> None:
    text = source(operand.at)
    if expressions.tight(text) == text:
        patch.prefix(operand.at, f"({wide})")
    elif isinstance(operand, Binary) and operand.operator in ("+", "-"):
        _cast(patch, operand.left, wide)
    else:
        written = exact(operand.at)
        opening = len(patch.scan(written.path).code[: written.start].rstrip()) - 1
        patch.replace(Range(written.path, opening, opening), f"({wide})")


def mend_formats(patch: Patch, body: Body, widened: Sequence[Expr]) -> None:
    """A `%d` that prints one of the expressions becomes `%zu`."""
    for call in nodes.walk(body.block):
        if isinstance(call, nodes.ExternalCall) and call.name.endswith("printf"):
            texts = [at for at, each in enumerate(call.arguments) if isinstance(each, nodes.Text)]
            for position, argument in enumerate(call.arguments):
                if texts and is_narrow(argument) and _takes_type_of(argument, widened):
                    _mend_format(patch, call.arguments[texts[0]], position - texts[0] - 1)


def _takes_type_of(expression: Expr, operands: Sequence[Expr]) -> bool:
    if isinstance(expression, Binary) and expression.operator in ("+", "-", "*", "/", "%"):
        return _takes_type_of(expression.left, operands) or _takes_type_of(expression.right, operands)
    return expression in operands


def _mend_format(patch: Patch, text: Expr, position: int) -> None:
    written = exact(text.at)
    code = patch.file(written.path).text[written.start : written.end]
    fields = [each for each in re.finditer(r"%%|%[-+ #\d.]*(\*|\w)", code) if each[1]]
    if position >= len(fields) or fields[position][1] not in "diu" or any(each[1] == "*" for each in fields):
        patch.doubt = "check the formats that print the widened variable"
    else:
        start = written.start + fields[position].start(1)
        patch.replace(Range(written.path, start, start + 1), "zu")


def widen_proven(patch: Patch, run: Run, event: Overflow | Computed | Widened) -> None:
    patch.title = "Compute it in 64 bits"
    frame, expression = event.site.frame, event.expression
    if isinstance(expression, Binary) and not _widen_constant_macro(patch, expression):
        widen(patch, expression)
    carriers = _Carriers(patch, run)
    carriers.follow(frame, expression)
    for declaration, declarators in carriers.declarations.items():
        retype(patch, declaration, declarators)


def _widen_constant_macro(patch: Patch, product: Binary) -> bool:
    """`#define CELLS (W * H)` overflows at every use, so the edit suits them all."""
    uses = product.at.uses if product.constant is not None and is_narrow(product) else []
    for macro in (each.macro for each in uses):
        if macro.at is not None and macro.parameters is None and re.fullmatch(r"[\w\s()]+(?:\*[\w\s()]+)+", macro.body):
            code = patch.scan(macro.at.path).code
            first = re.compile(rf"\b{macro.name}\b[\s(]+").search(code, macro.at.start, macro.at.end)
            if first is not None and code[first.end()].isalnum():
                patch.replace(Range(macro.at.path, first.end(), first.end()), f"({WIDE})")
                return True
    return False


class _Carriers:
    """Follows a 64-bit value into the variables, members, parameters and results that would cut it short."""

    def __init__(self, patch: Patch, run: Run) -> None:
        self.patch = patch
        self.run = run
        self.done: set[object] = set()
        # The declarators to widen in each declaration.
        self.declarations: dict[Span, list[Span]] = {}

    def follow(self, frame: Frame, value: Expr) -> None:
        if (frame, value) in self.done:
            return
        self.done.add((frame, value))
        for variable in (*frame.body.variables, *self.run.statics):
            given = [variable.initializer, *(each.value for each in variable.writes if isinstance(each, nodes.Assign))]
            if any(each is not None and _carries(each, value) for each in given):
                self._widen(frame, variable)
        for field, given_value in _members_set_in(frame.body):
            if field is not None and _carries(given_value, value):
                self._widen_member(field)
        for callee in (each for each in self.run.frames if each.caller is frame):
            for position, argument in enumerate(callee.arguments[: len(callee.body.parameters)]):
                parameter = callee.body.parameters[position]
                if _carries(argument, value) and is_narrow(parameter) and parameter not in self.done:
                    retype_parameter(self.patch, callee.function, position, "const " * parameter.type.const + WIDE)
                    self._widen(callee, parameter)
                elif _carries(argument, value):
                    self._counters(callee, parameter.uses)
        returned = (each.value for each in nodes.walk(frame.body.block) if isinstance(each, nodes.Return))
        if frame.function.return_type.size == 4 and any(each and _carries(each, value) for each in returned):
            self._widen_result(frame.function)

    def _widen(self, frame: Frame, variable: Variable) -> None:
        if variable in self.done or not is_narrow(variable):
            return
        self.done.add(variable)
        if variable.storage is not Storage.PARAMETER:
            self.declarations.setdefault(variable.declaration, []).append(variable.declarator)
        if any(isinstance(each, nodes.Address) for each in variable.writes):
            raise NoFix(f"the address of `{variable.name}` is taken; widen it and what points to it")
        self._spread(frame, variable.uses)

    def _widen_member(self, field: Field) -> None:
        declaration = field.declaration
        if declaration in self.done or field.type.form is not Form.INTEGER or field.type.size != 4:
            return
        self.done.add(declaration)
        self.declarations.setdefault(declaration.at, []).append(declaration.view.span(declaration.declarator))
        for frame in (each for each in self.run.frames if field.name in each.body.block.at.text):
            found = list(nodes.walk(frame.body.block))
            uses = [each for each in found if isinstance(each, nodes.Member) and each.field is field]
            if any(isinstance(each, nodes.Address) and each.operand in uses for each in found):
                raise NoFix(f"the address of `{field.name}` is taken; widen it and what points to it")
            self._spread(frame, uses)

    def _widen_result(self, function: Function) -> None:
        if function.is_lambda or function.return_type.form is not Form.INTEGER:
            raise NoFix(f"`{function.name}` returns it in 32 bits; make its result a `{WIDE}`")
        retype_result(self.patch, function)
        for frame in self.run.frames:
            if frame.function is function and frame.caller is not None and frame.call is not None:
                self._spread(frame.caller, [frame.call])

    def _spread(self, frame: Frame, uses: Sequence[Expr]) -> None:
        """These expressions have become wide."""
        mend_formats(self.patch, frame.body, uses)
        self._counters(frame, uses)
        for use in uses:
            self.follow(frame, use)

    def _counters(self, frame: Frame, lengths: Sequence[Expr]) -> None:
        """An index that is compared with a wide length must be wide too."""
        for node in nodes.walk(frame.body.block):
            if isinstance(node, Binary) and node.operator in ("<", ">=") and nodes.uncast(node.right) in lengths:
                index = nodes.variable_of(node.left)
                if index is not None and is_narrow(index) and index not in self.done:
                    if index.initializer is not None and _multiplies(index.initializer):
                        widen(self.patch, index.initializer)
                    self._widen(frame, index)


def _members_set_in(body: Body) -> Iterator[tuple[Field | None, Expr]]:
    yield from body.initializers
    for node in nodes.walk(body.block):
        if isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Member):
            yield node.target.field, node.value
        elif isinstance(node, nodes.Construct) and node.constructor is None and node.type.record and not node.transfer:
            yield from zip(node.type.record.fields.values(), node.arguments, strict=False)


def _carries(holder: Expr, value: Expr) -> bool:
    """Whether the value, or something at least as large, is the holder's result."""
    if holder is value:
        return True
    is_growing = isinstance(holder, Binary) and holder.operator in ("*", "+", "<<") and holder.type.form is Form.INTEGER
    return (
        is_growing and isinstance(holder, Binary) and any(_carries(each, value) for each in (holder.left, holder.right))
    )
