"""Builds and runs a whole project with the user's own shell commands."""

from __future__ import annotations

import os

from fixer.source.file import PYTHON_SUFFIX
from fixer.source.workspace import is_within
from fixer.verify.builds.scripts import python_environment
from fixer.verify.builds.target import Build, Target, errors_of, select_project
from fixer.verify.options import VerifyOptions
from fixer.verify.proposal import Overlay
from fixer.verify.workshop import Workshop


class CommandTarget(Target):
    runs_alone = True
    uses_many_gpus = True

    def __init__(self, root: str, options: VerifyOptions, touched: set[str]) -> None:
        self.name = options.run_command or options.build_command
        self.selection = select_project(root)
        self.files = {os.path.join(root, name) for name in self.selection.files}
        self.is_python = bool(touched) and all(path.lower().endswith(PYTHON_SUFFIX) for path in touched)
        self._folder = os.getcwd() if is_within(os.getcwd(), root) else root

    def reads(self, path: str) -> bool:
        return True

    def build(self, workshop: Workshop, overlay: Overlay) -> Build:
        options, toolkit = workshop.options, workshop.toolkit
        tree = workshop.planter.plant(self.selection, overlay, {})
        folder = tree.moved(self._folder)
        build = Build(tree, folder=folder, environment=python_environment(tree))
        if options.build_command:
            inherited = toolkit.environment
            result = workshop.build(
                ["sh", "-c", tree.moved(options.build_command)],
                tree,
                folder,
                **build.environment,
                NVCC_APPEND_FLAGS=f"{inherited.get('NVCC_APPEND_FLAGS', '')} -lineinfo",
                CMAKE_BUILD_PARALLEL_LEVEL=inherited.get("CMAKE_BUILD_PARALLEL_LEVEL", str(toolkit.cores)),
            )
            build.errors = errors_of([result])
        if options.run_command:
            build.command = ["sh", "-c", tree.moved(options.run_command)]
        else:
            build.why_not_run = "no --run-cmd was given"
        return build
