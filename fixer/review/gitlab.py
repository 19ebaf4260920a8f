"""GitLab, hosted or self-managed: a thread for each comment, and one for the summary."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import quote

from msgspec import Struct

from fixer.errors import CudafixError
from fixer.filters.diffs import ChangedFile
from fixer.review import bodies
from fixer.review.changeset import host_file
from fixer.review.host import Context, Draft, Posted
from fixer.review.notes import Anchor, Note, Review
from fixer.review.transport import RefusedError, Transport

TOKEN_VARIABLES: tuple[str, ...] = ("GITLAB_TOKEN",)
WRITE_ADVICE = "GITLAB_TOKEN must be an access token with the `api` scope; CI_JOB_TOKEN cannot write comments"
NEEDS_COVER = False
MAX_LINES_ABOVE = 100


class _Version(Struct):
    base_commit_sha: str
    start_commit_sha: str
    head_commit_sha: str


class _User(Struct):
    id: int


class _Note(Struct):
    id: int
    body: str
    author: _User
    system: bool = False
    resolved: bool | None = None


class _Discussion(Struct):
    id: str
    notes: list[_Note]


class _File(Struct):
    new_path: str
    old_path: str
    diff: str = ""


def context() -> Context:
    variable = os.environ.get
    number = variable("CI_MERGE_REQUEST_IID", "")
    # In a merged-results pipeline the commit is a trial merge, and the first variable is the real head.
    head = variable("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or variable("CI_COMMIT_SHA", "")
    return Context(
        api_url=variable("CI_API_V4_URL") or "https://gitlab.com/api/v4",
        repository=variable("CI_MERGE_REQUEST_PROJECT_ID") or variable("CI_PROJECT_ID", ""),
        number=int(number) if number.isdecimal() else 0,
        base=variable("CI_MERGE_REQUEST_DIFF_BASE_SHA", ""),
        head=head if number else "",
    )


def suggestion(note: Note, anchor: Anchor) -> str | None:
    text = (note.repair and note.repair.replacement) or ""
    above = anchor.last - anchor.first
    # GitLab drops CRs from a comment and restores only the last line's. It runs lines such as `/close`.
    if "\r\n" in text.removesuffix("\r\n") or re.search(r"^/\w", text, re.MULTILINE) or above > MAX_LINES_ABOVE:
        return None
    # It also ends the new text with a line break, so one empty line cannot be told from none.
    return bodies.suggestion(note, f"suggestion:-{above}+0") if text.strip() else None


def requests(review: Review, drafts: Sequence[Draft], summary: str | None) -> object:
    version = _Version(review.base, review.base, review.head)
    return [*(_thread_request(version, draft) for draft in drafts), *([{"body": summary}] if summary else [])]


def connect(context: Context, token: str, timeout: float) -> _Session:
    return _Session(context, token, timeout)


def _thread_request(version: _Version, draft: Draft) -> dict[str, object]:
    anchor = draft.anchor
    position = {
        "position_type": "text",
        "base_sha": version.base_commit_sha,
        "start_sha": version.start_commit_sha,
        "head_sha": version.head_commit_sha,
        "old_path": anchor.old_path,
        "new_path": anchor.path,
        "new_line": anchor.last,
        **({"old_line": anchor.old_line} if anchor.old_line else {}),
    }
    return {"body": draft.body, "position": position}


class _Session:
    def __init__(self, context: Context, token: str, timeout: float) -> None:
        self._api = Transport(context.api_url, token, {"PRIVATE-TOKEN": token}, timeout)
        self._request = f"projects/{quote(context.repository, safe='')}/merge_requests/{context.number}"
        self._discussions = f"{self._request}/discussions"

    def close(self) -> None:
        self._api.close()

    def head(self) -> str:
        versions = self._api.get(f"{self._request}/versions", list[_Version])
        if not versions:
            raise CudafixError("GitLab has no diff for this merge request yet; run the job again")
        self._version = versions[0]
        return self._version.head_commit_sha

    def changed_files(self) -> dict[str, ChangedFile]:
        return {
            file.new_path: host_file(file.new_path, file.old_path, file.diff)
            for file in self._api.pages(f"{self._request}/diffs", list[_File])
            if file.diff.startswith("@@")
        }

    def posted(self) -> list[Posted]:
        found = []
        for discussion in self._api.pages(self._discussions, list[_Discussion]):
            for first in discussion.notes[:1]:
                marker = bodies.marker_of(first.body)
                if marker and first.author.id == self._user:
                    later = discussion.notes[1:]
                    is_answered = bool(first.resolved) or any(not note.system for note in later)
                    # GitLab adds a system note to a thread whose line has changed.
                    is_outdated = any(note.system for note in later)
                    address = f"{self._discussions}/{quote(discussion.id, safe='')}/notes/{first.id}"
                    found.append(Posted(address, marker, first.body, is_answered, is_outdated))
        return found

    def post(self, drafts: Sequence[Draft], summary: str | None) -> list[Draft]:
        refused = []
        for draft in drafts:
            try:
                self._start_thread(_thread_request(self._version, draft), draft.body)
            except RefusedError as error:
                if error.status not in (400, 422):
                    raise
                refused.append(draft)
        if summary and not refused:
            self._start_thread({"body": summary}, summary)
        return refused

    def edit(self, posted: Posted, body: str) -> None:
        self._api.update("PUT", posted.address, {"body": body})

    def remove(self, posted: Posted) -> None:
        self._api.update("DELETE", posted.address)

    def _start_thread(self, request: dict[str, object], body: str) -> None:
        wanted = bodies.marker_of(body)
        self._api.create(
            self._discussions,
            request,
            exists=lambda: any(posted.marker == wanted and not posted.is_outdated for posted in self.posted()),
        )

    @cached_property
    def _user(self) -> int:
        return self._api.get("user", _User).id
