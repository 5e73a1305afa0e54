"""The clean baseline: the records of harmless public programs, which every PE run trains against.

A plan names its baseline by digest. A process knows the shipped one, and the last few that it has parsed.
"""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fedra.data.labels import BENIGN
from fedra.data.listings import enter, pack_written, unpack
from fedra.data.samples import Samples
from fedra.data.schema import LIST_FIELDS, RECORD_FIELDS
from fedra.errors import DataError
from fedra.zstandard import zstd

SHIPPED, NONE = "shipped", "none"
"""The choices of a baseline, beside a file."""
SHIPPED_FILE = "clean.baseline"
FORMAT_VERSION = 1
MAX_BYTES = 64 << 20
MIN_ROWS = 100
"""In each of the two parts."""
CALIBRATION_ONE_IN = 4

_MAX_UNPACKED_BYTES = 512 << 20
_MOST_KNOWN = 8
_NAMES = TypeAdapter(tuple[tuple[str, ...], list[str]])

_parsed: dict[str, "Baseline"] = {}


@dataclass(frozen=True, eq=False)
class Baseline:
    """Clean programs in two parts, which have no project in common."""

    content: bytes
    digest: str
    training: Samples
    calibration: Samples
    """Never trained on. It sets the threshold, and feeds the gate."""
    training_projects: NDArray[np.str_]
    calibration_projects: NDArray[np.str_]


def build(samples: Samples, projects: Sequence[str], extending: Baseline | None = None) -> Baseline:
    """A baseline of clean samples, each with the name of its project. Each build counts once."""
    samples, names = samples.padded(RECORD_FIELDS), np.array(projects)
    if extending:
        earlier = [part.padded(RECORD_FIELDS) for part in (extending.training, extending.calibration)]
        samples = Samples.join([*earlier, samples])
        names = np.concatenate([extending.training_projects, extending.calibration_projects, names])
    kept = np.sort(np.unique(samples.groups(), return_index=True)[1])
    return parse(_dump(samples.take(kept), names[kept].tolist()), checks_lists=False)


def _dump(samples: Samples, projects: list[str]) -> bytes:
    parts = {
        "format": np.array([FORMAT_VERSION]),
        "names": np.frombuffer(_NAMES.dump_json((samples.fields, projects)), np.uint8),
        "columns": np.ascontiguousarray(samples.values.T),  # a field's values compress best side by side
        "listings": np.frombuffer(b"\n".join(sorted(samples.used_listings().values())), np.uint8),
    }
    return bytes(zstd.compress(safetensors.numpy.save(parts), level=12))


def parse(content: bytes, checks_lists: bool = True) -> Baseline:
    """Read a baseline, and make it known to this process. Checking its lists takes most of the time."""
    digest = hashlib.sha256(content).hexdigest()
    if digest not in _parsed:
        found = _split(content, digest, *_load(content, checks_lists))
        if len(_parsed) >= _MOST_KNOWN:
            del _parsed[next(iter(_parsed))]
        _parsed[digest] = found
    return _parsed[digest]


def _load(content: bytes, checks_lists: bool) -> tuple[Samples, NDArray[np.str_]]:
    if len(content) > MAX_BYTES:
        raise DataError(f"the baseline is larger than {MAX_BYTES >> 20} MiB")
    listings: dict[int, bytes] = {}
    try:
        parts = safetensors.numpy.load(zstd.open(io.BytesIO(content)).read(_MAX_UNPACKED_BYTES))
        if (version := parts["format"].item()) > FORMAT_VERSION:
            raise DataError(f"the baseline has format {version}, not {FORMAT_VERSION}: upgrade")
        fields, projects = _NAMES.validate_json(parts["names"].tobytes())
        values = parts["columns"].reshape(len(fields), len(projects)).T.astype(np.float64, order="C")
        for packed in parts["listings"].tobytes().split(b"\n"):
            enter(listings, packed)
        samples = Samples(fields, values, np.full(len(values), BENIGN), listings).padded(RECORD_FIELDS)
        for field in LIST_FIELDS if checks_lists else ():
            for packed in samples.select([field]).used_listings().values():
                pack_written(field, unpack(packed))
        return replace(samples, listings=samples.used_listings()), np.array(projects)
    except (
        zstd.ZstdError,
        EOFError,
        safetensors.SafetensorError,
        KeyError,
        ValueError,
        RecursionError,
    ) as error:
        raise DataError("the baseline is damaged, or was not made by `fedra baseline build`") from error


def _split(content: bytes, digest: str, samples: Samples, projects: NDArray[np.str_]) -> Baseline:
    """A project's name decides its part, so it stays there when the baseline grows."""
    names, name_of_row = np.unique(projects, return_inverse=True)
    lots = np.array([hashlib.sha256(name.encode()).digest()[0] for name in names.tolist()], dtype=int)
    calibrates = (lots % CALIBRATION_ONE_IN == 0)[name_of_row]
    training, calibration = samples.take(~calibrates), samples.take(calibrates)
    if min(len(training), len(calibration)) < MIN_ROWS:
        raise DataError(
            f"the baseline has {len(training):,} programs to train on and {len(calibration):,} for the "
            f"threshold, and needs {MIN_ROWS} of each: give it more projects"
        )
    return Baseline(content, digest, training, calibration, projects[~calibrates], projects[calibrates])


@cache
def shipped() -> Baseline:
    return parse((files(__package__) / SHIPPED_FILE).read_bytes(), checks_lists=False)


def chosen(choice: str | Path) -> Baseline | None:
    """The baseline that an option or a setting names: `shipped`, `none` or a file."""
    if str(choice) in (SHIPPED, NONE):
        return shipped() if str(choice) == SHIPPED else None
    try:
        with Path(choice).open("rb") as file:
            return parse(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise DataError(f"cannot read the baseline {choice}: {error.strerror}") from error


def known(digest: str) -> Baseline | None:
    return _parsed.get(digest) or (shipped() if shipped().digest == digest else None)


def pinned(digest: str) -> Baseline:
    """The baseline that a plan names."""
    if found := known(digest):
        return found
    raise DataError(f"the run trains against the baseline {digest[:12]}, which this process does not have")
