"""Turns the edits of a fix in a rendered unit into edits of the script, or gives up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import libcst as cst

from fixer.ir.known_types import builtin_type
from fixer.python.dtypes import dtype_for
from fixer.python.quoting import literal_edits
from fixer.python.rendering import Code, Mark, Role
from fixer.python.spelling import NO_WAY_BACK, Translator, module_name
from fixer.python.strings import Text
from fixer.python.units import Unit
from fixer.python.values import Array, Launch, Library, Scalar
from fixer.repair.patch import NoFix
from fixer.results import Edit, Fix
from fixer.rewrite.edits import edits_by_file, splice
from fixer.source.file import BYTE_CODEC, Range

_REWRITTEN = (Role.EXPRESSION, Role.LENGTH, Role.SHAPE)
_SHARED_KEYWORDS = {Library.CUPY: "shared_mem", Library.PYCUDA: "shared"}
_COMPARISONS = (b"<", b"<=", b">", b">=")
_RETURN_GUARD = r"\s*if\s*\((.*)\)\s*\{?\s*return;\s*\}?\s*"


def edit(at: Range, text: str) -> Edit:
    return Edit(at.path, at.start, at.end, text.encode(BYTE_CODEC))


def insertion(path: str, offset: int, text: str) -> Edit:
    return edit(Range(path, offset, offset), text)


def ordered(edits: Sequence[Edit]) -> tuple[Edit, ...]:
    """Once each: a function that is called twice is rendered twice."""
    found = sorted(dict.fromkeys(edits), key=lambda each: (each.path, each.start, each.end))
    for one, other in pairwise(found):
        if one.path == other.path and (one.end > other.start or (one.start, one.end) == (other.start, other.end)):
            raise NoFix("the calls that reach this place need different repairs")
    return tuple(found)


def script_edits(unit: Unit, fix: Fix) -> tuple[Edit, ...]:
    edits: list[Edit] = []
    by_file = edits_by_file([fix])
    for path, own in by_file.items():
        if (rendering := unit.rendering(path)) is not None:
            edits += _Returner(unit, rendering, by_file.get(unit.source_path, [])).edits(own)
        elif path == unit.source_path and isinstance(unit.content, Text):
            if any(b"python_torch" in each.text for each in own):
                raise NoFix(NO_WAY_BACK)
            edits += literal_edits(unit.content, own)
        else:
            edits += own
    return ordered(edits)


class _Returner:
    def __init__(self, unit: Unit, rendering: Code, source_edits: list[Edit]) -> None:
        self.unit = unit
        self.rendering = rendering
        self.script = unit.reader.script
        self.source_edits = source_edits

    def edits(self, edits: list[Edit]) -> Iterator[Edit]:
        groups: dict[Mark, list[Edit]] = {}
        for each in edits:
            text, around = each.text.decode(BYTE_CODEC), self.unit.marks_around(Range(each.path, each.start, each.end))
            exact = {mark.role: mark for mark in reversed(around) if (mark.start, mark.end) == (each.start, each.end)}
            if each.start == each.end and text.startswith(",") and (lists := _lists_ending_at(around, each.end)):
                mark = lists[0]
            elif each.start == each.end and re.match(r"\s*(?:\{ )?if\b", text):
                yield from self._guard(each.start, text)
                continue
            elif Role.ARGUMENT in exact:
                yield self._other_argument(exact[Role.ARGUMENT], text)
                continue
            elif Role.OPERATOR in exact and all(other.text in _COMPARISONS for other in edits):
                yield edit(exact[Role.OPERATOR].place, text)
                continue
            elif text.strip() == "}" and self.unit.source.library is Library.NUMBA:
                continue
            else:
                mark = _target(around, text)
            groups.setdefault(mark, []).append(each)
        for mark, own in groups.items():
            yield self._rewritten(mark, own) if mark.role in _REWRITTEN else self._extended(mark, own)

    def _translator(self, mark: Mark) -> Translator:
        """What the marked code already says keeps its spelling."""
        text, own = self.rendering.text, mark.place
        inner = (each for each in self.rendering.marks if mark.holds(each.start, each.end))
        spelled = {
            text[each.start : each.end]: self.script.text(each.place)
            for each in inner
            if each.role in (Role.EXPRESSION, Role.OPERAND) and own.start <= each.place.start < own.end
        }
        spelled = {key: value for key, value in spelled.items() if "python_unknown()" not in key}
        return Translator(mark.vocabulary() | spelled, self.unit.reader.definitions)

    def _rewritten(self, mark: Mark, edits: list[Edit]) -> Edit:
        data = self.rendering.text.encode(BYTE_CODEC)
        new = splice(data, edits, mark.start, mark.end).decode(BYTE_CODEC)
        translator = self._translator(mark)
        if isinstance(mark.owner, int):
            return edit(mark.place, translator.shape(new, mark.owner))
        if mark.role is Role.LENGTH:
            width = " * " + self.rendering.text[mark.start : mark.end].rpartition(" * ")[2]
            if not new.endswith(width):
                raise NoFix(NO_WAY_BACK)
            new = new.removesuffix(width)
        return edit(mark.place, translator.python(new))

    def _other_argument(self, mark: Mark, text: str) -> Edit:
        """A typed scalar keeps its type."""
        launch, value = mark.owner, self._translator(mark).python(text)
        assert isinstance(launch, Launch)
        old = [each.value for each in launch.arguments if each.place == mark.place]
        numpy = module_name(launch.vocabulary(), "numpy", "cupy")
        if len(old) != 1 or not launch.is_spelled_out or isinstance(old[0], Array):
            raise NoFix(NO_WAY_BACK)
        return edit(mark.place, f"{numpy}.{old[0].dtype}({value})" if isinstance(old[0], Scalar) and numpy else value)

    def _extended(self, mark: Mark, edits: list[Edit]) -> Edit:
        """Arguments for new parameters, or a size of shared memory."""
        launch, translator = mark.owner, self._translator(mark)
        assert isinstance(launch, Launch)
        values = [translator.python(each.text.decode(BYTE_CODEC)[1:]) for each in edits]
        library = launch.source.library
        if mark.role is Role.CONFIGURATION and library in _SHARED_KEYWORDS:
            return edit(launch.keywords_at, f", {_SHARED_KEYWORDS[library]}={values[0]}")
        if launch.source.is_shared or not launch.is_spelled_out or mark.role is Role.CONFIGURATION:
            raise NoFix("the kernel needs another argument, and not all of its launches could be followed; pass it in")
        declared = re.findall(
            r", ([\w ]+) \w+",
            "".join(each.text.decode(BYTE_CODEC) for each in self.source_edits if each.text.startswith(b",")),
        )
        dtypes = [type_ and dtype_for(type_) for type_ in map(builtin_type, declared[: len(values)])]
        numpy = module_name(launch.vocabulary(), "numpy", "cupy")
        if numpy is None or len(dtypes) != len(values) or not all(dtypes):
            raise NoFix("the kernel needs another argument; import NumPy and pass it as a typed scalar")
        text = "".join(f", {numpy}.{dtype}({value})" for dtype, value in zip(dtypes, values, strict=True))
        is_lone = len(launch.arguments) == 1 and self.script.file.text.startswith(",)", mark.place.end)
        return edit(Range(mark.place.path, mark.place.end, mark.place.end + is_lone), text)

    def _guard(self, offset: int, text: str) -> Iterator[Edit]:
        """In a Numba kernel: a return after a statement, or an `if` around one."""
        statements = [each for each in self.rendering.marks if each.role is Role.STATEMENT]
        returns, wraps = re.fullmatch(_RETURN_GUARD, text, re.DOTALL), re.fullmatch(r"(?:\{ )?if\s*\((.*)\)\s*", text)
        chosen = [each for each in statements if (each.end <= offset if returns else each.start == offset)]
        test, file = returns or wraps, self.script.file
        if not chosen or test is None or not isinstance(chosen[-1].owner, cst.BaseSmallStatement):
            raise NoFix(NO_WAY_BACK)
        mark = chosen[-1]
        start, end = mark.place.start, mark.place.end
        margin = file.indent_at(start)
        if file.line_start(start) + len(margin) != start or file.text[end : file.line_end(end)].lstrip()[:1] not in "#":
            raise NoFix("the statement to guard shares its line with another; give it a line of its own")
        head = f"if {self._translator(mark).python(test[1])}:{file.newline}{margin}{self.script.tree.default_indent}"
        if returns:
            yield insertion(file.path, file.line_end(end), f"{file.newline}{margin}{head}return")
        else:
            yield insertion(file.path, start, head)
            for line in re.compile(r"\n(?=[^\r\n])").finditer(file.text, start, end):
                yield insertion(file.path, line.end(), self.script.tree.default_indent)


def _lists_ending_at(around: list[Mark], offset: int) -> list[Mark]:
    return [each for each in around if each.role in (Role.ARGUMENT, Role.CONFIGURATION) and each.end == offset]


def _target(around: list[Mark], text: str) -> Mark:
    """The smallest whole expression. A size that is a tuple's only item is rewritten without its tuple."""
    marks = [each for each in around if each.role in _REWRITTEN]
    if not marks:
        raise NoFix(NO_WAY_BACK)
    equal = [each for each in marks if (each.start, each.end) == (marks[0].start, marks[0].end)]
    return min(equal, key=lambda each: (each.role is Role.SHAPE) != text.startswith("dim3"))
