"""What a site knows about one file, and which label follows from it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

_CLAIMS_PER_LABEL = 8


class Claim(NamedTuple):
    """A label, and the file on disk that it came with: the sample itself, an archive or a list of records."""

    label: str
    path: str
    size: int
    modified: int
    visit: int
    """Tells one import or sweep from another."""

    def replaces(self, earlier: "Claim") -> bool:
        """Whether this is the same path read again, or the same file after a move, which keeps its time."""
        if earlier.path == self.path:
            return earlier.visit != self.visit or earlier.label == self.label
        alike = (earlier.size, earlier.modified) == (self.size, self.modified)
        return alike and not Path(earlier.path).exists()


@dataclass(frozen=True)
class Entry:
    name: str = ""
    """Where the file was last met."""
    claims: tuple[Claim, ...] = ()
    correction: str | None = None
    """An analyst's label, which overrules all claims."""
    forgotten: bool = False
    values: bytes = b""
    """`PE_FIELDS` as 64-bit floats. Empty while only the file's hash is known."""

    @property
    def labels(self) -> list[str]:
        return [self.correction] if self.correction else sorted({claim.label for claim in self.claims})

    @property
    def label(self) -> str | None:
        """None for a file under two labels: it is held back until an analyst decides."""
        return labels[0] if len(labels := self.labels) == 1 else None

    @property
    def trains_as(self) -> str | None:
        return self.label if self.values else None

    def met(self, name: str, values: bytes, claim: Claim) -> Self:
        """The entry after the file has been imported once more."""
        if self.forgotten:
            return self
        claims = [earlier for earlier in self.claims if not claim.replaces(earlier)]
        alike = [earlier for earlier in claims if earlier.label == claim.label]
        if len(alike) >= _CLAIMS_PER_LABEL:
            claims.remove(alike[0])
        return replace(self, name=name, values=values, claims=(*claims, claim))

    def dump(self) -> bytes:
        head = json.dumps([self.name, self.claims, self.correction, self.forgotten])
        return head.encode() + b"\0" + self.values

    @classmethod
    def load(cls, content: bytes) -> Self:
        head, _, values = content.partition(b"\0")
        name, claims, correction, forgotten = json.loads(head.decode())
        return cls(name, tuple(map(Claim._make, claims)), correction, forgotten, values)
