"""A project folder, a scratch folder, and stand-ins for the tools that need a GPU."""

import difflib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from fixer.cli.main import main

DATA = Path(__file__).parent / "data"

NVIDIA_SMI = """#!/bin/sh
case "$1" in
  -q) echo "    Addressing Mode                       : ${STAND_IN_MODE:-None}" ;;
  *addressing_mode) echo "${STAND_IN_REFUSAL:-${STAND_IN_MODE:-None}}" ;;
  *) echo "0, GPU-aaaa, 9.0, 580.1, Stand-in GPU"; echo "1, GPU-bbbb, 9.0, 580.1, Stand-in GPU" ;;
esac
"""
# A program plays its part by writing a report to $REPORT, which is set only under this stand-in.
SANITIZER = """#!/bin/sh
[ "$1" = --version ] && { echo "Version 2025.3.1.0 (stand-in)"; exit; }
while [ "$1" != --log-file ]; do shift; done
export REPORT="$2"; shift 2
echo "========= COMPUTE-SANITIZER" > "$REPORT"
"$@"; status=$?
[ -e "$REPORT.cut" ] || echo "========= ERROR SUMMARY: 0 errors" >> "$REPORT"
exit $status
"""
OVERRUN = """\
========= Invalid __global__ write of size 4 bytes
=========     at mark(int *, int)+0x70 in {place}
=========     by thread (232,0,0) in block (3,0,0)
=========     Access to 0x7f0000000fa0 is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x7f0000000000 of size 4,000 bytes
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: main [0x8ae3] in program
=========
"""


def reporting(text):
    """Shell text that adds to the stand-in sanitizer's log."""
    return f'[ -z "$REPORT" ] || cat >> "$REPORT" <<\'END\'\n{text}\nEND\n'


def leaking(count):
    return reporting(
        "========= Leaked 64 bytes at 0x7f00\n" * count
        + f"========= LEAK SUMMARY: {64 * count} bytes leaked in {count} allocations"
    )


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None for path in folder.rglob("*")
    }


def wait_until(condition):
    for _ in range(1500):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Stage:
    def __init__(self, folder, monkeypatch, capfd):
        self.folder = folder
        self.root, self.scratch, self.tools = (folder / name for name in ("project", "scratch", "tools"))
        for each in (self.root, self.scratch, self.tools):
            each.mkdir()
        self.patch_file = folder / "change.diff"
        self.capfd = capfd
        monkeypatch.chdir(self.root)
        monkeypatch.setenv("TMPDIR", str(self.scratch))
        monkeypatch.setenv("PATH", f"{self.tools}{os.pathsep}{os.environ['PATH']}")
        self.monkeypatch = monkeypatch

    def tool(self, name, text):
        (self.tools / name).write_text(text)
        (self.tools / name).chmod(0o755)

    def with_stand_ins(self):
        self.monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        self.tool("nvidia-smi", NVIDIA_SMI)
        self.tool("compute-sanitizer", SANITIZER)
        return self

    def without_gpu(self):
        self.tool("nvidia-smi", "#!/bin/sh\necho 'No devices were found'; exit 6\n")
        return self

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def propose(self, files):
        """Writes the diff that gives the files these contents."""
        lines = []
        for name, text in files.items():
            exists = (self.root / name).exists()
            old = (self.root / name).read_text() if exists else ""
            names = f"a/{name}" if exists else "/dev/null", "/dev/null" if text is None else f"b/{name}"
            lines += difflib.unified_diff(old.splitlines(True), (text or "").splitlines(True), *names, n=0)
        self.patch_file.write_text("".join(lines))
        return ["--patch", str(self.patch_file)]

    def scripts(self, before, after):
        """The arguments for a project whose program is one shell script."""
        self.write({"run.sh": f"{before}\n# before\n"})
        return [*self.propose({"run.sh": f"{after}\n"}), "--build-cmd", "sh -n run.sh", "--run-cmd", "exec sh run.sh"]

    def expecting(self, text):
        (self.folder / "expected.txt").write_bytes(text.encode())
        return ["--expect", str(self.folder / "expected.txt")]

    def run(self, *arguments):
        """Every run must leave the project as it was, and no scratch folder."""
        original = contents(self.root)
        self.status = main(list(map(str, arguments)))
        self.out, self.err = self.capfd.readouterr()
        assert contents(self.root) == original
        assert not list(self.scratch.iterdir())
        return self.out

    def verify_all(self, *arguments):
        self.run("verify", "--output-format", "json", *arguments)
        assert self.status in (0, 1), self.err
        return json.loads(self.out)

    def verify(self, *arguments):
        (entry,) = self.verify_all(*arguments)
        return entry

    def start(self, *arguments):
        command = [sys.executable, "-m", "fixer", *arguments]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment, start_new_session=True)
