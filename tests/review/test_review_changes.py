"""What counts as introduced, and where the change comes from."""

import json

import pytest
from review_programs import GOOD, INCLUDE, correct, faulty, function
from review_repositories import fenced, inline_of

from fixer.review import changeset, scope
from fixer.settings import Settings


@pytest.fixture
def dry_run(command):
    def run(*arguments):
        result = command("review", "github", "--dry-run", *(arguments or ("--base", "main")))
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


def places(request):
    return [(comment["path"], comment["line"]) for comment in request["comments"]]


def test_an_old_fault_stays_quiet_when_it_is_moved_or_reindented(repository, dry_run):
    base = {"a.cu": faulty("one") + function("two", GOOD), "b.cu": faulty("three")}
    repository.propose(base, {"a.cu": correct("two"), "b.cu": faulty("three", "one").replace("    ", "\t")})
    assert places(dry_run()) == []


def test_a_new_twin_of_an_old_fault_is_reported(repository, dry_run):
    repository.propose({"a.cu": faulty("one")}, {"a.cu": faulty("zero", "one")})
    assert places(dry_run()) == [("a.cu", 7)]


def test_a_fix_outside_the_diff_is_a_patch_on_the_changed_line(repository, dry_run):
    program = INCLUDE + function("one", gap=20)
    repository.propose({"a.cu": program.replace(GOOD, "n")}, {"a.cu": program})
    request = dry_run()
    assert places(request) == [("a.cu", 28)]
    repository.accept(inline_of(request))
    assert repository.files() == {"a.cu": (INCLUDE + function("one", GOOD, gap=20)).encode()}


def test_a_changed_header_reaches_the_files_that_include_it(repository, dry_run, monkeypatch):
    monkeypatch.setattr(scope, "SMALL_PROJECT_FILES", 0)
    program = '#include "../include/all.h"\n' + function("one").replace(GOOD, "n * WIDTH")
    base = {"include/width.h": "#define WIDTH 1\n", "include/all.h": '#include "width.h"\n', "app/a.cu": program}
    repository.propose(base | {"other/b.cu": faulty("old")}, {"include/width.h": "#define WIDTH sizeof(float)\n"})
    request = dry_run()
    assert places(request) == [("include/width.h", 1)]
    assert "app/a.cu" in request["comments"][0]["body"]


def test_a_large_project_is_analysed_as_far_as_the_change_reaches(repository, monkeypatch):
    monkeypatch.setattr(scope, "SMALL_PROJECT_FILES", 0)
    reached = {
        "lib/pool.cu": '#include "../include/pool.h"\n#include "../include/log.h"\n',
        "lib/sibling.cu": "int sibling;\n",
        "include/pool.h": "void *take();\n",
        "app/caller.cu": "#include <pool.h>\n",
    }
    apart = {"include/log.h": "int level;\n", "tool/logs.cu": '#include "../include/log.h"\n'}
    apart |= {"old/twin/pool.h": "int twin;\n", "old/twin/main.cu": '#include "pool.h"\n'}
    repository.propose(reached | apart, {"lib/pool.cu": reached["lib/pool.cu"] + "int changed;\n"})
    top = str(repository.folder)
    files = scope.affected_files(changeset.from_git(top, "main", "HEAD"), Settings(root=top), [top], [])
    assert files == sorted(str(repository.folder / name) for name in reached)


def test_the_head_is_reviewed_when_a_trial_merge_is_checked_out(repository, dry_run):
    repository.propose({"a.cu": correct("one")}, {"a.cu": faulty("one")})
    repository.git("checkout", "-q", "main")
    repository.commit({"a.cu": "// One\n// Two\n" + correct("one"), "b.cu": faulty("later")})
    repository.git("checkout", "-q", "--detach")
    repository.git("merge", "-q", "--no-edit", "topic")
    request = dry_run("--base", "main", "--head", "topic")
    assert (places(request), request["commit_id"]) == ([("a.cu", 7)], repository.sha("topic"))


def test_a_diff_file_gives_the_same_review(repository, dry_run, command, tmp_path):
    base = {"a.cu": faulty("one") + function("two", GOOD), "gone.cu": faulty("three"), "logo.png": b"\0\1"}
    repository.propose(base, {"a.cu": faulty("one", "two"), "gone.cu": None, "logo.png": b"\0\2"})
    diff = tmp_path / "change.diff"
    diff.write_bytes(repository.git("diff", "main"))
    request = dry_run("--diff", diff)
    assert request == dry_run()
    assert places(request) == [("a.cu", 16)]

    (repository.folder / ".git").rename(tmp_path / "elsewhere")
    assert dry_run("--diff", diff)["comments"] == request["comments"]
    (repository.folder / "a.cu").write_text(correct("other"))
    assert "does not match a.cu" in command("review", "github", "--dry-run", "--diff", diff).err
    diff.write_text("Not found\n")
    assert "not a unified diff" in command("review", "github", "--dry-run", "--diff", diff).err


@pytest.mark.parametrize(("newline", "status"), [(b"\r\n", 0), (b"\r", 2), (b"  \n", 2)])
def test_a_damaged_diff_file_never_passes_for_a_clean_change(repository, command, tmp_path, newline, status):
    repository.propose({"a.cu": correct("one")}, {"a.cu": faulty("one")})
    diff = tmp_path / "change.diff"
    diff.write_bytes(repository.git("diff", "main").replace(b"\n", newline))
    result = command("review", "github", "--dry-run", "--diff", diff)
    assert (result.status, "found 1 fault" in result.out) == (status, status == 0)


def test_verdicts_are_shown_and_a_fix_that_regresses_is_withheld(repository, dry_run):
    repository.propose({}, {"a.cu": faulty("one")})
    build = ("--base", "main", "--verify", "--compile-only", "--build-cmd")
    (comment,) = dry_run(*build, "true")["comments"]
    assert "**Verifier:** `compiled`" in comment["body"]
    assert fenced(comment["body"], "suggestion")
    (comment,) = dry_run(*build, "! grep 'cudaMalloc.*sizeof' a.cu")["comments"]
    assert "The verifier refused the fix" in comment["body"]
    assert not fenced(comment["body"], "suggestion")


def test_a_shallow_clone_is_told_what_to_fetch(repository, command, tmp_path, monkeypatch):
    repository.propose({}, {"a.cu": faulty("one")})
    repository.git("clone", "-q", "--depth=1", repository.folder.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    result = command("review", "github", "--dry-run", "--base", repository.sha("main"))
    assert result.status == 2
    assert "fetch-depth: 0" in result.err


def test_excluded_generated_and_suppressed_code_stays_quiet(repository, dry_run):
    change = {
        "cudafix.toml": 'exclude = ["vendor"]\n',
        "vendor/a.cu": faulty("one"),
        "b.cu": "// @generated\n" + faulty("two"),
        "c.cu": "// cudafix: ignore-file\n" + faulty("three"),
        "d.cu": faulty("four"),
    }
    repository.propose({}, change)
    assert places(dry_run()) == [("d.cu", 7)]


def test_attributes_and_links_in_the_change_hide_and_run_nothing(repository, dry_run, tmp_path):
    (tmp_path / "outside.cu").write_text(faulty("outside"))
    repository.propose({}, {})
    (repository.folder / "link.cu").symlink_to(tmp_path / "outside.cu")
    repository.git("config", "diff.own.textconv", f"touch {tmp_path / 'ran'}")
    repository.commit({".gitattributes": "a.cu -diff\nb.cu diff=own\n", "a.cu": faulty("a"), "b.cu": faulty("b")})
    assert places(dry_run()) == [("a.cu", 7), ("b.cu", 7)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("float *device;", "float *device; // 显存").encode("gbk"),
        lambda text: text.replace(");\n", "); // ``` </b> @team\n").rstrip().encode(),
    ],
    ids=["crlf", "bom", "gbk", "fences"],
)
@pytest.mark.parametrize("cap", [0, 9], ids=["patch", "suggestion"])
def test_every_other_byte_survives(repository, dry_run, form, cap):
    repository.propose({}, {"a b.cu": form(faulty("one"))})
    request = dry_run("--base", "main", "--max-comments", cap)
    repository.accept(inline_of(request), [request["body"]])
    assert repository.files() == {"a b.cu": form(correct("one"))}


def test_fixes_that_share_a_helper_are_one_comment(repository, dry_run, command):
    repository.propose({}, {"a.cu": correct("one", "two")})
    request = dry_run("--base", "main", "--select", "checks")
    (comment,) = request["comments"]
    assert fenced(comment["body"], "suggestion")
    repository.accept(inline_of(request))
    assert command("check", "--select", "checks").status == 0
