"""Decides from bytes and words alone which files and functions are worth analysing."""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cache

from fixer.preprocess.scanning import find_word, words_of
from fixer.program.declarations import FunctionDeclaration
from fixer.program.index import Index
from fixer.settings import Settings

_MEMORY_WORK = (
    r"cu(?:da(?:Malloc|HostAlloc|Mem(?:cpy|set)|Free|Launch|GetSymbol)|Mem[A-Zcs]|LaunchKernel|blas[SDCZH][a-z])"
    r"|<< ?<|thrust::device"
)
_CUDA_CALL = re.compile(rb"cu(?:da[A-Z_.]|Mem|Launch|blas|Ctx)")
_MARKS = (b"<<<", b"__global__", b"__device__", b"<< <", b"__shfl", b"__ballot", b"texture<", b"thrust::")
_INSTANTIATION = re.compile(rb"template(?<=\ntemplate) +\w|template (?:class|struct) ")


class Relevance:
    def __init__(self, settings: Settings) -> None:
        names = (name for each in settings.allocators for name in (each.name, each.release) if name)
        self._declared = tuple(name.rpartition("::")[2] for name in names)
        self._memory_work = _compiled(self._declared)

    def mentions_cuda(self, data: bytes) -> bool:
        """HIP has the same launches and qualifiers, and other rules."""
        if _CUDA_CALL.search(data) or any(name.encode() in data for name in self._declared):
            return True
        return any(mark in data for mark in _MARKS) and b"<hip/" not in data and b'"hip/' not in data

    def may_have_faults(self, data: bytes) -> bool:
        return self.mentions_cuda(data) or _INSTANTIATION.search(data) is not None

    def does_memory_work(self, code: str) -> bool:
        """Whether the code launches a kernel, or allocates, copies or frees through CUDA."""
        return self._memory_work.search(code) is not None

    def entry_points(self, index: Index) -> list[FunctionDeclaration]:
        """The host functions that do memory work, themselves or through others in the file. Callers come first."""
        text = index.view.text
        functions = [each for each in index.functions if each.body is not None]
        starts = [each.node.start_byte for each in functions]

        def holder(offset: int) -> FunctionDeclaration | None:
            function = functions[bisect_left(starts, offset) - 1] if functions else None
            is_inside = function and function.body and function.body.start_byte < offset < function.node.end_byte
            return function if is_inside else None

        pending = [function for match in self._memory_work.finditer(text) if (function := holder(match.start()))]
        found: dict[FunctionDeclaration, None] = {}
        callers: dict[str, list[FunctionDeclaration]] = {}
        while pending:
            function = pending.pop()
            if function not in found:
                found[function] = None
                word = (words_of(function.name) or [""])[0]
                if word and word not in callers:
                    callers[word] = [caller for at in find_word(text, word) if (caller := holder(at))]
                    pending += callers[word]
        on_host = [each for each in found if "host" in each.spaces or not each.spaces]
        return sorted(on_host, key=lambda each: (bool(callers.get(each.name)), -each.node.start_byte))


@cache
def _compiled(declared: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join((_MEMORY_WORK, *map(re.escape, declared))))
