"""What a scan meets on its way from paths and uploads to raw fields."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedra.features.extraction import Extraction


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
