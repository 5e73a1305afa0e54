"""What comes of parsing one file, wherever it was parsed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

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
