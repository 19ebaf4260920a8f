"""What a machine has: nvcc, the sanitizer and GPUs."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from fixer.verify.machine import Machine

INSTALL_TOOLKIT = "install the CUDA Toolkit and put it on PATH or in CUDA_HOME, or `pip install 'cudafix[verify]'`"


class Gpu(Struct, frozen=True):
    # What selects it in CUDA_VISIBLE_DEVICES.
    selector: str
    name: str
    driver: str


class Toolkit(Struct, frozen=True, kw_only=True):
    scratch: str
    cores: int
    environment: dict[str, str]
    nvcc: str
    version: str
    host_compiler: str
    sanitizer: str
    sanitizer_version: str
    gpus: list[Gpu]
    # Such as "90", for every kind of GPU in the machine.
    architectures: list[str]
    why_no_gpu: str
    addressing_mode: str

    @property
    def wheel_libraries(self) -> str:
        """NVIDIA's wheels keep their libraries where their nvcc does not look."""
        match = re.fullmatch(r"(.*/nvidia/cu\d+)/bin/nvcc", self.nvcc)
        return f"{match[1]}/lib" if match else ""


def probe(machine: Machine) -> Toolkit:
    facts = machine.call("describe")
    tools = facts["tools"]

    def ask(tool: str, *arguments: str) -> str:
        if not tools[tool]:
            return ""
        answer = machine.run([tools[tool], *arguments])
        return answer.stdout + answer.stderr

    questions = (
        ("nvcc", "--version"),
        ("compute-sanitizer", "--version"),
        ("nvidia-smi", "--query-gpu=index,uuid,compute_cap,driver_version,name", "--format=csv,noheader"),
        ("nvidia-smi", "--query-gpu=addressing_mode", "--format=csv,noheader"),
    )
    with ThreadPoolExecutor(len(questions)) as pool:
        compiler, sanitizer, listing, addressing = pool.map(lambda question: ask(*question), questions)
    if "not a valid field" in addressing:
        # Older drivers tell it only in their full report, which keeps the driver from other work for a while.
        addressing = _first(r"Addressing Mode\s*: (\w+)", ask("nvidia-smi", "-q", "-i", "0"))
    rows = re.findall(r"^(\d+), (\S+), (\d+\.\d+), (\S+), (.*\S)", listing, re.MULTILINE)
    visible = facts["environment"].get("CUDA_VISIBLE_DEVICES")
    gpus = _visible(rows, visible)
    if not tools["nvidia-smi"]:
        why_no_gpu = "no NVIDIA driver was found (no nvidia-smi)"
    elif not rows:
        why_no_gpu = "nvidia-smi finds no GPU: " + listing.strip().partition("\n")[0]
    else:
        why_no_gpu = "" if gpus else f"CUDA_VISIBLE_DEVICES={visible} hides every GPU"
    return Toolkit(
        scratch=facts["scratch"],
        cores=facts["cores"],
        environment=facts["environment"],
        nvcc=tools["nvcc"] and os.path.abspath(tools["nvcc"]),
        version=_first(r"\bV(\d[\d.]*)", compiler),
        host_compiler=tools["g++"],
        sanitizer=tools["compute-sanitizer"],
        sanitizer_version=_first(r"Version (\S+)", sanitizer),
        gpus=gpus,
        architectures=sorted({row[2].replace(".", "") for row in rows}),
        why_no_gpu=why_no_gpu,
        addressing_mode=_first(r"^(HMM|ATS)", addressing),
    )


def _first(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    return match[1] if match else ""


def _visible(rows: list[tuple[str, ...]], visible: str | None) -> list[Gpu]:
    if visible is None:
        return [Gpu(uuid, name, driver) for _, uuid, _, driver, name in rows]
    gpus = []
    for selector in map(str.strip, visible.split(",")):
        matches = [
            Gpu(selector, name, driver)
            for index, uuid, _, driver, name in rows
            if selector == index
            or selector.startswith("MIG-")
            or (selector[:4] == "GPU-" and uuid.startswith(selector))
        ]
        # CUDA itself ignores whatever follows an entry that names no GPU.
        if not matches:
            break
        gpus.append(matches[0])
    return gpus
