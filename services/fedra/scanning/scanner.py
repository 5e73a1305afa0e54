"""Judging parsed files and table rows with a model."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedra.batching import batches
from fedra.data.extraction import KNOWN_STUB, Extraction, Parsed, Place, Unanalysed
from fedra.data.labels import UNLABELLED
from fedra.data.samples import Samples
from fedra.data.schema import LIST_FIELDS, is_pe
from fedra.errors import DataError, ModelError
from fedra.learning.model import Model
from fedra.scanning.verdicts import Influence, ScanVerdict
from fedra.text import printable

if TYPE_CHECKING:
    from fedra.data.records import Record

_BATCH_ITEMS = 256
_BATCH_SECONDS = 0.1

Finding = dict[str, Any]
"""Some of a verdict's keys."""


class Scanner:
    """Gives verdicts with one model."""

    def __init__(self, model: Model, explains: bool = False) -> None:
        self._model = model
        self._explains = explains
        self._verdict = partial(
            ScanVerdict,
            threshold=model.threshold,
            model_version=model.version,
            synthetic=model.plan.classes.synthetic,
        )

    def files(self, items: Iterable[Parsed | Unanalysed]) -> Iterator[ScanVerdict]:
        """One verdict per result of `parse_files`, in order."""
        fields = self._model.plan.fields
        if not self._model.plan.judges_files:
            foreign = next(name for name in fields if not is_pe([name]))
            raise ModelError(f"the model needs fields that no PE file has, such as {foreign}: use --table")
        # A batch is cut short where files are slow, so that output flows.
        for batch in batches(items, _BATCH_ITEMS, max_seconds=_BATCH_SECONDS):
            parsed = [item.extraction for item in batch if isinstance(item, Parsed)]
            findings = self._findings(Samples.of_files(parsed, fields))
            for item in batch:
                if isinstance(item, Parsed):
                    finding = _on_file(item.extraction, next(findings))
                else:
                    finding = {"verdict": item.verdict, "reason": item.reason, "sha256": item.sha256 or None}
                container = str(Place(item.place.file)) if item.place.members else None
                yield self._verdict(path=str(item.place), container=container, **finding)

    def rows(self, table: Path) -> Iterator[ScanVerdict]:
        """One verdict per row or record, in order. A table that cannot be read to its end gets an error."""
        from fedra.data.records import is_json_lines

        name = str(Place(str(table)))
        try:
            findings = self._on_records(table) if is_json_lines(table) else self._on_rows(table)
            for number, finding in enumerate(findings, start=1):
                yield self._verdict(path=name, row=number, **finding)
        except (DataError, OSError) as error:
            yield self._verdict(path=name, verdict="error", reason=printable(error))

    def _on_rows(self, table: Path) -> Iterator[Finding]:
        """No table has lists, so its rows are judged without them."""
        from fedra.data.tables import read_each_row

        fields = self._model.plan.fields
        numbers = tuple(name for name in fields if name not in LIST_FIELDS) or fields
        for values, problems in read_each_row(table, numbers):
            samples = Samples(numbers, values, np.full(len(values), UNLABELLED))
            for index, finding in enumerate(self._findings(samples.padded(fields))):
                yield _error(problems[index]) if index in problems else finding

    def _on_records(self, path: Path) -> Iterator[Finding]:
        from fedra.data.records import as_samples

        for batch in batches(_each_record(path), _BATCH_ITEMS):
            records = [record for record in batch if not isinstance(record, str | Exception)]
            findings = self._findings(as_samples(records).padded(self._model.plan.fields))
            for record in batch:
                if isinstance(record, Exception):
                    raise record
                if isinstance(record, str):
                    yield _error(record)
                else:
                    yield next(findings) | {"sha256": record.sha256 or None}

    def _findings(self, samples: Samples) -> Iterator[Finding]:
        """The parts of each row's verdict that come from the model."""
        if not len(samples):
            return
        found = self._model.predict_samples(samples)
        known = np.count_nonzero(~np.isnan(samples.values), axis=1)
        caveats = {name: rows.tolist() for name, rows in found.flags.items()}
        for index, (score, flagged) in enumerate(
            zip(found.scores.tolist(), found.flagged.tolist(), strict=True)
        ):
            if not known[index]:
                yield _error("it has none of the model's fields")
            elif not (math.isfinite(score) and math.isfinite(found.confidences[index])):
                yield _error("the model gives it no score")
            else:
                yield {
                    "verdict": "ransomware" if flagged else "benign",
                    "score": score,
                    "family": str(found.labels[index]) if flagged else None,
                    "confidence": float(found.confidences[index]) if flagged else None,
                    "flags": tuple(name for name, rows in caveats.items() if rows[index]),
                    "explanation": self._explanation(samples, index, flagged),
                }

    def _explanation(self, samples: Samples, index: int, flagged: bool) -> tuple[Influence, ...] | None:
        if not self._explains:
            return None
        from fedra.scanning.explanations import explain

        return explain(self._model, samples.take(np.array([index])), flagged)


def _each_record(path: Path) -> Iterator["Record | str | DataError"]:
    """Damage to the file comes last, in its place, so that the records before it are still judged."""
    from fedra.data.records import read_each_record

    try:
        yield from read_each_record(path)
    except DataError as error:
        yield error


def _on_file(extraction: Extraction, finding: Finding) -> Finding:
    """A known stub is the same in every installer, so its score says nothing. Its content has verdicts."""
    finding = finding | {"sha256": extraction.sha256, "flags": extraction.flags + finding.get("flags", ())}
    if KNOWN_STUB in extraction.flags and finding["verdict"] == "ransomware":
        explanation = None if finding["explanation"] is None else ()
        finding |= {"verdict": "benign", "family": None, "confidence": None, "explanation": explanation}
    return finding


def _error(reason: str) -> Finding:
    return {"verdict": "error", "reason": reason}
