"""Averaging weights fitted to the loss on the reference set, and held near the sample counts."""

from dataclasses import replace

import numpy as np

from fedra.defense.fedavg import Scores
from fedra.defense.similarity import Matrix
from fedra.defense.stages.probe import Probe, softmax
from fedra.defense.stages.stage import Docket, Finding, Findings

PULL = 0.1
"""The price, in reference loss, of one nat of divergence from the weights that the fit starts with."""
MEMORY = 0.7
"""How much of a site's lost or gained weight, as a logarithm, carries over to its next round."""
LOWEST, HIGHEST = 1e-3, 2.0
"""The bounds on a site's factor. The median site has 1."""
_NUDGE = 0.25
_STEPS = 20


def fit(docket: Docket) -> Findings:
    if docket.probe.blind:
        return Findings()
    prior = softmax(np.log(docket.shares) + MEMORY * docket.recall("fit", np.zeros(len(docket.shares))))
    factors = _descend(docket.probe, *_linearise(replace(docket, shares=prior)), prior) / docket.shares
    factors = (factors / np.quantile(factors, 0.5, method="higher")).clip(LOWEST, HIGHEST)
    return Findings(
        [
            Finding.weighted(factor, factor, "it raises the loss on the reference set")
            for factor in factors.tolist()
        ],
        docket.note("fit", np.log(factors)),
    )


def _linearise(docket: Docket) -> tuple[Matrix, Matrix]:
    """The average model's answers, and how they change as weight moves to each update."""
    start, mean = docket.inspection.weights, docket.mean_change()
    centre = docket.probe.answers(start + mean)
    nudged = np.array(
        [docket.probe.answers(start + mean + _NUDGE * (own - mean)) for own in docket.changes()]
    )
    return centre, (nudged - np.tensordot(docket.shares, nudged, 1)) / _NUDGE


def _descend(probe: Probe, centre: Matrix, slopes: Matrix, prior: Scores) -> Scores:
    """Mirror descent on the weights. Only a step that lowers the objective is taken."""
    slopes = slopes.reshape(len(prior), -1)

    def objective(tilt: Scores) -> tuple[float, Scores]:
        weights = softmax(np.log(prior) + tilt)
        loss, gradient = probe.loss(centre + (weights @ slopes).reshape(centre.shape))
        return loss + PULL * float(weights @ np.log(weights / prior)), slopes @ gradient.ravel()

    tilt, step = np.zeros(len(prior)), 0.5
    lowest, gradient = objective(tilt)
    for _ in range(_STEPS):
        trial = (tilt - step * (gradient / PULL + tilt)).clip(-30, 30)
        value, slope = objective(trial)
        if value < lowest:
            tilt, lowest, gradient = trial, value, slope
        else:
            step /= 3
    return softmax(np.log(prior) + tilt)
