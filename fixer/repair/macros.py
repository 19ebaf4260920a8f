"""Tells whether an edit in a macro's body suits the whole program."""

from __future__ import annotations

from collections.abc import Collection

from fixer.preprocess.macros import Macro
from fixer.preprocess.scanning import find_word
from fixer.repair.patch import Patch


def are_all_uses(patch: Patch, macro: Macro, uses: Collection[object]) -> bool:
    """Whether the program names the macro only in these uses and in its definition."""
    mentions = sum(len(list(find_word(patch.scan(path).code, macro.name))) for path in patch.model.program.inclusions)
    return mentions == len(uses) + 1
