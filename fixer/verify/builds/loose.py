"""Builds a program from loose sources with nvcc."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import msgspec

from fixer.settings import Settings
from fixer.source.workspace import is_within
from fixer.verify.builds import nvcc
from fixer.verify.builds.target import Build, Target, errors_of, select_around
from fixer.verify.grouping import Grouping
from fixer.verify.machine import Completed
from fixer.verify.proposal import Overlay, Proposal
from fixer.verify.snapshot import Tree
from fixer.verify.units import Source
from fixer.verify.workshop import Workshop, in_parallel

_OWN_FOLDER = ".cudafix"
_WORK_QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"
_DEVICE_CHOICE = re.compile(r"\b(?:cudaSetDevice|cuDeviceGet)\s*\((?!\s*(?:&\s*\w+\s*,\s*)?0\s*\))")
_MISSING_LIBRARY = re.compile(r"cannot find (-l[\w-]+)")


def loose_targets(settings: Settings, proposal: Proposal, paths: Sequence[str], touched: set[str]) -> list[Target]:
    """A patch may add, drop or rename sources, so a program is what either version makes of it."""
    before = Grouping(settings, {})
    after = Grouping(settings, proposal.overlay(proposal.all)) if proposal.all else before
    programs = {each[0].path: each for each in after.programs(paths, touched)}
    targets: list[Target] = []
    for main, patched in programs.items():
        if main in proposal.deleted:
            continue
        original = before.program(main) if patched[0].has_main else list(filter(None, [before.source(main)]))
        targets.append(LooseTarget(settings.root, original, patched))
    return targets


class LooseTarget(Target):
    def __init__(self, root: str, original: list[Source], patched: list[Source]) -> None:
        self._root = root
        self._readings = [*patched, *original]
        self._units: dict[str, list[Source]] = {}
        for source in self._readings:
            self._units.setdefault(source.path, []).append(source)
        self._home = os.path.dirname(patched[0].path)
        self._has_main = any(source.has_main for source in self._readings)
        self._is_relocatable = not self._has_main or nvcc.shares_device_variables(patched)
        self.name = os.path.relpath(patched[0].path, root)
        self.files = {path for source in self._readings for path in source.files}
        self.uses_many_gpus = any(_DEVICE_CHOICE.search(source.code) for source in patched)
        self.false_leaks = 2 * sum(source.code.count("__managed__") for source in patched)
        includes = [folder for source in self._readings for folder in source.include_folders]
        self.selection = select_around(root, [self._home, *map(os.path.dirname, sorted(self.files))], self.files)
        self._aliases = {
            folder: f"{_OWN_FOLDER}/include{number}"
            for number, folder in enumerate(dict.fromkeys(includes))
            if nvcc.UNSAFE_FOR_NVCC.search(self._named(folder))
        }
        self._wrappers = {
            path: f"{_OWN_FOLDER}/unit{number}{os.path.splitext(path)[1]}"
            for number, path in enumerate(self._units)
            if nvcc.UNSAFE_FOR_NVCC.search(self._named(path))
        }

    def reads(self, path: str) -> bool:
        return any(source.may_read(path) for source in self._readings)

    def build(self, workshop: Workshop, overlay: Overlay) -> Build:
        tree = self._plant(workshop, overlay)
        units = [path for path in self._units if tree.holds(path)]
        flags = [*nvcc.architecture_flags(workshop), *map(tree.moved, workshop.options.nvcc_flags)]
        relocatable = [*flags, nvcc.RELOCATABLE]
        build = self._build(workshop, tree, units, relocatable if self._is_relocatable else flags)
        if not self._is_relocatable and nvcc.NEEDS_RELOCATABLE.search(build.errors):
            return self._build(workshop, tree, units, relocatable)
        return build

    def _named(self, path: str) -> str:
        """The path as seen from the folder of the verifier's own files in the copy."""
        return f"../{os.path.relpath(path, self._root)}" if is_within(path, self._root) else path

    def _plant(self, workshop: Workshop, overlay: Overlay) -> Tree:
        links = {alias: self._named(folder) for folder, alias in self._aliases.items()}
        extras = {}
        for path, wrapper in self._wrappers.items():
            name = self._named(path)
            extras[wrapper] = os.fsencode(f"#include <{name}>\n" if '"' in name else f'#include "{name}"\n')
        selection = msgspec.structs.replace(self.selection, links=self.selection.links | links)
        return workshop.planter.plant(selection, overlay, extras)

    def _build(self, workshop: Workshop, tree: Tree, units: list[str], flags: list[str]) -> Build:
        compiled = in_parallel(lambda path: self._compile(workshop, tree, path, flags), units)
        if errors := errors_of(result for _, result in compiled):
            return Build(tree, errors)
        if not self._has_main:
            return Build(tree, why_not_run="no `main` was found that uses it; give --build-cmd and --run-cmd")
        program = f"{tree.path}.program"
        objects = [path for path, _ in compiled]
        command = [workshop.nvcc, *objects, *flags, *nvcc.libraries(self._readings), "-o", program]
        errors = errors_of([workshop.build(command, tree, tree.path)])
        if missing := _MISSING_LIBRARY.search(errors):
            return Build(tree, why_not_run=f"it was not linked, as the library for {missing[1]} is not installed")
        arguments = map(tree.moved, workshop.options.arguments)
        return Build(tree, errors, [program, *arguments], tree.moved(self._home), self._environment(workshop))

    def _environment(self, workshop: Workshop) -> dict[str, str]:
        """Opening eight work queues is most of a short run, and a program with one stream uses only the first."""
        is_set = _WORK_QUEUES in workshop.toolkit.environment
        if is_set or workshop.options.nvcc_flags or nvcc.may_use_streams(self._readings):
            return {}
        return {_WORK_QUEUES: "1"}

    def _compile(self, workshop: Workshop, tree: Tree, path: str, flags: list[str]) -> tuple[str, Completed]:
        readings = self._units[path]
        folders = dict.fromkeys(folder for source in readings for folder in source.include_folders)
        command = [workshop.nvcc, "-lineinfo", *nvcc.language_flags(readings[0], flags), *flags]
        command += [f"-D{define}" for define in readings[0].defines]
        for folder in folders:
            command.append(
                f"-I{tree.path}/{self._aliases[folder]}" if folder in self._aliases else f"-I{tree.moved(folder)}"
            )
        if path in self._wrappers:
            folder, name = os.path.split(f"{tree.path}/{self._wrappers[path]}")
            command += ["-I.", name]
        else:
            folder, name = os.path.split(tree.moved(path))
            command.append(f"./{name}" if name[0] in "-@" else name)
        inputs = [
            (changed, data)
            for changed, data in sorted(tree.overlay.items())
            if any(source.may_read(changed) for source in readings) or os.path.basename(changed) in "".join(flags)
        ]
        return workshop.compile(command, tree, folder, (path, inputs))
