"""Lays added statements out round an existing one, like the code around it."""

from __future__ import annotations

from fixer.preprocess.scanning import Scan
from fixer.repair.spots import Spot, written_range
from fixer.rewrite.style import Style
from fixer.source.file import SourceFile

# The start and the end of what is replaced in the statement's file, and the new text.
Change = tuple[int, int, str]


class Layout:
    def __init__(self, spot: Spot, scan: Scan, style: Style) -> None:
        self.spot = spot
        self.scan = scan
        self.style = style
        self.file = scan.file
        self.start, self.end = spot.written.start, spot.written.end
        self.is_first_on_line = starts_line(scan.file, self.start, scan.code)

    def in_block(self, before: list[str], after: list[str]) -> tuple[list[Change], list[Change]]:
        """What goes ahead of the statement, and what goes behind it."""
        file, start, parent = self.file, self.start, self.spot.statement.parent
        margin = file.indent_at(start)
        if not self.is_first_on_line and parent is not None:
            margin += self.style.indent * (file.line_start(parent.at.around.start) == file.line_start(start))
        leading, trailing = [], []
        if before and self.is_first_on_line:
            offset = above_comment(self.scan, start)
            leading.append((offset, offset, self._lines(before, margin)))
        elif before:
            leading.append((_trimmed(file, start), start, self.style.newline + self._lines(before, margin) + margin))
        closes_here = self.scan.code[self.end : file.line_end(self.end)].strip() == "}"
        if after or (closes_here and not self.is_first_on_line):
            trailing.append(
                self._following(self._lines(after, margin), file.indent_at(start) if closes_here else margin)
            )
        return leading, trailing

    def in_new_braces(self, before: list[str], after: list[str]) -> tuple[list[Change], list[Change]]:
        file, style, start, parent = self.file, self.style, self.start, self.spot.statement.parent
        own_line, is_lone_body = self.is_first_on_line, self.spot.is_lone_body
        outer = file.indent_at(written_range(parent).start if parent and own_line and is_lone_body else start)
        margin = file.indent_at(start) if own_line and is_lone_body else outer + style.indent
        lines = self._lines(before, margin)
        opening = style.newline + outer + "{" if style.breaks_control else " {"
        top, header_end = above_comment(self.scan, start), _trimmed_code(self.scan.code, start)
        in_directive = self.scan.code[file.line_start(header_end) : header_end].lstrip().startswith("#")
        if not own_line:
            leading = [(_trimmed(file, start), start, opening + style.newline + lines + margin)]
        elif style.breaks_control or in_directive or not is_lone_body:
            leading = [
                (top, top, outer + "{" + style.newline + lines),
                (start, start, style.indent * (not is_lone_body)),
            ]
        else:
            leading = [(header_end, header_end, opening), (top, top, lines)]
        return leading, [self._following(self._lines(after, margin) + outer + "}" + style.newline, outer)]

    def _lines(self, statements: list[str], margin: str) -> str:
        return self.style.lines("\n".join(statements), margin) if statements else ""

    def _following(self, lines: str, margin: str) -> Change:
        file, end = self.file, self.end
        rest, comment = self.scan.code[end : file.line_end(end)], file.text[end : file.line_end(end)]
        if not rest.strip() and comment.count("/*") == comment.count("*/") and not comment.endswith("\\"):
            return file.next_line_start(end), file.next_line_start(end), lines
        spaces = len(comment) - len(comment.lstrip(" \t"))
        return end, end + spaces, file.newline + lines + margin


def above_comment(scan: Scan, offset: int, keep_first: bool = False) -> int:
    """The start of the line, or of the comment that stands directly above it."""
    file, start = scan.file, scan.file.line_start(offset)
    top = start
    while top > file.first_offset:
        above = file.line_start(top - 1)
        if scan.code[above:top].strip() or not file.text[above:top].strip():
            break
        top = above
    opens_comment = file.text[top:start].lstrip().startswith(("//", "/*"))
    return top if opens_comment and not (keep_first and top == file.first_offset) else start


def starts_line(file: SourceFile, offset: int, code: str | None = None) -> bool:
    lead = file.text[file.line_start(offset) : offset]
    return not lead.strip() or (
        code is not None and not code[file.line_start(offset) : offset].strip() and "/*" in lead
    )


def _trimmed(file: SourceFile, offset: int) -> int:
    while file.text[offset - 1] in " \t":
        offset -= 1
    return offset


def _trimmed_code(code: str, offset: int) -> int:
    while code[offset - 1].isspace():
        offset -= 1
    return offset
