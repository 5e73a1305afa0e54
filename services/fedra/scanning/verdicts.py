"""What a scan says about one item and about all of them, and how that is printed."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

from fedra.text import printable

Outcome = Literal["ransomware", "benign", "skipped", "error"]


@dataclass(frozen=True)
class Influence:
    """A field, one or two imports, or a section that weighed on a score."""

    field: str
    value: float
    """For `dlls` and `functions`, how many names the text has. For `sections`, which one, from 1."""
    weight: float
    """How far the log-odds of ransomware fall when the model is not told this."""
    text: str
    clean_share: float | None = None
    """The share of clean programs that the text gives. Models of other tables have none."""


@dataclass(frozen=True, kw_only=True)
class ScanVerdict:
    """The verdict on one file, member or table row."""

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


def plain_number(value: float) -> float:
    """A whole number is printed without a fraction."""
    return int(value) if value.is_integer() else value


def exit_code(outcomes: Counter[Outcome]) -> int:
    return 1 if outcomes["ransomware"] else 2 if outcomes["error"] else 0


def as_json(verdict: ScanVerdict, signer_verified: bool) -> str:
    signer = "verified" if signer_verified else "unverified"
    return json.dumps(vars(verdict) | {"signer": signer}, default=vars, allow_nan=False)


def as_text(verdict: ScanVerdict) -> str:
    name = verdict.path if verdict.row is None else f"{verdict.path} row {verdict.row}"
    if verdict.reason:
        return printable(f"{name}: {verdict.verdict} ({verdict.reason})")
    details = [f"score {verdict.score:.3f}"]
    if verdict.family is not None:
        details.append(f"family {verdict.family}, confidence {verdict.confidence:.0%}")
    details += verdict.flags
    if verdict.synthetic:
        details.append("synthetic model")
    outcome = "RANSOMWARE" if verdict.verdict == "ransomware" else verdict.verdict
    lines = [f"{name}: {outcome} ({', '.join(details)})"]
    lines += [f"    {part.weight:+6.2f}  {part.text}" for part in verdict.explanation or ()]
    return "\n".join(map(printable, lines))


def summary(outcomes: Counter[Outcome], seconds: float) -> str:
    counts = ", ".join(f"{outcomes[outcome]:,} {outcome}" for outcome in get_args(Outcome))
    return f"Scanned {outcomes.total():,} in {seconds:.1f} s: {counts}"


def as_cell(name: str) -> str:
    """A name for a CSV file. A spreadsheet would run one that starts like a formula."""
    text = printable(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
