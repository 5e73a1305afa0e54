"""Verdicts as lines of text. Names that others chose stay plain text."""

import json
from collections import Counter
from typing import get_args

from fedra.scanning.verdicts import Outcome, Verdict
from fedra.text import printable


def as_json(verdict: Verdict, signer_verified: bool) -> str:
    signer = "verified" if signer_verified else "unverified"
    return json.dumps(vars(verdict) | {"signer": signer}, default=vars, allow_nan=False)


def as_text(verdict: Verdict) -> str:
    name = verdict.path if verdict.row is None else f"{verdict.path} row {verdict.row}"
    if verdict.score is None:
        return printable(f"{name}: {verdict.verdict} ({verdict.reason})")
    details = [f"score {verdict.score:.3f}"]
    if verdict.family is not None:
        details.append(f"family {verdict.family}, confidence {verdict.confidence:.0%}")
    details += verdict.flags
    if verdict.synthetic:
        details.append("synthetic model")
    outcome = "RANSOMWARE" if verdict.verdict == "ransomware" else verdict.verdict
    lines = [f"{name}: {outcome} ({', '.join(details)})"]
    lines += [f"    {part.weight:+6.2f}  {part.field} = {part.value}" for part in verdict.explanation or ()]
    return "\n".join(map(printable, lines))


def summary(outcomes: Counter[Outcome], seconds: float) -> str:
    counts = ", ".join(f"{outcomes[outcome]:,} {outcome}" for outcome in get_args(Outcome))
    return f"Scanned {outcomes.total():,} in {seconds:.1f} s: {counts}"


def as_cell(name: str) -> str:
    """A name for a CSV file. A spreadsheet would run one that starts like a formula."""
    text = printable(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
