"""What a script's tests say. Both arms of a test that is not decided are followed, so it must hide nothing known."""

from __future__ import annotations

import re
from functools import reduce

import libcst as cst

from fixer.python import expressions, numbers
from fixer.python.dtypes import dtype_named
from fixer.python.reader import Reader
from fixer.python.values import (
    Array,
    Dtype,
    Imported,
    Items,
    Library,
    Nothing,
    Number,
    Real,
    Scalar,
    String,
    Value,
    items_of,
    string_of,
    unless_scalar,
)

_CLASSES = {
    "numpy.ndarray": Library.NUMPY,
    "cupy.ndarray": Library.CUPY,
    "pycuda.gpuarray.GPUArray": Library.PYCUDA,
    "torch.Tensor": Library.TORCH,
    "builtins.int": Number,
    "builtins.float": Real,
    "builtins.str": String,
}
_ABOUT_LAYOUT = r"\b(?:dtype|shape|size|len|nbytes|itemsize|__class__|is_floating_point|iscomplexobj)\b"
_NEGATIONS = (cst.NotEqual, cst.IsNot, cst.NotIn)


def truth(reader: Reader, node: cst.BaseExpression) -> Number:
    if reader.script.text(node).replace("'", '"') == '__name__ == "__main__"':
        return numbers.truth(True)
    if isinstance(node, cst.BooleanOperation):
        left, right = truth(reader, node.left), truth(reader, node.right)
        return numbers.binary(left, numbers.SYMBOLS[type(node.operator)], right)
    value = expressions.evaluate(reader, node)
    if isinstance(value, Nothing):
        return numbers.truth(False)
    if (content := string_of(value) if isinstance(value, String) else items_of(value)) is not None:
        return numbers.truth(bool(content))
    if not isinstance(value, (Number, Scalar)):
        _forget_examined(reader, node)
    return reader.number(value)


def _forget_examined(reader: Reader, test: cst.BaseExpression) -> None:
    """Such a test may be what keeps a wrong type or size from a launch, unless it looks at an array's contents."""
    values = []
    for each in reader.script.inside(test):
        if isinstance(each, cst.Name):
            values.append(reader.lookup(each.value))
        elif isinstance(each, cst.Attribute) and isinstance(each.value, cst.Name):
            values.append(expressions.attribute(reader, reader.lookup(each.value.value), each.attr.value))
    if re.search(_ABOUT_LAYOUT, reader.script.text(test)) or not any(isinstance(each, Array) for each in values):
        for value in values:
            if isinstance(value, (Array, Number, Scalar, Items)):
                reader.lose(value)
                reader.forget(value)


def logical(reader: Reader, node: cst.BooleanOperation) -> Value:
    """`and` and `or` give one of their operands."""
    left, right = expressions.evaluate(reader, node.left), expressions.evaluate(reader, node.right)
    if isinstance(left, Number) and isinstance(right, Number) and left.is_truth and right.is_truth:
        return numbers.binary(left, numbers.SYMBOLS[type(node.operator)], right)
    if isinstance(left, Nothing) and isinstance(node.operator, cst.Or):
        return right
    reader.lose(Items([left, right]))
    return Value()


def comparison(reader: Reader, node: cst.Comparison) -> Value:
    operands = (node.left, *(each.comparator for each in node.comparisons))
    values = [expressions.evaluate(reader, each) for each in operands]
    if len(values) == 2 and (answer := _decided(reader, values[0], node.comparisons[0].operator, values[1])):
        return numbers.inverted(answer) if isinstance(node.comparisons[0].operator, _NEGATIONS) else answer
    symbols = [numbers.SYMBOLS.get(type(each.operator)) for each in node.comparisons]
    values = list(map(unless_scalar, values))
    if None in symbols or any(type(each) not in (Number, Value) for each in values):
        reader.lose(Items([each for each in values if isinstance(each, Dtype)]))
        return Value()
    places = [reader.place(each.operator) for each in node.comparisons]
    return numbers.chained([reader.number(each) for each in values], list(filter(None, symbols)), places)


def _decided(reader: Reader, left: Value, operator: cst.BaseCompOp, right: Value) -> Number | None:
    """Whether they are equal, or the left is in the right, where that is more than a comparison of two numbers."""
    if isinstance(operator, (cst.In, cst.NotIn)):
        answers = [_equal(reader, left, each) for each in items_of(right) or ()]
        return _combined("||", answers)
    if isinstance(operator, (cst.Is, cst.IsNot)):
        # NumPy's `dtype` equals its scalar type without being it.
        return None if isinstance(left, Dtype) or isinstance(right, Dtype) else _equal(reader, left, right)
    is_plain = {type(left), type(right)} <= {Number, Value}
    return _equal(reader, left, right) if isinstance(operator, (cst.Equal, cst.NotEqual)) and not is_plain else None


def _equal(reader: Reader, left: Value, right: Value) -> Number | None:
    kinds = {type(left), type(right)}
    if kinds <= {Number, Value} and Number in kinds:
        return numbers.binary(reader.number(left), "==", reader.number(right))
    if Nothing in kinds:
        is_known = kinds <= {Nothing, Array, Number, Real, Scalar, String, Items, Dtype}
        return numbers.truth(len(kinds) == 1) if is_known else None
    if kinds == {Items} and (ours := items_of(left)) and (theirs := items_of(right)) and len(ours) == len(theirs):
        return _combined("&&", [_equal(reader, *pair) for pair in zip(ours, theirs, strict=True)])
    names = list(map(string_of if kinds == {String} else dtype_named, (left, right)))
    # Only a `dtype` equals its own name.
    return None if None in names or kinds == {String, Imported} else numbers.truth(names[0] == names[1])


def _combined(symbol: str, answers: list[Number | None]) -> Number | None:
    known = list(filter(None, answers))
    if not known or len(known) < len(answers):
        return None
    return reduce(lambda left, right: numbers.binary(left, symbol, right), known)


def quantified(name: str, given: Value) -> Number | None:
    """`all` or `any`."""
    answers = [each if isinstance(each, Number) and each.is_truth else None for each in items_of(given) or ()]
    return _combined("&&" if name == "all" else "||", answers)


def is_instance(reader: Reader, value: Value, classes: Value) -> Value:
    wanted = [
        _CLASSES.get(each.name) if isinstance(each, Imported) else None for each in items_of(classes) or [classes]
    ]
    own = value.library if isinstance(value, Array) and not value.is_address else type(value)
    if own in wanted or (own in _CLASSES.values() and None not in wanted):
        return numbers.truth(own in wanted)
    if isinstance(value, (Array, Real, Scalar)):
        reader.forget(value)
    return Value()


def choice(reader: Reader, node: cst.IfExp) -> Value:
    test = truth(reader, node.test)
    first, second = expressions.evaluate(reader, node.body), expressions.evaluate(reader, node.orelse)
    if isinstance(first, Number) and isinstance(second, Number):
        return numbers.chosen(test, first, second)
    if test.known is not None:
        return first if test.known else second
    reader.lose(Items([first, second]))
    return Value()
