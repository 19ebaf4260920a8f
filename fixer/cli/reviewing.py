"""`cudafix review github` and `cudafix review gitlab`."""

from __future__ import annotations

import argparse
import contextlib
import os
import re

from fixer.cli.options import add_analysis_options, analysis_of
from fixer.cli.streams import emit, say
from fixer.errors import CudafixError
from fixer.filters.git import repository_top
from fixer.report.text import counted, json_text, printable, relative
from fixer.review import changeset, github, gitlab, notes
from fixer.review.host import Context, Host
from fixer.review.posting import Poster
from fixer.review.reviewer import Verify, review_notes
from fixer.review.scope import affected_files
from fixer.review.transport import ReadOnlyError
from fixer.settings import Settings

_HOSTS: dict[str, Host] = {"github": github, "gitlab": gitlab}


def add_arguments(command: str, parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", choices=_HOSTS)
    change = parser.add_argument_group("the change (default: from the CI environment)")
    change.add_argument("--base", metavar="REF", help="the branch or commit that the change is for")
    change.add_argument("--head", metavar="REF", help="the change's last commit (outside CI: HEAD)")
    change.add_argument("--diff", metavar="FILE", help="a unified diff whose result is the working tree")
    change.add_argument("--api-url", metavar="URL", help="the root of the host's REST API")
    change.add_argument("--repo", dest="repository", metavar="NAME", help="OWNER/NAME, or GitLab's project ID or path")
    change.add_argument("--pr", "--mr", dest="number", type=_count, metavar="N", help="the request's number")

    posting = parser.add_argument_group("posting")
    posting.add_argument("--dry-run", action="store_true", help="print the request's JSON; needs no token")
    step = posting.add_mutually_exclusive_group()
    step.add_argument("--save", metavar="FILE", help="analyse into FILE and post nothing; needs no token")
    step.add_argument("--post", metavar="FILE", help="post a saved review and analyse nothing")
    posting.add_argument(
        "--max-comments", type=_count, default=25, metavar="N", help="the rest go into one summary (default: 25)"
    )
    posting.add_argument(
        "--name", type=_name, default="cudafix", help="keeps apart the comments of several jobs on one request"
    )
    posting.add_argument(
        "--http-timeout", type=_count, default=70, metavar="SECONDS", help="for a request (default: 70)"
    )
    posting.add_argument("--fail-on-findings", action="store_true", help="exit with 1 if the change has faults")
    add_analysis_options(parser)
    parser.add_argument("--verify", action="store_true", help="build and run the change's code, and give verdicts")


def execute(command: str, args: argparse.Namespace) -> int:
    host = _HOSTS[args.host]
    context = host.context()
    for field in ("api_url", "repository", "number", "base", "head"):
        setattr(context, field, getattr(args, field) or getattr(context, field))
    token = "" if args.dry_run or args.save else _token(host)
    # Nothing that this process starts, a build above all, has any use for it.
    for variable in host.TOKEN_VARIABLES:
        os.environ.pop(variable, None)

    review = _saved_review(args.post, context) if args.post else _analysed_review(args, context)
    poster = Poster(host, review, args.name, args.max_comments)
    status = int(args.fail_on_findings and bool(review.notes))
    if args.save:
        notes.save(review, args.save)
        say(f"Saved {counted(len(review.notes), 'comment')} in {args.save}.")
    if args.dry_run:
        emit(json_text(poster.dry_run()))
    if not token:
        return status

    context.number, context.head = context.number or review.number, review.head
    for value, flag in ((context.repository, "--repo"), (context.number, "--pr"), (context.head, "--head")):
        if not value:
            raise CudafixError(f"this is not the CI job of a pull or merge request; give {flag}, or use --dry-run")
    try:
        with contextlib.closing(host.connect(context, token, max(1, args.http_timeout))) as session:
            outcome = poster.publish(session)
    except ReadOnlyError as error:
        _list_faults(review)
        say(f"cudafix: the token cannot write here: {host.WRITE_ADVICE} ({error})")
        return int(bool(review.notes))
    if outcome.head_moved:
        say(f"The head is no longer {review.head[:12]}. Its comments are left to the run for the new head.")
        return 0
    say(
        f"Posted {counted(outcome.posted, 'comment')}, kept {outcome.kept}, removed {outcome.removed}; "
        f"{outcome.summarised} in the summary."
    )
    return status


def _token(host: Host) -> str:
    for variable in host.TOKEN_VARIABLES:
        if token := os.environ.get(variable, "").strip():
            return token
    raise CudafixError(f"set {host.TOKEN_VARIABLES[0]} to post comments, or use --dry-run or --save")


def _saved_review(path: str, context: Context) -> notes.Review:
    review = notes.load(path)
    # The file's word is not taken for where it goes: posting checks this head against the request's own.
    if context.head and context.head != review.head:
        raise CudafixError(f"{path} reviews commit {review.head or 'none'}, and this run is for {context.head}")
    if not context.head and not context.number:
        raise CudafixError(f"nothing here says which request {path} may be posted to; give --pr or --head")
    return review


def _analysed_review(args: argparse.Namespace, context: Context) -> notes.Review:
    analysis = analysis_of(args)
    change = _changeset(args.diff, analysis.settings.root, context)
    found, report = review_notes(
        change,
        affected_files(change, analysis.settings, analysis.paths, analysis.exclude),
        lambda files, overlay: analysis.fix(paths=files, overlay=overlay),
        _verifier(args, analysis.settings) if args.verify else None,
    )
    for skipped in report.skipped:
        say(f"Not reviewed: {relative(skipped.path)}: {skipped.reason}")
    return notes.Review(1, context.number, change.base, change.head, tuple(found))


def _verifier(args: argparse.Namespace, settings: Settings) -> Verify:
    from fixer.cli.verifying import options_of
    from fixer.verify import verify

    options = options_of(args, settings)
    return lambda report: verify(report, settings, options)


def _changeset(diff: str | None, root: str, context: Context) -> changeset.Changeset:
    if diff:
        return changeset.from_file(root, diff, context.head)
    if not context.base:
        raise CudafixError("this is not the CI job of a pull or merge request; give --base REF or --diff FILE")
    return changeset.from_git(repository_top(root), context.base, context.head or "HEAD")


def _list_faults(review: notes.Review) -> None:
    for note in review.notes:
        for fault in note.faults:
            remark = fault.remark
            # The label comes first, so that no file name can start the line with a workflow command.
            emit(printable(f"Not posted: {remark.path}:{remark.line}: {remark.message} [{fault.rule}]") + "\n")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number")
    return int(text)


def _name(text: str) -> str:
    if not re.fullmatch(r"\w+([.-]\w+)*", text):
        raise argparse.ArgumentTypeError("use letters and digits, with single dots or dashes between them")
    return text
