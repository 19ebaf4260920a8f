"""What posting needs from a code host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from fixer.filters.diffs import ChangedFile
from fixer.review.bodies import Marker
from fixer.review.notes import Anchor, Note, Review


class Context(Struct, kw_only=True):
    """Which pull request, and where. What neither the CI nor a flag gives is empty."""

    api_url: str
    repository: str = ""
    number: int = 0
    base: str = ""
    head: str = ""
    # The repository that the head commit must come from, when the number is read from an untrusted file.
    head_repository: str = ""


class Draft(Struct, frozen=True):
    anchor: Anchor
    body: str


class Posted(Struct, frozen=True):
    """A comment or a summary that this token wrote earlier."""

    address: str
    marker: Marker
    body: str
    # Someone replied to it or resolved it.
    is_answered: bool = False
    # Its lines have changed since, so its suggestion can no longer be applied.
    is_outdated: bool = False


class Session(Protocol):
    def head(self) -> str: ...

    def changed_files(self) -> dict[str, ChangedFile]: ...

    def posted(self) -> list[Posted]: ...

    def post(self, drafts: Sequence[Draft], summary: str | None) -> list[Draft]:
        """Gives back the drafts whose place the host refused."""

    def edit(self, posted: Posted, body: str) -> None: ...

    def remove(self, posted: Posted) -> None: ...

    def close(self) -> None: ...


class Host(Protocol):
    """The modules `github` and `gitlab` are the two hosts."""

    TOKEN_VARIABLES: tuple[str, ...]
    WRITE_ADVICE: str
    # Whether comments come inside a review, which must have a text of its own.
    NEEDS_COVER: bool

    def context(self) -> Context: ...

    def suggestion(self, note: Note, anchor: Anchor) -> str | None: ...

    def requests(self, review: Review, drafts: Sequence[Draft], summary: str | None) -> object:
        """The JSON that a first run sends."""

    def connect(self, context: Context, token: str, timeout: float) -> Session: ...
