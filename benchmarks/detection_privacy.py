"""Membership inference: can the aggregator tell from one update whether a site holds a known file?"""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.detection_data import table
from benchmarks.detection_runs import federation
from fedra.learning import baseline
from fedra.learning.model import Model
from fedra.learning.training import train

SITE_ROWS = 150
UPDATES = 10


def report(data):
    """The best attack's mean AUC, on updates from the second and the sixth round."""
    print("\nMembership inference\n| Data | Recipe | AUC of the best attack |\n|---|---|---|")
    for name in ("headers", "clamp"):
        for recipe in ("default", "dra"):
            found = [_trial(table(data, name), recipe, seed) for seed in range(UPDATES)]
            means = np.mean([list(aucs.values()) for aucs in found], axis=0)
            print(f"| {name} | {recipe} | {np.maximum(means, 1 - means).max():.2f} |", flush=True)


def _trial(samples, recipe, seed):
    order = np.random.default_rng(seed).permutation(len(samples))
    members, others, rest = map(samples.take, np.split(order[:1000], [SITE_ROWS, 2 * SITE_ROWS]))
    start, _ = federation(
        rest, seed, baseline.shipped(), recipe=recipe, rounds=1 + 4 * (seed % 2), defense="none"
    )
    members, others = (
        rows.take(np.isin(rows.labels, start.plan.classes.names)) for rows in (members, others)
    )
    return attack(start, members, others, seed)


def attack(start, members, others, seed):
    """The AUC of each attack on one update, which a site with the members made from the model `start`."""
    plan = start.plan
    members, others = members.select(plan.fields), others.select(plan.fields)
    weights = train(plan, start.weights, members.values, plan.classes.targets(members.labels), seed)
    inputs = plan.encoder.encode(np.vstack([members.values, others.values]))
    targets = plan.classes.targets(np.concatenate([members.labels, others.labels]))
    before, after = (_losses(model, inputs, targets) for model in (start, Model(plan, weights)))
    change = plan.network.split(weights - start.weights)[0]
    unusual = inputs - np.median(inputs, axis=0)
    touched = np.linalg.norm(change, axis=0)
    scores = {
        "loss": -after,
        "fall in loss": before - after,
        "fall in log loss": np.log(before + 1e-9) - np.log(after + 1e-9),
        "least touched input": np.where(np.abs(unusual) > 0.5, touched, touched.max()).min(axis=1),
        "alignment": np.linalg.norm(unusual @ change.T, axis=1) / (np.linalg.norm(unusual, axis=1) + 1e-9),
    }
    is_member = np.arange(len(inputs)) < len(members)
    return {name: roc_auc_score(is_member, score) for name, score in scores.items()}


def _losses(model, inputs, targets):
    outputs = model.outputs(inputs).astype(float)
    rows = np.arange(len(targets))
    if model.plan.head == "softmax":
        return np.logaddexp.reduce(outputs, axis=1) - outputs[rows, targets]
    naming = np.logaddexp.reduce(outputs[:, 1:], axis=1) - outputs[rows, targets]
    return np.where(targets > 0, np.logaddexp(0, -outputs[:, 0]) + naming, np.logaddexp(0, outputs[:, 0]))
