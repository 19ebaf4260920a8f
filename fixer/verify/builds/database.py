"""Compiles the units that the changes affect, with the commands in a `compile_commands.json`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from fixer.config.compile_commands import commands_in
from fixer.config.reading import read_file, resolved
from fixer.errors import CudafixError
from fixer.settings import Settings
from fixer.source.file import HEADER_SUFFIXES, UNIT_SUFFIXES
from fixer.source.workspace import is_within
from fixer.verify.builds.nvcc import UNSAFE_FOR_NVCC
from fixer.verify.builds.target import Build, Target, errors_of, select_project
from fixer.verify.grouping import Grouping
from fixer.verify.machine import Completed
from fixer.verify.proposal import Overlay, Proposal
from fixer.verify.snapshot import Tree
from fixer.verify.units import Source
from fixer.verify.workshop import Workshop, in_parallel

_OUTPUT_OPTIONS = ("-o", "--output-file", "-MF", "-MT", "-MQ", "--dependency-output", "--keep-dir", "-odir")
_OUTPUT_FLAG = re.compile(r"-c|--compile|-MM?D|-MP|--?keep|-o\S+\.o(?:bj)?|-MF.+|--output-file=.+")
_PATH_OPTION = re.compile(r"(-I|-isystem|-iquote|-include|--(?:include-path|system-include|pre-include))=?(.*)", re.S)
_OPTIONS_FILE = re.compile(r"(?:@|-optf|--options-file)=?(.*)", re.S)
_LAUNCHERS = ("ccache", "sccache")


class _Unit(Struct):
    source: Source
    command: list[str]


def database_targets(settings: Settings, proposal: Proposal, path: str) -> list[Target]:
    """One target, or none if the database has no unit that reads a changed file."""
    path, commands = commands_in(path)
    grouping, units = Grouping(settings, {}), []
    for entry in commands:
        folder = resolved(os.path.dirname(path), entry.directory)
        source = grouping.source(resolved(folder, entry.file))
        if source and any(map(source.may_read, proposal.touched)):
            try:
                units.append(
                    _Unit(source, list(_portable(entry.arguments or shlex.split(entry.command), folder, source)))
                )
            except ValueError as error:
                raise CudafixError(f"{path}: cannot read the command for {entry.file}: {error}") from error
    return [DatabaseTarget(settings.root, path, units)] if units else []


def _portable(words: list[str], folder: str, source: Source, reads_files: bool = True) -> Iterator[str]:
    """The command without its outputs and with absolute paths, so that it can run in any folder."""
    rest = iter(words)
    for word in rest:
        if word in _OUTPUT_OPTIONS:
            next(rest, "")
        elif match := _PATH_OPTION.fullmatch(word):
            path = resolved(folder, match[2] or next(rest, ""))
            yield from [f"-I{path}"] if match[1] == "-I" else [match[1], path]
        elif reads_files and (match := _OPTIONS_FILE.fullmatch(word)):
            options = os.fsdecode(read_file(resolved(folder, match[1] or next(rest, ""))))
            yield from _portable(shlex.split(options), folder, source, reads_files=False)
        elif not (_OUTPUT_FLAG.fullmatch(word) or os.path.basename(word) in _LAUNCHERS):
            yield source.path if resolved(folder, word) == source.path else word


class DatabaseTarget(Target):
    def __init__(self, root: str, database: str, units: list[_Unit]) -> None:
        self._units = units
        self.name = os.path.relpath(database, root)
        self.files = {path for unit in units for path in unit.source.files}
        project = select_project(root)
        needed = {name for name in project.files if name.endswith(UNIT_SUFFIXES + HEADER_SUFFIXES) or "include" in name}
        needed |= {os.path.relpath(path, root) for path in self.files if is_within(path, root)}
        self.selection = msgspec.structs.replace(project, files=needed)

    def reads(self, path: str) -> bool:
        return any(unit.source.may_read(path) for unit in self._units)

    def build(self, workshop: Workshop, overlay: Overlay) -> Build:
        tree = workshop.planter.plant(self.selection, overlay, {})
        units = [unit for unit in self._units if tree.holds(unit.source.path)]
        names = ", ".join(sorted({os.path.relpath(unit.source.path, workshop.root) for unit in units}))
        return Build(
            tree,
            errors_of(in_parallel(lambda unit: _compile(workshop, tree, unit), units)),
            why_not_run="a compilation database does not say how to link; give --build-cmd and --run-cmd",
            notes=[f"Compiled: {names}."],
        )


def _compile(workshop: Workshop, tree: Tree, unit: _Unit) -> Completed:
    compiler, *arguments = unit.command or [""]
    if os.path.basename(compiler) == "nvcc":
        if not (workshop.machine.is_local and os.path.isfile(compiler)):
            compiler = workshop.nvcc
        if UNSAFE_FOR_NVCC.search(tree.moved(unit.source.path)):
            raise CudafixError(f"{unit.source.path}: nvcc would hand this name to a shell; rename the file")
    inputs = [(path, data) for path, data in sorted(tree.overlay.items()) if unit.source.may_read(path)]
    return workshop.compile([compiler, *map(tree.moved, arguments)], tree, tree.path, inputs)[1]
