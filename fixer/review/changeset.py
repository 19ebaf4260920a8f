"""The change under review: its source files before and after, and which lines a comment may name."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING

from msgspec import Struct

from fixer.errors import CudafixError, UnreadableError
from fixer.filters.diffs import ChangedFile, changed_file, file_name, patches_in
from fixer.filters.git import DIFF, git, merge_base
from fixer.review.notes import Anchor
from fixer.rewrite.diffs import lines_of
from fixer.source.discovery import SOURCE_SUFFIXES
from fixer.source.file import BYTE_CODEC
from fixer.source.workspace import is_within, read_source

if TYPE_CHECKING:
    from unidiff.patch import PatchedFile

SOURCE_PATHSPECS = tuple(f":(icase)*{suffix}" for suffix in SOURCE_SUFFIXES)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NO_FILE = "/dev/null"
_REGULAR_MODES = (b"100644", b"100755")


class Changeset(Struct):
    """Files go by absolute path. One that does not exist in a version is empty there."""

    top: str
    base: str = ""
    head: str = ""
    # The sources that exist after the change.
    files: dict[str, ChangedFile] = {}
    # Overlays that turn the working tree into the two versions. A renamed file's old text is at its new path.
    head_overlay: dict[str, bytes] = {}
    base_overlay: dict[str, bytes] = {}
    # For each line of a changed file, its number in the base, or None if it was added.
    origins: dict[str, list[int | None]] = {}
    # Paths that the change deleted or renamed.
    vacated: set[str] = set()

    def base_line(self, path: str, line: int) -> int | None:
        origins = self.origins.get(path)
        return line if origins is None else origins[line - 1] if line <= len(origins) else None


def from_git(top: str, base: str, head: str) -> Changeset:
    """Reviews the commit `head`, even where a trial merge or edited files are checked out."""
    base = merge_base(top, base, head)
    head = commit_of(top, head)
    diff = git(top, *DIFF, "--text", base, head, "--", *SOURCE_PATHSPECS)
    return _read(Changeset(top, base, head, head_overlay=_unlike_working_tree(top, head)), diff)


def from_file(top: str, path: str, head: str) -> Changeset:
    """The working tree holds the result of the diff. It need not be a repository."""
    with open(path, "rb") as stream:
        diff = stream.read()
    # A rename has no hunks, but neither does a diff whose line ends were lost.
    if diff.strip() and not any(patch or b"@@ -" not in diff for patch in patches_in(diff)):
        raise CudafixError(f"{path} is not a unified diff")
    if os.path.exists(os.path.join(top, ".git")) and not _COMMIT.fullmatch(head):
        with contextlib.suppress(CudafixError):
            head = commit_of(top, head or "HEAD")
    return _read(Changeset(top, head=head if _COMMIT.fullmatch(head) else ""), diff)


def commit_of(top: str, reference: str) -> str:
    return git(top, "rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}").decode().strip()


def host_file(name: str, old_name: str, hunks: str) -> ChangedFile:
    """A file of a host's own diff, which comes as hunks with no header."""
    patches = patches_in(f"--- a\n+++ b\n{hunks}".encode())
    return ChangedFile(name, old_name, changed_file(patches[0]).hunks, frozenset())


def anchor_in(file: ChangedFile | None, first: int, last: int) -> Anchor | None:
    """The place for a comment on these lines, if one hunk holds them."""
    # JSON cannot name a file whose name is not UTF-8.
    if file is None or not (file.name + file.old_name).isprintable():
        return None
    for hunk in file.hunks:
        if first <= last and first in hunk and last in hunk:
            return Anchor(file.name, first, last, file.old_name, hunk[last])
    return None


def _unlike_working_tree(top: str, head: str) -> dict[str, bytes]:
    listing = git(top, "diff", "--raw", "-z", "--no-renames", "--no-abbrev", head, "--", *SOURCE_PATHSPECS)
    fields = listing.split(b"\0")[:-1]
    overlay = {}
    for entry, name in zip(fields[::2], fields[1::2], strict=True):
        mode, _, blob, *_ = entry[1:].split()
        if path := _source_path(top, os.fsdecode(name)):
            overlay[path] = git(top, "cat-file", "blob", blob.decode()) if mode in _REGULAR_MODES else b""
    return overlay


def _source_path(top: str, name: str) -> str | None:
    """None for other kinds of file, and for a name that leads through a link or out of the repository."""
    path = os.path.normpath(os.path.join(top, name))
    is_plain = is_within(path, top) and os.path.realpath(path) == path
    return path if is_plain and name.lower().endswith(SOURCE_SUFFIXES) else None


def _read(changeset: Changeset, diff: bytes) -> Changeset:
    changeset.base_overlay.update(changeset.head_overlay)
    for patch in patches_in(diff):
        old_path = _source_path(changeset.top, file_name(patch.source_file, "a/"))
        if patch.target_file == _NO_FILE:
            if old_path:
                changeset.base_overlay[old_path] = _undone(patch, [])[0]
                changeset.vacated.add(old_path)
            continue
        file = changed_file(patch)
        path = _source_path(changeset.top, file.name)
        if path is None:
            continue
        if path not in changeset.head_overlay and not os.path.exists(path):
            raise CudafixError(f"the diff changes {file.name}, which is not here; check out the change first")
        changeset.files[path] = file
        # The analysis names a file that it cannot read.
        with contextlib.suppress(UnreadableError):
            data = changeset.head_overlay[path] if path in changeset.head_overlay else read_source(path)
            changeset.base_overlay[path], changeset.origins[path] = _undone(patch, lines_of(data))
            if old_path and old_path != path:
                changeset.vacated.add(old_path)
    return changeset


def _undone(patch: PatchedFile, new: list[bytes]) -> tuple[bytes, list[int | None]]:
    """The file's old text, and the old number of each new line."""
    old: list[bytes] = []
    origins: list[int | None] = []

    def copy_up_to(count: int) -> None:
        for line in new[len(origins) : count]:
            old.append(line)
            origins.append(len(old))

    for hunk in patch:
        copy_up_to(hunk.target_start - bool(hunk.target_length))
        for line in hunk:
            text = line.value.encode(BYTE_CODEC)
            if line.is_removed:
                old.append(text)
            elif number := line.target_line_no:
                if number > len(new) or new[number - 1].rstrip(b"\r\n") != text.rstrip(b"\r\n"):
                    name = file_name(patch.target_file, "b/")
                    raise CudafixError(f"the diff does not match {name} at line {number}; check out the change first")
                if line.is_added:
                    origins.append(None)
                else:
                    copy_up_to(number)
    copy_up_to(len(new))
    return b"".join(old), origins
