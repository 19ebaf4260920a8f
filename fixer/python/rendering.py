"""C++ text that stands for Python code, with marks that lead back to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fixer.source.file import Range

# For the place of a mark: how Python says each C++ expression that has a name there.
Vocabulary = Callable[[], dict[str, str]]


class Role(Enum):
    # An edit inside it rewrites it whole.
    EXPRESSION = 1
    # Part of an expression: it keeps its spelling when that is rewritten.
    OPERAND = 2
    # A length, rendered as a size in bytes.
    LENGTH = 3
    ARGUMENT = 4
    # A grid or a block that the script gives as a tuple.
    SHAPE = 5
    # A statement of a Numba kernel.
    STATEMENT = 6
    # Only a place to point at.
    PLACE = 7
    # What stands between `<<<` and `>>>`.
    CONFIGURATION = 8
    # A comparison's operator, which is the same in both languages.
    OPERATOR = 9


class Mark(Struct, frozen=True, eq=False):
    start: int
    end: int
    place: Range
    role: Role
    vocabulary: Vocabulary = dict
    # The launch that an argument or a shape belongs to, or the node of a statement.
    owner: object = None

    def holds(self, start: int, end: int) -> bool:
        return self.start <= start and end <= self.end


class Code(Struct, frozen=True):
    text: str = ""
    # Inner ones come first.
    marks: tuple[Mark, ...] = ()

    def marked(self, place: Range, role: Role, vocabulary: Vocabulary = dict, owner: object = None) -> Code:
        return Code(self.text, (*self.marks, Mark(0, len(self.text), place, role, vocabulary, owner)))

    def as_operand(self) -> Code:
        marks = (replace(each, role=Role.OPERAND) if each.role is Role.EXPRESSION else each for each in self.marks)
        return Code(self.text, tuple(marks))


def code(*parts: Code | str) -> Code:
    texts, size = [], 0
    marks: list[Mark] = []
    for part in parts:
        if isinstance(part, Code):
            marks += [replace(each, start=each.start + size, end=each.end + size) for each in part.marks]
        texts.append(part if isinstance(part, str) else part.text)
        size += len(texts[-1])
    return Code("".join(texts), tuple(marks))


def listed(parts: Iterable[Code | str]) -> Code:
    return code(*[each for part in parts for each in (", ", part)][1:])


class Line(Struct):
    # A line may be worded last, for the source that the unit is about.
    code: Code | Callable[[Any], Code]
    # The CUDA source that it needs, if any, and what stands for it in the units of other sources.
    source: object = None
    elsewhere: str = ""


class Block(Struct):
    head: Code
    lines: list[Line | Block] = []
    # A function that nothing calls. It is left out where it launches nothing.
    is_optional: bool = False

    def uses(self, source: object) -> bool:
        return any(each.uses(source) if isinstance(each, Block) else each.source is source for each in self.lines)

    def parts(self, source: object, margin: str = "") -> Iterator[Code | str]:
        yield from (margin, self.head, " {\n")
        for line in self.lines:
            if isinstance(line, Block):
                if not line.is_optional or line.uses(source):
                    yield from line.parts(source, margin + "    ")
            elif line.source is None or line.source is source:
                yield from (margin + "    ", line.code if isinstance(line.code, Code) else line.code(source), "\n")
            elif line.elsewhere:
                yield f"{margin}    {line.elsewhere}\n"
        yield margin + "}\n"
