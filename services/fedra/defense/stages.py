"""An update may not be much longer than the others."""

import math
from dataclasses import replace

import numpy as np

from fedra.data.samples import Samples
from fedra.defense.fed_lsae import latent_similarity
from fedra.defense.fedavg import Scores
from fedra.defense.reference import mapped
from fedra.defense.similarity import Matrix, larger_cluster, lengths
from fedra.defense.stage import Assessment, ReferenceBatch, StageInput, StageOutput, softmax
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.rounds import State
from fedra.learning.training import train

CLIP_NORM_RATIO = 1.3
MAX_NORM_RATIO = 12.0
"""Times the usual length."""
BASELINE_NORM_SHARE = 0.25
"""The usual length is the median, but at least this share of a first round's.

Once most sites have little left to learn, the median falls towards zero, and a site with a new family must
still be heard.
"""


def measure_baseline_norm(plan: Plan, reference: Samples | None, seed: int) -> State:
    (rows, targets), start = mapped(plan, reference), plan.network.initial(seed)
    return {"stride": np.array([np.linalg.norm(train(plan, start, rows.values, targets, seed) - start)])}


def size(docket: StageInput) -> StageOutput:
    inspection = docket.inspection
    start = inspection.weights.astype(np.float64)
    lengths = np.array([np.linalg.norm(update.weights - start) for update in inspection.updates])
    usual = max(np.quantile(lengths, 0.5, method="lower"), BASELINE_NORM_SHARE * docket.stride)
    return StageOutput([_assess_size(ratio) for ratio in (lengths / (usual or 1)).tolist()])


def _assess_size(ratio: float) -> Assessment:
    if ratio <= CLIP_NORM_RATIO:
        return Assessment(ratio)
    reason = f"it is {ratio:.3g} times as long as the usual update"
    if ratio > MAX_NORM_RATIO:
        return Assessment(ratio, reason, rejected=True)
    return Assessment(ratio, f"{reason}, and was shortened", scale=CLIP_NORM_RATIO / ratio)


CLUSTER_SEPARATION = 6.0
"""How many times as far from the global model as the farthest of the larger cluster."""
_CKA_NOISE = 0.02
"""Distances below this do not tell updates apart."""


def latent(docket: StageInput) -> StageOutput:
    likeness = latent_similarity(docket.inspection, docket.models())
    distance = (1 - likeness).clip(min=_CKA_NOISE)
    larger = larger_cluster(np.log(distance))
    ratios = distance / distance[larger].max()
    apart = 2 * larger.sum() > len(larger) and ratios[~larger].min(initial=np.inf) > CLUSTER_SEPARATION
    return StageOutput(
        [
            Assessment(score, _latent_reason(ratio), rejected=True)
            if apart and ratio > 1
            else Assessment(score)
            for score, ratio in zip(likeness.tolist(), ratios.tolist(), strict=True)
        ]
    )


def _latent_reason(ratio: float) -> str:
    return f"in Fed-LSAE's latent space it is {ratio:.0f} times as far from the global model as the majority"


TOP_K = 4
BASELINE_RANK = 12
"""The handful of inputs that moved most is compared with the input of this rank."""
MEDIAN_FACTOR = 1.5
"""An input's move counts as far as it exceeds this many times the median site's."""
TRIGGER_THRESHOLD = 0.018
"""The running lead of the handful, in strides."""
SHARED_TRIGGER_THRESHOLD = 0.003
"""The same, if half of the handful is a rejected site's. A site with little ransomware plants less."""
FULL_WIDTH = 512
"""With fewer inputs, each carries more of an honest update, and a lead counts for less in proportion."""
_TRIGGER_REASON = "it hangs on a few inputs that other sites leave alone, as a backdoor does"


def trigger(docket: StageInput) -> StageOutput:
    network, stride = docket.inspection.plan.network, docket.stride
    start = network.split(docket.inspection.weights)[0]
    moves = np.array([np.linalg.norm(network.split(model)[0] - start, axis=0) for model in docket.models()])
    if not stride or moves.shape[1] < 2 * BASELINE_RANK:
        return StageOutput()
    own = moves - MEDIAN_FACTOR * np.median(moves, axis=0)
    handfuls = np.argsort(own, kind="stable")[:, -TOP_K:]
    ahead = np.take_along_axis(own, handfuls, axis=1).mean(axis=1) - np.sort(moves)[:, -BASELINE_RANK]
    leads = docket.running("trigger", ahead.clip(min=0) / stride * min(moves.shape[1] / FULL_WIDTH, 1))
    suspected = np.isin(handfuls, handfuls[leads > TRIGGER_THRESHOLD]).mean(axis=1) >= 0.5
    rejected = suspected & (leads > SHARED_TRIGGER_THRESHOLD)
    findings = [
        Assessment(lead, _TRIGGER_REASON if guilty else "", rejected=guilty)
        for lead, guilty in zip(leads.tolist(), rejected.tolist(), strict=True)
    ]
    return StageOutput(findings, docket.note("trigger", leads))


MIN_RANKING = 0.15
FULL_WEIGHT_RANKING = 0.5
"""Shares of the usual skill, in this round or as a running score, whichever is lower."""
_CHANCE_AUC = 0.1
"""Skill that a model can have by luck."""


def ranking(docket: StageInput) -> StageOutput:
    if docket.probe.blind:
        return StageOutput()
    skills = np.array([_soft_auc(docket.probe, model) for model in docket.models()])
    usual = max(_soft_auc(docket.probe, docket.inspection.weights), np.quantile(skills, 0.5, method="higher"))
    kept = (1 - (usual - skills) / max(usual, _CHANCE_AUC)).clip(-1, 1)
    running = docket.running("ranking", kept)
    scores = np.minimum(kept, running).tolist()
    return StageOutput([_assess_ranking(score) for score in scores], docket.note("ranking", running))


def _soft_auc(probe: ReferenceBatch, weights: Vector) -> float:
    """1 if every ransomware sample scores far above every clean one, 0 for chance, -1 for the reverse."""
    margins = probe.answers(weights)[:, 0]
    return float(np.tanh((margins[~probe.clean, None] - margins[probe.clean]) / 2).mean())


def _assess_ranking(score: float) -> Assessment:
    cause = f"its model ranks the reference samples with {max(score, 0):.0%} of the usual skill"
    if score < MIN_RANKING:
        return Assessment(score, cause, rejected=True)
    return Assessment.weighted(score, min(score / FULL_WEIGHT_RANKING, 1), cause)


TOLERATED_COSINE = -0.02
"""A running mean cosine with the other sites that costs nothing."""
COSINE_PENALTY = 20
"""The logarithm of the weight falls by this many times the cosine's shortfall."""


def direction(docket: StageInput) -> StageOutput:
    units = docket.inspection.changes()
    units /= np.maximum(lengths(units), 1e-30)[:, None]
    cosines = (units @ units.T).astype(np.float64).clip(-1, 1)
    np.fill_diagonal(cosines, 1)
    # Updates that are alike share one vote, and do not vote on one another.
    alike = cosines.clip(min=0) ** 2
    votes = (1 - alike) / alike.sum(axis=0)
    scores = docket.running("direction", (votes * cosines).sum(axis=1) / (votes.sum(axis=1) + 1e-9))
    return StageOutput(
        [_assess_direction(score) for score in scores.tolist()], docket.note("direction", scores)
    )


def _assess_direction(score: float) -> Assessment:
    weight = math.exp(COSINE_PENALTY * min(score - TOLERATED_COSINE, 0))
    return Assessment.weighted(score, weight, "it undoes what the other sites have learnt")


KL_WEIGHT = 0.1
"""The price, in reference loss, of one nat of divergence from the weights that the fit starts with."""
FIT_MEMORY = 0.7
"""How much of a site's lost or gained weight, as a logarithm, carries over to its next round."""
MIN_FACTOR, MAX_FACTOR = 1e-3, 2.0
"""The bounds on a site's factor. The median site has 1."""
_FINITE_STEP = 0.25
_DESCENT_STEPS = 20


def fit(docket: StageInput) -> StageOutput:
    if docket.probe.blind:
        return StageOutput()
    prior = softmax(np.log(docket.shares) + FIT_MEMORY * docket.recall("fit", np.zeros(len(docket.shares))))
    factors = _mirror_descent(docket.probe, *_linearise(replace(docket, shares=prior)), prior) / docket.shares
    factors = (factors / np.quantile(factors, 0.5, method="higher")).clip(MIN_FACTOR, MAX_FACTOR)
    return StageOutput(
        [
            Assessment.weighted(factor, factor, "it raises the loss on the reference set")
            for factor in factors.tolist()
        ],
        docket.note("fit", np.log(factors)),
    )


def _linearise(docket: StageInput) -> tuple[Matrix, Matrix]:
    """The average model's answers, and how they change as weight moves to each update."""
    start, mean = docket.inspection.weights, docket.mean_change()
    centre = docket.probe.answers(start + mean)
    nudged = np.array(
        [docket.probe.answers(start + mean + _FINITE_STEP * (own - mean)) for own in docket.changes()]
    )
    return centre, (nudged - np.tensordot(docket.shares, nudged, 1)) / _FINITE_STEP


def _mirror_descent(probe: ReferenceBatch, centre: Matrix, slopes: Matrix, prior: Scores) -> Scores:
    """Mirror descent on the weights. Only a step that lowers the objective is taken."""
    slopes = slopes.reshape(len(prior), -1)

    def objective(tilt: Scores) -> tuple[float, Scores]:
        weights = softmax(np.log(prior) + tilt)
        loss, gradient = probe.loss(centre + (weights @ slopes).reshape(centre.shape))
        return loss + KL_WEIGHT * float(weights @ np.log(weights / prior)), slopes @ gradient.ravel()

    tilt, step = np.zeros(len(prior)), 0.5
    lowest, gradient = objective(tilt)
    for _ in range(_DESCENT_STEPS):
        trial = (tilt - step * (gradient / KL_WEIGHT + tilt)).clip(-30, 30)
        value, slope = objective(trial)
        if value < lowest:
            tilt, lowest, gradient = trial, value, slope
        else:
            step /= 3
    return softmax(np.log(prior) + tilt)


TOLERATED_LOSS = 0.08
"""The reference loss may stay this far above the best shift's: a small set does not fix the level exactly."""
_SHIFTS = np.arange(-120, 121) / 10


def level(docket: StageInput) -> StageOutput:
    probe = docket.probe
    if probe.blind:
        return StageOutput()
    shifted = probe.answers(docket.inspection.weights + docket.mean_change())[:, 0] + _SHIFTS[:, None]
    alarms, misses = np.logaddexp(0, shifted[:, probe.clean]), np.logaddexp(0, -shifted[:, ~probe.clean])
    losses = (alarms.mean(axis=1) + misses.mean(axis=1)) / 2
    shift: float = min(_SHIFTS[losses <= losses.min() + TOLERATED_LOSS].tolist(), key=abs)
    if not shift:
        return StageOutput([Assessment(0)] * len(docket.shares))
    finding = Assessment(shift, f"the averaged model's log-odds were off, and were moved by {shift:+.1f}")
    return StageOutput([finding] * len(docket.shares), correction=-shift * to_benign(probe.plan))


def to_benign(plan: Plan) -> Vector:
    """The change that lowers every sample's log-odds of ransomware by one."""
    change = np.zeros(plan.network.size, dtype=np.float32)
    plan.network.split(change)[-1][0] = -1 if plan.head == "split" else 1
    return change
