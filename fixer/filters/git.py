"""Asks git about the repository."""

from __future__ import annotations

import os
import subprocess

from fixer.errors import CudafixError

# Spelled out, so that no setting or attribute of the repository changes the format or runs a program.
DIFF = (
    *("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "--ignore-submodules"),
    *("--find-renames", "--unified=3", "--inter-hunk-context=0", "--src-prefix=a/", "--dst-prefix=b/"),
)


def git(folder: str, *arguments: str) -> bytes:
    try:
        result = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise CudafixError("git is needed to find the changed lines, and is not on PATH") from None
    if result.returncode:
        complaint = os.fsdecode(result.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise CudafixError(f"git {arguments[0]}: {complaint or f'exit status {result.returncode}'}")
    return result.stdout


def repository_top(folder: str) -> str:
    return os.path.realpath(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))


def merge_base(top: str, reference: str, head: str = "HEAD") -> str:
    """The commit at which `head` left `reference`."""
    try:
        return git(top, "merge-base", "--end-of-options", reference, head).decode().strip()
    except CudafixError as error:
        if git(top, "rev-parse", "--is-shallow-repository").strip() == b"true":
            raise CudafixError(
                f"this shallow clone lacks the commit that `{reference}` and {head} share; fetch `{reference}` with "
                "`git fetch --unshallow` (`fetch-depth: 0` on GitHub, `GIT_DEPTH: 0` on GitLab)"
            ) from error
        raise CudafixError(f"cannot find a commit that `{reference}` and {head} share ({error})") from error


def untracked_files(top: str) -> set[str]:
    names = git(top, "ls-files", "-z", "--others", "--exclude-standard").split(b"\0")
    return {os.path.join(top, os.path.normpath(os.fsdecode(name))) for name in names if name}
