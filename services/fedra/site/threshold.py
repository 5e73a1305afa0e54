"""A site's own threshold: a rate of false alarms on its own clean files, kept for every release."""

import json
import math
import secrets
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedra.data.labels import BENIGN
from fedra.data.records import Record
from fedra.data.samples import Samples, Values, row_hashes
from fedra.data.schema import PE_FIELDS
from fedra.errors import DataError
from fedra.learning.local import HELD_OUT_ONE_IN
from fedra.learning.model import Model
from fedra.site.store.encrypted import EncryptedStore
from fedra.site.store.samples import SampleStore, unpacked

MAX_FILES = 10_000
"""Each new release scores them all before its first verdict."""
_ROUNDING = 1e-6
"""The last digits of a score depend on the size of its batch."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """It keeps the files' fields and not a score, since scores mean something else under the next model."""

    false_alarms: float
    values: Values

    @classmethod
    def of(cls, false_alarms: float, records: list[Record], store: SampleStore) -> Self:
        """Leave out repeats, and files that the site trains on or does not hold to be clean."""
        values = unpacked(b"".join(record.values for record in records), PE_FIELDS)
        held_out = _clean(values).groups() % HELD_OUT_ONE_IN == 0
        labels = (store.entry(record.sha256).labels for record in records)
        fair = [
            not known or (known == [BENIGN] and held) for known, held in zip(labels, held_out, strict=True)
        ]
        values = values[np.array(fair, dtype=bool)]
        values = values[np.unique(row_hashes(values), return_index=True)[1][:MAX_FILES]]
        if len(values) < (needed := math.ceil(1 / false_alarms)):
            raise DataError(
                f"a rate of {false_alarms:g} needs {needed:,} distinct clean files that the site does not "
                f"train on, and there are {len(values):,}: give more files or a higher --false-alarms"
            )
        return cls(false_alarms, values)

    def scores(self, model: Model) -> Values:
        return model.predict(_clean(self.values).select(model.plan.fields).values).scores

    def applied(self, model: Model) -> Model:
        """The model with the lowest threshold that keeps the rate, and no lower than its recipe allows."""
        scores = np.sort(self.scores(model))
        first_to_pass = scores[-1 - int(self.false_alarms * len(scores))]
        needed = min(float(first_to_pass) + _ROUNDING, 1)
        return replace(model, threshold=max(needed, model.plan.lowest_threshold))


def save(vault: EncryptedStore, calibration: Calibration | None) -> None:
    with vault.transaction():
        if calibration is None:
            vault.delete("state", "calibration")
        else:
            rate = json.dumps(calibration.false_alarms).encode()
            vault.put("state", "calibration", rate + b"\0" + calibration.values.tobytes())
        vault.put("state", "calibration revision", secrets.token_bytes(16))


def load(vault: EncryptedStore) -> Calibration | None:
    rate, _, values = (vault.get("state", "calibration") or b"").partition(b"\0")
    return Calibration(json.loads(rate), unpacked(values, PE_FIELDS)) if rate else None


def revision(vault: EncryptedStore) -> bytes | None:
    return vault.get("state", "calibration revision")


def _clean(values: Values) -> Samples:
    return Samples(PE_FIELDS, values, np.full(len(values), BENIGN))
