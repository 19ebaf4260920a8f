"""Renders a `numba.cuda.jit` kernel as CUDA C++. Only its indices, guards and array accesses are kept."""

from __future__ import annotations

import re
from collections.abc import Sequence

import libcst as cst
from msgspec import Struct
from msgspec.structs import replace

from fixer.python import numbers
from fixer.python.dtypes import C_TYPES
from fixer.python.parsing import statements_of
from fixer.python.reader import Reader
from fixer.python.rendering import Code, Role, code, listed
from fixer.python.values import Array, Function, Imported, NumbaKernel, Number, Scalar, Value

_CUDA = "numba.cuda."
_INDENT = "    "
_COLLECTIVE = r"sync|shfl|ballot|this_grid"
_BUILT_INS = [f"{name}.{axis}" for name in ("threadIdx", "blockIdx", "blockDim", "gridDim") for axis in "xyz"]
_PER_AXIS = {"grid": "blockIdx.{0} * blockDim.{0} + threadIdx.{0}", "gridsize": "gridDim.{0} * blockDim.{0}"}


class Parameter(Struct, frozen=True):
    element: str = ""
    axes: int = 0
    is_integer: bool = False


class _Data(Number):
    """A value that is no index: an element, or something not understood."""


def parameter_for(value: Value) -> Parameter:
    if isinstance(value, Array) and value.shape and value.dtype:
        return Parameter(C_TYPES[value.dtype], len(value.shape))
    return Parameter(is_integer=isinstance(value, Number) or (isinstance(value, Scalar) and value.number is not None))


def name_of(function: Function) -> str:
    return f"{function.node.name.value}_kernel_"


def render(reader: Reader, function: Function, parameters: Sequence[Parameter]) -> Code:
    outer = reader.scope
    reader.enter(function.scope)
    rendering = _Kernel(reader).render(function, parameters)
    reader.enter(outer)
    return rendering


class _Kernel:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.script = reader.script
        self.shapes: dict[str, list[Number]] = {}
        # For each open block: the variables declared in it, and whether each is an integer.
        self.blocks: list[dict[str, bool]] = [{}]
        self.locals: set[str] = set()
        # Those that may hold a negative index, which counts from the end.
        self.signed: set[str] = set()
        self.words: dict[str, str] = {}
        self.lines: list[Code | str] = []

    def render(self, function: Function, parameters: Sequence[Parameter]) -> Code:
        names = [each.name for each in function.node.params.params]
        if len(names) != len(parameters):
            return Code()
        targets = (
            each.target for each in self.script.inside(function.node) if isinstance(each, (cst.AssignTarget, cst.For))
        )
        self.locals = {
            part.value
            for each in targets
            if not isinstance(each, cst.Subscript)
            for part in self.script.inside(each)
            if isinstance(part, cst.Name)
        }
        declared = [part for name, each in zip(names, parameters, strict=True) for part in self._parameter(name, each)]
        self._suite(function.node.body)
        return code(f"__global__ void {name_of(function)}({', '.join(declared)}) {{\n", *self.lines, "}\n")

    def _parameter(self, node: cst.Name, parameter: Parameter) -> list[str]:
        name, written = node.value, self.script.text(node)
        self.words[f"{name}_"] = written
        if not parameter.axes:
            self.blocks[0][name] = parameter.is_integer
            return [f"{'int' if parameter.is_integer else 'double'} {name}_"]
        lengths = [f"{name}_length{axis}_" for axis in range(parameter.axes)]
        if name not in self.locals:
            self.shapes[name] = [Number(Code(each)) for each in lengths]
        self.locals.add(name)
        self.words |= {each: f"{written}.shape[{axis}]" for axis, each in enumerate(lengths)}
        self.words[" * ".join(lengths)] = f"{written}.size"
        return [f"{parameter.element}* {name}_", *(f"int {each}" for each in lengths)]

    def _line(self, line: Code | str, node: cst.CSTNode | None = None) -> None:
        marked = code(line).marked(self.script.bare(node), Role.STATEMENT, self._vocabulary, node) if node else line
        self.lines += [_INDENT * len(self.blocks), marked, "\n"]

    def _vocabulary(self) -> dict[str, str]:
        return self.words

    def _suite(self, body: cst.BaseSuite) -> None:
        for statement in statements_of(body):
            self._statement(statement)

    def _block(
        self, head: Code | str, node: cst.CSTNode | None, body: cst.BaseSuite | cst.If, counter: str = ""
    ) -> None:
        self._line(code(head, " {"), node)
        self.blocks.append({counter: True})
        if isinstance(body, cst.If):
            self._statement(body)
        else:
            self._suite(body)
        self.blocks.pop()
        self._line("}")

    def _statement(self, node: cst.CSTNode) -> None:
        match node:
            case cst.Assign(targets=[cst.AssignTarget(target=target)]):
                self._assign(node, target, node.value)
            case cst.AnnAssign(value=cst.BaseExpression() as value):
                self._assign(node, node.target, value)
            case cst.AugAssign(target=cst.Name() as variable):
                kind = getattr(cst, type(node.operator).__name__.removesuffix("Assign"))
                old, step = self._value(node.target), self._value(node.value)
                if kind is cst.Add and not isinstance(old, _Data) and not isinstance(step, _Data):
                    self._line(code(old.code, " += ", step.code, ";"), node)
                else:
                    self._set(node, variable, self._operate(node, old, kind, step))
            case cst.AugAssign():
                self._line(code(self._value(node.target).code, " += ", self._value(node.value).code, ";"), node)
            case cst.Expr(value=cst.SimpleString()) | cst.Pass():
                pass
            case cst.Expr():
                self._line(code(self._value(node.value).code, ";"), node)
            case cst.Return() | cst.Break() | cst.Continue():
                self._line(f"{type(node).__name__.lower()};", node)
            case cst.If():
                self._block(code("if (", self._value(node.test).code, ")"), node, node.body)
                if node.orelse is not None:
                    self._block("else", None, node.orelse if isinstance(node.orelse, cst.If) else node.orelse.body)
            case cst.While(orelse=None):
                self._block(code("while (", self._value(node.test).code, ")"), node, node.body)
            case cst.For(target=cst.Name() as counter, iter=cst.Call() as call, orelse=None) if self._counts_up(call):
                bounds = [self._value(each.value).code for each in call.args]
                start, stop, stride = [Code("0"), *bounds, Code("1")] if len(bounds) == 1 else [*bounds, Code("1")][:3]
                name = f"{counter.value}_"
                self.words[name] = self.script.text(counter)
                head = code(f"for (int {name} = ", start, f"; {name} < (", stop, f"); {name} += ", stride, ")")
                self._block(head, node, node.body, counter.value)
                if any(counter.value in each for each in self.blocks):
                    self._set(node, counter, self._unknown(node.iter, []))
            case _:
                self._line(code("if (", self._unknown(node, []).code, ") return;"), node)

    def _counts_up(self, call: cst.Call) -> bool:
        is_range = self._full_name(call.func) == "builtins.range" and 1 <= len(call.args) <= 3
        return is_range and not any(
            "-" in self.script.text(each.value) for each in (*call.args[:-1][:1], *call.args[2:])
        )

    def _assign(self, node: cst.CSTNode, target: cst.BaseExpression, value: cst.BaseExpression) -> None:
        if isinstance(target, cst.Name):
            self._set(node, target, self._value(value))
        elif isinstance(target, (cst.Tuple, cst.List)):
            values = self._several(value)
            for position, element in enumerate(target.elements):
                is_known = len(values) == len(target.elements) and isinstance(element.value, cst.Name)
                each = values[position] if is_known else self._unknown(value, [])
                if isinstance(element.value, cst.Name):
                    self._set(node, element.value, each)
        else:
            self._line(code(self._value(target).code, " = ", self._value(value).code, ";"), node)

    def _set(self, node: cst.CSTNode, target: cst.Name, value: Number) -> None:
        name, is_integer = target.value, not isinstance(value, _Data)
        self.words[f"{name}_"] = self.script.text(target)
        if self._may_be_negative(value):
            self.signed.add(f"{name}_")
        is_new = not any(name in each for each in self.blocks)
        if is_new:
            self.blocks[-1][name] = is_integer
        self._line(code(("int " if is_integer else "double ") * is_new, f"{name}_ = ", value.code, ";"), node)

    def _may_be_negative(self, value: Number) -> bool:
        return "-" in value.code.text or not self.signed.isdisjoint(re.findall(r"\w+", value.code.text))

    def _several(self, node: cst.BaseExpression) -> list[Number]:
        match node:
            case cst.Attribute(value=cst.Name(value=name), attr=cst.Name(value="shape")):
                return self.shapes.get(name, [])
            case cst.Call(args=[cst.Arg(value=cst.Integer(value="1" | "2" | "3" as count))]):
                if pattern := _PER_AXIS.get(self._full_name(node.func).removeprefix(_CUDA)):
                    return [Number(Code(pattern.format(axis)), looseness=2) for axis in "xyz"[: int(count)]]
            case cst.Tuple() if not any(each in self.blocks[-1] for each in self._names_in(node)):
                return [self._value(each.value) for each in node.elements]
        return []

    def _names_in(self, node: cst.CSTNode) -> list[str]:
        return [each.value for each in self.script.inside(node) if isinstance(each, cst.Name)]

    def _global(self, name: str) -> Value | None:
        return None if name in self.locals or name in self.blocks[0] else self.reader.lookup(name)

    def _full_name(self, node: cst.BaseExpression) -> str:
        if isinstance(node, cst.Attribute):
            return (holder := self._full_name(node.value)) and f"{holder}.{node.attr.value}"
        value = self._global(node.value) if isinstance(node, cst.Name) else None
        return value.name if isinstance(value, Imported) else ""

    def _value(self, node: cst.BaseExpression) -> Number:
        value = self._unmarked(node)
        return replace(value, code=value.code.marked(self.script.bare(node), Role.EXPRESSION, self._vocabulary))

    def _unmarked(self, node: cst.BaseExpression) -> Number:
        match node:
            case cst.Integer():
                return numbers.literal(node.evaluated_value)
            case cst.Name(value=name):
                if declared := [each[name] for each in self.blocks if name in each]:
                    return (Number if declared[-1] else _Data)(Code(f"{name}_"))
                if isinstance(value := self._global(name), Number) and value.known is not None:
                    return numbers.literal(value.known)
            case cst.Attribute(value=cst.Name(value=name), attr=cst.Name(value="size")) if name in self.shapes:
                return numbers.product(self.shapes[name])
            case cst.Attribute() if (built_in := self._full_name(node).removeprefix(_CUDA)) in _BUILT_INS:
                self.words[built_in] = self.script.text(node)
                return Number(Code(built_in))
            case cst.Subscript():
                return self._subscript(node)
            case cst.BinaryOperation() | cst.BooleanOperation():
                return self._operate(node, self._value(node.left), type(node.operator), self._value(node.right))
            case cst.Comparison() if all(type(each.operator) in numbers.SYMBOLS for each in node.comparisons):
                operands = [node.left, *(each.comparator for each in node.comparisons)]
                symbols = [numbers.SYMBOLS[type(each.operator)] for each in node.comparisons]
                places = [self.script.bare(each.operator) for each in node.comparisons]
                return numbers.chained(list(map(self._value, operands)), symbols, places)
            case cst.UnaryOperation(operator=cst.Not()):
                return numbers.inverted(self._value(node.expression))
            case cst.UnaryOperation():
                return self._unknown(node, [self._value(node.expression)])
            case cst.IfExp():
                first, second = self._value(node.body), self._value(node.orelse)
                return _like([first, second], numbers.chosen(self._value(node.test), first, second))
            case cst.Call():
                return self._call(node)
            case cst.NamedExpr(target=cst.Name() as target):
                self._set(node, target, self._unknown(node.value, []))
        return self._unknown(node, [])

    def _operate(self, node: cst.CSTNode, left: Number, kind: type, right: Number) -> Number:
        symbol = numbers.SYMBOLS.get(kind)
        if symbol in ("&&", "||") and left.is_truth and right.is_truth:
            return numbers.binary(left, symbol, right)
        if symbol in ("&&", "||"):
            # The right side is still evaluated only if the left allows it.
            return self._unknown(node, [numbers.binary(left, symbol, right)])
        is_data = isinstance(left, _Data) or isinstance(right, _Data)
        if symbol is None or is_data or (symbol in ("/", "%", ">>") and self._may_be_negative(left)):
            return self._unknown(node, [left, right])
        return numbers.binary(left, symbol, right)

    def _subscript(self, node: cst.Subscript) -> Number:
        parts, base = list(node.slice), node.value
        while isinstance(base, cst.Subscript):
            parts, base = [*base.slice, *parts], base.value
        indices = [each.slice.value for each in parts if isinstance(each.slice, cst.Index)]
        if len(indices) == len(parts) == 1 and isinstance(indices[0], cst.Integer):
            for each in self._several(base)[indices[0].evaluated_value :][:1]:
                return each
        return self._element(node, base, indices if len(indices) == len(parts) else [])

    def _element(self, node: cst.CSTNode, base: cst.BaseExpression, indices: Sequence[cst.BaseExpression]) -> Number:
        values = list(map(self._value, indices))
        shape = self.shapes.get(base.value, []) if isinstance(base, cst.Name) else []
        if (
            not values
            or len(shape) != len(values)
            or any(isinstance(each, _Data) or self._may_be_negative(each) for each in values)
        ):
            return _Data(code("*", self._unknown(node, values).code))
        flat = values[0]
        for length, index in zip(shape[1:], values[1:], strict=True):
            flat = numbers.binary(numbers.binary(flat, "*", length), "+", index)
        return _Data(code(f"{getattr(base, 'value', '')}_[", flat.code.as_operand(), "]"))

    def _call(self, node: cst.Call) -> Number:
        name, given = self._full_name(node.func), [each.value for each in node.args]
        if len(several := self._several(node)) == 1:
            return several[0]
        if name == "builtins.len" and given and (shape := self.shapes.get(getattr(given[0], "value", ""))):
            return shape[0]
        if name.startswith(_CUDA + "atomic.") and len(given) == 3:
            indices = [each.value for each in given[1].elements] if isinstance(given[1], cst.Tuple) else given[1:2]
            element = self._element(node, given[0], indices).code.marked(self.script.bare(node), Role.PLACE)
            return _Data(code("atomicAdd(&", element, ", ", self._value(given[2]).code, ")"))
        values = list(map(self._value, given))
        if name in ("builtins.min", "builtins.max") and len(values) == 2:
            return _like(values, numbers.extreme(name[-3:], *values))
        return self._unknown(node, values)

    def _unknown(self, node: cst.CSTNode, operands: list[Number]) -> Number:
        """Its operands are still evaluated. One that may wait for other threads shows as a barrier."""
        parts: list[Code | str] = [each.code.as_operand() for each in operands]
        if self._waits(node.func if isinstance(node, cst.Call) else node) and (
            not operands or isinstance(node, cst.Call)
        ):
            parts.append("__syncthreads()")
        return _Data(code(f"python_unknown{self.script.bare(node).end}(", listed(parts), ")"))

    def _waits(self, node: cst.CSTNode, depth: int = 3) -> bool:
        callees = (
            each.function.node.body for each in map(self._global, self._names_in(node)) if isinstance(each, NumbaKernel)
        )
        is_own = re.search(_COLLECTIVE, self.script.text(node)) is not None
        return is_own or (depth > 0 and any(self._waits(each, depth - 1) for each in callees))


def _like(operands: list[Number], result: Number) -> Number:
    return (
        _Data(result.code, looseness=result.looseness) if any(isinstance(each, _Data) for each in operands) else result
    )
