"""Collects the edits of one fix."""

from __future__ import annotations

import re
from itertools import count, pairwise

from fixer.ir import nodes
from fixer.ir.functions import Body
from fixer.ir.model import Model
from fixer.preprocess.scanning import Scan, words_of
from fixer.program.declarations import Declaration
from fixer.repair.layout import Layout, above_comment, starts_line
from fixer.repair.spots import Spot, spot_at
from fixer.results import Edit, Fix
from fixer.rewrite.style import Style
from fixer.settings import Settings
from fixer.source.file import BYTE_CODEC, Range, SourceFile
from fixer.source.workspace import is_within
from fixer.syntax.view import Span

_FRAGMENT_SUFFIXES = (".inl", ".inc", ".tpp")


class NoFix(Exception):
    """A planner gives up. The message tells the user why, and what to do."""


def is_pack(variable: nodes.Variable) -> bool:
    return variable.storage is nodes.Storage.PARAMETER and "..." in variable.declaration.text


def is_packed(at: Span) -> bool:
    return at.text.endswith("...") or at.view.text[at.end : at.end + 8].lstrip(" )").startswith("...")


def exact(at: Span | Range) -> Range:
    if isinstance(at, Span) and is_packed(at):
        raise NoFix("the argument is part of a parameter pack")
    written = at if isinstance(at, Range) else at.written
    if written is None:
        raise NoFix("the code to change is in a macro's body, where an edit would affect every use")
    return written


def source(at: Span) -> str:
    """The user's own spelling, on one line and without comments."""
    written = exact(at)
    text, code = (each[written.start : written.end] for each in (at.view.file.text, at.view.inclusion.scan.code))
    return " ".join((text if '"' in code or "'" in code else code).split())


class Patch:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings
        self.title = ""
        # Why the fix is only a likely reading. Empty for a safe fix.
        self.doubt = ""
        self._edits: list[Edit] = []
        self._needs: list[Edit] = []
        self._claims: dict[str, None] = {}
        self._names: dict[Body, set[str]] = {}
        self._around: dict[Range, tuple[Spot, list[str], list[str]]] = {}
        self._declares: set[Range] = set()

    def scan(self, path: str) -> Scan:
        return self.model.program.sources.scan(path)

    def file(self, path: str) -> SourceFile:
        return self.scan(path).file

    def style(self, path: str) -> Style:
        key = Style, path
        style = self.model.memo.get(key)
        if not isinstance(style, Style):
            style = self.model.memo[key] = Style(self.scan(path))
        return style

    def _edit(self, path: str, start: int, end: int, text: str) -> Edit:
        if not is_within(path, self.settings.root):
            raise NoFix("the code to change is outside the project")
        return Edit(path, start, end, text.encode(BYTE_CODEC))

    def replace(self, at: Span | Range, text: str) -> None:
        written = exact(at)
        edit = self._edit(written.path, written.start, written.end, text)
        if edit not in self._edits and self.file(written.path).data[written.start : written.end] != edit.text:
            self._edits.append(edit)

    def prefix(self, at: Span | Range, text: str) -> None:
        written = exact(at)
        self.replace(Range(written.path, written.start, written.start), text)

    def suffix(self, at: Span | Range, text: str) -> None:
        written = exact(at)
        self.replace(Range(written.path, written.end, written.end), text)

    def claim(self, at: Span) -> None:
        """Keep other fixes that claim this piece of code for a later round."""
        around = at.around
        self._claims[f"{around.path}:{around.start}"] = None

    def claim_name(self, path: str, name: str) -> None:
        """Keep other fixes that would declare the name in the file for a later round."""
        self._claims[f"{path}:{name}"] = None

    def fresh(self, body: Body, *wanted: str) -> str:
        """The first of the names that means nothing yet in the function, else the first one numbered."""
        self.claim(body.block.at)
        taken = self._names.get(body)
        if taken is None:
            taken = self._names[body] = set(words_of(body.declaration.at.text))
        numbered = (f"{wanted[0]}{number}" for number in count(2))
        for names in (wanted, numbered):
            for name in names:
                if name not in taken and self.is_free(body, name):
                    taken.add(name)
                    return name
        raise AssertionError("numbers do not run out")

    def is_free(self, body: Body, name: str) -> bool:
        """Whether the name is no macro, member or global."""
        return name not in body.scope.inclusion.unit.history and body.scope.resolve(name) is None

    def before(self, spot: Spot, code: str, declares: bool = False) -> None:
        """Add statements ahead of one, in the order of the calls. `declares` says that they declare names."""
        leading = self._lists(spot)[0]
        if code not in leading:
            leading.append(code)
        if declares:
            self._declares.add(spot.written)

    def after(self, spot: Spot, code: str, no_longer_returns: bool = False) -> None:
        if no_longer_returns:
            self._declares.add(spot.written)
        elif isinstance(spot.statement, (nodes.Return, nodes.Jump)):
            raise NoFix("the repair needs a statement after one that leaves the block")
        following = self._lists(spot)[1]
        if code not in following:
            following.append(code)

    def at_start_of(self, body: Body, code: str) -> None:
        """Add statements at the top of a function, whose body may be empty."""
        if body.block.statements:
            assert body.scope.function is not None
            self.before(spot_at(body.scope.function, body, body.block.statements[0]), code)
            return
        written = exact(body.block.at)
        style, margin = (
            self.style(written.path),
            self.file(written.path).indent_at(body.declaration.name_at.around.start),
        )
        self.replace(written, "{" + style.newline + style.lines(code, margin + style.indent) + margin + "}")

    def _lists(self, spot: Spot) -> tuple[list[str], list[str]]:
        if spot.statement is spot.body.block:
            raise NoFix("the code to change runs implicitly, as a member initialiser or at the end of a scope")
        outer, own = spot.body.block.at.around, spot.written
        if own.start <= outer.start:
            raise NoFix("the function is written by a macro, where an edit would affect every use")
        return self._around.setdefault(own, (spot, [], []))[1:]

    def replace_statement(self, spot: Spot, code: str, declares: bool = False) -> None:
        """Put statements, or with no code nothing, in the place of one. A comment at its end stays."""
        written, file = spot.written, self.file(spot.written.path)
        *leading, last = _statements(code)
        if leading:
            self.before(spot, "\n".join(leading), declares)
        if last:
            self.replace(written, self.style(file.path).lines(last, file.indent_at(written.start)).strip())
        elif spot.is_lone_body:
            self.replace(written, "{}")
        else:
            self.remove(written)

    def remove(self, written: Range) -> None:
        """Delete code, and its line if nothing else is on it."""
        file = self.file(written.path)
        if starts_line(file, written.start) and not file.text[written.end : file.line_end(written.end)].strip():
            written = Range(written.path, file.line_start(written.start), file.next_line_start(written.end))
        self.replace(written, "")

    def add_lines(self, path: str, offset: int, code: str, margin: str = "", shared: bool = False) -> None:
        """Add whole lines at the start of a line. Line breaks at either end of `code` become blank lines.

        `shared` is for what several fixes may ask for, such as a helper or an include: it is added once.
        """
        style, file = self.style(path), self.file(path)
        blank_before, blank_after = (style.newline * edge for edge in (code.startswith("\n"), code.endswith("\n")))
        text = blank_before + style.lines(code, margin) + blank_after
        if offset != file.line_start(offset):
            text = style.newline + text
        edit = self._edit(path, offset, offset, text)
        edits = self._needs if shared else self._edits
        if edit not in edits:
            edits.append(edit)

    def add_ahead_of(self, declaration: Declaration, code: str, shared: bool = False) -> None:
        """Add a declaration at namespace level, above a function's comment, or above its class."""
        while declaration.owner is not None:
            declaration = declaration.owner
        view, node = declaration.view, declaration.outer_node
        while node.parent is not None and node.parent.type in ("declaration", "type_definition"):
            node = node.parent
        start = view.leading_start(node.start_byte)
        start += len(view.text[start : node.start_byte]) - len(view.text[start : node.start_byte].lstrip())
        offset = Span(view, start, node.end_byte).around.start
        if not starts_line(view.file, offset, self.scan(view.file.path).code):
            raise NoFix("there is no place to add a declaration ahead of the function")
        margin = view.file.indent_at(offset)
        self.add_lines(view.file.path, above_comment(self.scan(view.file.path), offset), code + "\n", margin, shared)

    def need_include(self, path: str, *headers: str) -> None:
        """Include the first of the headers, such as `<cstdio>`, unless the file has one of them."""
        inclusion = self.model.program.inclusions[path]
        offset, names = self.after_includes(path), {header[1:-1] for header in headers}
        if any(name in names and directive.start < offset for directive, name, _ in inclusion.includes):
            return
        if not path.endswith(_FRAGMENT_SUFFIXES):
            self.add_lines(path, offset, f"#include {headers[0]}", shared=True)
        elif not any(name in names for each in inclusion.unit.files.values() for _, name, _ in each.includes):
            raise NoFix(f"the repair needs {headers[0]}, and this file may be included inside a namespace")

    def after_includes(self, path: str) -> int:
        """The start of the line after the includes that open the file, outside any conditional but its guard."""
        scan = self.scan(path)
        directives = scan.directives
        names = [each.name for each in directives]
        guarded = (
            names[:2] == ["ifndef", "define"] and names[-1] == "endif" and not scan.code[directives[-1].end :].strip()
        )
        done, depth, offset, pending = 0, -guarded, None, False
        for position, directive in enumerate(directives):
            if scan.code[done : directive.start].strip():
                break
            done = directive.end
            depth += directive.name.startswith("if") - (directive.name == "endif")
            pending |= directive.name in ("include", "pragma") or (guarded and position == 1)
            if pending and not depth:
                offset, pending = scan.file.next_line_start(directive.end), False
        if offset is None:
            return above_comment(scan, len(scan.code) - len(scan.code.lstrip()), keep_first=True)
        return offset

    def _needs_own_scope(self, spot: Spot) -> bool:
        if spot.written not in self._declares or not spot.is_jumped_over:
            return False
        others = [at for at, (other, _, _) in self._around.items() if other.body is spot.body and at != spot.written]
        if others or isinstance(spot.statement, nodes.Declare):
            raise NoFix("a `goto` or a `case` would jump over the declarations that the repair needs")
        return True

    def finish(self) -> Fix:
        leading: list[Edit] = []
        trailing: list[Edit] = []
        # At one offset: what follows an inner statement, then an outer one, then what leads up to the next.
        for spot, before, after in sorted(self._around.values(), key=lambda each: each[0].written.start):
            path = spot.written.path
            layout = Layout(spot, self.scan(path), self.style(path))
            needs_braces = spot.is_lone_body or self._needs_own_scope(spot)
            first, last = (layout.in_new_braces if needs_braces else layout.in_block)(before, after)
            leading += [self._edit(path, *each) for each in first]
            trailing[:0] = [self._edit(path, *each) for each in last]
        ranked = (
            [(0, each) for each in trailing] + [(1, each) for each in leading] + [(2, each) for each in self._edits]
        )
        ranked.sort(key=lambda pair: (pair[1].path, pair[1].start, pair[1].end, pair[0]))
        edits = tuple(edit for _, edit in ranked if edit.text or edit.end > edit.start)
        if not edits:
            raise NoFix("no edit would change the code")
        if any(one.path == other.path and one.end > other.start for one, other in pairwise(edits)):
            raise NoFix("the parts of the repair would change the same code in different ways")
        needs = sorted(self._needs, key=lambda each: not each.text.startswith(b"#include"))
        return Fix(self.title, not self.doubt, edits, tuple(needs), tuple(self._claims))


def _statements(code: str) -> list[str]:
    """Template code, split ahead of each line that starts a statement at the outer level."""
    return re.split(r"\n(?=[^\s}])", code.strip("\n"))
