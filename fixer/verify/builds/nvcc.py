"""The flags that loose sources need, read off their text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fixer.verify.units import Source
from fixer.verify.workshop import Workshop

# nvcc pastes paths into shell commands, links resolved, and splits option values at commas.
UNSAFE_FOR_NVCC = re.compile(r"""[$`"'\\,\n]""")
RELOCATABLE = "-rdc=true"
NEEDS_RELOCATABLE = re.compile(r"Unresolved extern function|separate compilation|-rdc\b|relocatable device code")
_EXTERN_DEVICE_VARIABLE = re.compile(
    r"\b(?:extern\s+__(?:device|constant)__|__(?:device|constant)__\s+extern)\b[^;(]*;"
)
_DEVICE_CODE = re.compile(r"<<<|\b__global__\b[^;{]*\{")
_DEVICE_LAMBDA = re.compile(r"\]\s*(?:__host__\s+)?__device__")
_DRIVER_CALL = re.compile(
    r"\bcu(?:Init|(?:Ctx|Device|Mem|Module|Launch|Stream|Event|Get|Func|Link|Tensor|Pointer)\w*)\s*\("
)
_STREAM_USE = re.compile(
    r"cu(?:da)?(?:Stream|Graph)|cuda::\w*(?:stream|experimental)|::async\b|_PER_THREAD_|\bdlopen\b"
)
_CPP20 = re.compile(r"\b(?:concept\s+\w+\s*=|consteval\b|std::(?:span|ranges|numbers|bit_cast)\b)")
_LIBRARIES = {
    **{f"{name}.h": f"-l{name}" for name in ("cublas", "cublasLt", "cufft", "curand", "cusparse", "cudnn", "nccl")},
    "cublas_v2.h": "-lcublas",
    "cusolverDn.h": "-lcusolver",
    "cusolverSp.h": "-lcusolver",
    "nvrtc.h": "-lnvrtc",
    "nvml.h": "-lnvidia-ml",
    "omp.h": "-lgomp",
}


def architecture_flags(workshop: Workshop) -> list[str]:
    if any(
        flag.startswith(("-arch", "--gpu-arch", "-gencode", "--generate-code")) for flag in workshop.options.nvcc_flags
    ):
        return []
    # Machine code alone: making PTX as well takes longer.
    return [f"-gencode=arch=compute_{number},code=sm_{number}" for number in workshop.toolkit.architectures]


def language_flags(source: Source, given: Sequence[str]) -> list[str]:
    is_device_code = source.path.endswith((".cu", ".cuh")) or _DEVICE_CODE.search(source.own_code)
    flags = []
    if is_device_code or not source.path.endswith((".c", ".cpp", ".cc", ".cxx")):
        flags += ["-x", "cu", *(["--extended-lambda"] if _DEVICE_LAMBDA.search(source.code) else [])]
    if (flags or not source.path.endswith(".c")) and not any(flag.startswith(("-std", "--std")) for flag in given):
        flags.append("-std=c++20" if _CPP20.search(source.code) else "-std=c++17")
    if any(name == "omp.h" for _, name, _ in source.includes):
        flags.append("-Xcompiler=-fopenmp")
    return flags


def shares_device_variables(program: Sequence[Source]) -> bool:
    """Without relocatable code, nvcc gives each unit a variable of its own and only warns."""
    return len(program) > 1 and any(_EXTERN_DEVICE_VARIABLE.search(source.code) for source in program)


def may_use_streams(program: Sequence[Source]) -> bool:
    """A library may make streams of its own."""
    texts = (text for source in program for text in (source.code, *source.defines))
    return any(map(_STREAM_USE.search, texts)) or bool(libraries(program))


def libraries(program: Sequence[Source]) -> list[str]:
    names = {name for source in program for _, name, reached in source.includes if reached is None}
    found = {_LIBRARIES[name] for name in names & _LIBRARIES.keys()}
    if any(_DRIVER_CALL.search(source.code) for source in program):
        found.add("-lcuda")
    return sorted(found)
