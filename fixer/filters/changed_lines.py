"""Keeps the findings that a change touched."""

from __future__ import annotations

from fixer.filters.diffs import read_diff
from fixer.filters.git import DIFF, git, merge_base, repository_top, untracked_files
from fixer.results import Finding, Location


class ChangesSince:
    """The working tree against its merge base with a reference. An untracked file is new from end to end."""

    def __init__(self, folder: str, reference: str) -> None:
        top = repository_top(folder)
        self._files = read_diff(git(top, *DIFF, merge_base(top, reference), "--"), top)
        self._untracked = untracked_files(top)

    def touch(self, finding: Finding, data: bytes) -> bool:
        """Whether the finding, or a step of its chain, is on a changed line."""
        return any(map(self._is_changed, [finding.location, *(step.location for step in finding.trace)]))

    def _is_changed(self, place: Location) -> bool:
        if file := self._files.get(place.path):
            return not file.changed.isdisjoint(range(place.line, place.end_line + 1))
        return place.path in self._untracked
