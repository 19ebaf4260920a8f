"""`cudafix.toml`, or `[tool.cudafix]` in `pyproject.toml`. It holds data alone: it can name no code to run."""

from __future__ import annotations

import os
import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from fixer.config.reading import read_file
from fixer.errors import CudafixError
from fixer.settings import Allocator

_NAME = r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*"


class Configuration(Struct, frozen=True, rename="kebab"):
    """Paths are as written: relative to the file's folder."""

    select: tuple[str, ...] = ("bugs",)
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    unsafe_fixes: bool = False
    sync_checks: bool = False
    cuda_version: str = ""
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    compile_commands: str = ""
    baseline: str = ""
    host_memory: Literal["separate", "coherent"] = "separate"
    check_macro: str = ""
    allocators: tuple[Allocator, ...] = ()


def find_configuration(folder: str) -> str | None:
    """The nearest one in `folder` or above it, within the repository."""
    while True:
        own, shared = os.path.join(folder, "cudafix.toml"), os.path.join(folder, "pyproject.toml")
        if os.path.isfile(own):
            return own
        if os.path.isfile(shared) and re.search(rb"""(?m)^[ \t\[]*tool\.["']?cudafix["'\]. =]""", read_file(shared)):
            return shared
        if folder == os.path.dirname(folder) or os.path.exists(os.path.join(folder, ".git")):
            return None
        folder = os.path.dirname(folder)


def load_configuration(path: str) -> Configuration:
    import tomllib

    data = read_file(path)
    try:
        table = tomllib.loads(data.decode(errors="replace"))
        if os.path.basename(path) == "pyproject.toml":
            tools = msgspec.convert(table.get("tool", {}), dict[str, Any])
            table = msgspec.convert(tools.get("cudafix", {}), dict[str, Any])
        return _validated(table)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError, CudafixError) as error:
        raise CudafixError(f"{os.path.relpath(path)}: {str(error).replace('`$.', '`')}") from error


def cuda_version_of(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2})(?:\.[0-9]+)?)?", text)
    if not match:
        raise CudafixError(f"`{text}` is not a CUDA version such as 12.4")
    return int(match[1]), int(match[2] or 0)


def _validated(table: dict[str, Any]) -> Configuration:
    if "rules-dir" in table:
        raise CudafixError("rule folders hold code, so only the `--rules-dir` flag can name them")
    _refuse_unknown_keys(table, Configuration)
    allocators = table.get("allocators")
    for entry in allocators if isinstance(allocators, list) else ():
        if isinstance(entry, dict):
            _refuse_unknown_keys(entry, Allocator)
    configuration = msgspec.convert(table, Configuration)
    if configuration.cuda_version:
        cuda_version_of(configuration.cuda_version)
    # These are written into users' code.
    names = [configuration.check_macro] if configuration.check_macro else []
    for allocator in configuration.allocators:
        names += [allocator.name, allocator.release or allocator.name]
        if min(allocator.size_argument, allocator.pointer_argument or 0) < 0:
            raise CudafixError(f"the arguments of `{allocator.name}` count from 0, and cannot be negative")
        if allocator.size_argument == allocator.pointer_argument:
            raise CudafixError(f"`{allocator.name}` has the same `size-argument` and `pointer-argument`")
    for name in names:
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise CudafixError(f"`{name}` is not the name of a macro or a function")
    return configuration


def _refuse_unknown_keys(table: dict[str, Any], shape: type[Struct]) -> None:
    valid = [name.replace("_", "-") for name in shape.__struct_fields__]
    for key in table:
        if key not in valid:
            from difflib import get_close_matches

            nearest = get_close_matches(key, valid, n=1, cutoff=0)[0]
            raise CudafixError(f"unknown key `{key}`; the nearest valid one is `{nearest}`")


def find_database(*folders: str) -> str | None:
    """A `compile_commands.json` in one of the folders, or in its `build`."""
    places = (os.path.join(folder, below, "compile_commands.json") for folder in folders for below in ("", "build"))
    return next(filter(os.path.isfile, places), None)
