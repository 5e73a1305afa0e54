"""What one update shows the aggregator: which families its site holds.

python -m benchmarks.leakage TABLE
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from fedra.data.labels import BENIGN, UNKNOWN
from fedra.data.tables import read_samples
from fedra.learning import baseline
from fedra.learning.local import Assignment, LocalData
from fedra.learning.model import Model
from fedra.learning.recipes import make_plan
from fedra.learning.training import train_locally
from fedra.testbed.layout import split_dataset
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial

SEEDS, SITES, ROUNDS = 3, 10, 3


def naming(model, probes):
    """Per family, the mean log-probability that the model gives its probes of being that family."""
    outputs = model.outputs(model.plan.encoder.encode(probes.select(model.plan.fields).values))[:, 1:]
    logs = outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)
    families = enumerate(model.plan.classes.families)
    return {name: logs[probes.labels == name, at].mean() for at, name in families if name in probes.labels}


def guesses(samples, seed, withhold):
    """Whether a site holds a family, and how much better its update names other samples of that family."""
    layout = split_dataset(samples, SITES, "dirichlet:0.3", seed)
    plan = make_plan("default", samples.fields, layout.classes, layout.reference, baseline.shipped())
    model = simulate(
        Model.untrained(plan, seed), layout, Trial(rounds=ROUNDS, defense="none", seed=seed)
    ).model
    before = naming(model, layout.test)
    for rows in layout.sites.values():
        held = set(LocalData.of(plan, rows).training.labels)
        sent = replace(rows, labels=np.where(rows.labels == BENIGN, BENIGN, UNKNOWN)) if withhold else rows
        if held:
            update = train_locally(
                Assignment(model, ROUNDS + 1, seed, True), LocalData.of(plan, sent)
            ).weights
            after = naming(replace(model, weights=update), layout.test)
            yield from ((family in held, after[family] - before[family]) for family in before)


def main(table):
    samples = read_samples(Path(table))
    for withhold in (False, True):
        truth, score = zip(
            *(pair for seed in range(SEEDS) for pair in guesses(samples, seed, withhold)), strict=True
        )
        print(f"withhold_families={withhold}: AUC {roc_auc_score(truth, score):.2f} over {len(truth)} pairs")


if __name__ == "__main__":
    main(*sys.argv[1:])
