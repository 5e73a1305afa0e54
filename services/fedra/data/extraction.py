"""What a file becomes on its way to raw fields: the extractor's answers, and then parsed or unanalysed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, Self

from fedra.text import valid_unicode

PE_MAGIC = b"MZ"
PE_SIGNATURE = b"PE\0\0"
"""It stands where the DOS header points."""

KNOWN_STUB = "known-stub"
"""The flag of a program that does nothing but unpack its content, all of which was read."""


class FailureKind(Enum):
    """Why something has no fields. Code branches on this, and never on a reason's wording."""

    NOT_PE = auto()
    """It is neither a PE file nor a container."""
    NO_CONTENT = auto()
    """It is a container without programs, or no regular file."""
    TRANSIENT = auto()
    """The cause may lie with the machine, so another try may work."""
    PERMANENT = auto()
    """It is encrypted, over a limit, a damaged program, or a container that is not opened."""
    DAMAGED_CONTAINER = auto()
    """It is a container, or a member of one, that no unpacker can read whole."""
    NEEDS_ROOM = auto()
    """It is too large for a frugal try, and needs a worker's full memory."""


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

    @property
    def is_harmless(self) -> bool:
        """Whether it leaves no program unread."""
        return self.kind in (FailureKind.NOT_PE, FailureKind.NO_CONTENT)

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


NOT_A_PROGRAM = Failure(FailureKind.NOT_PE, "neither a PE file nor a container")


@dataclass(frozen=True)
class Extraction:
    """The raw fields of a file or of a member, or why it has none."""

    sha256: str
    """Empty unless it starts like a PE file, and could be read."""
    fields: Mapping[str, int] = field(default_factory=dict)
    """By the names in `PE_FIELDS`. A field that could not be determined is left out, and never zero."""
    flags: tuple[str, ...] = ()
    """Trouble that the parser met and survived, and what packed the file."""
    failure: Failure | None = None
    members: tuple[str, ...] = ()
    """For something within the file, the names on the way in, outermost first."""
    lists: Mapping[str, bytes] = field(default_factory=dict)
    """Packed, by the names in `LIST_FIELDS`. One that could not be determined is left out."""

    @property
    def is_skipped(self) -> bool:
        return self.failure is not None and self.failure.is_harmless


@dataclass(frozen=True)
class Unpacking:
    """How containers are opened."""

    passwords: tuple[str, ...] = ()
    is_collection: bool = False
    """Whether they hold labelled samples, and so may be larger than any that a scan should open."""
    is_frugal: bool = False
    """Whether to give up, with `NEEDS_ROOM`, on a file that takes more than a little memory or time."""


Extract = Callable[[Iterable[Path | bytes], Unpacking], Iterator[Iterable[Extraction]]]
"""Opens and parses files or their contents. For each in order, it gives at least one extraction."""


@dataclass(frozen=True)
class Place:
    """The name of a file, or of something inside one."""

    file: str
    members: tuple[str, ...] = ()
    """The names on the way in, outermost first."""

    def __str__(self) -> str:
        """Valid Unicode, even where a name is not."""
        return valid_unicode("!".join((self.file, *self.members)))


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
        return "skipped" if self.failure.is_harmless else "error"

    @property
    def reason(self) -> str:
        return str(self.failure)
