"""Which files a change can affect, found without reading the rest of the project."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence, Set
from functools import cached_property

from fixer.errors import CudafixError, UnreadableError
from fixer.filters.git import git
from fixer.review.changeset import SOURCE_PATHSPECS, Changeset
from fixer.settings import Settings
from fixer.source.discovery import SOURCE_SUFFIXES, Selection, is_generated
from fixer.source.file import UNIT_SUFFIXES
from fixer.source.neighbours import Neighbours
from fixer.source.workspace import Workspace, is_within

SMALL_PROJECT_FILES = 300
_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.MULTILINE)


def affected_files(changeset: Changeset, settings: Settings, paths: Sequence[str], exclude: Sequence[str]) -> list[str]:
    """The files among `paths` to analyse: all of a small project, and what the change reaches in a large one."""
    graph = _IncludeGraph(changeset, settings)
    changed = changeset.files.keys() | changeset.vacated
    if not changed:
        return []
    reached = graph.reach(changed) if _is_large(changeset.top) else changed | Selection(graph.workspace, paths).files
    named = [os.path.realpath(path) for path in paths]
    selection = Selection(graph.workspace, (), exclude)
    return sorted(
        path
        for path in reached
        if any(is_within(path, place) for place in named)
        and not selection.excludes(path)
        and (path in changeset.files or graph.data(path))
        and not is_generated(graph.data(path))
    )


def _is_large(top: str) -> bool:
    is_repository = os.path.exists(os.path.join(top, ".git"))
    return is_repository and git(top, "ls-files", "-z", "--", *SOURCE_PATHSPECS).count(b"\0") > SMALL_PROJECT_FILES


class _IncludeGraph:
    def __init__(self, changeset: Changeset, settings: Settings) -> None:
        self.workspace = Workspace(settings.root, changeset.head_overlay)
        self._changeset = changeset
        self._settings = settings
        self._neighbours = Neighbours(self.workspace)

    def data(self, path: str) -> bytes:
        with contextlib.suppress(UnreadableError):
            return self.workspace.file(path).data
        return b""

    def reach(self, changed: set[str]) -> set[str]:
        """The changed sources, their folders' other sources, and whatever includes them or their own headers."""
        # A changed function is called from the files that include its declaration.
        frontier = reached = changed | {header for path in changed for header in self._own_headers(path)}
        while frontier:
            frontier = self._includers(frontier) - reached
            reached = reached | frontier
        return reached.union(*map(self._sources, {os.path.dirname(path) for path in changed}))

    def _sources(self, folder: str) -> list[str]:
        listing = self.workspace.listing(folder)
        names = listing.files - listing.links
        return [os.path.join(folder, name) for name in names if name.lower().endswith(SOURCE_SUFFIXES)]

    def _own_headers(self, path: str) -> list[str]:
        """The headers that declare what a unit defines: those of its name, and those beside it."""
        if not path.lower().endswith(UNIT_SUFFIXES):
            return []
        folder, stem = os.path.dirname(path), _stem(path)
        headers = (header for _, header in self._includes(path, self.data(path)) if header)
        return [header for header in headers if _stem(header) == stem or os.path.dirname(header) == folder]

    def _includers(self, targets: Set[str]) -> set[str]:
        vacated = {os.path.basename(path) for path in targets & self._changeset.vacated}
        return {
            path
            for path, text in self._mentions({os.path.basename(path) for path in targets})
            for name, header in self._includes(path, text)
            if header in targets or (header is None and name in vacated)
        }

    def _includes(self, path: str, text: bytes) -> Iterator[tuple[str, str | None]]:
        """The file name in each `#include` of some text from `path`, and the file that it means."""
        search_path = self._settings.unit_flags.get(path, self._settings.flags).include_folders
        for quote, spelled in _INCLUDE.findall(text):
            name = os.fsdecode(spelled).replace("\\", "/")
            header = self._neighbours.header(name, quote == b'"', os.path.dirname(path), search_path)
            yield os.path.basename(name), header

    def _mentions(self, names: Set[str]) -> Iterator[tuple[str, bytes]]:
        """Paths with text of theirs that may include one of these names."""
        yield from self._changeset.head_overlay.items()
        lines = self._include_lines
        for name in names:
            for match in re.finditer(re.escape(os.fsencode(name)) + b'[">]', lines):
                end = lines.rfind(b"\0", 0, match.start())
                path = os.fsdecode(lines[lines.rfind(b"\n", 0, end) + 1 : end])
                yield os.path.join(self._changeset.top, os.path.normpath(path)), lines[end + 1 : match.end()]

    @cached_property
    def _include_lines(self) -> bytes:
        """Each as PATH, NUL and the line. One search for a plain word is far quicker than one for each set of names."""
        options = ("-zF", "--text", "--no-color", "--no-line-number", "--no-column")
        # git fails when nothing matches.
        with contextlib.suppress(CudafixError):
            return git(self._changeset.top, "grep", *options, "include", "--", *SOURCE_PATHSPECS)
        return b""


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]
