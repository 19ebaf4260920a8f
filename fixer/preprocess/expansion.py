"""A file's text with its macros expanded, and the map back to the bytes that a person wrote."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from operator import attrgetter

from msgspec import Struct

from fixer.preprocess.macros import ExpansionLimitError, Lookup, Macro, Token, names_function_macro, substitute
from fixer.preprocess.scanning import WORD_CHARACTERS, find_word
from fixer.preprocess.unit import Inclusion

MAX_EXPANSIONS = 3
_OPENING = re.compile(r"\s*\(")
_PUNCTUATION = re.compile(r"[(),]")
_START = attrgetter("start")


class Use(Struct, gc=False):
    """A macro use written in the file. `start` and `end` count from the start of the enclosing passage's text."""

    macro: Macro
    written_start: int
    written_end: int
    start: int
    end: int
    # Each copy of an argument in the expansion, with its offset from `start`.
    arguments: list[tuple[int, Passage]]


class Passage(Struct, gc=False):
    """A stretch of the file (all of it, or one macro argument) and what it expands to."""

    written_start: int
    raw: str
    text: str
    uses: list[Use]

    def _use_at(self, offset: int) -> Use | None:
        """The last use that starts at or before the offset."""
        index = bisect_right(self.uses, offset, key=_START)
        return self.uses[index - 1] if index else None

    def _plain(self, offset: int, before: Use | None) -> int:
        return self.written_start + offset if before is None else before.written_end + offset - before.end

    def written(self, start: int, end: int) -> tuple[int, int, bool]:
        """The smallest written range that covers the expanded range, and whether it is that and no more."""
        first, last = self._use_at(start), self._use_at(max(start, end - 1))
        starts_inside = first is not None and start < first.end
        ends_inside = last is not None and last.start < end <= last.end
        if first is not None and first is last and starts_inside and ends_inside:
            for offset, argument in first.arguments:
                offset += first.start
                if offset <= start and end <= offset + len(argument.text) and (start, end) != (first.start, first.end):
                    return argument.written(start - offset, end - offset)
        exact = True
        if first is not None and starts_inside:
            written_start, exact = first.written_start, start == first.start
        else:
            written_start = self._plain(start, first)
        if last is not None and ends_inside:
            return written_start, last.written_end, exact and end == last.end
        return written_start, max(written_start, self._plain(end, last)), exact

    def enclosing_uses(self, start: int, end: int) -> list[Use]:
        """The uses whose expansion holds the whole range, outermost first."""
        use = self._use_at(start)
        if use is None or end > use.end:
            return []
        for offset, argument in use.arguments:
            offset += use.start
            if offset <= start and end <= offset + len(argument.text):
                return [use, *argument.enclosing_uses(start - offset, end - offset)]
        return [use]


class Expansion(Struct):
    """A file's passage and all that it depended on. Most units expand a header to the same text."""

    passage: Passage
    # The macros that the file names.
    names: set[str]
    skipped: list[tuple[int, int]]
    asked: list[tuple[int, dict[str, Macro | None]]]

    def holds_for(self, inclusion: Inclusion) -> bool:
        history = inclusion.unit.history
        return self.skipped == inclusion.skipped and all(
            (inclusion.macro_at(name, offset) if name in history else None) is macro
            for offset, macros in self.asked
            for name, macro in macros.items()
        )


class _MacrosAt(dict[str, Macro | None]):
    """What tokens mean from an offset up to the next directive that changes a macro."""

    def __init__(self, inclusion: Inclusion, offset: int) -> None:
        self.inclusion = inclusion
        self.offset = offset

    def __missing__(self, name: str) -> Macro | None:
        macro = self[name] = self.inclusion.macro_at(name, self.offset)
        return macro


class _Expander:
    def __init__(self, inclusion: Inclusion, names: set[str]) -> None:
        self.inclusion = inclusion
        self.code = code = active_code(inclusion)
        self.asked: dict[int, _MacrosAt] = {}
        self.candidates = sorted((offset, name) for name in names for offset in find_word(code, name))

    def passage(self, start: int, end: int) -> Passage:
        code = self.code
        parts: list[str] = []
        uses: list[Use] = []
        done, length = start, 0
        for index in range(bisect_left(self.candidates, (start,)), bisect_left(self.candidates, (end,))):
            offset, name = self.candidates[index]
            found = self._expand(name, offset, end) if offset >= done else None
            if found is None:
                continue
            macro, use_end, tokens = found
            text, arguments = _joined(tokens)
            length += offset - done
            uses.append(Use(macro, offset, use_end, length, length + len(text), arguments))
            parts += code[done:offset], text
            length += len(text)
            done = use_end
            if code[done : done + 1] in WORD_CHARACTERS:
                # `F(x)y` must not fuse with what follows; the space takes the place of the closing parenthesis.
                uses[-1].end += 1
                parts.append(" ")
                length += 1
        raw = code[start:end]
        return Passage(start, raw, "".join([*parts, code[done:end]]) if uses else raw, uses)

    def _expand(self, name: str, offset: int, limit: int) -> tuple[Macro, int, list[Token]] | None:
        stretch = self.inclusion.stretch_at(offset)
        if stretch not in self.asked:
            self.asked[stretch] = _MacrosAt(self.inclusion, offset)
        lookup = self.asked[stretch].__getitem__
        macro = lookup(name)
        if macro is None or macro.integer is not None:
            return None
        try:
            return self._substitute(macro, offset + len(name), limit, lookup)
        except ExpansionLimitError:
            return None

    def _substitute(self, macro: Macro, end: int, limit: int, lookup: Lookup) -> tuple[Macro, int, list[Token]] | None:
        plain = None
        if macro.parameters is None:
            plain = macro, end, substitute(macro, [], lookup, ())
            renamed = names_function_macro(plain[2], lookup)
            if renamed is None:
                return plain
            macro = renamed
        call = self._arguments(end, limit)
        if call is None:
            return plain
        return macro, call[1], substitute(macro, [[each] if each.raw else [] for each in call[0]], lookup, ())

    def _arguments(self, offset: int, limit: int) -> tuple[list[Passage], int] | None:
        opening = _OPENING.match(self.code, offset, limit)
        if opening is None:
            return None
        ranges = []
        start, depth = opening.end(), 0
        for mark in _PUNCTUATION.finditer(self.code, start, limit):
            if not depth and mark[0] != "(":
                text = self.code[start : mark.start()]
                first = start + len(text) - len(text.lstrip())
                ranges.append((first, first + len(text.strip())))
                if mark[0] == ")":
                    return [self.passage(*each) for each in ranges], mark.end()
                start = mark.end()
            else:
                depth += (mark[0] == "(") - (mark[0] == ")")
        return None


def _joined(tokens: list[Token]) -> tuple[str, list[tuple[int, Passage]]]:
    parts: list[str] = []
    arguments = []
    length = 0
    for token in tokens:
        if isinstance(token, Passage):
            arguments.append((length, token))
            text = token.text
        else:
            text = str(token)
        if length or text != " ":
            parts.append(text)
            length += len(text)
    return "".join(parts).rstrip(), arguments


def active_code(inclusion: Inclusion) -> str:
    """The file's code at its own offsets, with directives and the arms that are not compiled blanked."""
    code = inclusion.scan.code
    parts: list[str] = []
    done = 0
    for start, end in sorted([*inclusion.skipped, *((each.start, each.end) for each in inclusion.scan.directives)]):
        if end > done:
            start = max(start, done)
            parts += code[done:start], " " * (end - start)
            done = end
    return "".join([*parts, code[done:]])


def expand_file(inclusion: Inclusion) -> Passage:
    history = inclusion.unit.history
    names = {
        name
        for name in history.keys() & inclusion.scan.words
        if any(macro is not None and macro.integer is None for _, macro in history[name])
    }
    earlier = inclusion.unit.sources.expansions.setdefault(inclusion.scan.file.path, [])
    for each in earlier:
        if each.names == names and each.holds_for(inclusion):
            return each.passage
    expander = _Expander(inclusion, names)
    passage = expander.passage(0, len(inclusion.scan.code))
    asked = [(each.offset, dict(each)) for each in expander.asked.values()]
    earlier[:] = Expansion(passage, names, inclusion.skipped, asked), *earlier[: MAX_EXPANSIONS - 1]
    return passage
