"""Between a scan's verdicts and their form on the wire."""

from typing import Any

from fedra.scanning.verdicts import Influence, Verdict
from fedra.v1 import scan_pb2 as pb

MAX_TEXT = 4096
"""Characters of a name or a reason. A zip's member may have a name of 64 KiB."""

_OPTIONAL = ("container", "reason", "sha256", "score", "family", "confidence")


def finding_of(verdict: Verdict, file: int) -> pb.Finding:
    values: dict[str, Any] = {
        name: value[:MAX_TEXT] if isinstance(value, str) else value
        for name, value in vars(verdict).items()
        if name != "row"
    }
    values["verdict"] = f"OUTCOME_{verdict.verdict.upper()}"
    values["explanation"] = [vars(influence) for influence in verdict.explanation or ()]
    values["reason"] = verdict.reason and values["reason"].encode(errors="backslashreplace").decode()
    return pb.Finding(file=file, **values)


def verdict_of(finding: pb.Finding, explained: bool) -> Verdict:
    message: Any = finding
    values = {name: getattr(finding, name) for name in _OPTIONAL if message.HasField(name)}
    values["verdict"] = pb.Outcome.Name(finding.verdict).removeprefix("OUTCOME_").lower()
    if explained and "score" in values:
        values["explanation"] = tuple(
            Influence(one.field, int(one.value), one.weight) for one in finding.explanation
        )
    return Verdict(
        path=finding.path,
        threshold=finding.threshold,
        model_version=finding.model_version,
        synthetic=finding.synthetic,
        flags=tuple(finding.flags),
        **values,
    )
