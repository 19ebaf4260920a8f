"""The first look at a file: comments and strings blanked, directives listed, words collected."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from fixer.preprocess.outline import ANY_OPERATOR, declared_words
from fixer.source.file import SourceFile

_NOISE = re.compile(
    r"""//[^\n]*+(?:(?:(?<=\\)|(?<=\\\r))\n[^\n]*+)*+
      | /\*(?s:.*?)(?:\*/|\Z)
      | "(?<=R")([^\s()\\"]{0,16})\((?s:.*?)\)\1"
      | "(?:[^"\\\n]++|\\\r\n|\\(?s:.))*+"
      | '(?<![0-9a-fA-F]')(?:[^'\\\n]|\\.){1,8}'
      | \\\r?\n""",
    re.VERBOSE,
)
_DIRECTIVE = re.compile(r"#[ \t]*(\w*)([^\n]*)", re.ASCII)
_USING_NAMESPACE = re.compile(r"using\s+(?:namespace\s+([\w:\s]+?)|([\w:]+)::\w+)\s*;")
WORD_CHARACTERS = frozenset(string.ascii_letters + string.digits + "_")
_WORDS_ONLY = {code: chr(code) if chr(code) in WORD_CHARACTERS else " " for code in range(256)}


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    quote = text[0]
    return f"{quote}{' ' * (len(text) - 2)}{quote}" if quote in "\"'" else " " * len(text)


def words_of(code: str) -> list[str]:
    return code.translate(_WORDS_ONLY).split()


def find_word(code: str, word: str, start: int = 0, end: int | None = None) -> Iterator[int]:
    """The offsets at which `word` stands as a whole word."""
    offset = code.find(word, start, end)
    while offset >= 0:
        after = offset + len(word)
        if code[offset - 1 : offset] not in WORD_CHARACTERS and code[after : after + 1] not in WORD_CHARACTERS:
            yield offset
        offset = code.find(word, after, end)


class Directive(Struct, gc=False):
    name: str
    start: int
    argument_start: int
    end: int
    argument: str


class Scan:
    """`code` is as long as the file, with comments, line continuations and the insides of strings blanked."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        code = _NOISE.sub(_blank, file.text)
        self.code = code = " " * file.first_offset + code[file.first_offset :]
        self.directives = [
            Directive(match[1], match.start(), match.start(2), match.end(), match[2])
            for match in _DIRECTIVE.finditer(code)
            if not code[code.rfind("\n", 0, match.start()) + 1 : match.start()].strip()
        ]

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_of(self.code))

    @cached_property
    def _declared(self) -> frozenset[str] | None:
        return declared_words(self.code)

    def may_declare(self, name: str) -> bool:
        """Whether a namespace-level declaration of the file could have this name: a word, or such as `operator+`."""
        declared = self._declared
        return declared is None or name in declared or (name.startswith("operator") and ANY_OPERATOR in declared)

    @cached_property
    def opened_namespaces(self) -> set[str]:
        """Those that `using` opens, by their last name."""
        matches = filter(None, (_USING_NAMESPACE.match(self.code, at) for at in find_word(self.code, "using")))
        return {(match[1] or match[2]).rpartition("::")[2].strip() for match in matches}
