"""A site's own threshold: a rate of false alarms on its own clean files, kept for every release."""

import json
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedra.data.labels import BENIGN
from fedra.data.records import Record, as_samples, unpack_values
from fedra.data.samples import Samples, Values, row_hashes
from fedra.errors import DataError, ModelError
from fedra.learning.model import Model
from fedra.site.releases import installed_release
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import EncryptedStore
from fedra.site.store.payloads import join_listings, split_listings
from fedra.site.store.samples import SampleStore
from fedra.site.training import local_data

MAX_FILES = 10_000
"""Each new release scores them all before its first verdict."""
_ROUNDING = 1e-6
"""The last digits of a score depend on the size of its batch."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """A rate, and the clean files that it is kept on. Their scores would mean nothing to the next model."""

    false_alarms: float
    clean: Samples

    def scores(self, model: Model) -> Values:
        return model.predict_samples(self.clean.padded(model.plan.fields)).scores

    def applied(self, model: Model) -> Model:
        """The model with the lowest threshold that keeps the rate, and no lower than its recipe allows."""
        scores = np.sort(self.scores(model))
        first_to_pass = scores[-1 - int(self.false_alarms * len(scores))]
        needed = min(float(first_to_pass) + _ROUNDING, 1)
        return replace(model, threshold=max(needed, model.plan.lowest_threshold))


@dataclass(frozen=True)
class Effect:
    """What one threshold does. A rate is None if no sample stands behind it."""

    threshold: float
    false_alarms: float | None
    rdr: float | None


@dataclass(frozen=True)
class Comparison:
    """The release's threshold beside the site's, on the clean files and on the held-out ransomware."""

    model_version: int
    clean_files: int
    ransomware: int
    release: Effect
    site: Effect | None


def file_model(settings: SiteSettings) -> Model:
    """The installed release, which must be one for files."""
    release = installed_release(settings)
    if release is None:
        raise ModelError("the site has no model yet: wait for the first release")
    return require_file_model(release.model)


def require_file_model(model: Model) -> Model:
    if not model.plan.judges_files:
        raise ModelError("the site's model judges table rows, not files")
    return model


def fit(
    settings: SiteSettings, store: SampleStore, model: Model, records: Sequence[Record], false_alarms: float
) -> None:
    """Keep a calibration. It leaves out repeats, and files that train or are not labelled as clean."""
    clean = as_samples([record._replace(label=BENIGN) for record in _fair(settings, store, model, records)])
    _, distinct = np.unique(row_hashes(clean.values), return_index=True)
    clean = clean.take(distinct[:MAX_FILES])
    count = len(clean)
    needed = math.ceil(1 / false_alarms)
    if count < needed:
        raise DataError(
            f"a rate of {false_alarms:g} needs {needed:,} distinct clean files that the site does not "
            f"train on, and there are {count:,}: give more files or a higher --false-alarms"
        )
    save(store.records, Calibration(false_alarms, clean))


def _fair(
    settings: SiteSettings, store: SampleStore, model: Model, records: Sequence[Record]
) -> list[Record]:
    """The files that the site does not know, or knows as benign and holds out."""
    plan = model.plan
    held_out = _held_out(settings, store, model)
    held_out_hashes = set(row_hashes(held_out.values[held_out.benign]).tolist())

    def is_fair(record: Record) -> bool:
        entry = store.entry(record.sha256)
        labels = {plan.classes.resolve(label) for label in entry.labels}
        if labels != {BENIGN}:
            return not labels
        row = as_samples([entry.as_record(record.sha256)]).padded(plan.fields)
        return row_hashes(row.values).item() in held_out_hashes

    return list(filter(is_fair, records))


def compare(settings: SiteSettings, store: SampleStore, model: Model) -> Comparison:
    calibration = load(store.records)
    held_out = _held_out(settings, store, model)
    ransomware = model.predict_samples(held_out.take(~held_out.benign)).scores
    clean = calibration.scores(model) if calibration else np.empty(0)

    def effect(threshold: float) -> Effect:
        return Effect(threshold, _share_flagged(clean, threshold), _share_flagged(ransomware, threshold))

    site = effect(calibration.applied(model).threshold) if calibration else None
    return Comparison(model.version, len(clean), len(ransomware), effect(model.threshold), site)


def _held_out(settings: SiteSettings, store: SampleStore, model: Model) -> Samples:
    fields = model.plan.fields
    try:
        return local_data(settings, store, model.plan).held_out
    except DataError:
        return Samples(fields, np.empty((0, len(fields))), np.empty(0, str))


def _share_flagged(scores: Values, threshold: float) -> float | None:
    return float((scores >= threshold).mean()) if len(scores) else None


def save(records: EncryptedStore, calibration: Calibration | None) -> None:
    with records.transaction():
        if calibration is None:
            records.delete("state", "calibration")
        else:
            clean = calibration.clean
            head = {"false_alarms": calibration.false_alarms, "fields": clean.fields, "files": len(clean)}
            records.put("state", "calibration", json.dumps(head).encode() + b"\0" + join_listings(clean))
        records.put("state", "calibration revision", secrets.token_bytes(16))


def load(records: EncryptedStore) -> Calibration | None:
    content = records.get_intact("state", "calibration")
    if content is None:
        return None
    head, _, payload = content.partition(b"\0")
    about = json.loads(head)
    files = about.get("files") or len(unpack_values(payload, about["fields"]))  # an older one has no lists
    return Calibration(
        about["false_alarms"], split_listings(payload, about["fields"], np.full(files, BENIGN))
    )


def is_damaged(records: EncryptedStore) -> bool:
    return records.has("state", "calibration") and load(records) is None


def revision(records: EncryptedStore) -> bytes | None:
    """Changes whenever the calibration does."""
    return records.get_intact("state", "calibration revision")
