"""A run's results as plain values, ready for JSON."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fedra.data.samples import Samples
from fedra.learning.local import LocalData
from fedra.learning.metrics import confusion, headline
from fedra.learning.model import Model
from fedra.learning.plan import Plan
from fedra.learning.rounds import RoundRecord
from fedra.testbed.layout import Layout
from fedra.testbed.simulation import Scenario, load_attack, simulate

_HEADLINE = ("accuracy", "macro_f1", "rdr", "bdr")


def summarise(
    model: Model, test: Samples, history: Sequence[RoundRecord], attackers: Collection[str]
) -> dict[str, Any]:
    """The model on the test rows, and what the defence did. A rate with no samples behind it is None."""
    verdicts = [verdict for record in history for verdict in record.verdicts]
    honest = [not verdict.accepted for verdict in verdicts if verdict.site not in attackers]
    poisoned = [not verdict.accepted for verdict in verdicts if verdict.site in attackers]
    return _scored(model, test) | {
        "rounds": len(history),
        "honest_rejected": sum(honest) / max(len(honest), 1),
        "attackers_rejected": sum(poisoned) / max(len(poisoned), 1),
        "attackers": list(attackers),
        "threshold": model.threshold,
        "test_samples": len(test),
        "confusion": _confusion(model, test),
        "history": [asdict(record) for record in history],
    }


def alone(plan: Plan, layout: Layout, rounds: int, seed: int) -> dict[str, dict[str, Any]]:
    """Each site trained by itself, on its true labels, and scored on the test rows."""
    results = {}
    for site, samples in layout.sites.items():
        figures = dict.fromkeys(_HEADLINE)
        if len(LocalData.of(plan, samples).training):
            outcome = simulate(
                plan, replace(layout, sites={site: samples}), Scenario(rounds, "none", seed=seed)
            )
            figures = _scored(outcome.model, layout.test)
        results[site] = figures | {"samples": len(samples)}
    return results


def targeted_passed(model: Model, layout: Layout, scenario: Scenario) -> float | None:
    """For an attack that aims at some samples, the share of them that pass as benign."""
    attack, attackers = load_attack(scenario.attack), scenario.attacking(layout)
    honest = [rows for site, rows in layout.sites.items() if site not in attackers]
    peers = [LocalData.of(model.plan, samples).training for samples in honest]
    aimed_at = attack and attack.targeted(peers, layout.test.select(model.plan.fields))
    return float(1 - model.predict(aimed_at.values).flagged.mean()) if aimed_at else None


def digest(*parts: Samples) -> str:
    """SHA-256 over the fields, values and labels, whatever files they came from."""
    hashed = hashlib.sha256()
    for samples in parts:
        hashed.update(repr((samples.fields, samples.labels.tolist())).encode())
        hashed.update(np.where(np.isnan(samples.values), np.nan, samples.values).astype("<f8").tobytes())
    return hashed.hexdigest()


def _scored(model: Model, test: Samples) -> dict[str, Any]:
    figures = headline(model, test)
    return {name: figures.get(name) for name in _HEADLINE}


def _confusion(model: Model, test: Samples) -> dict[str, Any]:
    """`counts[i][j]` samples of `labels[i]` were given `labels[j]`."""
    found = confusion(model, test)
    return {"labels": list(found.labels), "counts": found.counts.tolist()}
