"""GitHub and GitHub Enterprise Server: one review a run, whose first text doubles as the summary."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec import Struct

from fixer.errors import CudafixError
from fixer.filters.diffs import ChangedFile
from fixer.review import bodies
from fixer.review.changeset import host_file
from fixer.review.host import Context, Draft, Posted
from fixer.review.notes import Anchor, Note, Review
from fixer.review.transport import RefusedError, Transport

TOKEN_VARIABLES: tuple[str, ...] = ("GITHUB_TOKEN", "GH_TOKEN")
WRITE_ADVICE = "give the job `permissions: pull-requests: write`; for a fork, use --save and then --post"
NEEDS_COVER = True


class _Repository(Struct):
    full_name: str


class _Tip(Struct):
    sha: str
    repo: _Repository | None = None


class _Pull(Struct):
    head: _Tip
    base: _Tip | None = None
    number: int = 0


class _Run(Struct):
    head_sha: str
    head_repository: _Repository | None = None


class _Event(Struct):
    pull_request: _Pull | None = None
    workflow_run: _Run | None = None


class _User(Struct):
    login: str
    type: str = "User"


class _Written(Struct):
    """A review, or a comment in one."""

    id: int
    body: str | None = None
    user: _User | None = None
    in_reply_to_id: int | None = None
    # Null once the comment is outdated.
    line: int | None = 0


class _File(Struct):
    filename: str
    previous_filename: str | None = None
    patch: str | None = None


def context() -> Context:
    found = Context(
        api_url=os.environ.get("GITHUB_API_URL") or "https://api.github.com",
        repository=os.environ.get("GITHUB_REPOSITORY", ""),
    )
    event = _event(os.environ.get("GITHUB_EVENT_PATH", ""))
    if pull := event.pull_request:
        found.number, found.head, found.base = pull.number, pull.head.sha, pull.base.sha if pull.base else ""
    elif run := event.workflow_run:
        found.head = run.head_sha
        found.head_repository = run.head_repository.full_name if run.head_repository else ""
    return found


def _event(path: str) -> _Event:
    if not path:
        return _Event()
    try:
        with open(path, "rb") as stream:
            return msgspec.json.decode(stream.read(), type=_Event)
    except (OSError, msgspec.DecodeError) as error:
        raise CudafixError(f"cannot read the event in GITHUB_EVENT_PATH: {error}") from error


def suggestion(note: Note, anchor: Anchor) -> str | None:
    return bodies.suggestion(note, "suggestion")


def requests(review: Review, drafts: Sequence[Draft], summary: str | None) -> object:
    return _review_request(review.head, drafts, summary or "")


def connect(context: Context, token: str, timeout: float) -> _Session:
    return _Session(context, token, timeout)


def _review_request(head: str, drafts: Sequence[Draft], body: str) -> dict[str, object]:
    comments = []
    for draft in drafts:
        anchor = draft.anchor
        start = {"start_line": anchor.first, "start_side": "RIGHT"} if anchor.first < anchor.last else {}
        comments.append({"path": anchor.path, **start, "line": anchor.last, "side": "RIGHT", "body": draft.body})
    return {**({"commit_id": head} if head else {}), "event": "COMMENT", "body": body, "comments": comments}


class _Session:
    def __init__(self, context: Context, token: str, timeout: float) -> None:
        if not re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", context.repository):
            raise CudafixError("give the repository as OWNER/NAME")
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        self._api = Transport(context.api_url, token, headers, timeout, write_gap=1)
        self._context = context
        self._pulls = f"repos/{context.repository}/pulls"
        self._pull = f"{self._pulls}/{context.number}"

    def close(self) -> None:
        self._api.close()

    def head(self) -> str:
        head = self._api.get(self._pull, _Pull).head
        source = self._context.head_repository
        if source and (head.repo is None or head.repo.full_name != source):
            raise CudafixError(f"pull request {self._context.number} is not the one that started this run")
        return head.sha

    def changed_files(self) -> dict[str, ChangedFile]:
        return {
            file.filename: host_file(file.filename, file.previous_filename or file.filename, file.patch)
            for file in self._api.pages(f"{self._pull}/files", list[_File])
            if file.patch
        }

    def posted(self) -> list[Posted]:
        comments = self._list("comments")
        answered = {comment.in_reply_to_id for comment in comments}
        found = [
            Posted(f"{self._pulls}/comments/{one.id}", marker, one.body or "", one.id in answered, one.line is None)
            for one in comments
            if one.in_reply_to_id is None and (marker := self._own_marker(one))
        ]
        return found + [
            Posted(f"{self._pull}/reviews/{review.id}", marker, review.body or "")
            for review in self._list("reviews")
            if (marker := self._own_marker(review))
        ]

    def post(self, drafts: Sequence[Draft], summary: str | None) -> list[Draft]:
        body = summary or f"cudafix has {len(drafts)} new {'comment' if len(drafts) == 1 else 'comments'}."
        wanted = bodies.marker_of(drafts[0].body if drafts else body)
        try:
            self._api.create(
                f"{self._pull}/reviews",
                _review_request(self._context.head, drafts, body),
                exists=lambda: any(posted.marker == wanted and not posted.is_outdated for posted in self.posted()),
            )
        except RefusedError as error:
            # One bad line fails the whole review, and the answer does not say which.
            if error.status != 422 or not drafts:
                raise
            return list(drafts)
        return []

    def edit(self, posted: Posted, body: str) -> None:
        self._api.update("PUT" if posted.marker.key == bodies.SUMMARY_KEY else "PATCH", posted.address, {"body": body})

    def remove(self, posted: Posted) -> None:
        self._api.update("DELETE", posted.address)

    def _list(self, kind: str) -> list[_Written]:
        return list(self._api.pages(f"{self._pull}/{kind}", list[_Written]))

    def _own_marker(self, written: _Written) -> bodies.Marker | None:
        marker = bodies.marker_of(written.body or "")
        if marker is None or written.user is None:
            return None
        is_own = written.user.login == self._login if self._login else written.user.type == "Bot"
        return marker if is_own else None

    @cached_property
    def _login(self) -> str:
        """Empty for the token of a workflow or an app, which may not ask who it is and writes as a bot."""
        try:
            return self._api.get("user", _User).login
        except RefusedError:
            return ""
