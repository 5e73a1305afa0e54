"""Judging parsed files and table rows with a model."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedra.batching import batches
from fedra.data.extraction import Parsed, Place, Unanalysed
from fedra.data.samples import Values, matrix
from fedra.data.schema import is_pe
from fedra.errors import DataError, ModelError
from fedra.learning.model import Model
from fedra.scanning.verdicts import Influence, ScanVerdict
from fedra.text import printable

_BATCH_ITEMS = 256
_FIELDS_NAMED = 5
_BATCH_SECONDS = 0.1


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
            records = [item.extraction.fields for item in batch if isinstance(item, Parsed)]
            findings = self._findings(matrix(records, fields))
            for item in batch:
                if isinstance(item, Parsed):
                    finding = next(findings)
                    finding["sha256"] = item.extraction.sha256
                    finding["flags"] = item.extraction.flags + finding.get("flags", ())
                else:
                    finding = {"verdict": item.verdict, "reason": item.reason, "sha256": item.sha256 or None}
                container = str(Place(item.place.file)) if item.place.members else None
                yield self._verdict(path=str(item.place), container=container, **finding)

    def rows(self, table: Path) -> Iterator[ScanVerdict]:
        """One verdict per row, in order. A table that cannot be read to its end gets an error of its own."""
        from fedra.data.tables import read_each_row

        name = str(Place(str(table)))
        findings = (
            {"verdict": "error", "reason": problems[index]} if index in problems else finding
            for values, problems in read_each_row(table, self._model.plan.fields)
            for index, finding in enumerate(self._findings(values))
        )
        try:
            for number, finding in enumerate(findings, start=1):
                yield self._verdict(path=name, row=number, **finding)
        except (DataError, OSError) as error:
            yield self._verdict(path=name, verdict="error", reason=printable(error))

    def _findings(self, values: Values) -> Iterator[dict[str, Any]]:
        """The parts of each row's verdict that come from the model."""
        if not len(values):
            return
        found = self._model.predict(values)
        known = np.count_nonzero(~np.isnan(values), axis=1)
        caveats = {name: rows.tolist() for name, rows in found.flags.items()}
        for index, (score, flagged) in enumerate(
            zip(found.scores.tolist(), found.flagged.tolist(), strict=True)
        ):
            if not known[index]:
                yield {"verdict": "error", "reason": "it has none of the model's fields"}
            elif not (math.isfinite(score) and math.isfinite(found.confidences[index])):
                yield {"verdict": "error", "reason": "the model gives it no score"}
            else:
                yield {
                    "verdict": "ransomware" if flagged else "benign",
                    "score": score,
                    "family": str(found.labels[index]) if flagged else None,
                    "confidence": float(found.confidences[index]) if flagged else None,
                    "flags": tuple(name for name, rows in caveats.items() if rows[index]),
                    "explanation": explain_verdict(self._model, values[index], flagged)
                    if self._explains
                    else None,
                }


def explain_verdict(model: Model, row: Values, flagged: bool) -> tuple[Influence, ...]:
    """Withhold each field in turn, and name those without which the score moves most against the verdict."""
    variants = np.tile(row, (len(row) + 1, 1))
    np.fill_diagonal(variants, np.nan)  # the last variant stays whole
    margins = model.predict(variants).margins
    weights = margins[-1] - margins[:-1]
    support = np.where(np.isfinite(row), weights if flagged else -weights, 0)
    return tuple(
        Influence(model.plan.fields[column], _plain(row[column].item()), round(weights[column].item(), 4))
        for column in np.argsort(-support, kind="stable")[:_FIELDS_NAMED]
        if support[column] > 0
    )


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else value
