"""Changes how a parameter is passed, in every declaration of its function."""

from __future__ import annotations

from fixer.ir.functions import Function
from fixer.repair.patch import NoFix, Patch, exact
from fixer.source.file import Range
from fixer.syntax.nodes import declared_name
from fixer.syntax.view import Span


def add_mark(patch: Patch, name: Span | Range, mark: str) -> None:
    """Put `&` or `*` ahead of a declared name, on the side of the space that the file prefers."""
    written = exact(name)
    text = patch.file(written.path).text
    start = written.start
    while text[start - 1] in " \t":
        start -= 1
    by_name = start == written.start or (text[start - 1] != "*" and patch.style(written.path).star_by_name)
    offset = written.start if by_name or text[start - 1] == "\n" else start
    patch.prefix(Range(written.path, offset, offset), mark)


def mark_parameter(patch: Patch, function: Function, position: int, mark: str, const: bool = False) -> None:
    if function.declaration.is_virtual or (function.record and function.record.is_virtual(function.name)):
        raise NoFix("the function is virtual, so every override has to change with it")
    for declaration in function.declarations:
        node, view = declaration.parameters[min(position, len(declaration.parameters) - 1)], declaration.view
        if (dots := view.text_of(node).find("...")) >= 0:
            if const:
                raise NoFix("the parameter is part of a pack")
            patch.prefix(
                Range(view.file.path, *[Span(view, node.start_byte + dots, node.end_byte).around.start] * 2), mark
            )
            continue
        if node.type == "optional_parameter_declaration" and not const:
            raise NoFix("the parameter has a default value")
        declarator = node.child_by_field_name("declarator")
        name = declared_name(declarator)[0]
        if declarator is not None and "array" in declarator.type:
            raise NoFix("the parameter is declared as an array; declare it as a reference to a pointer")
        if const and "const" not in view.text_of(node).split():
            patch.prefix(view.span(node), "const ")
        if name is None:
            patch.suffix(view.span(declarator or node), mark)
        else:
            add_mark(patch, view.span(name), mark)
