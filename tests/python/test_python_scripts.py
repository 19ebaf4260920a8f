"""Whole scripts, from their bytes to their repairs."""

import subprocess
import sys

import pytest

CUPY = "import sys\nimport cupy as cp\nimport numpy as np\n"
SCALE = '''
scale = cp.RawKernel(r"""
extern "C" __global__ void scale(float* data, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] *= factor;
}
""", "scale")
'''
FILL = '''
fill = cp.RawKernel("""
extern "C" __global__ void fill(float* data) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = 1;
}
""", "fill")
'''
HEAD = CUPY + SCALE + "n = 1000\ntwo = np.float32(2)\n"
DATA = "x = cp.ones(n, dtype=cp.float32)\n"
LAUNCH = "scale((4,), (256,), (x, two, n))\n"
HOLDER = "class Holder(Base):\n    def __init__(self):\n        self.x = np.ones(n, 'f')\n"
NUMBA = "import math\nimport numpy as np\nfrom numba import cuda\n"


def rules(report):
    assert report.skipped == []
    return [each.rule for each in report.findings]


@pytest.mark.parametrize(
    ("code", "repaired"),
    [
        ("x = cp.random.rand(n)\n" + LAUNCH, "cp.random.rand(n).astype(cp.float32)"),
        ("x = cp.arange(n) * 0.5\n" + LAUNCH, "(cp.arange(n) * 0.5).astype(cp.float32)"),
        ("x = cp.ones(n, 'float64')\n" + LAUNCH, "cp.ones(n, 'float32')"),
        ("x = cp.ones(n, dtype=float)\n" + LAUNCH, "dtype=cp.float32"),
        ("x = cp.ones(n).reshape(10, 100)\n" + LAUNCH, "cp.ones(n, dtype=cp.float32).reshape"),
        ("y = cp.ones(n)\nx = cp.asarray(y)[:]\n" + LAUNCH, "y = cp.ones(n, dtype=cp.float32)"),
        ("import torch\nx = torch.ones(n, dtype=torch.float64)\n" + LAUNCH, "dtype=torch.float32"),
        (DATA + "scale((4,), (256,), (x, np.float64(2), n))", "np.float32(2), n"),
        (DATA + "args = [x, 1 / 3, n]\nscale(grid=(4,), block=(256,), args=args)", "np.float32(1 / 3)"),
        (DATA + "timed = lambda: scale((4,), (256,), (x, 0.5, n))", "np.float32(0.5)"),
        (DATA + "for _ in range(9):\n    scale((n // 256,), (256,), (x, two, n))", "((n + 255) // 256,)"),
        (DATA + "scale((1,), (256,), (x, two, n))", "((n + 255) // 256,)"),
        (DATA + "grid = (2, 1)\nscale(grid, (256,), (x, two, n))", "(n + 255) // 256"),
        ("n = 5000\n" + DATA + "scale((1,), (n,), (x, two, n))", "((n + 255) // 256,), (256,)"),
        ("n = int(sys.argv[1])\n" + DATA + "scale((n // 64,), (64,), (x, two, n))", "((n + 63) // 64,)"),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('--size', type=int)\na = p.parse_args()\n"
            "x = cp.ones(a.size, 'f')\nscale((a.size // 64,), (64,), (x, two, a.size))",
            "((a.size + 63) // 64,)",
        ),
        (
            "def run(v):\n    scale((v.size // 64,), (64,), (v, two, v.size))\n"
            "run(cp.ones(n, 'f'))\nrun(cp.ones(70, 'f'))",
            "((v.size + 63) // 64,)",
        ),
        (
            DATA
            + "def parts(a, b):\n    whole = a // b\n    return whole\nscale((parts(n, 256),), (256,), (x, two, n))",
            "(a + b - 1) // b",
        ),
        ("def unused():\n    x = cp.ones(n)\n    " + LAUNCH + "    return x", "cp.ones(n, dtype=cp.float32)"),
        (FILL + "def run(v):\n    fill((4,), (256,), (v,))\nrun(cp.ones(n, 'f'))", "(v, np.int32(v.size))"),
        (
            "kernels = {'scale': scale}\nα = cp.ones(n)\nkernels['scale']((4,), (256,), (α, two, n))",  # noqa: RUF001
            "= cp.ones(n, dtype=cp.float32)",
        ),
        (
            "from dataclasses import dataclass\n@dataclass\nclass Job:\n    size: int\n    block: int = 64\n"
            "job = Job(n)\n" + DATA + "scale((job.size // job.block,), (job.block,), (x, two, n))",
            "(job.size + job.block - 1) // job.block",
        ),
        (
            "class Job:\n    @property\n    def rate(self):\n        return 0.5\n"
            + DATA
            + "scale((4,), (256,), (x, Job().rate, n))",
            "np.float32(Job().rate)",
        ),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('--rate', type=float)\n"
            + DATA
            + "scale((4,), (256,), (x, p.parse_args().rate, n))",
            "np.float32(p.parse_args().rate)",
        ),
        (
            "x = cp.ones(n)\ny = x.copy()\nwhile more():\n    " + LAUNCH + "    x, y = y, x",
            "ones(n, dtype=cp.float32)\ny = x.copy()\n",
        ),
        ("x = cp.ones(n)\nfor _ in range(9):\n    " + LAUNCH + "    x = x * 2", "x = x * 2"),
        (
            "if flag():\n    x = cp.ones(n)\nelse:\n    x = cp.full(n, 2.0)\n" + LAUNCH,
            "cp.full(n, 2.0, dtype=cp.float32)",
        ),
        ("x = cp.sin(cp.linspace(0, 1, n)) ** 2\n" + LAUNCH, "** 2).astype(cp.float32)"),
        ("x = cp.asarray(np.random.RandomState(0).rand(n))\n" + LAUNCH, "dtype=cp.float32"),
        (
            "x = cp.ones((n, 3), 'f')\ngrid = tuple(s // b for s, b in zip(x.shape[:1], [256]))\n"
            "scale(grid, (256,), (x, two, n))",
            "(s + b - 1) // b for",
        ),
        (
            "x = cp.ones((n, 3), 'f')\nm = int(np.prod(x.shape))\nscale((m // 64,), (64,), (x, two, m))",
            "(m + 63) // 64",
        ),
        ("x = cp.ones(n, 'f') * -cp.ones(n)\n" + LAUNCH, "-cp.ones(n)).astype(cp.float32)"),
        ("x = np.ones(n, 'f')\nd_x = cp.asarray(x)\n" + LAUNCH + "print(d_x.get())", "(d_x, two, n)"),
        ("x = np.ones(n, 'f')\nold = cp.asarray(x)\nx[0] = 3\n" + LAUNCH + "print(old.get())", "(x_gpu, two, n)"),
        ("def run(x, rate=0.5):\n    scale((4,), (256,), (x, rate, n))", "np.float32(rate)"),
        (
            "class A:\n    def __init__(self):\n        self.x = cp.ones(n)\n"
            "class B(A):\n    def __init__(self):\n        super().__init__()\nx = B().x\n" + LAUNCH,
            "cp.ones(n, dtype=cp.float32)",
        ),
        ("x = cp.ones(n)\nif x.ndim == 1 and x is not None:\n    " + LAUNCH + "assert x.sum() > n", "dtype=cp.float32"),
    ],
)
def test_repair(fix, code, repaired):
    report, after = fix(HEAD + code)
    assert rules(report) and report.remaining == []
    assert repaired in after


@pytest.mark.parametrize(
    "code",
    [
        DATA + "whole = n // 256\nscale((whole,), (256,), (x, two, n))\nx[whole * 256 :] *= 2",
        DATA + "scale((n // 256,), (256,), (x, two, n))\nscale((1,), (n % 256,), (x[n - n % 256 :], two, n % 256))",
        "x = cp.ones(n)\nx.dtype = cp.float32\n" + LAUNCH,
        "x = cp.ones(n).view(cp.float32)\n" + LAUNCH,
        "x = cp.zeros(n)\n" + LAUNCH,
        "x = cp.ones(n)\ndef narrow():\n    global x\n    x = x.astype('f')\nregister(narrow)\n" + LAUNCH,
        "def run(x, n):\n    scale((n // 256,), (256,), (x, two, n))",
        "def run(cp):\n    x = cp.ones(n)\n    " + LAUNCH + "    return x",
        "x = cp.ones(n)\ntry:\n    x = load()\nexcept OSError:\n    pass\n" + LAUNCH,
        "x = cp.ones(n)\nwhile more():\n    if done():\n        x = load()\n        break\n" + LAUNCH,
        DATA + "scale((4,), (256,), (x, two, *rest()))",
        DATA + "if n % 256 == 0:\n    scale((n // 256,), (256,), (x, two, n))",
        DATA + "for start in range(0, n, 256):\n    scale((1,), (256,), (x[start:], two, n - start))",
        "x = cp.ones(n)\nif x.dtype == cp.float32:\n    " + LAUNCH,
        "x = cp.ones(n)\nif x.dtype in ('f', 'f4'):\n    " + LAUNCH,
        "x = cp.ones(n)\nkind = x.dtype.name\nif kind.endswith('32'):\n    " + LAUNCH,
        "x = np.ones(n, 'f')\nif isinstance(x, cp.ndarray):\n    " + LAUNCH,
        "x = np.ones(n, 'f')\nif cp.get_array_module(x) is cp:\n    " + LAUNCH,
        "def run(x, mode):\n    if mode == 'single':\n        " + LAUNCH + "run(cp.ones(n), 'double')",
        "def run(x, other=None):\n    if other is None:\n        " + LAUNCH + "run(cp.ones(n), 1)",
        "def narrow(v):\n    if v.dtype != 'f':\n        return v.astype('f')\n    return v\nx = narrow(cp.ones(n))\n"
        + LAUNCH,
        "x = np.zeros_like(cp.ones(n, 'f'))\n" + LAUNCH,
        "def run(v):\n    x = np.ones_like(v, dtype='f')\n    " + LAUNCH,
        DATA + "if n % 256 == 0 and ready():\n    scale((n // 256,), (256,), (x, two, n))",
        HOLDER + "        super().__init__()\nx = Holder().x\n" + LAUNCH,
        HOLDER + "with Holder() as holder:\n    x = holder.x\n" + LAUNCH,
        HOLDER
        + "    @timed\n    def upload(self):\n        self.x = cp.asarray(self.x)\nh = Holder()\nh.upload()\nx = h.x\n"
        + LAUNCH,
        "from settings import *\n" + DATA + "scale((n // 256,), (256,), (x, two, n))",
        DATA + "if is_aligned(n):\n    scale((n // 256,), (256,), (x, two, n))",
        DATA + "if all(d % 256 == 0 for d in x.shape):\n    scale((n // 256,), (256,), (x, two, n))",
        "n = int(sys.argv[1])\nassert n in (256, 512)\n" + DATA + "scale((n // 256,), (256,), (x, two, n))",
        "def pick():\n    for b in range(256, 1, -1):\n        if n % b == 0:\n            return b\n    return 256\n"
        "b = pick()\n" + DATA + "scale((n // b,), (b,), (x, two, n))",
        "x = cp.ones(n)\nfor _ in (1, 2):\n    pass\nelse:\n    x = x.astype('f')\n" + LAUNCH,
        "x = cp.ones(n)\nwhile more():\n    if done():\n        x, y = load()\n        break\n" + LAUNCH,
        DATA + "y = cp.ones(n + 24, 'f')\nwhile more():\n    x, y = y, x\nscale((4,), (256,), (x, two, x.size))",
    ],
)
def test_silence(fix, code):
    assert rules(fix(HEAD + code)[0]) == []


@pytest.mark.parametrize(
    ("code", "note"),
    [
        (
            SCALE.replace("float", "double").replace("scale =", "wide =")
            + "x = cp.ones(n)\nwide((4,), (256,), (x, 2.0, n))\n"
            + LAUNCH,
            "another launch",
        ),
        (FILL + DATA + "fill((4,), (256,), (x,))\nregister(fill)", "could be followed"),
        ("def run(x):\n    " + LAUNCH + "run(cp.ones(n, 'f'))\nrun(np.ones(n, 'f'))", "other calls"),
        (
            FILL.replace("cp.RawKernel(", "").replace(', "fill")', "")
            + DATA
            + "cp.RawKernel(fill, 'fill')((4,), (256,), (x,))\n"
            "cp.RawKernel(fill + '//', 'fill')((1,), (8,), (x,))",
            "could be followed",
        ),
        ("x = np.ones(n, 'f')\nd_x = cp.asarray(x)\n" + LAUNCH, "`d_x`"),
        (DATA + "scale((4,), (256,), (x, x, n))", "order of the arguments"),
    ],
)
def test_no_repair(fix, code, note):
    report, after = fix(HEAD + code, unsafe_fixes=True)
    assert len(rules(report)) == 1 and note in report.findings[0].note
    assert after == HEAD + code


@pytest.mark.parametrize(
    ("code", "note"),
    [
        ("def run(v):\n    x = cp.asarray(v, dtype=cp.float64)\n    " + LAUNCH, "copy"),
        ("x = cp.ones(n)\ncp.ElementwiseKernel('float64 x', '', '')(x)\n" + LAUNCH, "could not be read"),
        ("x = cp.ones(n)\ndaxpy(n, x.data.ptr)\n" + LAUNCH, "memory"),
        (
            NUMBA + "@cuda.jit('void(float64[:])')\ndef typed(a):\n    pass\nx = cp.ones(n)\ntyped[1, 1](x)\n" + LAUNCH,
            "signature",
        ),
        ("def make():\n    return cp.ones(n)\nx, reference = make(), make()\n" + LAUNCH, "other callers"),
        ("x = cp.arange(n)\n" + LAUNCH + "print(load()[x])", "index"),
        (FILL + "x = cp.ones(n)\n" + LAUNCH + "for y in sorted([x]):\n    fill((1,), (1,), (y,))", "another kernel"),
        (SCALE.replace("float* data", "int* data") + "x = cp.zeros(n)\nx[:] = load()\n" + LAUNCH, "fractions"),
        ("from other import kernel\nx = cp.ones(n)\nkernel((4,), (256,), (x,))\n" + LAUNCH, "could not be read"),
        (
            DATA + "def parts(a, b):\n    whole = a // b\n    return whole\n"
            "scale((parts(n, 256),), (256,), (x, two, n))\nprint(parts(7, 2))",
            "other callers",
        ),
    ],
)
def test_unsafe_repair(fix, code, note):
    report, _ = fix(HEAD + code)
    [finding] = report.findings
    assert not finding.fix.is_safe and note in finding.note


@pytest.mark.parametrize(
    ("body", "launch", "repaired"),
    [
        ("i = cuda.grid(1)  # mine\n\ta[i] += 1", "4, 256](np.ones(1000)", "# mine\n\tif i >= a.size:\n\t\treturn\n"),
        ("i = cuda.grid(1)\n\tif i < 0 or i > len(a):\n\t\treturn\n\ta[i] = 1", "4, 256](np.ones(1000)", "i >= len(a)"),
        ("i = cuda.grid(1)\n\tif 0<=i<=a.size:\n\t\ta[i] = 1", "4, 256](np.ones(1000)", "if 0<=i<a.size:"),
        (
            "x, y = cuda.grid(2)\n\tif x < a.shape[0] or y < a.shape[1]:\n\t\ta[x, y] = 1",
            "(1, 2), (16, 16)](np.ones((10, 20))",
            "x < a.shape[0] and y < a.shape[1]",
        ),
        (
            "i = cuda.grid(1)\n\ts = cuda.shared.array(64, np.float64)\n"
            "\ts[cuda.threadIdx.x] = a[i]\n\tcuda.syncthreads()",
            "2, 64](np.ones(100)",
            "= a[i] if i < a.size else 0.0\n",
        ),
    ],
)
def test_numba_repair(fix, body, launch, repaired):
    report, after = fix(f"{NUMBA}@cuda.jit\ndef work(a):\n\t{body}\nwork[{launch})\n")
    assert rules(report) == ["missing-bounds-guard"] and report.remaining == []
    assert repaired in after


@pytest.mark.parametrize(
    "statement", ["for i in range(3):\n\t\tpass", "i: int = min(i, a.size - 1)", "if (i := i // 2) < 0:\n\t\tpass"]
)
def test_numba_index_that_is_assigned_again(fix, statement):
    script = (
        f"{NUMBA}@cuda.jit\ndef work(a):\n\ti = cuda.grid(1)\n\t{statement}\n\ta[i] = 1\nwork[4, 256](np.ones(1000))"
    )
    assert rules(fix(script)[0]) == []


def test_arrays_with_one_name_get_a_copy_each(fix):
    script = SCALE.replace("float factor", "float* more").replace("*= factor", "*= ++more[i]") + HOLDER
    report, after = fix(
        CUPY + "n = 1000\n" + script + "a, b = Holder(), Holder()\nscale((4,), (256,), (a.x, b.x, n))\n"
    )
    assert report.remaining == [] and "(x_gpu, x_gpu_copy, n)" in after


def test_every_host_array_of_a_buffer_changes_type_with_it(fix):
    head = "import numpy as np\nimport pycuda.driver as drv\nfrom pycuda.compiler import SourceModule\n"
    upload = (
        SCALE.replace("cp.RawKernel", "SourceModule").replace(', "scale")', ').get_function("scale")')
        + "x = np.ones(64)\nbuffer = drv.mem_alloc(x.nbytes)\ndrv.memcpy_htod(buffer, x)\n"
    )
    launch = "scale(buffer, np.float32(2), np.int32(64), block=(64, 1, 1))\n"
    _, after = fix(
        head + upload + launch + "y = drv.pagelocked_empty(64, np.float64)\ndrv.memcpy_dtoh_async(y, buffer)"
    )
    assert "np.ones(64, dtype=np.float32)" in after and "pagelocked_empty(64, np.float32)" in after
    [finding] = fix(head + upload + launch + "drv.memcpy_dtoh(elsewhere(), buffer)")[0].findings
    assert not finding.fix.is_safe
    counted = (
        "def run(n):\n    x = np.ones(n, 'f')\n    buffer = drv.mem_alloc(n)\n    drv.memcpy_htod(buffer, x)\n    "
    )
    assert "mem_alloc(x.nbytes)" in fix(head + upload + counted + launch)[1]
    assert rules(fix(head + upload + "drv.memset_d32(buffer, 0, 64)\n" + launch)[0]) == []


@pytest.mark.parametrize(
    "variant",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: "# coding: gbk\n# 表\n".encode("gbk") + data,
        lambda data: data.replace(b"data[i]", "/* é */ data[i]".encode()).rstrip(),
    ],
)
def test_encodings_and_line_ends(fix, variant):
    script = (CUPY + FILL + "x = cp.ones(1000)\nfill((x.size // 256,), (256,), (x,))\n").encode()
    plain = fix(script)[1]
    assert b"if (i >= n) return;" in plain
    assert fix(variant(script))[1] == variant(plain)


def test_script_that_does_not_parse_is_skipped(fix):
    report, _ = fix(HEAD + "def broken(:\n")
    [skipped] = report.skipped
    assert skipped.reason.startswith("not valid Python, near line")


def cudafix(folder, *arguments):
    return subprocess.run([sys.executable, "-m", "fixer", *arguments], cwd=folder, capture_output=True, text=True)


def test_suppressions_on_either_side(tmp_path):
    script = (
        CUPY + FILL + SCALE + "x = cp.ones(1000, 'f')\nfill((4,), (256,), (x,))\nscale((4,), (256,), (x, 2.0, 1000))\n"
    )
    (tmp_path / "main.py").write_text(script)
    assert "2 faults" in cudafix(tmp_path, "check", "--no-cache").stderr
    script = script.replace("= 1;", "= 1;  // cudafix: ignore[missing-bounds-guard]")
    (tmp_path / "main.py").write_text(script.rstrip() + "  # cudafix: ignore[argument-type]\n")
    assert cudafix(tmp_path, "check", "--no-cache").returncode == 0


def test_plain_python_never_loads_libcst(tmp_path):
    (tmp_path / "train.py").write_text("import numba, torch\nfast = numba.jit(len)\nprint(torch.cuda.is_available())\n")
    code = "import sys; from fixer import api; api.check(['.'], cache=False, jobs=1); print('libcst' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"
