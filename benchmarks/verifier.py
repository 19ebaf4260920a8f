"""Measures `verify` and `diagnose` on a folder of cases, each with case.toml, src/ and expected.txt. Needs a GPU.

    python benchmarks/verifier.py fixtures [--only GLOB] [--json FILE]

The reference is the plain way to do the job, with none of the verifier's code: one nvcc command with the case's own
flags, a run, and a run under compute-sanitizer, first for the original and then for the fixed program.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent
CUDAFIX = [sys.executable, "-m", "fixer"]
SANITIZER = ["compute-sanitizer", "--leak-check", "full", "--error-exitcode", "99"]
RUN_SECONDS = 15


def call(command: list[str], folder: Path, timeout: int = 120) -> subprocess.CompletedProcess[str]:
    path = os.pathsep.join(filter(None, (str(CHECKOUT), os.environ.get("PYTHONPATH"))))
    # An installed cudafix has its bytecode.
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    try:
        return subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 124, "", "timed out")


class Case:
    def __init__(self, manifest: Path, work: Path) -> None:
        self.name = manifest.parent.name
        self.fields = tomllib.loads(manifest.read_text())
        self.expected = manifest.with_name("expected.txt")
        self.original, self.fixed = (work / version / self.name for version in ("original", "fixed"))
        for copy in (self.original, self.fixed):
            shutil.copytree(manifest.with_name("src"), copy, copy_function=shutil.copyfile)
            copy.chmod(0o755)
        self.reference = (False, False)
        self.verdict: dict[str, Any] = {}
        self.diagnosis: dict[str, Any] = {}

    def fix(self) -> None:
        call([*CUDAFIX, "fix", "--write", "--no-cache"], self.fixed)

    def judge(self) -> None:
        self.reference = self._passes(self.original), self._passes(self.fixed)

    def verify(self) -> None:
        self.verdict = self._ask("verify", "--expect", str(self.expected))

    def diagnose(self) -> None:
        self.diagnosis = self._ask("diagnose")

    def _ask(self, *arguments: str) -> dict[str, Any]:
        options = ["--output-format", "json", "--no-cache", "--timeout", str(RUN_SECONDS)]
        result = call([*CUDAFIX, *arguments, *options], self.original)
        entries: list[dict[str, Any]] = json.loads(result.stdout or "[]")
        return entries[0] if len(entries) == 1 else {"verdict": "error", "summary": result.stderr.strip()[-300:]}

    def _passes(self, folder: Path) -> bool:
        units = sorted(path.name for path in folder.iterdir() if path.suffix in (".cu", ".cpp"))
        program = f"{folder}.program"
        flags = ["-std=c++17", "-arch=native", "-lineinfo", *self.fields.get("flags", [])]
        if call(["nvcc", *units, *flags, "-o", program], folder).returncode:
            return False
        run = call([program], folder, RUN_SECONDS)
        if run.returncode or run.stdout != self.expected.read_text():
            return False
        return not call([*SANITIZER, program], folder, 4 * RUN_SECONDS).returncode

    @property
    def agrees(self) -> bool:
        fitting = {
            (False, True): ("fixed",),
            (True, True): ("passes",),
            (True, False): ("regressed",),
            (False, False): ("still-fails", "not-built", "regressed"),
        }
        return self.verdict["verdict"] in fitting[self.reference]

    @property
    def has_kernel_fault(self) -> bool:
        error = (self.verdict.get("before", {}).get("sanitizer") or {}).get("first_error")
        return error is not None and error["kind"] == "kernel"

    @property
    def named_rule(self) -> str:
        return str((self.diagnosis.get("finding") or {}).get("rule", ""))


def timed(step: Callable[[Case], None], cases: list[Case]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(step, cases))
    return time.perf_counter() - start


def measure_verify(cases: list[Case]) -> None:
    seconds = timed(Case.verify, cases)
    print(f"verify: {seconds:.1f} s, {dict(Counter(case.verdict['verdict'] for case in cases))}", flush=True)
    print(f"reference, before and after: {timed(Case.judge, cases):.1f} s")
    for case in cases:
        mark = "" if case.agrees else f"  DISAGREES: reference passes (before, after) = {case.reference}"
        reason = "" if case.verdict["verdict"] in ("fixed", "passes") else f": {case.verdict['summary'][:100]}"
        print(f"  {case.name}: {case.verdict['verdict']}{reason}{mark}")
    print(f"verify agrees with the reference on {sum(case.agrees for case in cases)}/{len(cases)}", flush=True)


def measure_diagnose(cases: list[Case]) -> None:
    seconds = timed(Case.diagnose, cases)
    for case in cases:
        if case.named_rule != case.fields.get("family"):
            others = [other["rule"] for other in case.diagnosis.get("others", [])]
            print(f"  {case.name}: named {case.named_rule or 'nothing'}; not tied to the error: {others}")
    named = sum(bool(case.named_rule) for case in cases)
    right = sum(case.named_rule == case.fields.get("family") for case in cases)
    print(
        f"diagnose: {seconds:.1f} s; of {len(cases)} kernel faults, {named} get a finding, {right} of the case's family"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", default="*", metavar="GLOB", help="the names of the cases to use")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every verdict and diagnosis")
    args = parser.parse_args()
    manifests = sorted(args.cases.resolve().glob(f"{args.only}/case.toml"))
    manifests = [
        path for path in manifests if path.with_name("expected.txt").exists() and not any(path.parent.glob("src/*.py"))
    ]
    if not manifests:
        parser.error(f"no C++ case in {args.cases} matches {args.only}")
    print(call([*CUDAFIX, "doctor"], CHECKOUT).stdout, end="", flush=True)
    with tempfile.TemporaryDirectory() as work:
        cases = [Case(manifest, Path(work)) for manifest in manifests]
        timed(Case.fix, cases)
        measure_verify(cases)
        measure_diagnose([case for case in cases if case.has_kernel_fault])
    if args.json:
        args.json.write_text(json.dumps({case.name: [case.reference, case.verdict, case.diagnosis] for case in cases}))
    return not all(case.agrees for case in cases)


if __name__ == "__main__":
    sys.exit(main())
