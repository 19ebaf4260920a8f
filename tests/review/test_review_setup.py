"""The action, the documented workflows and the pre-commit hooks, with the real tools."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from review_programs import correct, faulty
from review_repositories import Repository

PROJECT = Path(__file__).parents[2]


def test_actionlint_accepts_the_workflows(repository):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    examples = re.findall(r"```yaml\n(name:.*?)```", (PROJECT / "docs/review.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    # As a local action, its metadata and the inputs given to it are checked too.
    files = {
        f".github/workflows/{n}.yml": text.replace("YOUR-ORG/cudafix@main", "./") for n, text in enumerate(examples)
    }
    repository.commit(files | {"action.yml": (PROJECT / "action.yml").read_text()})
    result = subprocess.run(["actionlint"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("arguments", "paths"), [("", ["b.cu", "my $code/a.cu"]), ('--base main\n--no-cache "my $code"', ["my $code/a.cu"])]
)
def test_the_actions_last_step_passes_its_inputs_as_text(repository, tmp_path, arguments, paths):
    yaml = pytest.importorskip("yaml", reason="PyYAML, which comes with pre-commit, is not installed")
    script = yaml.safe_load((PROJECT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    (tmp_path / "cudafix-venv").mkdir()
    (tmp_path / "cudafix-venv/bin").symlink_to(sysconfig.get_path("scripts"))
    repository.propose({}, {"my $code/a.cu": faulty("one"), "b.cu": faulty("two")})
    event, saved = tmp_path / "event.json", tmp_path / "the review.json"
    event.write_text(json.dumps({"pull_request": {"head": {"sha": "topic"}, "base": {"sha": "main"}}}))
    inputs = {"SAVE": saved, "POST": "", "ARGS": arguments, "RUNNER_TEMP": tmp_path, "GITHUB_EVENT_PATH": event}
    # With -r, GNU's xargs behaves as that of macOS does.
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script.replace("xargs", "xargs -r")], env=os.environ | inputs, check=True
    )
    assert [note["anchor"]["path"] for note in json.loads(saved.read_text())["notes"]] == paths


def test_pre_commit_runs_the_hooks_from_a_clone(repository, tmp_path):
    pytest.importorskip("pre_commit", reason="pre-commit is not installed")
    hooks = Repository(tmp_path / "cudafix")
    for name in ("fixer", "patterns"):
        shutil.copytree(PROJECT / name, hooks.folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    hooks.commit({name: (PROJECT / name).read_bytes() for name in ("pyproject.toml", ".pre-commit-hooks.yaml")})
    entry = {"repo": str(hooks.folder), "rev": hooks.sha("HEAD"), "hooks": [{"id": "cudafix"}, {"id": "cudafix-fix"}]}
    repository.commit({".pre-commit-config.yaml": json.dumps({"repos": [entry]}), "a.cu": faulty("one")})

    # The hook's environment builds cudafix from the clone, and borrows its dependencies so as to need no network.
    borrowed = tmp_path / "dependencies"
    borrowed.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"fixer|cudafix|pip\b|setuptools|pkg_resources|_distutils|wheel", package.name):
            (borrowed / package.name).symlink_to(package)
    environment = os.environ | {
        "PRE_COMMIT_HOME": str(tmp_path / "home"),
        "PYTHONPATH": str(borrowed),
        "VIRTUALENV_SETUPTOOLS": "bundle",
        "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
        "PIP_NO_INDEX": "1",
        # pip reads these two as the value of the option that they negate.
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_NO_COMPILE": "0",
    }
    command = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "a.cu:7" in result.stdout, result.stdout + result.stderr
    assert repository.files() == {"a.cu": correct("one").encode()}
    assert subprocess.run(command, env=environment, capture_output=True).returncode == 0
