"""The simulations of the defence benchmark, each run once and kept in a cache file."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from fedra.data.cleaning import distinct
from fedra.data.labels import BENIGN
from fedra.data.samples import Samples
from fedra.data.tables import read_samples, read_text
from fedra.defense.layered import STAGES, Layered
from fedra.learning import baseline
from fedra.learning.model import Model
from fedra.learning.recipes import DEFAULT_ROUNDS, make_plan
from fedra.reporting.results import Results
from fedra.testbed.layout import site_name, split_dataset
from fedra.testbed.results import targeted_passed
from fedra.testbed.simulation import Oracle, simulate
from fedra.testbed.trial import Trial

SITES, ATTACKERS = 10, 4
MAX_ROWS = 1500
"""Of a table's training rows, and of its test rows."""
FILES = {
    "pe": "ransomware-pe-headers.csv",
    "pe-denormalised": "ransomware-pe-headers.csv",
    "clamp": "clamp.csv",
    "nbaiot": "nbaiot.csv.gz",
}
TARGETED = ("backdoor", "hide-family")


@dataclass(frozen=True)
class Cell:
    table: str
    partition: str
    attack: str
    defense: str
    seed: int
    reference: str = "whole"
    """Or `third`, for a third of its rows, or `skewed`, for a third of its clean rows and two families."""
    lone_family: str = ""
    """A family that only the last site holds, and that the reference set lacks."""


class Cache:
    """Results by cell, as lines of JSON. Several processes may add to one file."""

    def __init__(self, data, path):
        self.data, self._path = data, path
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self._results = {Cell(**entry["cell"]): entry["result"] for entry in map(json.loads, lines)}

    def __getitem__(self, cell):
        cell = _canonical(cell)
        if cell not in self._results:
            self._results[cell] = run(self.data, cell)
            with self._path.open("a") as file:
                file.write(json.dumps({"cell": vars(cell), "result": self._results[cell]}) + "\n")
        return self._results[cell]


def _canonical(cell):
    """The oracle's model is the same under every attack, and needs no reference set."""
    if cell.defense == "oracle" and cell.attack not in ("none", *TARGETED):
        cell = replace(cell, attack="ipm")
    return replace(cell, reference="whole") if cell.defense == "oracle" else cell


@cache
def split(data: Path, table):
    """Training and test rows. The test rows are a fixed quarter of the groups, which no tuning has seen."""
    samples = read_samples(data / FILES[table])
    if table == "pe-denormalised":
        provenance = [cells[0] for _, cells in read_text(data / FILES[table], ["provenance"])]
        samples = samples.take(np.array(provenance) == "denormalised")
    samples = distinct(samples, lambda message: None)
    samples = samples.take(np.random.default_rng(0).permutation(len(samples)))
    held_out = (samples.groups() >> np.uint64(8)) % 4 == 0
    return tuple(samples.take(np.flatnonzero(rows)[:MAX_ROWS]) for rows in (~held_out, held_out))


def run(data, cell):
    training, test = split(data, cell.table)
    layout = split_dataset(training, SITES, cell.partition, cell.seed, test)
    if cell.lone_family:
        layout = _isolate(layout, cell.lone_family)
    plan = make_plan("default", training.fields, layout.classes, layout.reference, baseline.shipped())
    layout = replace(layout, reference=_weaken(layout.reference, cell.reference))
    defense = cell.defense.replace("without-", f"{__name__}:ABLATIONS.")
    trial = Trial(
        rounds=DEFAULT_ROUNDS, defense=defense, attack=cell.attack, attackers=ATTACKERS, seed=cell.seed
    )
    outcome, attackers = simulate(Model.untrained(plan, cell.seed), layout, trial), trial.poisoners
    results = Results.of(outcome.history, attackers)
    results.add_model(outcome.model, test)
    summary = results.model_dump()
    said = outcome.model.predict_samples(test)
    weights = [(v.site in attackers, v.weight) for record in outcome.history for v in record.verdicts]
    return {
        "right": np.packbits(said.labels == test.labels).tobytes().hex(),
        "flagged": np.packbits(said.flagged).tobytes().hex(),
        "passed": targeted_passed(outcome.model, layout, trial),
        "attackers_weight": sum(weight for attacks, weight in weights if attacks) / DEFAULT_ROUNDS,
        **{name: summary[name] for name in ("honest_rejected", "attackers_rejected")},
    }


def rows_of(result, name, count):
    """A result's `right` or `flagged`, per test row."""
    return np.unpackbits(np.frombuffer(bytes.fromhex(result[name]), np.uint8), count=count).astype(float)


def _isolate(layout, family):
    sites = {site: rows.take(rows.labels != family) for site, rows in layout.sites.items()}
    last = list(sites)[-1]
    sites[last] = Samples.join(
        [sites[last], *(rows.take(rows.labels == family) for rows in layout.sites.values())]
    )
    return replace(layout, sites=sites, reference=layout.reference.take(layout.reference.labels != family))


def _weaken(reference, how):
    clean, third = reference.labels == BENIGN, np.arange(len(reference)) % 3 == 0
    families, counts = np.unique(reference.labels[~clean], return_counts=True)
    skewed = np.where(
        clean, third, np.isin(reference.labels, families[np.argsort(-counts, kind="stable")[:2]])
    )
    return reference.take({"whole": np.ones_like(clean), "third": third, "skewed": skewed}[how])


class _Ablations:
    """`ABLATIONS.size` makes the default defence without that stage, as a plug-in's class would."""

    def __getattr__(self, left_out):
        return lambda: Layered({name: stage for name, stage in STAGES.items() if name != left_out})


ABLATIONS = _Ablations()


class WarmOracle(Oracle):
    """The oracle with Fed-LSAE's warm-up, which shows what training on the reference set alone is worth."""

    warm_up = Layered().warm_up

    def __init__(self):
        super().__init__([site_name(index) for index in range(ATTACKERS)])
