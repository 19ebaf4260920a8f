"""Strings and files, as far as CUDA source is made of them."""

from __future__ import annotations

import os

import libcst as cst

from fixer.python import expressions, formatting
from fixer.python.reader import Reader
from fixer.python.strings import Quoting, Text, decode, file_text, filled
from fixer.python.values import Call, FileName, Number, String, Table, Value, items_of, string_of
from fixer.source.file import BYTE_CODEC, Range

_SAME_PATH = ("os.path.abspath", "os.path.realpath", "os.path.normpath", "os.fspath", "builtins.str", "builtins.open")


def literal(reader: Reader, node: cst.BaseExpression) -> Text:
    if isinstance(node, cst.ConcatenatedString):
        return literal(reader, node.left) + literal(reader, node.right)
    assert isinstance(node, (cst.SimpleString, cst.FormattedString))
    file, whole = reader.script.file, reader.script.bare(node)
    opening = whole.start + len(node.prefix)
    body = Range(file.path, opening + len(node.quote), whole.end - len(node.quote))
    is_formatted = isinstance(node, cst.FormattedString)
    quoting = Quoting(file, body, file.text[whole.start : opening], node.quote, "{}" * is_formatted)
    text, done = Text(), body.start
    for part in getattr(node, "parts", ()):
        if isinstance(part, cst.FormattedStringExpression):
            field = reader.script.bare(part)
            value = expressions.evaluate(reader, part.expression)
            is_plain = not (part.conversion or part.format_spec or part.equal)
            text += decode(quoting, Range(file.path, done, field.start))
            text += filled(_filling(value) if is_plain else None, field.start, field.end, quoting)
            done = field.end
    return text + decode(quoting, Range(file.path, done, body.end))


def _text(value: Value | None) -> Text | None:
    return value.text if isinstance(value, String) else None


def _filling(value: Value) -> Text | int | None:
    return value.known if isinstance(value, Number) and not value.is_truth else _text(value)


def _path(value: Value | None) -> str | None:
    name = string_of(value)
    return value.path if isinstance(value, FileName) else name and os.fsdecode(name.encode(BYTE_CODEC))


def _joined_path(parts: list[Value]) -> Value:
    names = list(filter(None, map(_path, parts)))
    return FileName(os.path.join(*names)) if names and len(names) == len(parts) else Value()


def folder_of(value: Value | None) -> Value:
    path = _path(value)
    return Value() if path is None else FileName(os.path.dirname(path))


def operate(left: Value, kind: type, right: Value) -> Value:
    if isinstance(left, FileName):
        name = _path(right)
        if kind is cst.Add and name:
            return FileName(left.path + name)
        return _joined_path([left, right]) if kind is cst.Divide else Value()
    first, second = _text(left), _text(right)
    if kind is cst.Modulo and first is not None:
        named = right.entries if isinstance(right, Table) else {}
        return _formatted(first, "%", items_of(right) or [right], named)
    if kind is not cst.Add:
        return Value()
    if first is not None and second is not None:
        return String(first + second)
    known = first or second
    if known is None or not known.chars:
        return Value()
    edge = known.chars[-1 if first else 0]
    offset = edge.end if first else edge.start
    unknown = filled(None, offset, offset, edge.quoting)
    return String(known + unknown if first else unknown + known)


def _formatted(text: Text, marks: str, values: list[Value], named: dict[str, Value]) -> Value:
    texts = {name: _filling(value) for name, value in named.items()}
    return String(formatting.formatted(text, marks, list(map(_filling, values)), texts))


def function(name: str, call: Call) -> Value | None:
    first = call.get(0)
    text = _text(first)
    if text is not None and name in ("textwrap.dedent", "string.Template"):
        return String(formatting.dedented(text)) if name == "textwrap.dedent" else String(text, is_template=True)
    if name == "builtins.str" and not isinstance(first, FileName):
        return first if text else None
    if name in ("pathlib.Path", "os.path.join", *_SAME_PATH):
        return _joined_path(call.values[:1] if name in _SAME_PATH else call.values)
    return folder_of(first) if name == "os.path.dirname" else None


def string_method(string: String, name: str, call: Call) -> Value:
    text, first = string.text, call.get(0)
    if name in ("substitute", "safe_substitute") if string.is_template else name in ("format", "format_map"):
        named = (first.entries if isinstance(first, Table) else {}) | call.named
        return _formatted(text, "$" if string.is_template else "{}", call.values, named)
    if name in ("strip", "lstrip", "rstrip") and first is None:
        return String(formatting.stripped(text, name))
    if name == "replace" and len(call.values) == 2 and (old := string_of(first)):
        return String(formatting.replaced(text, old, _text(call.values[1])))
    if name == "join" and (items := items_of(first)) and all(map(_text, items)):
        return String(formatting.joined(text, list(filter(None, map(_text, items)))))
    return string if name in ("encode", "decode") else Value()


def file_method(reader: Reader, file: FileName, name: str, call: Call) -> Value:
    if name in ("read", "read_text", "read_bytes") and not (name == "read" and call.values):
        found = reader.read(os.path.join(os.path.dirname(reader.script.file.path), file.path))
        return Value() if found is None else String(file_text(found))
    if name in ("with_name", "joinpath"):
        return _joined_path([folder_of(file) if name == "with_name" else file, *call.values])
    if name == "with_suffix" and (suffix := _path(call.get(0))):
        return FileName(os.path.splitext(file.path)[0] + suffix)
    return file if name in ("resolve", "absolute", "open") else Value()
