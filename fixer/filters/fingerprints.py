"""Names for findings that survive moved lines, for baselines, code-scanning formats and review comments."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256
from itertools import count

from fixer.results import Finding
from fixer.source.file import PYTHON_SUFFIX, SourceFile

# As in a diff's hunk header: a line that starts in the first column and opens a function. The group is its name.
_HEADING = re.compile(rb"^(?:\xef\xbb\xbf)?(?=[A-Za-z_])(?![^\n]*;)[^\n(]*?\b(\w++) *\(", re.MULTILINE)
# A script's calls may start in the first column too.
_PYTHON_HEADING = re.compile(rb"^(?:\xef\xbb\xbf)?(?:async +)?(?:def|class) +(\w+)", re.MULTILINE)


def fingerprints(findings: Iterable[Finding], sources: Mapping[str, bytes], root: str) -> list[str]:
    """One for each finding, in order: 32 hexadecimal digits, all different."""
    fingerprinter = Fingerprinter(root)
    return [fingerprinter.of(finding, sources[finding.location.path]) for finding in findings]


class Fingerprinter:
    """Hashes the rule, the path from `root`, the enclosing function's name and the line without its white space.

    Findings that agree in all of these are numbered in the order in which they come.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._twins: defaultdict[bytes, count[int]] = defaultdict(count)

    def of(self, finding: Finding, data: bytes) -> str:
        location = finding.location
        file = SourceFile(location.path, data)
        starts, names = _headings(data, _PYTHON_HEADING if file.suffix == PYTHON_SUFFIX else _HEADING)
        identity = b"\0".join(
            (
                finding.rule.encode(),
                os.fsencode(os.path.relpath(location.path, self._root).replace(os.sep, "/")),
                names[bisect_right(starts, location.start)],
                b"".join(data[file.line_start(location.start) : file.line_end(location.start)].split()),
            )
        )
        number = next(self._twins[identity])
        return sha256(b"%d:%s" % (number, identity)).hexdigest()[:32]


@lru_cache(maxsize=4)
def _headings(data: bytes, pattern: re.Pattern[bytes]) -> tuple[list[int], list[bytes]]:
    """Where functions start, and the names of the stretches that those offsets divide the file into."""
    matches = list(pattern.finditer(data))
    return [match.start() for match in matches], [b"", *(match[1] for match in matches)]
