"""Training the contenders of the detection benchmark, and comparing them on the same rows."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from fedra.data.labels import BENIGN
from fedra.data.samples import Samples
from fedra.defense.rule import defense_named
from fedra.learning.model import Model
from fedra.learning.recipes import DEFAULT_ROUNDS, make_plan
from fedra.testbed.layout import Layout, split_dataset
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial

SITES = 4
CONTENDERS = ("default", "forest", "dra")
_RESAMPLES = 2000


@dataclass(frozen=True)
class Division:
    """One seed's division of the training rows, as `fedra simulate --test` makes it."""

    layout: Layout
    defense: str
    seed: int

    @classmethod
    def of(cls, training, defense, seed, partition="iid", sites=SITES):
        return cls(
            split_dataset(training, sites, partition, seed, training.take(np.arange(0))), defense, seed
        )

    @property
    def pooled(self):
        return Samples.join(list(self.layout.sites.values()))

    def with_sites(self, sites):
        return replace(self, layout=replace(self.layout, sites={f"site-{n}": s for n, s in enumerate(sites)}))

    def model(self, recipe="default", rounds=DEFAULT_ROUNDS):
        layout = self.layout
        plan = make_plan(recipe, layout.reference.fields, layout.classes, layout.reference)
        defense = self.defense if recipe == "default" else "none"
        first = Model.untrained(plan, self.seed)
        if not rounds:
            reference = layout.reference.select(plan.fields)
            return Model(
                plan, defense_named(defense).warm_up(plan, reference, first.weights, self.seed).weights
            )
        return simulate(first, layout, Trial(rounds=rounds, defense=defense, seed=self.seed)).model

    def federation(self, recipe="default"):
        """A function from samples to their labels and their scores."""
        model = self.model(recipe)

        def judge(samples):
            found = model.predict(samples.select(model.plan.fields).values)
            return found.labels, found.margins

        return judge

    def contenders(self):
        return {name: self.forest() if name == "forest" else self.federation(name) for name in CONTENDERS}

    def alone(self):
        """The same for each site that trains by itself."""
        return [
            replace(self.with_sites([s]), defense="none").federation() for s in self.layout.sites.values()
        ]

    def forest(self):
        """The same for a random forest on the rows of all sites, held-out ones included."""
        pooled = self.pooled
        forest = RandomForestClassifier(random_state=self.seed).fit(pooled.values, pooled.labels)

        def judge(samples):
            votes = forest.predict_proba(samples.values)
            return forest.classes_[votes.argmax(axis=1)], 1 - votes[:, forest.classes_ == BENIGN][:, 0]

        return judge


class Tally:
    """Hits and misses by contender. Contenders that are compared must have seen the same rows."""

    def __init__(self):
        self._hits, self._groups = {}, {}

    def add(self, name, hits, groups):
        self._hits.setdefault(name, []).append(hits)
        self._groups.setdefault(name, []).append(groups)

    def score(self, name, judge, test):
        """Count accuracy, RDR and BDR, and how often ransomware and benign are told apart."""
        said, clean, groups = judge(test)[0], test.labels == BENIGN, test.groups()
        told_apart = (said == BENIGN) == clean
        self.add(name, said == test.labels, groups)
        self.add(f"{name} binary", told_apart, groups)
        self.add(f"{name} rdr", told_apart[~clean], groups[~clean])
        self.add(f"{name} bdr", told_apart[clean], groups[clean])

    def rate(self, name):
        """In percent."""
        return 100 * np.concatenate(self._hits[name]).mean()

    def counted(self, name):
        hits = np.concatenate(self._hits[name])
        return f"{self.rate(name):.2f}% ({hits.sum():,} of {len(hits):,})"

    def gap(self, name, other):
        return self.rate(name) - self.rate(other)

    def paired(self, name, other):
        """The difference in points, with a 95% interval from resampling whole groups."""
        gains = np.concatenate(self._hits[name]).astype(int) - np.concatenate(self._hits[other])
        group = np.unique(np.concatenate(self._groups[name]), return_inverse=True)[1]
        sums, sizes = np.bincount(group, gains), np.bincount(group)
        drawn = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
        low, high = np.percentile(100 * sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1), [2.5, 97.5])
        return f"{self.gap(name, other):+.1f} points ({low:+.1f} to {high:+.1f})"
