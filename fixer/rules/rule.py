"""What a folder in `patterns/` defines: a `RULE` whose judges yield faults."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.ir.functions import Function
from fixer.ir.model import Model
from fixer.memory.events import Event, Run
from fixer.program.declarations import FunctionDeclaration
from fixer.program.index import Index
from fixer.settings import Settings
from fixer.source.file import Range
from fixer.syntax.view import Span

if TYPE_CHECKING:
    from tree_sitter import Node

    from fixer.repair.patch import Patch

Link = tuple[Span | Range, str]


class Phase(IntEnum):
    """One cause gives one finding: a fault hides those of later phases that have one of its subjects."""

    BUILD = 1
    TYPE = 2
    SIZE = 3
    SPACE = 4
    LIFETIME = 5
    LAUNCH = 6
    CHECKS = 7


class Fault(Struct, kw_only=True):
    at: Span | Range
    message: str
    trace: Sequence[Link] = ()
    # The regions or events that the fault spoils.
    subjects: Sequence[object] = ()
    # Plans the fix, or raises `NoFix`. Where several calls reach one place, all must plan the same edits.
    repair: Callable[[Patch], None] | None = None
    # With no repair: what to do.
    note: str = ""
    # The event that shows it. A loop's second pass counts only where the first showed nothing.
    # Left out where the repair suits a loop's sound passes too, as a guard or a grid that rounds up does.
    event: Event | None = None
    # Reported only when the `advice` group is selected, for a rule that is otherwise on by default.
    is_advice: bool = False


class ParsedFile(Struct):
    """A file in which a rule's trigger was found."""

    model: Model
    index: Index
    settings: Settings
    # Where the trigger matches in the file's code.
    hits: list[int]
    rule: Rule

    def functions_with_hits(self) -> Iterator[Function]:
        for definition in self.index.functions:
            if definition.body is not None and self._has_hit(definition):
                yield self.model.function_defined_by(definition)

    def _has_hit(self, definition: FunctionDeclaration) -> bool:
        view = definition.view
        written = Span(view, view.leading_start(definition.node.start_byte), definition.node.end_byte).around
        return any(written.start <= hit < written.end for hit in self.hits)

    def matches(self) -> Iterator[dict[str, list[Node]]]:
        """The matches of the rule's `query.scm`, in macro expansions too."""
        return self.index.view.matches(self.rule.read("query.scm"))


class Rule(Struct, kw_only=True, eq=False):
    # `bugs`, `checks` or `advice`.
    group: str
    phase: Phase
    summary: str
    # Judges the events of the memory analysis, once for each entry point.
    judge_run: Callable[[Run], Iterable[Fault]] | None = None
    # Judges a file's syntax and IR. It is parsed only if its code, without comments and strings, matches `trigger`.
    judge_file: Callable[[ParsedFile], Iterable[Fault]] | None = None
    trigger: str = ""
    # Both come from the rule's folder.
    name: str = ""
    folder: str = ""

    def read(self, name: str) -> str:
        with open(f"{self.folder}/{name}", encoding="utf-8") as stream:
            return stream.read()

    @property
    def page(self) -> str:
        return self.read("README.md")
