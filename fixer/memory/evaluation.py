"""Evaluates expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form, Type
from fixer.memory import arithmetic, closures, invocation, launching, objects, products, texts, variables
from fixer.memory.cells import UNKNOWN_CELLS
from fixer.memory.events import Overflow, Store
from fixer.memory.indices import Compared, Computed, Widened
from fixer.memory.machine import Machine, give_type, is_composite, member_of, truth_of
from fixer.memory.state import join, merge, pointers_in
from fixer.memory.values import UNDEFINED, UNKNOWN, Choice, Code, Pointer, Ratio, Region, Space, Value
from fixer.memory.witness import INT_LIMIT
from fixer.symbolic import operations
from fixer.symbolic.numbers import ONE, ZERO, Kind, Num, Symbol, literal, of, opaque

_ORDERINGS = ("<", "<=", ">", ">=")
# The same on every device that CUDA supports.
_DEVICE_LIMITS = {
    name: of(Symbol(name, Kind.NAMED, value)) for name, value in (("maxThreadsPerBlock", 1024), ("warpSize", 32))
}
# A number with no term this large is not worth testing for an overflow.
_LARGE_FACTOR = 1 << 12
_LVALUES = (nodes.Name, nodes.Member, nodes.Index)


def value(m: Machine, expression: Expr) -> Value:
    constant = expression.constant
    if constant is not None and (constant.value or 0) < INT_LIMIT:
        return constant
    result: Value = _EVALUATORS[type(expression)](m, expression)
    return result


def condition(m: Machine, expression: Expr) -> Num:
    tested = truth_of(value(m, expression))
    return tested if type(tested) is Num else operations.truth(opaque())


def place(m: Machine, expression: Expr) -> Value:
    """Where an lvalue is. Any other expression is put into a temporary."""
    if type(expression) is nodes.Name:
        return variables.place_of(m, expression.variable)
    if type(expression) is nodes.Member:
        whole, record = place(m, expression.object), expression.object.type.record
        name = expression.name if record is None else record.cell_name(expression.name)
        member = UNKNOWN if name is None else member_of(whole, name)
        is_reference = expression.field is not None and expression.field.type.form is Form.REFERENCE
        return m.peek(member, expression.field.type) if is_reference and expression.field else member
    if type(expression) is nodes.Index:
        base = value(m, expression.base)
        if expression.index is None:
            return base if type(base) in (Pointer, Choice) or base is UNDEFINED or base == ZERO else UNKNOWN
        return arithmetic.advance(m, base, value(m, expression.index), expression.type)
    if type(expression) is nodes.Call and expression.function.return_type.form is Form.REFERENCE:
        return invocation.call(m, expression)
    if type(expression) is nodes.IndirectCall and expression.gives_reference:
        return invocation.call_indirect(m, expression)
    if type(expression) is nodes.Cast and (expression.type_at is None or "&" in expression.type_at.text):
        return place(m, expression.operand)
    if type(expression) is nodes.Conditional and isinstance(expression.then, _LVALUES):
        return _choose(m, expression, place)
    if type(expression) is nodes.Assign and isinstance(expression.target, nodes.Name):
        value(m, expression)
        return place(m, expression.target)
    return objects.temporary(m, expression)


def _name(m: Machine, expression: nodes.Name) -> Value:
    where = variables.place_of(m, expression.variable)
    if type(where) is Pointer and not where.region.tracked:
        # A pointer that a device lambda captured from the host needs the route that a load gives it.
        if m.on_device and where.region.space is Space.STACK and expression.type.form is Form.POINTER:
            return m.load(where, expression)
        held = m.state.cells_of(where.region).get(where.path)  # type: ignore[arg-type]
        if type(held) is Num or type(held) is Pointer:
            return held
    return m.load(where, expression)


def _member(m: Machine, expression: nodes.Member) -> Value:
    if type(expression.object) is nodes.ExternalName:
        return m.thread_values.get((expression.object.name, expression.name), UNKNOWN) if m.on_device else UNKNOWN
    if expression.name.startswith("pageableMemoryAccess"):
        m.run.expects_coherent_memory = True
    if expression.name in _DEVICE_LIMITS and expression.object.type.key == "cudaDeviceProp":
        return _DEVICE_LIMITS[expression.name]
    return m.load(place(m, expression), expression)


def _external_name(m: Machine, expression: nodes.ExternalName) -> Value:
    if "PageableMemoryAccess" in expression.name or "PAGEABLE_MEMORY_ACCESS" in expression.name:
        m.run.expects_coherent_memory = True
    if expression.name.startswith(("cudaError", "CUDA_ERROR_")):
        return arithmetic.error_code(expression.name)
    return arithmetic.EXTERNAL_CONSTANTS.get(expression.name, UNKNOWN)


def _address(m: Machine, expression: nodes.Address) -> Value:
    if isinstance(expression.operand, nodes.FunctionName):
        return value(m, expression.operand)
    where = place(m, expression.operand)
    for pointer in pointers_in(where):
        pointer.region.tracked = True
    return where


def _unary(m: Machine, expression: nodes.Unary) -> Value:
    operand = value(m, expression.operand)
    if expression.operator == "!":
        operand = truth_of(operand)
    return operations.unary(expression.operator, operand) if type(operand) is Num else UNKNOWN


def _binary(m: Machine, expression: nodes.Binary) -> Value:
    operator = expression.operator
    if operator in ("&&", "||"):
        return _logical(m, expression)
    left, right = value(m, expression.left), value(m, expression.right)
    if type(left) is Num and type(right) is Num and operator != ",":
        result = operations.binary(operator, left, right)
        if operator in _ORDERINGS:
            return _ordered(m, expression, left, right, result) if m.launch is not None and result.free else result
        if operator in "*+<<" and expression.type.size == 4 and (result.value or 0) >= INT_LIMIT:
            if (result.value or 0) >= INT_LIMIT << expression.type.unsigned:
                m.emit(Overflow(m.site(), expression, result))
        elif operator == "*" and expression.type.size == 4 and m.launch is not None and m.has_huge_buffer:
            m.emit(Overflow(m.site(), expression, result))
        return result
    if operator in ("==", "!=") and "string" in (expression.left.type.family, expression.right.type.family):
        same = texts.are_equal(left, right)
        return ONE - same if operator == "!=" and type(same) is Num else same
    if operator == ">>" and expression.left.type.form is not Form.INTEGER and isinstance(expression.right, _LVALUES):
        # Read from a stream.
        read = arithmetic.outside_input(expression.right.at.text, expression.right.type)
        m.poke(place(m, expression.right), read, expression.right.type)
    return arithmetic.mixed(m, operator, left, right, expression.left.type, expression.right.type)


def _ordered(m: Machine, expression: nodes.Binary, left: Num, right: Num, outcome: Num) -> Num:
    if any(each.type.unsigned and (each.type.size or 0) >= 4 for each in (expression.left, expression.right)):
        # In `i - 1 < n`, an unsigned -1 is the larger number.
        for side, wrapped in ((left, expression.operator[0] == ">"), (right, expression.operator[0] == "<")):
            if _varies(side) and any(count < 0 for count in side.terms.values()):
                outcome = operations.choose(operations.less(side, ZERO), literal(wrapped), outcome)
    if _varies(outcome):
        m.emit(Compared(m.site(), expression, left, right, outcome))
    return outcome


def _varies(number: Num) -> bool:
    return any(each.kind is Kind.COUNTER for each in number.free)


def _logical(m: Machine, expression: nodes.Binary) -> Value:
    left = condition(m, expression.left)
    goes_on = left if expression.operator == "&&" else ONE - left
    verdict = m.state.decide(goes_on)
    if verdict is False:
        return ZERO if expression.operator == "&&" else ONE
    if verdict:
        return condition(m, expression.right)
    right = _under(m, goes_on, lambda: condition(m, expression.right), lambda: ZERO)[0]
    return operations.binary(expression.operator, left, right if type(right) is Num else opaque())


def _under(m: Machine, gate: Num, then: Callable[[], Value], otherwise: Callable[[], Value]) -> tuple[Value, Value]:
    """Evaluate both alternatives, each on its own path, and join the paths."""
    before = m.state
    facts = before.facts
    m.state = before.copy()
    m.state.assume(gate)
    first = then()
    taken, m.state = m.state, before
    before.assume(ONE - gate)
    second = otherwise()
    both_live = not taken.dead and not m.state.dead
    first, second = second if taken.dead else first, first if m.state.dead else second
    m.state = merge(taken, m.state, gate)
    if both_live:
        m.state.facts = facts
    return first, second


def _choose(m: Machine, expression: nodes.Conditional, evaluate: Callable[[Machine, Expr], Value]) -> Value:
    gate = condition(m, expression.condition)
    verdict = m.state.decide(gate)
    if verdict is not None:
        return evaluate(m, expression.then if verdict else expression.otherwise)
    return join(gate, *_under(m, gate, lambda: evaluate(m, expression.then), lambda: evaluate(m, expression.otherwise)))


def _assign(m: Machine, expression: nodes.Assign) -> Value:
    target = expression.target
    if type(target) is nodes.ExternalCall and (tied := products.tied(target)):
        return products.assign_tied(m, expression, tied)
    if is_composite(target.type) and not expression.operator:
        return objects.assign(m, expression)
    new = value(m, expression.value)
    where = place(m, target)
    old: Value = UNKNOWN
    if expression.operator:
        old = m.peek(where, target.type)
        if type(old) is Num and type(new) is Num:
            new = operations.binary(expression.operator, old, new)
        else:
            new = arithmetic.mixed(m, expression.operator, old, new, target.type, expression.value.type)
    if type(target) is not nodes.Index or type(new) is not type(UNKNOWN):
        new = named(m, new, target.type, target.at.text, expression.value)
    elif type(where) is Pointer and target.type.form is Form.INTEGER and not m.on_device:
        new = opaque()
    m.store(where, new, target, reads=bool(expression.operator))
    if type(new) in (Pointer, Choice) and type(where) is Pointer and not m.on_device:
        m.emit(Store(m.site(), expression, where, target, new), *(each.region for each in pointers_in(new)))
    return old if expression.gives_old else new


def named(m: Machine, held: Value, type_: Type, name: str, source: Expr) -> Value:
    """The value as it is kept in a variable or member of this type."""
    narrows = type_.size == 4 and (source.type.size or 0) > 4 and type_.form is Form.INTEGER
    if narrows and type(held) is Num and (held.value or 0) >= INT_LIMIT << type_.unsigned:
        m.emit(Overflow(m.site(), source, held))
    if type(held) is Num and type_.form is Form.INTEGER:
        note_widening(m, held, type_, source)
        if m.launch is not None:
            m.emit(Computed(m.site(), source, held))
        elif len(held.free) <= 2 and held.atom is not None and name != "?":
            # A message speaks of `n`, not of `atoi(argv[1])`.
            for symbol in held.free:
                if symbol.kind is Kind.INPUT and "(" in symbol.name and source.at.text.count(symbol.name):
                    symbol.name = name
    return m.identified(held, type_, name)


def note_widening(m: Machine, held: Num, type_: Type, source: Expr) -> None:
    is_widened = type_.size == 8 and source.type.size == 4 and type(source) is nodes.Binary
    if is_widened and any(abs(count) >= _LARGE_FACTOR for count in held.folded().terms.values()):
        m.emit(Widened(m.site(), source, held))


def _cast(m: Machine, expression: nodes.Cast) -> Value:
    operand = value(m, expression.operand)
    if expression.type.is_arithmetic:
        return UNKNOWN if operand is UNKNOWN else m.identified(operand, expression.type)
    if type(operand) is Pointer and expression.type.form is Form.POINTER:
        give_type(operand, expression.type.pointee)
    return operand


def _real(m: Machine, expression: nodes.Real) -> Value:
    exact = not m.on_device and abs(expression.value) < 1e15 and expression.value.is_integer()
    return Ratio(literal(int(expression.value)), ONE) if exact else UNKNOWN


def _text(m: Machine, expression: nodes.Text) -> Value:
    space = Space.UNKNOWN if m.on_device else Space.STATIC
    region = Region(space, None, expression.type.pointee, born=m.tick, initial=UNKNOWN_CELLS, literal=expression)
    return Pointer(region, (ZERO,))


def _call(m: Machine, expression: nodes.Call) -> Value:
    result = invocation.call(m, expression)
    return m.load(result, expression) if expression.function.return_type.form is Form.REFERENCE else result


def _indirect_call(m: Machine, expression: nodes.IndirectCall) -> Value:
    result = invocation.call_indirect(m, expression)
    return m.load(result, expression) if expression.gives_reference else result


def _unknown(m: Machine, expression: nodes.Unknown) -> Value:
    for mention in expression.mentions:
        m.escape(place(m, mention) if isinstance(mention, _LVALUES) else value(m, mention), expression)
    if expression.mentions and not m.on_device:
        m.state.pending = ()
    if any(word in (expression.at.source or expression.at.text) for word in ("return", "exit", "trap")):
        m.state.assume(operations.truth(opaque()))
    return UNKNOWN


def _throw(m: Machine, expression: Expr) -> Value:
    m.state.dead = True
    return UNKNOWN


_EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    nodes.Integer: lambda m, e: e.constant,
    nodes.SizeOf: lambda m, e: e.constant,
    nodes.Real: _real,
    nodes.Text: _text,
    nodes.Name: _name,
    nodes.ExternalName: _external_name,
    nodes.FunctionName: lambda m, e: Code(e.function, e, m.on_device),
    nodes.Lambda: lambda m, e: closures.create(m, e),
    nodes.This: lambda m, e: m.frame.this,
    nodes.Member: _member,
    nodes.Index: lambda m, e: m.load(place(m, e), e),
    nodes.Address: _address,
    nodes.Unary: _unary,
    nodes.Binary: _binary,
    nodes.Conditional: lambda m, e: _choose(m, e, value),
    nodes.Assign: _assign,
    nodes.Cast: _cast,
    nodes.Call: _call,
    nodes.ExternalCall: lambda m, e: invocation.call_external(m, e),
    nodes.IndirectCall: _indirect_call,
    nodes.Construct: lambda m, e: objects.constructed_value(m, e),
    nodes.Designated: lambda m, e: value(m, e.value),
    nodes.New: lambda m, e: objects.new(m, e),
    nodes.Delete: lambda m, e: objects.delete(m, e),
    nodes.Launch: lambda m, e: launching.launch_expression(m, e),
    nodes.Throw: _throw,
    nodes.Unknown: _unknown,
}
