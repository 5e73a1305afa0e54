"""Membership inference: can the aggregator tell from one update whether a site holds a known file?"""

import numpy as np
from sklearn.metrics import roc_auc_score

from fedra.learning.model import Model
from fedra.learning.training import train

SITE_ROWS = 200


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
