"""Ways of writing the same program change no verdict, and no way of breaking one breaks cudafix."""

import os
import random
import re
import shutil
from collections import Counter

import pytest
from fixture_cases import CASES, contents, git_apply
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from fixer import api
from fixer.settings import Settings

# No program is simpler than another, so a failure is reported as it was found.
UNSHRUNK = settings(phases=[Phase.generate], report_multiple_bugs=False)
PROGRAMS = st.sampled_from([case for case in CASES if not any(case.src.glob("*.py"))])
# Comments, literals and directives, which the rewrites below leave alone.
OPAQUE = rb"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])+'|^[ \t]*\#(?:\\\n|[^\n])*"""
DECLARED = rb"\b(?:int|float|double|size_t|unsigned|char)[ *]+(\w\w\w+) *[;=\[]"
LIBRARY_NAMES = {b"size", b"data", b"count", b"first", b"second", b"value", b"width", b"height", b"depth", b"pitch"}


def in_code(pattern, replacement):
    regex = re.compile(rb"(?sm)(%b)|%b" % (OPAQUE, pattern))
    return lambda data: regex.sub(lambda match: match[1] or replacement, data)


def each_file(rewrite):
    return lambda files: {name: rewrite(data) for name, data in files.items()}


def renamed(files):
    """Misleading names: `d_` and `h_` change places, and other variables claim to be on the device."""
    everything = b"\n".join(files.values())
    members = set(re.findall(rb"(?:\.|->|::)(\w+)", everything))
    names = set(re.findall(DECLARED, everything)) - members - LIBRARY_NAMES - set(re.findall(rb"(\w+) *\(", everything))
    new = {name: b"d_%b_" % name for name in names}
    for name in re.findall(rb"\b[dh]_\w+", everything):
        new[name] = (b"h" if name.startswith(b"d") else b"d") + name[1:]
    word = re.compile(rb"#include[^\n]*|\w+")
    return each_file(lambda data: word.sub(lambda match: new.get(match[0], match[0]), data))(files)


def moved_to_header(files):
    ahead, main, rest = files.get("main.cu", b"").partition(b"\nint main(")
    # Explicit instantiations mean something else in a header.
    if not main or re.search(rb"\btemplate (?!<)", ahead) or ahead.count(b"#if") != ahead.count(b"#endif"):
        return files
    return files | {"moved part.cuh": ahead + b"\n", "main.cu": b'#include "moved part.cuh"' + main + rest}


ENCODINGS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "latin-1": lambda data: data.replace(b"// ", b"// gr\xf6\xdfe ") + b"// caf\xe9\n",
    "gbk": lambda data: data.replace(b"// ", b"// \xc4\xda\xb4\xe6 ") + b"/* \xb1\xed\x95\x5c */\n",
    "no final newline": lambda data: data.rstrip(b"\n"),
}
REWRITES = {
    "renamed": renamed,
    "moved to a header": moved_to_header,
    "tabs": each_file(lambda data: re.sub(rb"(?m)^(?:    )+", lambda match: b"\t" * (len(match[0]) // 4), data)),
    "braces on their own lines": each_file(in_code(rb" \{$", b"\n{")),
    "one argument a line": each_file(in_code(rb", ", b",\n        ")),
    "comments between arguments": each_file(in_code(rb", ", b", /* cudaFree(p); */ ")),
} | {name: each_file(rewrite) for name, rewrite in ENCODINGS.items()}


def laid_out(root, files):
    shutil.rmtree(root, ignore_errors=True)
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def rules(findings):
    return Counter(each.rule for each in findings)


def verdict(report):
    found = Counter((each.rule, each.fix and each.fix.is_safe) for each in report.findings)
    return found, rules(report.remaining), report.skipped


@pytest.mark.parametrize("rewrite", REWRITES)
@settings(UNSHRUNK, max_examples=12)
@given(case=PROGRAMS)
def test_rewriting_changes_no_verdict(tmp_path, rewrite, case):
    root = laid_out(tmp_path / "prøject 1", REWRITES[rewrite](contents(case.src)))
    report = case.fix(root)
    assert rules(report.findings) == rules(case.report().findings), case.name
    # A repair may be refused in a header, whose other users it cannot see.
    if rewrite != "moved to a header":
        assert verdict(report) == verdict(case.report()), case.name
    if diff := api.diff(report, relative_to=str(root)):
        git_apply(diff, root)
        for path, data in api.patched(report).items():
            assert (root / path).read_bytes() == data
            if rewrite == "crlf":
                assert data.count(b"\n") == data.count(b"\r\n"), case.name
            if rewrite == "bom":
                assert data.startswith(b"\xef\xbb\xbf"), case.name


ALLOCATION = re.compile(
    rb"(?sm)%b|(?<![\w:.])(?P<api>cudaMalloc|cudaMallocHost|cudaMallocManaged|malloc)(?=\()" % OPAQUE
)
CUDA_HELPER = b"template <class P> cudaError_t obtain(P** pointer, size_t bytes) { return %b(pointer, bytes); }\n"
HOST_HELPER = b"inline void* obtain(size_t bytes) { return %b(bytes); }\n"


def allocations(case):
    """Those in `main.cu` that a helper with two parameters can stand for."""
    data = contents(case.src).get("main.cu", b"")
    found = (each for each in ALLOCATION.finditer(data) if each["api"])
    return [each for each in found if b"cudaMemAttach" not in data[each.end() :].partition(b";")[0]]


def with_helper(allocation):
    data, helper = allocation.string, HOST_HELPER if allocation["api"] == b"malloc" else CUDA_HELPER
    return (
        b"#include <cstdlib>\n"
        + helper % allocation["api"]
        + data[: allocation.start()]
        + b"obtain"
        + data[allocation.end() :]
    )


# Under `checks`, the helper's own unchecked call stands for that of its caller. `advice` judges only direct calls.
ALLOCATING = [case for case in CASES if case.manifest.select == ("bugs",) and allocations(case)]


@settings(UNSHRUNK, max_examples=30)
@given(case=st.sampled_from(ALLOCATING), data=st.data())
def test_moving_an_allocation_into_a_helper_changes_no_verdict(tmp_path, case, data):
    allocation = data.draw(st.sampled_from(allocations(case)))
    report = case.fix(laid_out(tmp_path / "project", contents(case.src) | {"main.cu": with_helper(allocation)}))
    # The next test holds the fault that this program shows.
    assume(case.name != "lifetime-owners-out-of-sight")
    # A repair may be refused, as it is for an array of objects that a helper allocates one by one.
    assert (rules(report.findings), report.skipped) == (rules(case.report().findings), []), case.name


def test_a_fallback_allocation_in_a_helper_is_no_leak(tmp_path):
    program = CUDA_HELPER % b"cudaMallocManaged" + (
        b"int main() { void* p; if (cudaMalloc(&p, 64) == cudaErrorMemoryAllocation) obtain(&p, 64); cudaFree(p); }\n"
    )
    root = str(laid_out(tmp_path / "project", {"main.cu": program}))
    assert api.check([root], Settings(root=root), cache=False).findings == []


def mutated(data, chance):
    tokens = re.findall(rb"\w+|\s+|.", data)
    for _ in range(chance.randint(1, 4)):
        at, other = chance.randrange(len(tokens)), chance.randrange(len(tokens))
        tokens[at : at + chance.choice([0, 1, 1, 1, 3, 20])] = chance.choice(
            [[b""], [tokens[other]], [tokens[other]], tokens[other : other + 12], [bytes([chance.randrange(1, 256)])]]
        )
    return b"".join(tokens)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUDAFIX_FUZZ_SEEDS", "6"))))
def test_mutated_programs_never_crash(tmp_path, seed):
    chance = random.Random(seed)
    for case in chance.sample(CASES, 25):
        files = contents(case.src)
        victim = chance.choice(sorted(files))
        root = laid_out(tmp_path / case.name, files | {victim: mutated(files[victim], chance)})
        report = api.fix([str(root)], Settings(root=str(root), select=("all",), unsafe_fixes=True), cache=False)
        assert bool(api.diff(report)) == bool(report.changes)
        assert api.write(report) == []


@settings(UNSHRUNK, max_examples=15)
@given(case=PROGRAMS, chance=st.randoms(use_true_random=True))
def test_cached_and_uncached_analyses_agree_after_random_edits(tmp_path, case, chance):
    files = {f"{copy}/{name}": data for copy in "ab" for name, data in moved_to_header(contents(case.src)).items()}
    for _ in range(4):
        root = laid_out(tmp_path / "project", files)
        cached, fresh = (api.check([str(root)], case.settings(root), cache=cache, jobs=1) for cache in (True, False))
        assert cached == fresh
        victim = chance.choice(sorted(files))
        data = files.pop(victim)
        moved = f"{chance.choice(['a', 'b', 'include'])}/{os.path.basename(victim)}"
        files |= chance.choice([{victim: mutated(data, chance)}, {moved: data}])


@settings(UNSHRUNK, max_examples=30)
@given(case=PROGRAMS)
def test_with_every_rule_no_fix_is_dropped_and_a_second_run_changes_nothing(tmp_path, case):
    root = laid_out(tmp_path / "project", contents(case.src))
    everything = Settings(root=str(root), select=("all",), unsafe_fixes=True)
    report = api.fix([str(root)], everything, cache=False)
    assert [each.note for each in report.remaining if "was dropped" in each.note] == [], case.name
    assert api.write(report) == []
    assert api.fix([str(root)], everything, cache=False).changes == [], case.name
