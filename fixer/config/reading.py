"""What the readers of configuration, compilation databases and baselines share."""

from __future__ import annotations

import codecs
import os
from typing import TypeVar

import msgspec

from fixer.errors import CudafixError

_Shape = TypeVar("_Shape")


def read_file(path: str) -> bytes:
    # Configuration can name any path, and a device or a pipe may never end.
    if not os.path.isfile(path):
        raise CudafixError(f"{path}: {'not a regular file' if os.path.exists(path) else 'no such file'}")
    with open(path, "rb") as stream:
        return stream.read().removeprefix(codecs.BOM_UTF8)


def read_json(path: str, shape: type[_Shape], kind: str) -> _Shape:
    try:
        return msgspec.json.decode(read_file(path), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CudafixError(f"{path}: not {kind}: {error}") from error


def resolved(folder: str, path: str) -> str:
    if "\0" in path:
        raise CudafixError(f"the path `{path}` holds a NUL character")
    return os.path.realpath(os.path.join(folder, path))
