"""The stages of the default defence. Each scores every update, and gives a reason for what it does.

A stage is a function from `StageInput` to `StageOutput`. `STAGES`, at the end, sets their order.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedra.data.samples import Samples
from fedra.defense.fed_lsae import latent_similarity
from fedra.defense.fedavg import Scores
from fedra.defense.reference import mapped
from fedra.defense.similarity import Matrix, larger_cluster, lengths
from fedra.defense.stage import (
    BASELINE_NORM,
    Assessment,
    ReferenceBatch,
    Stage,
    StageInput,
    StageOutput,
    softmax,
)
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
    """The norm of one round's update on the reference set, from random weights."""
    rows, targets = mapped(plan, reference)
    start = plan.network.initial(seed)
    trained = train(plan, start, rows.values, targets, seed, rows.listings)
    return {BASELINE_NORM: np.array([np.linalg.norm(trained - start)])}


def size(given: StageInput) -> StageOutput:
    """Norm clipping: an update may not be much longer than the others."""
    inspection = given.inspection
    start = inspection.weights.astype(np.float64)
    norms = np.array([np.linalg.norm(update.weights - start) for update in inspection.updates])
    usual = max(np.quantile(norms, 0.5, method="lower"), BASELINE_NORM_SHARE * given.baseline_norm)
    return StageOutput([_assess_size(ratio) for ratio in (norms / (usual or 1)).tolist()])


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


def latent(given: StageInput) -> StageOutput:
    """Fed-LSAE, which here drops the smaller cluster only when it stands clearly apart."""
    similarity = latent_similarity(given.inspection, given.models())
    distance = (1 - similarity).clip(min=_CKA_NOISE)
    larger = larger_cluster(np.log(distance))
    ratios = distance / distance[larger].max()
    apart = 2 * larger.sum() > len(larger) and ratios[~larger].min(initial=np.inf) > CLUSTER_SEPARATION
    return StageOutput(
        [
            Assessment(score, _latent_reason(ratio), rejected=True)
            if apart and ratio > 1
            else Assessment(score)
            for score, ratio in zip(similarity.tolist(), ratios.tolist(), strict=True)
        ]
    )


def _latent_reason(ratio: float) -> str:
    return f"in Fed-LSAE's latent space it is {ratio:.0f} times as far from the global model as the majority"


TOP_K = 4
BASELINE_RANK = 12
"""The `TOP_K` inputs that moved most are compared with the input of this rank."""
MEDIAN_FACTOR = 1.5
"""An input's move counts as far as it exceeds this many times the median site's."""
TRIGGER_THRESHOLD = 0.018
"""The moving average of their lead, in baseline norms."""
SHARED_TRIGGER_THRESHOLD = 0.003
"""The same, if half of those inputs are a rejected site's. A site with little ransomware plants less."""
FULL_WIDTH = 512
"""With fewer inputs, each carries more of an honest update, and a lead counts for less in proportion."""
_TRIGGER_REASON = "it hangs on a few inputs that other sites leave alone, as a backdoor does"


def trigger(given: StageInput) -> StageOutput:
    """Backdoor detection: an update must not hang on a few inputs that the other sites leave alone.

    That is how a trigger is learnt. A new family differs in many inputs, and leans on none so much.
    """
    network = given.inspection.plan.network
    start = network.split(given.inspection.weights)[0]
    moves = np.array([np.linalg.norm(network.split(model)[0] - start, axis=0) for model in given.models()])
    if not given.baseline_norm or moves.shape[1] < 2 * BASELINE_RANK:
        return StageOutput()
    own = moves - MEDIAN_FACTOR * np.median(moves, axis=0)
    top_inputs = np.argsort(own, kind="stable")[:, -TOP_K:]
    ahead = np.take_along_axis(own, top_inputs, axis=1).mean(axis=1) - np.sort(moves)[:, -BASELINE_RANK]
    width_factor = min(moves.shape[1] / FULL_WIDTH, 1)
    leads = given.moving_average("trigger", ahead.clip(min=0) / given.baseline_norm * width_factor)
    suspected = np.isin(top_inputs, top_inputs[leads > TRIGGER_THRESHOLD]).mean(axis=1) >= 0.5
    rejected = suspected & (leads > SHARED_TRIGGER_THRESHOLD)
    assessments = [
        Assessment(lead, _TRIGGER_REASON if guilty else "", rejected=guilty)
        for lead, guilty in zip(leads.tolist(), rejected.tolist(), strict=True)
    ]
    return StageOutput(assessments, given.save_score("trigger", leads))


MIN_RANKING = 0.15
FULL_WEIGHT_RANKING = 0.5
"""Shares of the usual soft AUC, in this round or as a moving average, whichever is lower."""
_CHANCE_AUC = 0.1
"""The soft AUC that a model can have by luck."""


def ranking(given: StageInput) -> StageOutput:
    """A site's model must still rank the reference set's ransomware above its clean samples.

    An honest site that holds one class shifts all scores and blurs their order. False labels destroy it.
    """
    if given.batch.lacks_a_class:
        return StageOutput()
    aucs = np.array([_soft_auc(given.batch, model) for model in given.models()])
    usual = max(_soft_auc(given.batch, given.inspection.weights), np.quantile(aucs, 0.5, method="higher"))
    kept = (1 - (usual - aucs) / max(usual, _CHANCE_AUC)).clip(-1, 1)
    running = given.moving_average("ranking", kept)
    scores = np.minimum(kept, running).tolist()
    return StageOutput([_assess_ranking(score) for score in scores], given.save_score("ranking", running))


def _soft_auc(batch: ReferenceBatch, weights: Vector) -> float:
    """1 if every ransomware sample scores far above every clean one, 0 for chance, -1 for the reverse."""
    margins = batch.logits(weights)[:, 0]
    return float(np.tanh((margins[~batch.clean, None] - margins[batch.clean]) / 2).mean())


def _assess_ranking(score: float) -> Assessment:
    cause = f"its model ranks the reference samples with {max(score, 0):.0%} of the usual skill"
    if score < MIN_RANKING:
        return Assessment(score, cause, rejected=True)
    return Assessment.weighted(score, min(score / FULL_WEIGHT_RANKING, 1), cause)


TOLERATED_COSINE = -0.02
"""A moving average of the cosine with the other sites that costs nothing."""
COSINE_PENALTY = 20
"""The logarithm of the weight falls by this many times the cosine's shortfall."""


def direction(given: StageInput) -> StageOutput:
    """Cosine similarity: an update that undoes what the others have learnt counts for less.

    Honest sites with different samples go in unrelated directions, seldom in opposite ones. Nobody is
    rejected: the honest sites oppose the poisoners just as much, and only their variety tells them apart.
    """
    units = given.inspection.changes()
    units /= np.maximum(lengths(units), 1e-30)[:, None]
    cosines = (units @ units.T).astype(np.float64).clip(-1, 1)
    np.fill_diagonal(cosines, 1)
    # Updates that are alike share one vote, and do not vote on one another.
    alike = cosines.clip(min=0) ** 2
    votes = (1 - alike) / alike.sum(axis=0)
    mean_cosines = (votes * cosines).sum(axis=1) / (votes.sum(axis=1) + 1e-9)
    scores = given.moving_average("direction", mean_cosines)
    return StageOutput(
        [_assess_direction(score) for score in scores.tolist()], given.save_score("direction", scores)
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


def fit(given: StageInput) -> StageOutput:
    """Averaging weights fitted to the loss on the reference set, and held near the sample counts."""
    if given.batch.lacks_a_class:
        return StageOutput()
    earlier = given.load_score("fit", np.zeros(len(given.shares)))
    prior = softmax(np.log(given.shares) + FIT_MEMORY * earlier)
    centre, slopes = _linearise(replace(given, shares=prior))
    factors = _mirror_descent(given.batch, centre, slopes, prior) / given.shares
    factors = (factors / np.quantile(factors, 0.5, method="higher")).clip(MIN_FACTOR, MAX_FACTOR)
    return StageOutput(
        [
            Assessment.weighted(factor, factor, "it raises the loss on the reference set")
            for factor in factors.tolist()
        ],
        given.save_score("fit", np.log(factors)),
    )


def _linearise(given: StageInput) -> tuple[Matrix, Matrix]:
    """The average model's logits, and how they change as weight moves to each update."""
    start, mean = given.inspection.weights, given.mean_change()
    centre = given.batch.logits(start + mean)
    nudged = np.array(
        [given.batch.logits(start + mean + _FINITE_STEP * (own - mean)) for own in given.changes()]
    )
    return centre, (nudged - np.tensordot(given.shares, nudged, 1)) / _FINITE_STEP


def _mirror_descent(batch: ReferenceBatch, centre: Matrix, slopes: Matrix, prior: Scores) -> Scores:
    """Mirror descent on the weights. Only a step that lowers the objective is taken."""
    slopes = slopes.reshape(len(prior), -1)

    def objective(tilt: Scores) -> tuple[float, Scores]:
        weights = softmax(np.log(prior) + tilt)
        loss, gradient = batch.loss(centre + (weights @ slopes).reshape(centre.shape))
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


def level(given: StageInput) -> StageOutput:
    """Bias correction: if the averaged model's scores have all slid one way, move them back.

    Ranking cannot see such a shift, and no single update need be to blame for it.
    """
    batch = given.batch
    if batch.lacks_a_class:
        return StageOutput()
    shifted = batch.logits(given.inspection.weights + given.mean_change())[:, 0] + _SHIFTS[:, None]
    alarms = np.logaddexp(0, shifted[:, batch.clean])
    misses = np.logaddexp(0, -shifted[:, ~batch.clean])
    losses = (alarms.mean(axis=1) + misses.mean(axis=1)) / 2
    shift: float = min(_SHIFTS[losses <= losses.min() + TOLERATED_LOSS].tolist(), key=abs)
    if not shift:
        return StageOutput([Assessment(0)] * len(given.shares))
    assessment = Assessment(shift, f"the averaged model's log-odds were off, and were moved by {shift:+.1f}")
    return StageOutput([assessment] * len(given.shares), correction=-shift * to_benign(batch.plan))


def to_benign(plan: Plan) -> Vector:
    """The change that lowers every sample's log-odds of ransomware by one."""
    change = np.zeros(plan.network.size, dtype=np.float32)
    plan.network.split(change)[-1][0] = -1 if plan.head == "split" else 1
    return change


STAGES: Mapping[str, Stage] = {
    "size": size,
    "cka": latent,
    "trigger": trigger,
    "ranking": ranking,
    "direction": direction,
    "fit": fit,
    "level": level,
}
"""In order, by the name of their score."""
