"""What a scan says about one item, and about all of them."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ransomware", "benign", "skipped", "error"]


@dataclass(frozen=True)
class Influence:
    field: str
    value: float
    weight: float
    """How far the log-odds of ransomware fall when the model is not told this field."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    path: str
    """A member of a container is `file!member`."""
    container: str | None = None
    """For a member, the outermost file."""
    row: int | None = None
    """For a table, the row's number among its data rows, from 1."""
    verdict: Outcome
    reason: str | None = None
    """Why it was skipped or could not be analysed."""
    sha256: str | None = None
    score: float | None = None
    threshold: float
    family: str | None = None
    confidence: float | None = None
    model_version: int
    synthetic: bool
    """Whether the model was trained on synthetic files, and so says nothing about real ones."""
    flags: tuple[str, ...] = ()
    explanation: tuple[Influence, ...] | None = None


def exit_code(outcomes: Counter[Outcome]) -> int:
    return 1 if outcomes["ransomware"] else 2 if outcomes["error"] else 0
