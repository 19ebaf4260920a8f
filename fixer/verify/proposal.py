"""The changes under test, from our own fixes or from anyone's patch."""

from __future__ import annotations

import os
from collections.abc import Collection

from fixer import api
from fixer.results import Report
from fixer.rewrite.edits import paths_of
from fixer.source.file import SourceFile
from fixer.verify.results import CoveredFix

# The files that differ from the user's, by absolute path. None stands for a deleted file.
Overlay = dict[str, bytes | None]


class Proposal:
    """Changes are known by their positions in the report. A file in `deleted` goes once a change has emptied it."""

    def __init__(self, report: Report, deleted: Collection[str] = ()) -> None:
        self.report = report
        self.deleted = deleted
        self.paths = list(map(paths_of, report.changes))
        self.all = frozenset(range(len(report.changes)))
        self.touched: set[str] = set().union(*self.paths)

    def overlay(self, chosen: Collection[int]) -> Overlay:
        patched = api.patched(self.report, [self.report.changes[index] for index in sorted(chosen)])
        return {path: None if path in self.deleted and not data else data for path, data in patched.items()}

    def describe(self, index: int, root: str) -> CoveredFix:
        change = self.report.changes[index]
        if change.findings:
            finding = change.findings[0]
            rule, path, line = finding.rule, finding.location.path, finding.location.line
        else:
            edit = change.edits[0]
            rule, path, line = "", edit.path, SourceFile(edit.path, self.report.sources[edit.path]).line_of(edit.start)
        return CoveredFix(index, "; ".join(change.titles), rule, os.path.relpath(path, root), line)
