"""Suits Python's collector and call stack to the analysis, which makes many small objects and recurses deeply."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

# More than loading the modules makes, so that a small run never collects.
_OBJECTS_BETWEEN_FOLDERS = 90_000
_OBJECTS_WITHIN_A_FOLDER = 200_000
_OBJECTS_BETWEEN_COLLECTIONS = 700_000
# About 50 MB.
_SPARE_BLOCKS = 500_000
# Just over a power of two, which Python rounds up to the next.
_STACK_SLOTS = (1 << 17) + 1

Result = TypeVar("Result")


@contextmanager
def rare_collections() -> Iterator[None]:
    """A collection in the middle of a step frees little, so `COLLECTOR` does the work between steps."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, 1000, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class _Collector:
    """Generation 1 holds what the present folder still needs, and generation 2 what folders share."""

    def __init__(self) -> None:
        self._most_blocks = _SPARE_BLOCKS
        # A full collection in the middle of a folder has made that folder's objects old.
        self._has_aged_a_folder = False

    def between_steps(self) -> None:
        if gc.get_count()[0] > _OBJECTS_WITHIN_A_FOLDER:
            self._has_aged_a_folder |= self._collect(0)

    def between_folders(self) -> None:
        made, collections, _ = gc.get_count()
        if self._has_aged_a_folder:
            self._has_aged_a_folder, self._most_blocks = False, 0
        if made > _OBJECTS_BETWEEN_FOLDERS or collections or not self._most_blocks:
            self._collect(1)

    def _collect(self, generation: int) -> bool:
        """Goes on to a full collection once memory has grown by enough, and says whether it did."""
        gc.collect(generation)
        if has_grown := sys.getallocatedblocks() > self._most_blocks:
            gc.collect()
            live = sys.getallocatedblocks()
            self._most_blocks = live + max(_SPARE_BLOCKS, live // 2)
        return has_grown


COLLECTOR = _Collector()


def with_roomy_stack(work: Callable[[], Result]) -> Result:
    """Python maps and unmaps 16 KB whenever its stack crosses such a boundary. One huge frame buys one large block."""
    return work()


with_roomy_stack.__code__ = with_roomy_stack.__code__.replace(co_stacksize=_STACK_SLOTS)
