"""Chooses how a CUDA status is checked at one place: with the project's own checker, else with a small macro."""

from __future__ import annotations

import os
import re
from functools import cached_property

from fixer.ir.lowering import model_of
from fixer.ir.model import Model
from fixer.ir.scope import Scope
from fixer.ir.types import Form
from fixer.preprocess.scanning import words_of
from fixer.preprocess.unit import Unit
from fixer.program.includers import units_including
from fixer.program.program import Program, defines_main
from fixer.repair.check_headers import need_header
from fixer.repair.checkers import DRIVER, STATUS_TYPES, Checker, Reader, api_of, candidate_names, wrappers_in
from fixer.repair.patch import Patch
from fixer.repair.spots import Spot
from fixer.rewrite.templates import render
from fixer.source.file import UNIT_SUFFIXES

_OWN_NAME = r"CU(?:DA)?_(RETURN|EXIT|THROW|WARN)_ON_(?:ERROR|FAILURE)"
_TORCH_CHECK = Checker(name="C10_CUDA_CHECK", throws=True)


class _File:
    """What a file says about checks. It is read on its own, so that every program that holds it agrees."""

    def __init__(self, patch: Patch, path: str) -> None:
        program = patch.model.program
        flags = patch.settings.unit_flags.get(path, patch.settings.flags)
        self.model: Model = (
            patch.model if program.root.path == path else model_of(Program(program.library, path, flags))
        )
        self.inclusion = self.model.program.root.files[path]
        self.scan = scan = self.inclusion.scan
        self.wrappers = wrappers_in(scan.code)
        self.has_main = defines_main(scan.code)
        self.throws = "throw" in scan.words and re.search(r"\bthrow\s+\w", scan.code) is not None
        self.uses_torch = any(name.startswith(("torch/", "ATen/", "c10/")) for _, name, _ in self.inclusion.includes)

    @cached_property
    def includers(self) -> list[Unit]:
        return [] if self.has_main else units_including(self.model.program, self.scan.file.path)

    @cached_property
    def hidden(self) -> set[str]:
        """The library functions of an added macro whose names the file also gives to something of its own."""
        own = re.findall(r"\b(?:void|bool|int|auto)[\s&]+(?:\w+::)?(exit|fprintf)\b", self.scan.code)
        return set() if self.scan.file.suffix == ".c" else set(own)

    @cached_property
    def exits(self) -> bool:
        """Whether it is part of a program: it has `main`, exits itself, or only a `main` beside it includes it."""
        if self.has_main or re.search(r"\bexit\s*\(", self.scan.code):
            return True
        folder = os.path.dirname(self.scan.file.path)
        units = self.includers
        return bool(units) and all(
            os.path.dirname(each.path) == folder and defines_main(each.files[each.path].scan.code) for each in units
        )

    def mentions(self, word: str) -> bool:
        return any(word in each.scan.words for each in self.inclusion.unit.files.values())


class Surroundings:
    def __init__(self, patch: Patch, spot: Spot, call: str) -> None:
        self.patch, self.spot, self.call, self.api = patch, spot, call, api_of(call)
        self.offset, path = spot.written.start, spot.written.path
        file = patch.model.memo.get((_File, path))
        if not isinstance(file, _File):
            file = patch.model.memo[_File, path] = _File(patch, path)
        self.file = file
        self.body = spot.body.block.at.around
        self.code = file.scan.code[self.body.start : self.body.end]
        self.in_parallel = "omp" in self.code and re.search(r"#\s*pragma\s+omp", self.code) is not None

    @cached_property
    def may_throw(self) -> bool:
        declaration = self.spot.body.declaration
        head = declaration.view.text[declaration.node.start_byte : self.spot.body.block.at.start]
        forbidden = re.search(r"noexcept(?!\s*\(\s*false)|throw\s*\(\s*\)", head) or self.in_parallel
        return not (forbidden or self._cleans_up or self.file.scan.file.suffix == ".c")

    @property
    def _cleans_up(self) -> bool:
        function = self.spot.function
        is_deleter = function.name == "operator()" or function.is_lambda
        frees = is_deleter and re.search(r"Free|Destroy", self.code) and self.code.count(";") < 3
        return function.is_destructor or function.name.startswith("operatordelete") or bool(frees)

    @cached_property
    def may_exit(self) -> bool:
        """A static object is destroyed after the runtime has shut down, when every call fails."""
        if not self._cleans_up:
            return True
        record = self.spot.function.record
        static = rf"(?m)(?:^|\bstatic\s+){record.name}\b[^;(){{]*\s\w+\s*[;({{=]" if record else ""
        return self.file.has_main and not (static and re.search(static, self.file.scan.code))

    @cached_property
    def returns(self) -> str:
        """What a `return` may give here, in a checker's terms."""
        function = self.spot.function
        # Returning from amid a clean-up would skip the rest of it, and hide the error that led there.
        if function.is_lambda or self.in_parallel or re.match(r"[\w:]*(?:Free|Destroy)", self.call):
            return ""
        if STATUS_TYPES.get(function.return_type.alias) == self.api:
            return "status"
        return "nothing" if function.return_type.form is Form.VOID else ""

    @cached_property
    def failure(self) -> str:
        """How an added macro fails here."""
        if self.returns == "status":
            return "return"
        if self.file.throws and self.may_throw:
            return "throw"
        return "exit" if self.file.exits and self.may_exit else "warn"

    def choose(self) -> Checker:
        wanted = self.patch.settings.check_macro
        uses = [(offset, name) for offset, name, api in self.file.wrappers if api == self.api]
        nearby = [name for offset, name in uses if self.body.start <= offset < self.body.end]
        in_file = [name for _, name in uses]
        names = dict.fromkeys([wanted, *in_file, *candidate_names(self.file.model, self.file.inclusion.unit)])
        words = set(words_of(self.call))
        fitting = [
            checker
            for name in names
            if name and (checker := self._read(name, name in in_file or (name == wanted and self.api != DRIVER)))
            if words.isdisjoint(checker.declares) and self._fits(checker, checker.name in nearby, uses)
        ]
        if not fitting:
            return self._added()
        best = max(
            fitting,
            key=lambda each: (
                each.name == wanted,
                nearby.count(each.name),
                each.returns == self.returns == "status",
                in_file.count(each.name),
                each.exits or each.throws,
                -len(each.extras),
            ),
        )
        self._include(*best.headers)
        return best

    def _include(self, *headers: str) -> None:
        file = self.file
        for header in headers:
            includers = () if file.scan.file.suffix in UNIT_SUFFIXES else file.includers
            need_header(self.patch, file.inclusion, self.offset, includers, header)

    def _read(self, name: str, is_used: bool) -> Checker | None:
        own = self.spot.body.scope
        if self.spot.function.record is not None and self.spot.function.record.find(name):
            return None
        if any(each.name == name for each in (*self.spot.body.parameters, *self.spot.body.variables)):
            return None
        reader = Reader(Scope(self.file.model, own.view, own.namespace), self.file.inclusion, self.offset)
        if not reader.is_defined(name):
            return self._from_outside(name) if is_used else None
        checker = reader.read(name, is_used)
        return checker if checker and (self.api in checker.apis or (is_used and not checker.apis)) else None

    def _from_outside(self, name: str) -> Checker | None:
        """A checker that the file uses and does not define. Its uses show its arguments."""
        code = self.file.scan.code
        uses = [offset for offset, used, _ in self.file.wrappers if used == name]
        shape = re.compile(r'\w+\s*\(\s*\w+\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\s*(,\s*"\s*"\s*)?\)')
        shapes = [match[1] for offset in uses[:8] if (match := shape.match(code, offset))]
        if (uses and not shapes) or not (re.search(r"(?i)err|check|chk|safe|call|try|assert|verify", name) or not uses):
            return None
        return Checker(
            name=name,
            extras=(None,) if shapes and all(shapes) else (),
            exits=True,
            throws=not self.file.has_main and name != self.patch.settings.check_macro,
            is_local=re.search(r"(?i)return|goto|try", name) is not None,
            is_one_statement=False,
        )

    def _fits(self, checker: Checker, is_nearby: bool, uses: list[tuple[int, str]]) -> bool:
        if checker.is_sequence and self.spot.is_lone_body:
            return False
        if own := re.fullmatch(_OWN_NAME, checker.name):
            return own[1].lower() == self.failure
        if checker.is_local or (checker.returns and checker.returns != self.returns):
            earlier = any(name == checker.name and self.body.start <= at <= self.offset for at, name in uses)
            return not self.in_parallel and (earlier if checker.is_local else is_nearby)
        return is_nearby or ((self.may_throw or not checker.throws) and (self.may_exit or not checker.exits))

    def _added(self) -> Checker:
        patch, file, failure = self.patch, self.file, self.failure
        path, driver = file.scan.file.path, self.api == DRIVER
        if file.uses_torch and self.may_throw and failure != "return" and not driver:
            patch.need_include(path, "<c10/cuda/CUDAException.h>", "<ATen/cuda/CUDAContext.h>")
            return _TORCH_CHECK
        prefix, hidden = "CU" if driver else "CUDA", sorted(file.hidden)
        name = f"{prefix}_{failure.upper()}_ON_ERROR"
        if file.has_main and failure == ("throw" if file.throws else "exit") and not file.mentions(f"{prefix}_CHECK"):
            name = f"{prefix}_CHECK"
        status = "status_"
        # The macro's variable would capture an argument of the same name.
        if status in words_of(self.call):
            name, status = f"{prefix}_{failure.upper()}_ON_FAILURE", "call_status_"
        self._include(*{"exit": ("stdio", "stdlib"), "warn": ("stdio",), "throw": ("stdexcept",)}.get(failure, ()))
        macro = self._continued(
            render(__file__, "check_macro", name=name, status=status, driver=driver, failure=failure, hidden=hidden)
        )
        # Another header of the same program may get the same macro.
        code = macro if name.endswith("_CHECK") else f"#ifndef {name}\n{macro}\n#endif"
        offset, text = patch.after_includes(path), file.scan.file.text
        is_crowded = bool(text[offset : file.scan.file.line_end(offset)].strip())
        patch.add_lines(path, offset, "\n" + code + "\n" * is_crowded, shared=True)
        return Checker(name=name)

    def _continued(self, macro: str) -> str:
        """The lines of a macro, with backslashes that line up once the file's indentation is applied."""
        style = self.patch.style(self.file.scan.file.path)
        *lines, last = macro.strip().split("\n")
        widths = [len(style.lines(line + " \\", "").expandtabs(4)) for line in lines]
        padded = [f"{line}{' ' * (max(widths) - width)} \\" for line, width in zip(lines, widths, strict=True)]
        return "\n".join([*padded, last])
