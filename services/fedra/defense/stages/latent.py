"""Fed-LSAE, which here drops the smaller cluster only when it stands clearly apart."""

import numpy as np

from fedra.defense.fed_lsae import latent_likeness
from fedra.defense.similarity import larger_cluster
from fedra.defense.stages.stage import Docket, Finding, Findings

APART = 6.0
"""How many times as far from the global model as the farthest of the larger cluster."""
_NOISE = 0.02
"""Distances below this do not tell updates apart."""


def latent(docket: Docket) -> Findings:
    likeness = latent_likeness(docket.inspection, docket.models())
    distance = (1 - likeness).clip(min=_NOISE)
    larger = larger_cluster(np.log(distance))
    ratios = distance / distance[larger].max()
    apart = 2 * larger.sum() > len(larger) and ratios[~larger].min(initial=np.inf) > APART
    return Findings(
        [
            Finding(score, _reason(ratio), rejected=True) if apart and ratio > 1 else Finding(score)
            for score, ratio in zip(likeness.tolist(), ratios.tolist(), strict=True)
        ]
    )


def _reason(ratio: float) -> str:
    return f"in Fed-LSAE's latent space it is {ratio:.0f} times as far from the global model as the majority"
