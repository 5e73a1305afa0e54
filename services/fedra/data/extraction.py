"""What a file becomes on its way to raw fields: a candidate, and then parsed or unanalysed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, Self

PE_MAGIC = b"MZ"


class FailureKind(Enum):
    """Why something has no fields. Code branches on this, and never on a reason's wording."""

    NOT_PE = auto()
    """It is neither a PE file nor a container."""
    NO_CONTENT = auto()
    """It is an empty container, or no regular file."""
    TRANSIENT = auto()
    """The cause may lie with the machine, so another try may work."""
    PERMANENT = auto()
    """It is damaged, encrypted, over a limit, or a container that is not opened."""


@dataclass(frozen=True)
class Failure:
    """Why a file, or a member of a container, was not parsed."""

    kind: FailureKind
    reason: str
    """It never names or quotes the file, so it can be counted and logged."""
    detail: str = ""
    """A library's own words, which may quote the file."""

    @classmethod
    def permanent(cls, reason: str, detail: object = "") -> Self:
        return cls(FailureKind.PERMANENT, reason, str(detail))

    @classmethod
    def transient(cls, reason: str) -> Self:
        return cls(FailureKind.TRANSIENT, reason)

    @classmethod
    def unreadable(cls, error: OSError) -> Self:
        return cls.transient(f"cannot be read: {error.strerror}")

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


@dataclass(frozen=True)
class Extraction:
    """The parser's answer: a file's raw fields, or why it has none."""

    sha256: str
    """Empty if the file could not be read."""
    fields: Mapping[str, int] = field(default_factory=dict)
    """By the names in `PE_FIELDS`. A field that could not be determined is left out, and never zero."""
    flags: tuple[str, ...] = ()
    """Trouble that the parser met and survived."""
    failure: Failure | None = None


Extract = Callable[[Iterable[Path | bytes]], Iterator[Extraction]]
"""Parses files or their contents, and gives one extraction for each, in order."""


@dataclass(frozen=True)
class Place:
    """The name of a file, or of something inside one."""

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
    """A PE file with its fields."""

    place: Place
    extraction: Extraction


@dataclass(frozen=True)
class Unanalysed:
    """Anything that gave no fields."""

    place: Place
    failure: Failure
    sha256: str = ""

    @property
    def verdict(self) -> Literal["skipped", "error"]:
        """An `error` is, or may hold, a program."""
        return "skipped" if self.failure.kind in (FailureKind.NOT_PE, FailureKind.NO_CONTENT) else "error"

    @property
    def reason(self) -> str:
        return str(self.failure)
