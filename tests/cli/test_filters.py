import json
import os

import pytest

from fixer.filters.diffs import read_diff
from fixer.filters.fingerprints import fingerprints
from fixer.filters.suppressions import Suppressions
from fixer.results import Finding, Location


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (["oldCall(); // cudafix: ignore[old-call]", "oldCall();"], [3]),
        (["// cudafix: ignore[old-call] as agreed", "// more words", "", "oldCall();", "oldCall();"], [6]),
        (["/* cudafix: ignore[risky-call, old-call] */ oldCall(riskyCall());", "oldCall();"], [3]),
        (["/* cudafix: ignore[bugs]", " */", "oldCall();"], []),
        (["oldCall(); // cudafix: ignore"], []),
        (["oldCall();", "riskyCall();", "// cudafix: ignore-file[old-call]"], [3]),
        (["oldCall('\"', 1'000); // cudafix: ignore[old-call]"], []),
        (['oldCall("// cudafix: ignore[old-call]");'], [2]),
    ],
)
def test_suppressions(project, lines, left, newline):
    path = project.source(*lines)
    path.write_text(path.read_text(), newline=newline)
    assert project.found() == [f"a.cu:{line}" for line in left]
    assert "warning" not in project.run("check").err


def test_a_suppressed_finding_is_not_fixed(project):
    path = project.source("oldCall(1); // cudafix: ignore[old-call]", "oldCall(2);")
    result = project.run("fix", "--write")
    assert (result.status, result.err) == (0, "Fixed 1 fault in 1 file.\n")
    assert "oldCall(1)" in path.read_text()


def test_useless_suppressions_are_reported_in_a_file_with_no_finding(project):
    comments = ("[old-call]", "[hopeless-call]", "[old-cal]", "[old-call", "")
    project.source(*(f"fine(); // cudafix: ignore{each}" for each in comments))
    result = project.run("check")
    assert result.status == 0
    assert result.err.splitlines()[:-1] == [
        "a.cu:2: warning: unused suppression of `old-call`",
        "a.cu:4: warning: the suppression names an unknown rule, `old-cal`",
        "a.cu:5: warning: malformed suppression; write `cudafix: ignore[RULE, ...]`",
        "a.cu:6: warning: unused suppression",
    ]


def test_python_takes_its_own_comments_and_those_of_its_cuda():
    data = b'a = "x"  # cudafix: ignore[r]\nb = """\nx; // cudafix: ignore[r]\nx;\n"""\n# cudafix: ignore[r]\nc = "x"\n'
    suppressions = Suppressions({"r": "bugs"})
    findings = [Finding("r", Location("/k.py", 0, 0, line, 1, line, 2), "") for line in (1, 3, 4, 7)]
    assert [suppressions.covers(finding, data) for finding in findings] == [True, True, False, True]


def test_a_baseline_survives_moved_lines_and_shows_a_new_twin(project):
    first, second = (f"void {name}() {{\n    oldCall();\n}}\n" for name in ("first", "second"))
    project.write("a.cu", first + second)
    assert project.run("check", "--write-baseline", "known.json").status == 0
    project.write("a.cu", ("\ufeff" + second + "\n\n" + first).replace("    ", "\t").replace("\n", "\r\n"))
    assert project.found("--baseline", "known.json") == []
    project.write("a.cu", first.replace("first", "third") + first + second.replace("}", "    oldCall();\n}"))
    assert project.found("--baseline", "known.json") == ["a.cu:2", "a.cu:9"]


def test_a_scripts_fingerprint_does_not_depend_on_the_calls_above_it():
    def fingerprint(above):
        data = b"def run():\n    pass\n%b\nblocks = n // 256\n" % above
        start = data.index(b"n //")
        return fingerprints([Finding("r", Location("/k.py", start, start, 4, 1, 4, 1), "")], {"/k.py": data}, "/")

    assert fingerprint(b"print(n)") == fingerprint(b"x = cp.ones(n)")


def test_a_configured_baseline_holds_from_any_folder_and_for_fix(project, monkeypatch):
    path = project.source("oldCall(1);", name="sub/a.cu")
    project.write("cudafix.toml", 'baseline = "known.json"')
    project.run("check", "--write-baseline", "known.json")
    project.source("oldCall(0);", "oldCall(1);", name="sub/a.cu")
    monkeypatch.chdir("sub")
    assert project.found("--baseline", "") == ["a.cu:2", "a.cu:3"]
    assert project.run("fix", "--write").status == 0
    assert "newCall(0);\n    oldCall(1);" in path.read_text()


def test_rewriting_a_baseline_keeps_what_was_not_checked(project):
    project.source("oldCall();", "riskyCall();")
    project.source("oldCall();", name="b.cu")
    project.run("check", "--write-baseline", "known.json")
    project.source("fine();")
    project.run("check", "--write-baseline", "known.json", "--select", "old-call", "a.cu")
    entries = json.loads((project.folder / "known.json").read_text())["findings"]
    assert [(entry["path"], entry["rule"]) for entry in entries] == [("a.cu", "risky-call"), ("b.cu", "old-call")]


@pytest.mark.parametrize(("text", "words"), [('{"version": 2}', "format version 2"), ("int x;", "not a baseline")])
def test_another_kind_of_file_is_neither_read_nor_overwritten(project, text, words):
    path = project.write("known.json", text)
    assert words in project.refusal("check", "--baseline", "known.json")
    assert words in project.refusal("check", "--write-baseline", "known.json")
    assert path.read_text() == text


def test_diff_base_counts_findings_and_causes_on_changed_lines(project):
    filler = ["fine();"] * 3
    project.source("oldCall(1);", *filler)
    project.source("prepare(1);", *filler, "oldCall();", name='caf\u00e9 "cause".cu')
    project.source("guard();", "oldCall();", *filler, "oldCall();", name="guard.cu")
    project.source("oldCall();", "moved();", name="before.cu")
    project.commit()
    project.git("mv", "before.cu", "renamed.cu")
    project.source("oldCall(1);", *filler, "oldCall(2);")
    project.source("prepare(2);", *filler, "oldCall();", name='caf\u00e9 "cause".cu')
    project.source("oldCall();", *filler, "oldCall();", name="guard.cu")
    project.source("oldCall();", name="untracked.cu")
    assert project.found("--diff-base", "main") == ["a.cu:6", 'caf\u00e9 "cause".cu:6', "guard.cu:2", "untracked.cu:2"]
    assert project.run("fix", "--write", "--diff-base", "main").status == 0
    assert project.found() == ["a.cu:2", "guard.cu:6", "renamed.cu:2"]


def test_diff_base_starts_at_the_merge_base(project):
    project.source("oldCall();")
    project.commit()
    project.git("branch", "topic")
    project.source("fine();")
    project.commit()
    project.git("switch", "-q", "topic")
    assert project.found("--diff-base", "main") == []


def test_diff_base_says_what_is_missing(project, monkeypatch):
    assert "not a git repository" in project.refusal("check", "--diff-base", "main")
    for number in (1, 2):
        project.source(f"step({number});")
        project.commit()
    assert "`--output=x`" in project.refusal("check", "--diff-base=--output=x")
    assert not os.path.exists("x")
    project.git("clone", "-q", "--depth=1", project.folder.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    assert "git fetch --unshallow" in project.refusal("check", "--diff-base", "HEAD~1")


def test_a_diff_without_counts_or_context():
    diff = b"--- a/x.cu\n+++ b/x.cu\n@@ -1 +1 @@\n-a\n+\xd6\x85\x0c\n@@ -5 +4,0 @@\n-gone\n"
    file = read_diff(diff, "/top")["/top/x.cu"]
    assert (file.hunks, file.changed) == (({1: None}, {}), {1, 4, 5})
