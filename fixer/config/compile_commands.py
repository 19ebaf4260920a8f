"""The include folders and macros of each translation unit, from a compilation database. No command is run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from functools import cache

from msgspec import Struct

from fixer.config.reading import read_file, read_json, resolved
from fixer.errors import CudafixError
from fixer.settings import BuildFlags

_OPTION = re.compile(
    r"(?:(?P<include>-I|-isystem|-iquote|--include-path|--system-include)"
    r"|(?P<define>-D|--define-macro)|(?P<undefine>-U|--undefine-macro)|(?P<file>@|-optf|--options-file))"
    r"=?(?P<value>.*)",
    re.DOTALL,
)


class Command(Struct):
    directory: str
    file: str
    arguments: list[str] = []
    command: str = ""


def commands_in(path: str) -> tuple[str, list[Command]]:
    """The database's own path and its entries, given it or its folder."""
    path = os.path.join(path, "compile_commands.json") if os.path.isdir(path) else path
    return path, read_json(path, list[Command], "a compilation database")


def read_database(path: str, common: BuildFlags) -> dict[str, BuildFlags]:
    """The `common` flags win over a unit's own. The first entry for a file counts."""
    path, commands = commands_in(path)
    resolve = cache(resolved)
    units: dict[str, BuildFlags] = {}
    for entry in commands:
        folder = resolve(os.path.dirname(path), entry.directory)
        try:
            options = list(_options(entry.arguments or _words(entry.command), folder))
        except ValueError as error:
            raise CudafixError(f"{path}: cannot read the command for {entry.file}: {error}") from error
        defines: dict[str, str] = {}
        for kind, value in (*options, *(("define", define) for define in common.defines)):
            if kind == "define":
                defines[value.partition("=")[0].partition("(")[0]] = value
            elif kind == "undefine":
                defines.pop(value, None)
        includes = (*common.include_folders, *(resolve(folder, value) for kind, value in options if kind == "include"))
        units.setdefault(
            resolve(folder, entry.file), BuildFlags(includes, tuple(defines.values()), common.cuda_version)
        )
    return units


def _words(command: str) -> list[str]:
    # shlex takes a millisecond for a typical command, and most have nothing quoted.
    return shlex.split(command) if re.search(r"""["'\\]""", command) else command.split()


def _options(words: list[str], folder: str, reads_files: bool = True) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        match = _OPTION.match(word)
        if not match:
            continue
        value = match["value"] or next(rest, "")
        if not match["file"]:
            yield next(kind for kind in ("include", "define", "undefine") if match[kind]), value
        elif reads_files and os.path.isfile(file := resolved(folder, value)):
            # CMake keeps nvcc's include folders in such a file.
            yield from _options(_words(os.fsdecode(read_file(file))), folder, reads_files=False)
