"""Reads a unified diff as changes, one for each hunk."""

from __future__ import annotations

import codecs
import io
import os
from itertools import accumulate

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from fixer.errors import CudafixError
from fixer.results import Change, Edit, Report
from fixer.rewrite.diffs import lines_of
from fixer.rewrite.edits import splice
from fixer.source.file import BOM, BYTE_CODEC
from fixer.source.workspace import is_within, read_source
from fixer.verify.proposal import Proposal

_NO_FILE = "/dev/null"


def read_patch(data: bytes, name: str, root: str) -> Proposal:
    """Paths in the diff start at the working directory or at `root`, with or without `a/` and `b/`."""
    try:
        files = PatchSet(io.StringIO(data.decode(BYTE_CODEC).removeprefix(BOM), newline="\n"))
    except UnidiffParseError as error:
        raise CudafixError(f"{name}: not a unified diff: {str(error).strip()}") from error
    report, deleted = Report(), set()
    for file in files:
        if file.is_binary_file:
            raise CudafixError(f"{name}: binary changes cannot be verified")
        old, new = _paths(file, name, root)
        if {old, new} & report.sources.keys():
            raise CudafixError(f"{name}: changes {file.path} twice; join the commits into one diff")
        path = old or new
        original = report.sources[path] = read_source(old) if old else b""
        edits = _edits(file, path, original, name)
        if old and old != new:
            deleted.add(old)
        if old and new and old != new:
            report.sources[new] = b""
            moves = Edit(old, 0, len(original), b""), Edit(new, 0, 0, splice(original, edits))
            report.changes.append(Change((), (f"rename to {os.path.relpath(new, root)}",), moves))
        else:
            report.changes += [Change((), (f"hunk {number}",), (edit,)) for number, edit in enumerate(edits, 1)]
    if not report.changes:
        raise CudafixError(f"{name}: not a unified diff, or it changes nothing")
    return Proposal(report, deleted)


def _unquoted(name: str) -> str:
    data = name.rstrip("\r").encode(BYTE_CODEC)
    if data.startswith(b'"'):
        data = codecs.decode(data[1:-1], "unicode_escape").encode(BYTE_CODEC)
    return os.fsdecode(data)


def _paths(file: PatchedFile, patch: str, root: str) -> tuple[str, str]:
    """The absolute paths before and after. One is empty for a file that is created or deleted."""
    old, new = (("" if name == _NO_FILE else name) for name in map(_unquoted, (file.source_file, file.target_file)))
    has_prefixes = old[:2] in ("a/", "") and new[:2] in ("b/", "")
    for strip in (1,) if has_prefixes else (0, 1):
        for base in (os.getcwd(), root):
            before, after = (
                name and os.path.realpath(os.path.join(base, name.split("/", strip)[-1])) for name in (old, new)
            )
            if before and after and "\nrename from " not in str(file.patch_info):
                # As in `diff -u main.cu.orig main.cu`, where either name may be the one that exists.
                before = after = after if os.path.isfile(after) else before
            inside = all(is_within(path, root) for path in (before, after) if path)
            if inside and (os.path.isfile(before) if before else not os.path.lexists(after)):
                return before, after
    problem = f"{old} is not a file" if old else f"{new} cannot be created"
    raise CudafixError(f"{patch}: {problem} in the project at {root}")


def _edits(file: PatchedFile, path: str, original: bytes, patch: str) -> list[Edit]:
    lines = lines_of(original)
    offsets = [0, *accumulate(map(len, lines))]
    bare = [line.rstrip(b"\r\n") for line in lines]
    edits, first_free = [], 0
    for number, hunk in enumerate(file, 1):
        wanted = [line.value.encode(BYTE_CODEC).rstrip(b"\r\n") for line in hunk.source_lines()]
        stated = hunk.source_start - bool(wanted)
        starts = sorted(range(first_free, len(lines) - len(wanted) + 1), key=lambda start: abs(start - stated))
        start = next((start for start in starts if bare[start : start + len(wanted)] == wanted), None)
        if start is None:
            raise CudafixError(f"{patch}: hunk {number} does not apply to {os.path.relpath(path)}")
        first_free = start + len(wanted)
        edits.append(Edit(path, offsets[start], offsets[first_free], _new_text(hunk)))
    return edits


def _new_text(hunk: Hunk) -> bytes:
    text, kept = "", False
    for line in hunk:
        if line.line_type == "\\" and kept:
            text = text.removesuffix("\n")
        kept = line.is_added or line.is_context
        if kept:
            text += line.value
    return text.encode(BYTE_CODEC)
