"""The data of the detection benchmark, and its folds."""

import hashlib
import json
from functools import cache

import numpy as np

from fedra.data.reader import ReadOptions
from fedra.data.samples import Samples, row_hashes
from fedra.data.tables import read_samples, read_text
from fedra.data.text_files import open_text
from fedra.extractor.local import load_samples
from fedra.learning import baseline

FOLDS = 5
UNTOUCHED = 0
"""The fold that no choice of design or setting has seen."""

FILES = {
    "headers": "ransomware-pe-headers.csv",
    "imports": "ransomware-imports.jsonl.gz",
    "families": "families-imports.jsonl.gz",
    "clamp": "clamp.csv",
    "sorel": "sorel-headers.jsonl.gz",
    "nbaiot": "nbaiot.csv.gz",
}


@cache
def table(data, name):
    """One row for each build, or for each distinct row of a table that is not of PE files."""
    return load_samples([str(data / FILES[name])]).one_per_group()


@cache
def mlran(data, part):
    options = ReadOptions("family_label", ["sample_id", "sample_type", "type_label"])
    return load_samples([str(data / f"mlran-{part}.csv.gz")], options)


def fold_of_rows(samples):
    return (samples.groups() >> np.uint64(16)) % FOLDS


def fold_of_names(names):
    return np.array([hashlib.sha256(f"test{name}".encode()).digest()[0] % FOLDS for name in names])


@cache
def clean_fold(fold):
    """A baseline without one fold of the shipped one's projects, and the programs of that fold."""
    shipped = baseline.shipped()
    clean = Samples.join([shipped.training, shipped.calibration])
    projects = np.concatenate([shipped.training_projects, shipped.calibration_projects])
    unseen = fold_of_names(projects) == fold
    return baseline.build(clean.take(~unseen), projects[~unseen].tolist()), clean.take(unseen)


def field(samples, name):
    return samples.padded([name]).values[:, 0]


def transcribed(data, samples):
    """Which of the samples are known only from rows that a language model retyped."""
    path = data / FILES["headers"]
    provenance = np.array([cells[0] for _, cells in read_text(path, ["provenance"])])
    others = read_samples(path).select(samples.fields).values[provenance != "transcribed"]
    return ~np.isin(row_hashes(samples.values), row_hashes(others))


def seen_by(data, samples, year):
    """Which builds of the imports table had been seen by the end of a year, or have no date."""
    with open_text(data / FILES["imports"]) as lines:
        early = {
            (record["SizeOfCode"], record["AddressOfEntryPoint"])
            for record in map(json.loads, lines)
            if (record["first_seen"] or "")[:4] <= str(year)
        }
    builds = samples.select(["SizeOfCode", "AddressOfEntryPoint"]).values.tolist()
    return np.array([tuple(build) in early for build in builds])
