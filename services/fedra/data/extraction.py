"""What comes of parsing one file, wherever it was parsed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

PE_MAGIC = b"MZ"
NOT_PE = "not a PE file"
"""The error of content that does not even start like a PE file, as against a damaged one."""


@dataclass(frozen=True)
class Extraction:
    """A file's raw fields, or the reason why it has none."""

    sha256: str
    """Empty if the file could not be read."""
    fields: Mapping[str, int] = field(default_factory=dict)
    """By the names in `PE_FIELDS`. A field that could not be determined is absent, never zero."""
    flags: tuple[str, ...] = ()
    """Trouble that the parser met and survived."""
    error: str | None = None


Extract = Callable[[Iterable[Path | bytes]], Iterator[Extraction]]
"""Parses files or their contents, and gives one extraction for each, in order."""


@dataclass(frozen=True)
class Place:
    """A file, or something inside one."""

    file: str
    members: tuple[str, ...] = ()
    """The names on the way in, outermost first."""

    def inside(self, member: str) -> "Place":
        return Place(self.file, (*self.members, member))

    def __str__(self) -> str:
        """Valid Unicode, even where a name is not."""
        return "!".join((self.file, *self.members)).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Candidate:
    """Something that starts like a PE file."""

    place: Place
    content: Path | bytes


@dataclass(frozen=True)
class Parsed:
    place: Place
    extraction: Extraction


@dataclass(frozen=True)
class Unanalysed:
    """`skipped` is neither a PE file nor a container. An `error` is, or may be, one of them."""

    place: Place
    verdict: Literal["skipped", "error"]
    reason: str
    sha256: str = ""
