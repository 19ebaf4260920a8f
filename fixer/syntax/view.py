"""A file as the compiler sees it: expanded, parsed, and able to say where each piece was written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property

import tree_sitter
import tree_sitter_cuda
from msgspec import Struct
from tree_sitter import Node

from fixer.errors import UnreadableError
from fixer.preprocess.expansion import Use, expand_file
from fixer.preprocess.macros import Macro
from fixer.preprocess.unit import Inclusion
from fixer.source.file import Range
from fixer.syntax.masking import MAX_NESTING, mask, mask_guesses, nesting

LANGUAGE = tree_sitter.Language(tree_sitter_cuda.language())
_PARSER = tree_sitter.Parser(LANGUAGE)
_CUDA_QUALIFIER = re.compile(r"__(host|device|global|shared|constant|managed)__")


class View:
    def __init__(self, inclusion: Inclusion) -> None:
        self.inclusion = inclusion
        self.file = inclusion.scan.file
        try:
            self.passage = expand_file(inclusion)
        except RecursionError:
            raise UnreadableError(self.file.path, f"macro calls nest deeper than the limit of {MAX_NESTING}") from None
        self.text = self.passage.text
        # What later stages have read from a node, by its `id`.
        self.memo: dict[int, object] = {}

    def take_place_of(self, other: View) -> None:
        """Belong to the unit of a view with the same text, which then need not be parsed."""
        self.inclusion, self.file, self.passage = other.inclusion, other.file, other.passage

    @cached_property
    def masked(self) -> bytes:
        return bytes(mask(self.text))

    @cached_property
    def root(self) -> Node:
        if nesting(self.masked) > MAX_NESTING:
            raise UnreadableError(self.file.path, f"brackets nest deeper than the limit of {MAX_NESTING}")
        root = _PARSER.parse(self.masked).root_node
        if root.has_error and (guessed := mask_guesses(self.masked)) != self.masked:
            rival = _PARSER.parse(guessed).root_node
            if sum(_damage(rival)) < sum(_damage(root)):
                self.masked, root = guessed, rival
        return root

    def text_of(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte]

    def span(self, node: Node) -> Span:
        return Span(self, node.start_byte, node.end_byte)

    def leading_start(self, offset: int) -> int:
        """Where the masked qualifiers ahead of the offset begin."""
        while offset and self.masked[offset - 1] in b" \t\r\n":
            offset -= 1
        return offset

    def cuda_qualifiers(self, start: int, end: int) -> frozenset[str]:
        """Such as `device` for `__device__`, from the range and the masked words just ahead of it."""
        return frozenset(_CUDA_QUALIFIER.findall(self.text, self.leading_start(start), end))

    def reparse(self, node: Node, prefix: bytes, suffix: bytes, changes: dict[int, bytes]) -> Node | None:
        """Parse a piece again inside other text, at its own offsets. Returns the enclosing function's body."""
        prefix = b"f(){" + prefix
        start = node.start_byte - len(prefix)
        if start < 0:
            return None
        source = bytearray(self.masked[: node.end_byte] + suffix + b"}")
        source[start : node.start_byte] = prefix
        for offset, text in changes.items():
            source[offset : offset + len(text)] = text
        piece = tree_sitter.Range((0, start), (0, len(source)), start, len(source))
        function = tree_sitter.Parser(LANGUAGE, included_ranges=[piece]).parse(bytes(source)).root_node.child(0)
        return None if function is None or function.has_error else function.child_by_field_name("body")

    def matches(self, query: str) -> Iterator[dict[str, list[Node]]]:
        for _, captures in tree_sitter.QueryCursor(_compiled(query)).matches(self.root):
            yield captures

    @cached_property
    def unparsed_bytes(self) -> int:
        return _damage(self.root)[1]


def _damage(root: Node) -> tuple[int, int]:
    """How many errors a tree has, and how many bytes they cover."""
    count, total, pending = 0, 0, [root]
    while pending:
        node = pending.pop()
        if node.is_missing or (node.is_error and node is not root):
            count, total = count + 1, total + node.end_byte - node.start_byte
        elif node.has_error:
            pending += node.children
    return count, total


@cache
def _compiled(query: str) -> tree_sitter.Query:
    return tree_sitter.Query(LANGUAGE, query)


class Span(Struct, frozen=True, gc=False):
    """A range of a view's expanded text. No view holds one, so the collector need not visit them."""

    view: View
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.view.text[self.start : self.end]

    @property
    def around(self) -> Range:
        """What a person wrote here, widened to whole macro uses where the span lies in a macro's body."""
        start, end, _ = self.view.passage.written(self.start, self.end)
        return Range(self.view.file.path, start, end)

    @property
    def written(self) -> Range | None:
        """The bytes that expand to exactly this span, if there are such."""
        start, end, exact = self.view.passage.written(self.start, self.end)
        return Range(self.view.file.path, start, end) if exact else None

    @property
    def source(self) -> str | None:
        """The span in the user's own spelling."""
        written = self.written
        return None if written is None else self.view.file.text[written.start : written.end]

    @property
    def uses(self) -> list[Use]:
        return self.view.passage.enclosing_uses(self.start, self.end)

    @property
    def macro(self) -> Macro | None:
        """The macro in whose body the span is written."""
        return self.uses[-1].macro if self.written is None and self.uses else None

    def holds(self, other: Span) -> bool:
        return self.view is other.view and self.start <= other.start and other.end <= self.end
