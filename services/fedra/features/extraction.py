"""What comes of parsing one file, wherever it was parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Extraction:
    """A file's raw fields, or the reason why it has none."""

    sha256: str
    fields: Mapping[str, int] = field(default_factory=dict)
    """By the names in `PE_FIELDS`. A field that could not be determined is absent, never zero."""
    flags: tuple[str, ...] = ()
    """Trouble that the parser met and survived."""
    error: str | None = None
