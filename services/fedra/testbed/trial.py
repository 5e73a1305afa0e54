"""A trial's options. `simulate`, `demo`, `testbed up`, Compose and Helm all fill in this one type."""

import os
from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedra.data.labels import Classes
from fedra.data.reader import DEFAULT_PASSWORDS, ReadOptions
from fedra.defense.rule import check_defense
from fedra.errors import DataError, SettingsError, explain
from fedra.extractor.local import load_samples
from fedra.learning import baseline as baselines
from fedra.learning.local import LocalData
from fedra.learning.model import Model
from fedra.learning.plan import Plan
from fedra.learning.recipes import DEFAULT_ROUNDS, RunSettings, first_model
from fedra.learning.rounds import seed_for
from fedra.testbed import synthetic
from fedra.testbed.attacks import NO_ATTACK, check_attack, count_attackers
from fedra.testbed.layout import Layout, site_name, split_dataset

SITE_FILES = {"per_family": 12, "benign": 100}
"""The synthetic files of each site."""
VARIABLES = (
    "sites", "rounds", "attack", "attackers", "defense", "partition", "recipe", "seed", "label_column",
    "ignore_columns",
)  # fmt: skip
"""The options that containers take from TESTBED_ variables."""


class Trial(BaseModel):
    """What a federation under test is to be. A testbed resumes only if this has the same JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: tuple[str, ...] = ()
    """Without any, each site gets synthetic files."""
    label_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    sites: int = Field(default=4, ge=1)
    rounds: int = Field(default=DEFAULT_ROUNDS, ge=1)
    partition: str = "iid"
    recipe: str = "default"
    attack: str = NO_ATTACK
    attackers: int = Field(default=0, ge=0)
    defense: str = "default"
    seed: int = Field(default=0, ge=0, le=1 << 32)
    sites_per_round: int | None = Field(default=None, ge=1, exclude_if=lambda count: count is None)
    baseline: str = Field(default=baselines.SHIPPED, exclude_if=lambda choice: choice == baselines.SHIPPED)
    passwords: tuple[str, ...] = Field(default=DEFAULT_PASSWORDS, exclude=True)

    @classmethod
    def chosen(cls, **options: Any) -> Self:
        """From a user's options, in which None asks for the default. 40% attack, unless `attackers` says."""
        trial = cls(**{name: value for name, value in options.items() if value is not None})
        if trial.sites_per_round and trial.sites_per_round > trial.sites:
            raise SettingsError(f"a round cannot have {trial.sites_per_round} of {trial.sites} sites")
        asked = None if options.get("attackers") is None else trial.attackers
        return trial.model_copy(update={"attackers": count_attackers(trial.attack, asked, trial.sites)})

    @classmethod
    def for_services(cls, **options: Any) -> Self:
        """The same for real services. They load no plug-in, and from three sites on some poison."""
        given = cls(
            **{name: options[name] for name in ("sites", "attackers") if options.get(name) is not None}
        )
        if options.get("attack") is None and (given.attackers or given.sites >= 3):
            options["attack"] = "label-flip"
        trial = cls.chosen(**options)
        check_attack(trial.attack)
        check_defense(trial.defense)
        return trial

    @classmethod
    def from_environment(cls, data: tuple[str, ...] = ()) -> Self:
        options: dict[str, Any] = {
            name: os.environ.get(f"TESTBED_{name.upper()}") or None for name in VARIABLES
        }
        columns = (options["ignore_columns"] or "").split(",")
        options["ignore_columns"] = [name.strip() for name in columns if name.strip()]
        try:
            return cls.for_services(data=data, **options)
        except ValidationError as error:
            raise SettingsError(f"invalid TESTBED_ variable: {explain(error)}") from error

    @property
    def names(self) -> list[str]:
        return [site_name(index) for index in range(self.sites)]

    @property
    def poisoners(self) -> list[str]:
        """The attackers are the first sites."""
        return [] if self.attack == NO_ATTACK else [site_name(index) for index in range(self.attackers)]

    @property
    def has_files(self) -> bool:
        """Whether sites get folders of files, rather than rows put in their stores."""
        return not self.data and self.partition == "iid"

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.label_column, self.ignore_columns, self.passwords)

    def site_seed(self, name: str) -> int:
        return seed_for(self.seed, name)

    def layout(self, say: Callable[[str], None]) -> Layout:
        if self.has_files:
            sites = {name: synthetic.samples(self.site_seed(name), **SITE_FILES) for name in self.names}
            trusted = synthetic.samples(self.site_seed("reference"), per_family=8, benign=80)
            test = synthetic.samples(self.site_seed("test"), per_family=40, benign=300)
            return Layout(Classes.of(trusted.labels.tolist()), trusted, sites, test)
        if self.data:
            samples = load_samples(self.data, self.read_options, say)
        else:
            sizes = {kind: 2 * self.sites * count for kind, count in SITE_FILES.items()}
            samples = synthetic.samples(self.seed, **sizes)
        return split_dataset(samples, self.sites, self.partition, self.seed)

    def run_settings(self, layout: Layout) -> RunSettings:
        return RunSettings(
            rounds=self.rounds,
            sites_per_round=self.sites_per_round,
            seed=self.seed,
            recipe=self.recipe,
            classes=layout.classes,
        )

    def first_model(self, layout: Layout) -> Model:
        """As the defense service would make it."""
        return first_model(self.run_settings(layout), layout.reference, None, baselines.chosen(self.baseline))

    def describe_poisoning(self) -> str:
        return (
            f"poisoning by {self.attack}: {', '.join(self.poisoners)}" if self.poisoners else "nobody poisons"
        )

    def describe(self) -> str:
        data = "your data" if self.data else "synthetic data, which says nothing about real ransomware"
        size = f"{self.sites} sites, {self.rounds} rounds, defence {self.defense}"
        return f"{size}; {self.describe_poisoning()}; {data}"


def training_sites(plan: Plan, layout: Layout) -> dict[str, LocalData]:
    """The sites that have something to train on, by name."""
    data = {site: LocalData.of(plan, samples) for site, samples in sorted(layout.sites.items())}
    trainers = {site: rows for site, rows in data.items() if len(rows.training)}
    if not trainers:
        raise DataError("no site would have a sample to train on: give more data or fewer sites")
    return trainers
