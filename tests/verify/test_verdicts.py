"""Verdicts on shell scripts that play a CUDA program, with stand-ins for nvidia-smi and the sanitizer."""

import pytest
from verifying_stage import OVERRUN, leaking, reporting

OVERRUNS = reporting(OVERRUN.format(place="run.sh:1"))
TIMED = 'echo "took $(date +%N) ns, sum {}"'
NO_CUDA = reporting("========= Error: Target application terminated before first instrumented API call")
REFUSED = reporting("========= Error: Device not supported. Please refer to the documentation") + (
    '[ -z "$REPORT" ] || exit 1\n'
)


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        ("exit 3", "echo 1", "fixed", "output is unchecked"),
        ("kill -SEGV $$", "echo 1", "fixed", "crashes: Segmentation fault"),
        (OVERRUNS, "true", "fixed", "Invalid __global__ write of size 4 bytes at run.sh:1"),
        ("if", "true", "fixed", "does not build"),
        ("echo 1", "echo 2", "changed", "unproven"),
        ("echo 1", "echo  1", "passes", "same output"),
        ("pwd", "pwd", "passes", "same output"),
        (TIMED.format(5), TIMED.format(5), "passes", "differs from run to run"),
        (TIMED.format(5), TIMED.format(6), "changed", "different output"),
        ("exit 1", OVERRUNS, "still-fails", "Invalid __global__"),
        ("true", "echo oops >&2; exit 1", "regressed", "exits with status 1: oops"),
        ("exit 1", "if", "regressed", "does not build"),
        ("true", '[ -z "$REPORT" ]', "regressed", "under the sanitizer"),
        ("if", "fi", "not-built", "does not build"),
        ("exit 1", "yes", "still-fails", "stopped after printing"),
        (NO_CUDA + "exit 1", NO_CUDA, "compiled", "nothing ran on the GPU"),
        (OVERRUNS, NO_CUDA, "still-fails", "saw no CUDA call"),
        (OVERRUNS, '[ -z "$REPORT" ] || touch "$REPORT.cut"', "still-fails", "log ends early"),
        (REFUSED + "exit 1", REFUSED, "fixed", "refused to run (Device not supported"),
        (OVERRUNS, REFUSED, "still-fails", "could not confirm"),
        (leaking(1), "true", "fixed", "before: leaks 64 bytes in 1 allocation"),
        (leaking(1), leaking(1), "passes", "nothing ties to the fixes"),
        (leaking(1), leaking(2), "regressed", "leaks 128 bytes in 2 allocations"),
        ("exit 1", leaking(1), "fixed", "nothing ties to the fixes"),
        ("exit 1 # cudaFree(p)", leaking(1), "still-fails", "leaks 64 bytes"),
        (*["echo 'ModuleNotFoundError: cupy' >&2; exit 1"] * 2, "compiled", "nothing was run: ModuleNotFound"),
    ],
)
def test_verdict(stage, before, after, verdict, words):
    entry = stage.verify(*stage.scripts(before, after))
    assert entry["verdict"] == verdict
    assert words in " ".join([entry["summary"], *entry["notes"]])
    assert stage.status == (verdict in ("still-fails", "regressed", "not-built"))


@pytest.mark.parametrize(
    ("before", "after", "expected", "verdict"),
    [
        ("echo 1", "echo 2", "2\n", "fixed"),
        ("echo 1", "echo 2", "\ufeff2\r\n", "fixed"),
        ("echo 1", "echo 2", "1\n", "regressed"),
        ("echo 1", "echo 2", "3\n", "still-fails"),
        ("exit 1", TIMED.format(5), "took 12 ns, sum 5\n", "fixed"),
        ("exit 1", TIMED.format(6), "took 12 ns, sum 5\n", "still-fails"),
        ("date +'sum %N'", "date  +'sum %N'", "sum 5\n", "still-fails"),
        (leaking(1), leaking(1), "", "still-fails"),
    ],
)
def test_verdict_with_an_expected_output(stage, before, after, expected, verdict):
    assert stage.verify(*stage.scripts(before, after), *stage.expecting(expected))["verdict"] == verdict


def test_leaks_can_be_ignored(stage):
    assert stage.verify(*stage.scripts("true", leaking(1)), "--leaks", "ignore")["verdict"] == "passes"


def test_the_evidence(stage):
    entry = stage.verify(*stage.scripts(OVERRUNS + "echo bad >&2; exit 7", "echo 2"), *stage.expecting("3\n"))
    before = entry["before"]
    assert (before["exit_code"], before["stderr"], entry["after"]["exit_code"]) == (7, "bad\n", 0)
    error = before["sanitizer"]["first_error"]
    assert (error["kind"], error["path"], error["line"]) == ("kernel", "run.sh", 1)
    assert entry["output_diff"].endswith("-3\n+2\n")
    assert (entry["gpu"], entry["fixes"][0]["path"]) == ("Stand-in GPU", "run.sh")


@pytest.mark.parametrize("refusal", ["", 'Field "addressing_mode" is not a valid field to query.'])
def test_a_pass_says_when_the_gpu_reads_host_memory(stage, monkeypatch, refusal):
    monkeypatch.setenv("STAND_IN_REFUSAL", refusal)
    monkeypatch.setenv("STAND_IN_MODE", "HMM")
    entry = stage.verify(*stage.scripts("true", ":"))
    assert entry["addressing_mode"] == "HMM"
    assert "pageable host memory (HMM)" in entry["notes"][0]


@pytest.mark.parametrize("hide", ["driver", "variable", "flag"])
def test_nothing_runs_without_a_gpu(stage, monkeypatch, hide):
    if hide == "driver":
        stage.without_gpu()
    if hide == "variable":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    mark = stage.folder / "ran"
    entry = stage.verify(*stage.scripts("true", f"touch {mark}"), *["--compile-only"] * (hide == "flag"))
    assert entry["verdict"] == "compiled"
    assert {"driver": "No devices", "variable": "hides every GPU", "flag": "--compile-only"}[hide] in entry["summary"]
    assert not mark.exists()


def test_the_table_shows_no_control_characters(stage):
    text = stage.run("verify", *stage.scripts("echo 1", r"printf '\033[2J'"))
    assert text.splitlines()[1].startswith("changed  1")
    assert "\x1b" not in text
    assert r"+\x1b[2J" in text


def test_doctor(stage):
    text = stage.run("doctor")
    assert text.count("Stand-in GPU, driver 580.1") == 2
    assert "2025.3.1.0" in text
    assert "use --ssh HOST" in stage.without_gpu().run("doctor")
