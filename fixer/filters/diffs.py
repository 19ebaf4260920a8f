"""Reads a unified diff."""

from __future__ import annotations

import codecs
import os

from msgspec import Struct
from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from fixer.errors import CudafixError
from fixer.source.file import BYTE_CODEC


class ChangedFile(Struct, frozen=True):
    # From the repository's top, with forward slashes. They differ for a renamed file.
    name: str
    old_name: str
    # For each hunk, its lines on the new side: the new number, and the old one unless the line was added.
    hunks: tuple[dict[int, int | None], ...]
    # Added lines, and those on either side of a pure deletion.
    changed: frozenset[int]


def read_diff(diff: bytes, top: str) -> dict[str, ChangedFile]:
    """The files that exist after the change, by absolute path."""
    files = (changed_file(patch) for patch in patches_in(diff) if patch.target_file != "/dev/null")
    return {os.path.normpath(os.path.join(top, file.name)): file for file in files}


def patches_in(diff: bytes) -> PatchSet:
    """Each character of its text stands for one byte."""
    try:
        return PatchSet(diff.decode(BYTE_CODEC))
    except UnidiffParseError as error:
        raise CudafixError(f"cannot read the diff: {str(error).strip()}") from error


def changed_file(patch: PatchedFile) -> ChangedFile:
    name = file_name(patch.target_file, "b/")
    return ChangedFile(
        name,
        name if patch.source_file == "/dev/null" else file_name(patch.source_file, "a/"),
        tuple({line.target_line_no: line.source_line_no for line in hunk if line.target_line_no} for hunk in patch),
        frozenset(number for hunk in patch for number in _changed_lines(hunk)),
    )


def file_name(written: str, prefix: str) -> str:
    name = written.rstrip(" \r")
    if name.startswith('"'):
        name = codecs.decode(name[1:-1].encode(BYTE_CODEC), "unicode_escape")
    return os.fsdecode(name.removeprefix(prefix).encode(BYTE_CODEC))


def _changed_lines(hunk: Hunk) -> set[int]:
    changed = set()
    # A hunk with no new lines gives the number of the line before it.
    last = hunk.target_start - bool(hunk.target_length)
    is_deleting = False
    for line in hunk:
        if line.target_line_no is None:
            is_deleting = is_deleting or line.is_removed
            continue
        if line.is_added:
            changed.add(line.target_line_no)
        elif is_deleting:
            changed.update((last, last + 1))
        last, is_deleting = line.target_line_no, False
    return (changed | {last, last + 1} if is_deleting else changed) - {0}
