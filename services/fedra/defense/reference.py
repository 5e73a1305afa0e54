"""The reference set: the defense service's small trusted sample, and its file."""

import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import SafetensorError

from fedra.data.labels import SYNTHETIC_PREFIX, UNLABELLED, UNMAPPED_TARGET, stored_meaning
from fedra.data.listings import compress_listings, expand_listings
from fedra.data.samples import Samples
from fedra.data.schema import is_pe
from fedra.errors import DataError, SettingsError
from fedra.files import write_atomically
from fedra.learning.plan import Plan

MIN_BENIGN = 20
MIN_RANSOMWARE = 20
"""The fewest samples of each kind. Near-duplicates count once."""
MAX_BYTES = 256 << 20
FORMAT_VERSION = 2
"""Format 2 adds lists. A set without any is written as format 1, which every release reads."""
REFERENCE_FILE = "reference.safetensors"

_NAMES = TypeAdapter(tuple[tuple[str, ...], list[str]])


def save(path: Path, samples: Samples) -> None:
    names = np.frombuffer(_NAMES.dump_json((samples.fields, samples.labels.tolist())), np.uint8)
    values = np.ascontiguousarray(samples.values)
    parts: dict[str, NDArray[Any]] = {"format": np.array([1]), "names": names, "values": values}
    if listings := samples.used_listings():
        parts["format"] = np.array([FORMAT_VERSION])
        parts["listings"] = np.frombuffer(compress_listings(listings), np.uint8)
    content = safetensors.numpy.save(parts)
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
        listings = expand_listings(parts["listings"].tobytes()) if "listings" in parts else {}
        samples = Samples(
            fields, values, np.array(list(map(stored_meaning, labels)), dtype=np.str_), listings
        )
        samples.used_listings()  # raises if a row's list is not there
    except (SafetensorError, KeyError, ValueError, zlib.error) as error:
        raise DataError(f"{path} is damaged or not a reference set: {remedy}") from error
    samples = samples.take(samples.labels != UNLABELLED)
    if not allow_synthetic:
        check(samples)
    return samples


def check(samples: Samples) -> None:
    """Refuse a set that is not fit to guard a real federation."""
    if np.char.startswith(samples.labels, SYNTHETIC_PREFIX).any():
        raise DataError("the reference set holds synthetic samples, which only a testbed accepts")
    benign, ransomware = _distinct_counts(samples)
    least_benign = 0 if is_pe(samples.fields) else MIN_BENIGN  # for PE files the baseline stands in
    if benign < least_benign or ransomware < MIN_RANSOMWARE:
        needed = f"{least_benign} and {MIN_RANSOMWARE}" if least_benign else f"{MIN_RANSOMWARE} ransomware"
        raise DataError(
            f"the reference set has {benign} benign and {ransomware} ransomware samples, counting "
            f"near-duplicates once: it needs at least {needed}"
        )


def check_for_run(plan: Plan, samples: Samples) -> None:
    """Refuse a run that has no baseline to stand in for the benign samples that the set lacks."""
    benign, _ = _distinct_counts(samples.resolved(plan.classes))
    if plan.baseline is None and benign < MIN_BENIGN:
        raise DataError(
            f"the reference set has {benign} benign samples, and a run without the clean baseline needs "
            f"{MIN_BENIGN}: add some, or use the default recipe with a baseline"
        )


def _distinct_counts(samples: Samples) -> tuple[int, int]:
    """The benign and the ransomware samples, with near-duplicates counted once."""
    distinct = samples.one_per_group()
    benign = int(distinct.benign.sum())
    return benign, len(distinct) - benign


def mapped(plan: Plan, reference: Samples | None) -> tuple[Samples, NDArray[np.int64]]:
    """The samples whose label the plan knows, with its fields and its spelling, and their targets."""
    if reference is None:
        raise SettingsError("this defence needs a reference set: make one with `fedra reference build`")
    targets = plan.classes.targets(reference.labels)
    known = targets != UNMAPPED_TARGET
    labels = plan.classes.labels_of(targets[known])
    return replace(reference.select(plan.fields).take(known), labels=labels), targets[known]


def thin_families(samples: Samples, enough: int) -> list[str]:
    """The families with fewer samples than the gate needs to judge them."""
    counts = Counter(samples.labels[~samples.benign].tolist())
    return sorted(family for family, count in counts.items() if count < enough)
