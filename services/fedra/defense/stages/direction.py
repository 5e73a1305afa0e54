"""An update that undoes what the others have learnt counts for less.

Honest sites with different samples go in unrelated directions, seldom in opposite ones. This stage rejects
nobody, because the honest sites oppose the poisoners just as much, and only their variety tells them apart.
"""

import math

import numpy as np

from fedra.defense.similarity import lengths
from fedra.defense.stages.stage import Docket, Finding, Findings

TOLERATED = -0.02
"""A running mean cosine with the other sites that costs nothing."""
STEEPNESS = 20
"""The logarithm of the weight falls by this many times the cosine's shortfall."""


def direction(docket: Docket) -> Findings:
    units = docket.inspection.changes()
    units /= np.maximum(lengths(units), 1e-30)[:, None]
    cosines = (units @ units.T).astype(np.float64).clip(-1, 1)
    np.fill_diagonal(cosines, 1)
    # Updates that are alike share one vote, and do not vote on one another.
    alike = cosines.clip(min=0) ** 2
    votes = (1 - alike) / alike.sum(axis=0)
    scores = docket.running("direction", (votes * cosines).sum(axis=1) / (votes.sum(axis=1) + 1e-9))
    return Findings([_judge(score) for score in scores.tolist()], docket.note("direction", scores))


def _judge(score: float) -> Finding:
    weight = math.exp(STEEPNESS * min(score - TOLERATED, 0))
    return Finding.weighted(score, weight, "it undoes what the other sites have learnt")
