"""The reference set: the defense service's small trusted sample, and its file."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import SafetensorError

from fedra.data.labels import BENIGN, SYNTHETIC_PREFIX, UNKNOWN, UNMAPPED_TARGET
from fedra.data.samples import Samples
from fedra.errors import DataError, SettingsError
from fedra.files import write_atomically
from fedra.learning.plan import Plan

MIN_BENIGN = 20
MIN_RANSOMWARE = 20
"""The fewest samples of each kind. Near-duplicates count once."""
MAX_BYTES = 256 << 20

_NAMES = TypeAdapter(tuple[tuple[str, ...], list[str]])


def save(path: Path, samples: Samples) -> None:
    names = np.frombuffer(_NAMES.dump_json((samples.fields, samples.labels.tolist())), np.uint8)
    content = safetensors.numpy.save({"names": names, "values": np.ascontiguousarray(samples.values)})
    if len(content) > MAX_BYTES:
        raise DataError(
            f"the reference set would be larger than {MAX_BYTES >> 20} MiB: give it fewer samples"
        )
    write_atomically(path, content, secret=True)


def load(path: Path, allow_synthetic: bool) -> Samples:
    """Read and check a reference set. A testbed allows synthetic samples, and a set of any size."""
    remedy = "make one with `fedra reference build`"
    if not path.is_file():
        raise DataError(f"there is no reference set at {path}: {remedy}")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"the reference set {path} is larger than {MAX_BYTES >> 20} MiB")
    try:
        parts = safetensors.numpy.load(path.read_bytes())
        fields, labels = _NAMES.validate_json(parts["names"].tobytes())
        values = parts["values"].astype(np.float64).reshape(len(labels), len(fields))
    except (SafetensorError, KeyError, ValueError) as error:
        raise DataError(f"{path} is damaged or not a reference set: {remedy}") from error
    samples = Samples(fields, values, np.array(labels, dtype=np.str_))
    if not allow_synthetic:
        check(samples)
    return samples


def check(samples: Samples) -> None:
    """Refuse a set that is not fit to guard a real federation."""
    if np.char.startswith(samples.labels, SYNTHETIC_PREFIX).any():
        raise DataError("the reference set holds synthetic samples, which only a testbed accepts")
    labels = distinct(samples).labels
    benign = int((labels == BENIGN).sum())
    if benign < MIN_BENIGN or len(labels) - benign < MIN_RANSOMWARE:
        raise DataError(
            f"the reference set has {benign} benign and {len(labels) - benign} ransomware samples, counting "
            f"near-duplicates once: it needs at least {MIN_BENIGN} and {MIN_RANSOMWARE}"
        )


def distinct(samples: Samples) -> Samples:
    """One sample of each group of near-duplicates, so that no single build outvotes the others."""
    return samples.take(np.sort(np.unique(samples.groups(), return_index=True)[1]))


def mapped(plan: Plan, reference: Samples | None) -> tuple[Samples, NDArray[np.int64]]:
    """The samples whose label the plan knows, with its fields and its spelling, and their targets."""
    if reference is None:
        raise SettingsError("this defence needs a reference set: make one with `fedra reference build`")
    targets = plan.classes.targets(reference.labels)
    known = targets != UNMAPPED_TARGET
    labels = np.array([*plan.classes.names, UNKNOWN])[targets[known]]
    return Samples(plan.fields, reference.select(plan.fields).values[known], labels), targets[known]
