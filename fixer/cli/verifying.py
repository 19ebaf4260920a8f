"""`cudafix verify`, `diagnose` and `doctor`, and `fix --verify`."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, get_args

from msgspec import to_builtins
from msgspec.structs import replace

from fixer import api
from fixer.cli.options import add_analysis_options, analysis_of
from fixer.cli.streams import emit, is_terminal, say, wants_colour
from fixer.config.project import find_database
from fixer.errors import CudafixError
from fixer.report import concise, full
from fixer.report.colours import BOLD, GREEN, RED, coloured, plain, shown_diff
from fixer.report.text import json_text, printable, relative
from fixer.results import Change, Finding, Report
from fixer.settings import Settings
from fixer.verify import Verification, VerifyOptions, verify
from fixer.verify.options import LeakPolicy

if TYPE_CHECKING:
    from fixer.verify.diagnosis import Diagnosis

_LOG_SUFFIXES = (".log", ".txt", ".out")


def add_arguments(command: str, parser: argparse.ArgumentParser) -> None:
    if command in ("verify", "diagnose"):
        add_analysis_options(parser)
        parser.add_argument("--output-format", choices=("text", "json"), default="text")
    if command == "verify":
        parser.add_argument("--patch", metavar="FILE", help="judge this unified diff, not our fixes (- for stdin)")
        parser.add_argument(
            "--bisect", action="store_true", help="drop the fixes or hunks to blame, and judge the rest"
        )
    if command == "diagnose":
        parser.add_argument(
            "--log", metavar="FILE", help="read this compute-sanitizer log, and run nothing (- for stdin)"
        )
        parser.set_defaults(compile_only=False)
    if command != "doctor":
        add = parser.add_argument_group("building and running").add_argument
        add("--build-cmd", default="", metavar="CMD", help="a shell command that builds the project")
        add("--run-cmd", default="", metavar="CMD", help="a shell command that runs it, or its tests")
        add("--nvcc-flags", type=_words, default=(), metavar="FLAGS", help="for loose sources, as --nvcc-flags='-O3'")
        add("--args", type=_words, default=(), metavar="ARGS", help="arguments for a loose program or a script")
        add("--python", default="python3", metavar="PATH", help="the interpreter for scripts (default: python3)")
        add("--expect", metavar="FILE", help="what a right run prints")
        add("--leaks", choices=get_args(LeakPolicy), help="which leaks fail a run (default: new; fail with --expect)")
        add("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for one plain run (default: 60)")
        if command != "diagnose":
            add("--compile-only", action="store_true", help="build, and run nothing")
    add = parser.add_argument_group("a GPU elsewhere").add_argument
    add("--ssh", default="", metavar="HOST", help="work on this machine")
    add("--ssh-option", action="append", default=[], metavar="NAME=VALUE", help="as after `ssh -o`")
    add("--launcher", type=_words, default=(), metavar="CMD", help="work inside this, such as 'srun --gpus=1'")


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).lower()) from error


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"`{text}` is not a number above 0")


def execute(command: str, args: argparse.Namespace) -> int:
    return {"verify": _verify, "diagnose": _diagnose, "doctor": _doctor}[command](args)


def _machine_options(args: argparse.Namespace) -> VerifyOptions:
    return VerifyOptions(ssh=args.ssh, ssh_options=tuple(args.ssh_option), launcher=args.launcher)


def options_of(args: argparse.Namespace, settings: Settings) -> VerifyOptions:
    # A database cannot run anything, so one that was only found gives way when a run is asked for.
    found = find_database(settings.root) if settings.unit_flags and not (args.expect or args.args) else None
    return replace(
        _machine_options(args),
        build_command=args.build_cmd,
        run_command=args.run_cmd,
        compile_commands=os.path.abspath(args.compile_commands) if args.compile_commands else found or "",
        nvcc_flags=args.nvcc_flags,
        arguments=args.args,
        python=args.python if args.ssh or os.sep not in args.python else os.path.abspath(args.python),
        expected=_read(args.expect) if args.expect else None,
        leaks=args.leaks,
        timeout=args.timeout,
        compile_only=args.compile_only,
    )


def _read(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read()
    with open(path, "rb") as stream:
        return stream.read()


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """One line on a terminal, redrawn in place."""

    def draw(message: str) -> None:
        if is_terminal(sys.stderr):
            width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
            print(f"\r\x1b[K{printable(message)[:width]}", end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        draw("")


def _print(lines: Iterable[str]) -> None:
    emit("".join(f"{printable(line)}\n" for line in lines))


def _fixes(args: argparse.Namespace) -> tuple[Report, Settings]:
    analysis = analysis_of(args)
    report = analysis.fix()
    for skipped in report.skipped:
        say(f"{relative(skipped.path)}: warning: skipped: {skipped.reason}")
    return report, analysis.settings


def _verify(args: argparse.Namespace) -> int:
    from fixer.verify import display
    from fixer.verify.patches import read_patch
    from fixer.verify.proposal import Proposal
    from fixer.verify.session import judge

    if args.patch:
        settings = analysis_of(args).settings
        proposal = read_patch(_read(args.patch), args.patch, settings.root)
    else:
        report, settings = _fixes(args)
        proposal = Proposal(report)
        for finding in report.remaining:
            say(f"not fixed: {concise.line_of(finding)}")
    options = replace(options_of(args, settings), bisect=args.bisect)
    with _progress() as progress:
        results = judge(proposal, settings, options, args.paths or [os.curdir], progress)
    uncovered = proposal.all - {fix.change for result in results for fix in (*result.fixes, *result.dropped)}
    for fix in (proposal.describe(index, settings.root) for index in sorted(uncovered)):
        say(f"{fix.path}:{fix.line}: warning: not verified, as no program was found that uses this file")
    if args.output_format == "json":
        emit(json_text(_encodable(results)))
    else:
        paint = coloured if wants_colour(sys.stdout) else plain
        styles = [BOLD, *(GREEN if result.holds else RED for result in results)]
        for (first, *rest), style in zip(display.table(results), styles, strict=True):
            emit(f"{paint(first, style)}  {printable('  '.join(rest))}\n")
        _print(line for result in results for line in ("", *display.grounds(result)))
        _print(["", display.setting(results)])
    return 0 if all(result.holds and not result.dropped for result in results) else 1


def _encodable(value: object) -> object:
    """File names that are not UTF-8 cannot go into JSON as they are."""
    if isinstance(value, str):
        return os.fsencode(value).decode(errors="backslashreplace")
    value = to_builtins(value)
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    return list(map(_encodable, value)) if isinstance(value, list | tuple) else value


def verified(report: Report, args: argparse.Namespace, settings: Settings) -> Report:
    """The report with only the changes that hold. The findings of the others are among those remaining."""
    from fixer.verify import display

    if not report.changes:
        return report
    options = replace(options_of(args, settings), bisect=True)
    with _progress() as progress:
        results = verify(report, settings, options, paths=args.paths or [os.curdir], progress=progress)
    for line in (line for result in results for line in display.grounds(result)):
        say(line)
    objections = _objections(results, len(report.changes))
    dropped = [
        replace(finding, fix=None, note=f"the fix was dropped, as {reason}")
        for index, reason in objections.items()
        for finding in report.changes[index].findings
    ]
    return replace(
        report,
        changes=[change for index, change in enumerate(report.changes) if index not in objections],
        remaining=sorted([*report.remaining, *dropped], key=lambda finding: finding.location),
    )


def _objections(results: list[Verification], count: int) -> dict[int, str]:
    covered = {fix.change for result in results for fix in result.fixes}
    objections = dict.fromkeys(set(range(count)) - covered, "no program was found to try it in")
    for result in results:
        objections |= {fix.change: f"it breaks {result.program} ({fix.reason})" for fix in result.dropped}
    for result in results:
        if not result.holds:
            reason = f"{result.program} fails with it too ({result.summary})"
            objections |= {fix.change: reason for fix in result.fixes}
    return objections


def _diagnose(args: argparse.Namespace) -> int:
    from fixer.verify.diagnosis import diagnose_log, diagnose_run

    logs = [path for path in args.paths if path.endswith(_LOG_SUFFIXES) and not os.path.isdir(path)]
    if len(logs) + bool(args.log) > 1:
        raise CudafixError("diagnose reads one log at a time")
    log = args.log or next(iter(logs), "")
    args.paths = [path for path in args.paths if path not in logs] or [os.curdir]
    report, settings = _fixes(args)
    if log:
        results = [(log, diagnose_log(_read(log).decode(errors="replace"), report, settings, args.paths))]
    else:
        with _progress() as progress:
            results = diagnose_run(report, settings, options_of(args, settings), args.paths, progress)
    if args.output_format == "json":
        emit(json_text(_encodable([_diagnosis_entry(*result, report, settings) for result in results])))
    else:
        for program, diagnosis in results:
            _show_diagnosis(program, diagnosis, report)
    return 1 if any(diagnosis.symptom for _, diagnosis in results) else 0


def _changes_for(finding: Finding | None, report: Report) -> list[Change]:
    key = finding and (finding.rule, finding.location)
    return [change for change in report.changes if any((each.rule, each.location) == key for each in change.findings)]


def _diagnosis_entry(program: str, diagnosis: Diagnosis, report: Report, settings: Settings) -> dict[str, object]:
    from msgspec import json
    from msgspec.structs import asdict

    from fixer.report import json_array

    cause = [diagnosis.finding] if diagnosis.finding else []
    shown = json.decode(json_array.render(replace(report, findings=cause + diagnosis.others), settings))
    return {
        "program": program,
        **asdict(diagnosis),
        "finding": shown[0] if cause else None,
        "others": shown[len(cause) :],
        "patch": api.diff(report, _changes_for(diagnosis.finding, report)).decode(errors="replace"),
    }


def _show_diagnosis(program: str, diagnosis: Diagnosis, report: Report) -> None:
    from fixer.verify import display

    paint = coloured if wants_colour(sys.stdout) else plain
    _print(display.symptom(program, diagnosis))
    if diagnosis.finding:
        _print(["", "The cause:"])
        emit(full.render(replace(report, findings=[diagnosis.finding]), paint))
        emit(shown_diff(api.diff(report, _changes_for(diagnosis.finding, report)), paint))
    elif diagnosis.symptom:
        _print(["", "No finding is tied to this.", *display.launches(diagnosis)])
    if diagnosis.others:
        _print(["", "Also found:", *(f"  {concise.line_of(finding)}" for finding in diagnosis.others)])


def _doctor(args: argparse.Namespace) -> int:
    from fixer.verify import display
    from fixer.verify.workshop import open_workshop

    with open_workshop(os.getcwd(), _machine_options(args)) as workshop:
        _print(display.inventory(workshop.toolkit))
    return 0
