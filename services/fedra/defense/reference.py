"""The reference set: the defense service's small trusted sample, and its file."""

from collections import Counter
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import SafetensorError

from fedra.data.labels import SYNTHETIC_PREFIX, UNLABELLED, UNMAPPED_TARGET, stored_meaning
from fedra.data.samples import Samples
from fedra.errors import DataError, SettingsError
from fedra.files import write_atomically
from fedra.learning.plan import Plan

MIN_BENIGN = 20
MIN_RANSOMWARE = 20
"""The fewest samples of each kind. Near-duplicates count once."""
MAX_BYTES = 256 << 20
FORMAT_VERSION = 1
REFERENCE_FILE = "reference.safetensors"

_NAMES = TypeAdapter(tuple[tuple[str, ...], list[str]])


def save(path: Path, samples: Samples) -> None:
    names = np.frombuffer(_NAMES.dump_json((samples.fields, samples.labels.tolist())), np.uint8)
    values = np.ascontiguousarray(samples.values)
    content = safetensors.numpy.save({"format": np.array([FORMAT_VERSION]), "names": names, "values": values})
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
        version = parts["format"].item() if "format" in parts else 1
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path} has format {version}, and this Fedra reads format {FORMAT_VERSION}: upgrade"
            )
        fields, labels = _NAMES.validate_json(parts["names"].tobytes())
        values = parts["values"].astype(np.float64).reshape(len(labels), len(fields))
    except (SafetensorError, KeyError, ValueError) as error:
        raise DataError(f"{path} is damaged or not a reference set: {remedy}") from error
    samples = Samples(fields, values, np.array(list(map(stored_meaning, labels)), dtype=np.str_))
    samples = samples.take(samples.labels != UNLABELLED)
    if not allow_synthetic:
        check(samples)
    return samples


def check(samples: Samples) -> None:
    """Refuse a set that is not fit to guard a real federation."""
    if np.char.startswith(samples.labels, SYNTHETIC_PREFIX).any():
        raise DataError("the reference set holds synthetic samples, which only a testbed accepts")
    distinct = samples.one_per_group()
    benign = int(distinct.benign.sum())
    ransomware = len(distinct) - benign
    if benign < MIN_BENIGN or ransomware < MIN_RANSOMWARE:
        raise DataError(
            f"the reference set has {benign} benign and {ransomware} ransomware samples, counting "
            f"near-duplicates once: it needs at least {MIN_BENIGN} and {MIN_RANSOMWARE}"
        )


def mapped(plan: Plan, reference: Samples | None) -> tuple[Samples, NDArray[np.int64]]:
    """The samples whose label the plan knows, with its fields and its spelling, and their targets."""
    if reference is None:
        raise SettingsError("this defence needs a reference set: make one with `fedra reference build`")
    targets = plan.classes.targets(reference.labels)
    known = targets != UNMAPPED_TARGET
    labels = plan.classes.labels_of(targets[known])
    return Samples(plan.fields, reference.select(plan.fields).values[known], labels), targets[known]


def thin_families(samples: Samples, enough: int) -> list[str]:
    """The families with fewer samples than the gate needs to judge them."""
    counts = Counter(samples.labels[~samples.benign].tolist())
    return sorted(family for family, count in counts.items() if count < enough)
