"""The data of the detection benchmark, and its splits."""

import hashlib
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from fedra.data.cleaning import distinct
from fedra.data.extraction import Unpacking
from fedra.data.labels import BENIGN
from fedra.data.samples import Samples, matrix, row_hashes
from fedra.data.schema import PE_FIELDS, SCHEMA_VERSION
from fedra.data.tables import read_samples, read_text
from fedra.extractor.pool import Pool
from fedra.learning.encoders import DLL_FLAG

PE_TABLE = "ransomware-pe-headers.csv"
FOLDS = 5
SMALLEST_FAMILY = 10


def once(samples):
    return distinct(samples, lambda _: None)


def families(data):
    """The distinct rows of the families that have enough rows, counted before duplicates are removed."""
    samples = read_samples(data / PE_TABLE)
    names, counts = np.unique(samples.labels, return_counts=True)
    return once(samples.take(np.isin(samples.labels, names[counts >= SMALLEST_FAMILY])))


def transcribed(data, samples):
    """Which of the samples are known only from rows that a language model retyped."""
    provenance = np.array([cells[0] for _, cells in read_text(data / PE_TABLE, ["provenance"])])
    others = read_samples(data / PE_TABLE).values[provenance != "transcribed"]
    return ~np.isin(row_hashes(samples.values), row_hashes(others))


def mlran(data, part):
    leaks = ["sample_id", "sample_type", "type_label"]
    return read_samples(data / f"mlran-{part}.csv.gz", "family_label", leaks)


def clean_files(folder, fields):
    """The distinct PE files under one subfolder per package, and each one's package."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    values = _extracted(paths)
    packages = np.array([_project(path.relative_to(folder).parts[0]) for path in paths])
    samples = Samples(PE_FIELDS, values, np.full(len(paths), BENIGN)).select(fields)
    first = np.unique(row_hashes(samples.values), return_index=True)[1]
    kept = np.sort(first[~np.isnan(values[first]).all(axis=1)])
    return samples.take(kept), packages[kept]


def folds(samples, seed):
    """Masks of test rows that cover every row once, and keep near-duplicates together."""
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    for _, rows in splitter.split(samples.values, samples.labels, samples.groups()):
        yield np.isin(np.arange(len(samples)), rows)


def name_folds(names, seed):
    """Masks that cover every row once, and keep the rows of one name together."""
    order = np.random.default_rng(seed).permutation(np.unique(names))
    return [np.isin(names, order[fold::FOLDS]) for fold in range(FOLDS)]


def is_dll(samples):
    return _field(samples, "Characteristics").astype(int) & DLL_FLAG != 0


def disguises(samples):
    """The rows with the header fields that a DLL, a .NET program and a signed file would have."""
    size, wide = _field(samples, "SizeOfImage"), _field(samples, "Magic") == 0x20B
    changes = {
        "a DLL": {
            "Characteristics": _field(samples, "Characteristics").astype(int) | DLL_FLAG,
            "ImageBase": np.where(wide, 0x180000000, 0x10000000),
            "EXPORT_VA": _field(samples, "SizeOfCode") + 0x2000,
            "EXPORT_Size": 200,
        },
        ".NET": {"COM_DESCRIPTOR_Size": 72, "IAT_VA": 0x2000, "IAT_Size": 8, "IMPORT_Size": 79},
        "signed": {"SECURITY_VA": size, "SECURITY_Size": 9000, "CheckSum": size + 12345},
    }
    for name, fields in changes.items():
        values = samples.values.copy()
        for field, value in fields.items():
            values[:, samples.fields.index(field)] = value
        yield name, replace(samples, values=values)


def uneven_sites(samples, count, random):
    """Sites whose sizes fall evenly, on a log scale, to a hundredth. The largest is 98% benign."""
    sizes = np.geomspace(100, 1, count)
    sizes = np.maximum(np.round(sizes / sizes.sum() * len(samples)), 1).astype(int)
    order = random.permutation(len(samples))
    clean = samples.labels[order] == BENIGN
    largest = np.concatenate(
        [order[clean][: round(0.98 * sizes[0])], order[~clean][: round(0.02 * sizes[0])]]
    )
    rest = random.permutation(np.setdiff1d(order, largest))
    return [samples.take(rows) for rows in (largest, *np.split(rest, np.cumsum(sizes[1:-1])))]


def _field(samples, name):
    return samples.values[:, samples.fields.index(name)]


def _project(package):
    """One name for a project's builds and parts, which are too alike to test one on another."""
    return "mono" if "mono" in package else re.sub(r"^win(32|_amd64)-(?!loader)", "", package)


def _extracted(paths):
    """A row of all fields per file, from a cache if the files have not changed."""
    state = [SCHEMA_VERSION, PE_FIELDS, [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]]
    name = f"fedra-clean-{hashlib.sha256(repr(state).encode()).hexdigest()[:16]}.npy"
    cache = Path(tempfile.gettempdir()) / name
    if not cache.exists():
        with Pool() as pool:
            np.save(
                cache, matrix([next(found).fields for found in pool.extract(paths, Unpacking())], PE_FIELDS)
            )
    return np.load(cache)
