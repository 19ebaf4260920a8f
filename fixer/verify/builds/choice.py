"""Picks the kind of build, and with it the programs to judge."""

from __future__ import annotations

import os
from collections.abc import Sequence

from fixer.errors import CudafixError
from fixer.settings import Settings
from fixer.source.file import PYTHON_SUFFIX
from fixer.source.workspace import is_within
from fixer.verify.builds.commands import CommandTarget
from fixer.verify.builds.database import database_targets
from fixer.verify.builds.loose import loose_targets
from fixer.verify.builds.scripts import ScriptTarget
from fixer.verify.builds.target import Target
from fixer.verify.options import VerifyOptions
from fixer.verify.proposal import Proposal


def find_targets(proposal: Proposal, settings: Settings, options: VerifyOptions, paths: Sequence[str]) -> list[Target]:
    paths = [os.path.realpath(path) for path in paths]
    for path in paths:
        if not os.path.exists(path):
            raise CudafixError(f"{os.path.relpath(path)}: no such file or folder")
        if not is_within(path, settings.root):
            raise CudafixError(f"{path} is outside the project at {settings.root}")
    if options.build_command or options.run_command:
        project = CommandTarget(settings.root, options, proposal.touched)
        if proposal.touched and not (options.build_command or project.is_python):
            raise CudafixError("--run-cmd needs --build-cmd, or it would run a program built without the fixes")
        return [project]
    scripts = [path for path in sorted({*paths, *proposal.touched}) if path.lower().endswith(PYTHON_SUFFIX)]
    targets: list[Target] = [ScriptTarget(settings.root, path) for path in scripts if path not in proposal.deleted]
    if proposal.touched:
        targets = [target for target in targets if any(map(target.reads, proposal.touched))]
    listed = database_targets(settings, proposal, options.compile_commands) if options.compile_commands else []
    targets += listed
    if not listed or not all(any(target.reads(path) for target in targets) for path in proposal.touched):
        unlisted = {path for path in proposal.touched if not any(target.reads(path) for target in listed)}
        targets += loose_targets(settings, proposal, paths, unlisted)
    if not targets:
        raise CudafixError("found no program to build; name its `main` file, or give --build-cmd and --run-cmd")
    if options.expected is not None and len(targets) > 1:
        names = ", ".join(target.name for target in targets[:3])
        raise CudafixError(f"--expect is for one program, and there are {len(targets)} ({names}); name one")
    return targets
