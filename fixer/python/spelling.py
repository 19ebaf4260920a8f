"""Says in Python what a repair wrote in C++, with the names that the script has at that place."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping

from fixer.ir.known_types import builtin_type
from fixer.python import numbers
from fixer.python.dtypes import C_TYPES
from fixer.python.values import Array, Imported, Items, Library, Number, Scalar, Scope, Store, Table, Value
from fixer.repair.patch import NoFix
from fixer.source.file import BYTE_CODEC

NO_WAY_BACK = "the repair has no exact equivalent in this Python code; make it by hand"
_CAST = r"\((?:(?:unsigned|long|int|short|size_t|packed_int64|python_int|refused_int)\s*)+\)(?=\s*[\w(])"


def vocabulary_of(store: Store, scope: Scope | None, definitions: Mapping[str, str]) -> dict[str, str]:
    """The innermost names come first, and plain ones ahead of attributes.

    `import NAME` gives the script's name for a module, and `array NAME` that for an array.
    """
    words: dict[str, str] = {}
    seen: set[str] = set()
    while scope is not None:
        named = {name: value for (holder, name), value in store.items() if holder is scope and name not in seen}
        seen.update(named)
        pairs = [pair for name, value in named.items() for pair in _spellings(store, name, value)]
        pairs.sort(key=lambda pair: len(re.findall(r"[.\[]", pair[1])))
        for text, python in pairs:
            words.setdefault(text, python)
        for text, python in pairs:
            while (text := definitions.get(text, "")).isidentifier():
                words.setdefault(text, python)
        scope = scope.parent
    return words


def _spellings(store: Store, name: str, value: Value) -> Iterator[tuple[str, str]]:
    if isinstance(value, Imported):
        yield f"import {value.name}", name
    elif isinstance(value, Number) and not value.code.text.isdigit():
        yield value.code.text, name
    elif isinstance(value, Scalar) and value.number is not None:
        yield value.number.code.text, f"int({name})"
    elif isinstance(value, Array):
        yield f"array {value.name}", name
        if value.size is None:
            return
        is_tensor = value.library is Library.TORCH
        yield value.size.code.text, f"{name}.numel()" if is_tensor else f"{name}.size"
        yield from ((each.code.text, f"{name}.shape[{axis}]") for axis, each in enumerate(value.shape or ()))
        if value.dtype and value.library is Library.NUMPY:
            width = f"sizeof({C_TYPES[value.dtype]})"
            yield f"{numbers.grouped(value.size, 1).text} * {width}", f"{name}.nbytes"
    elif isinstance(value, Items) and len(value.items or ()) <= 3:
        sizes = [each.code.text if isinstance(each, Number) else "?" for each in value.items or ()]
        yield f"dim3({', '.join([*sizes, '1', '1'][:3])})", name
        for position, item in enumerate(value.items or ()):
            if isinstance(item, Number) and not item.code.text.isdigit():
                yield item.code.text, f"{name}[{position}]"
    elif "." not in name and isinstance(value, (Scope, Table)):
        own = {key[1]: each for key, each in store.items() if key[0] is value and key[1].isidentifier()}
        for member, each in (value.entries if isinstance(value, Table) and value.is_namespace else own).items():
            yield from _spellings(store, f"{name}.{member}", each)


def module_name(words: Mapping[str, str], *modules: str) -> str | None:
    """How the script names the first of the modules that it has imported."""
    for module in modules:
        holder, rest = module, ""
        while holder and f"import {holder}" not in words:
            holder, dot, last = holder.rpartition(".")
            rest = dot + last + rest
        if holder:
            return words[f"import {holder}"] + rest
    return None


def _parsed(text: str) -> ast.expr | None:
    """C++ and Python write integer arithmetic alike, once the few operators that differ are respelled."""
    text = re.sub(r"sizeof\s*\(([\w ]+)\)", r"sizeof('\1')", text)
    text = re.sub(r"(?<=\d)(?:[uU]?[lL]{1,2}|[uU])\b|(?<=\.\d)f\b", "", re.sub(_CAST, "", text))
    for old, new in (("&&", " and "), (r"\|\|", " or "), ("!(?!=)", "~"), (r"\?", " if "), (" : ", " else ")):
        text = re.sub(old, new, text)
    text = re.sub(r"[*&](?=python_unknown|\w+\[)", "+", text)
    try:
        return ast.parse(f"({text})", mode="eval").body
    except SyntaxError:
        return None


class Translator:
    def __init__(self, words: Mapping[str, str], definitions: Mapping[str, str]) -> None:
        self._definitions = definitions
        self._words = {ast.dump(tree): python for text, python in words.items() if (tree := _parsed(text))}

    def python(self, text: str) -> str:
        return ast.unparse(self._translated(_parsed(text))).encode().decode(BYTE_CODEC)

    def shape(self, text: str, length: int) -> str:
        """A grid or a block, as a tuple of at least this length."""
        tree = _parsed(text)
        sizes = tree.args if isinstance(tree, ast.Call) and text.startswith("dim3") else [tree or ast.Name("?")]
        padded = [*sizes, ast.Constant(1), ast.Constant(1)][:3]
        name = self._words.get(ast.dump(ast.Call(ast.Name("dim3", ast.Load()), padded, [])))
        return name or self.python(f"dim3({', '.join(map(ast.unparse, padded[: max(length, len(sizes))]))})")

    def _translated(self, node: ast.expr | None) -> ast.expr:
        if node is not None and (known := self._words.get(ast.dump(node))):
            try:
                return ast.parse(f"({known})".encode(BYTE_CODEC), mode="eval").body
            except SyntaxError as error:
                raise NoFix(NO_WAY_BACK) from error
        match node:
            case ast.Constant(value=int() | float()):
                return node
            case ast.Name(id=name) if name in self._definitions:
                return self._translated(_parsed(self._definitions[name]))
            case ast.BinOp():
                operator = ast.FloorDiv() if isinstance(node.op, ast.Div) else node.op
                return ast.BinOp(self._translated(node.left), operator, self._translated(node.right))
            case ast.UnaryOp(op=ast.USub() | ast.Invert()):
                sign = node.op if isinstance(node.op, ast.USub) else ast.Not()
                return ast.UnaryOp(sign, self._translated(node.operand))
            case ast.BoolOp():
                return ast.BoolOp(node.op, list(map(self._translated, node.values)))
            case ast.Compare(comparators=[right]):
                return ast.Compare(self._translated(node.left), node.ops, [self._translated(right)])
            case ast.IfExp():
                # `a ? b : c` was read as `a if b else c`.
                return ast.IfExp(*map(self._translated, (node.body, node.test, node.orelse)))
            case ast.Call(func=ast.Name(id="min" | "max")):
                return ast.Call(node.func, list(map(self._translated, node.args)), [])
            case ast.Call(func=ast.Name(id="dim3")):
                return ast.Tuple(list(map(self._translated, node.args)))
            case ast.Call(func=ast.Name(id="sizeof"), args=[ast.Constant(value=str(name))]):
                if (type_ := builtin_type(name)) and type_.size:
                    return ast.Constant(type_.size)
        raise NoFix(NO_WAY_BACK)
