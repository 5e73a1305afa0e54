"""The DRA paper's experiment. docs/detection.md lists what the paper leaves open."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from fedra.data.labels import Classes
from fedra.data.samples import Samples
from fedra.defense.fedavg import FedAvg
from fedra.defense.rule import Inspection
from fedra.errors import DataError
from fedra.learning.metrics import Confusion, confusion
from fedra.learning.model import Model
from fedra.learning.network import Vector
from fedra.learning.plan import Plan
from fedra.learning.recipes import make_plan
from fedra.learning.rounds import Checkpoint, Update, apply_decision, seed_for
from fedra.learning.training import train
from fedra.testbed.layout import partition_samples, site_name, split_by_group

SITE_COUNTS = (2, 3, 4)
EPOCH_COUNTS = (1, 2, 4, 8, 16)
TEST_SHARE = 0.15

Result = tuple[tuple[str, ...], Confusion]
"""A place in the results, and what one trial found for it."""


def reproduce(
    samples: Samples, trials: int, rounds: int, grouped: bool, seed: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """Tables 3 and 4 and Figures 7 and 8. Each figure is a mean over the trials, with its deviation."""
    found = defaultdict(list)
    for trial in range(trials):
        for place, matrix in _trial(samples, rounds, grouped, seed_for(seed, "dra", trial)):
            found[place].append(matrix.metrics())
        say(f"Trial {trial + 1}/{trials}")
    results: dict[str, Any] = {}
    for (*branches, leaf), runs in found.items():
        node = results
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}
        node[leaf]["accuracy_deviation"] = float(np.std([run["accuracy"] for run in runs]))
    return results


def share_benign(samples: Samples, sites: int, random: np.random.Generator) -> list[Samples]:
    """Table 2: each family is divided evenly, and every site has all benign rows."""
    clean = samples.benign
    return [
        Samples.join([samples.take(clean), part])
        for part in partition_samples(samples.take(~clean), sites, "iid", random)
    ]


def _trial(samples: Samples, rounds: int, grouped: bool, seed: int) -> Iterator[Result]:
    random, classes = np.random.default_rng(seed), Classes.of(samples.labels.tolist())
    test, training = split_by_group(samples, TEST_SHARE, random, None if grouped else np.arange(len(samples)))
    if len(set(test.benign.tolist())) < 2:
        raise DataError("the data is too small to set both benign and ransomware samples aside for the test")
    plan = make_plan("dra", samples.fields, classes, training)
    test, training = test.select(plan.fields), training.select(plan.fields)

    def scored(weights: Vector) -> Confusion:
        return confusion(Model(plan, weights), test)

    for count in SITE_COUNTS:
        sites = share_benign(training, count, random)
        federated = _federate(plan, sites, rounds, seed)
        yield ("sites", str(count), "global"), scored(federated[-1])
        for index, site in enumerate(sites):
            yield ("sites", str(count), site_name(index)), scored(_federate(plan, [site], rounds, seed)[-1])

    pooled = _federate(plan, [training], rounds, seed)
    yield ("pooled", "fnn"), scored(pooled[-1])
    inputs, questions = plan.encoder.encode(training.values), plan.encoder.encode(test.values)
    for name, rival in {"svm": SVC(C=100), "rf": RandomForestClassifier(random_state=seed % 2**32)}.items():
        yield (
            ("pooled", name),
            Confusion.of(test.labels, rival.fit(inputs, training.labels).predict(questions)),
        )

    for epochs in EPOCH_COUNTS:  # this and the curve use the last split, among four sites
        varied = plan.with_epochs(epochs)
        weights = federated if varied == plan else _federate(varied, sites, rounds, seed)
        yield ("epochs", str(epochs)), scored(weights[-1])
    for name, history in {"global": federated, "pooled": pooled}.items():
        for number, after in enumerate(history, start=1):
            yield ("rounds", name, str(number)), scored(after)


def _federate(plan: Plan, sites: list[Samples], rounds: int, seed: int) -> list[Vector]:
    """The weights after each round of the paper's Figure 4, in which sites hold nothing out."""
    targets = [plan.classes.targets(site.labels) for site in sites]
    checkpoint = Checkpoint(plan.network.initial(seed))
    history = []
    for number in range(rounds):
        updates = []
        for index, site in enumerate(sites):
            weights = train(
                plan, checkpoint.weights, site.values, targets[index], seed_for(seed, number, index)
            )
            updates.append(Update(site_name(index), weights, len(site)))
        decision = FedAvg().inspect(Inspection(plan, None, number, seed, checkpoint.weights, updates, {}))
        checkpoint = apply_decision(checkpoint, updates, decision)
        history.append(checkpoint.weights)
    return history
