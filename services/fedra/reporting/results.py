"""The results of a run: one type for `simulate`, for `demo` and for a real federation."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, field_validator

from fedra.data.samples import Samples
from fedra.errors import DataError, SettingsError, explain
from fedra.learning import model_file
from fedra.learning.metrics import Confusion, confusion, false_alarms_by_kind, headline
from fedra.learning.model import Model
from fedra.learning.rounds import RoundRecord, Verdict

if TYPE_CHECKING:
    from fedra.rpc.operator_client import OperatorClient

MAX_BYTES = 256 << 20
RESULTS_FILE = "results.json"

Rate = Annotated[float, Field(ge=0, le=1)]


class Metrics(BaseModel):
    """A model's headline figures. Each is None where no sample was there to measure it."""

    model_config = ConfigDict(validate_assignment=True, allow_inf_nan=False)

    accuracy: Rate | None = None
    macro_f1: Rate | None = None
    rdr: Rate | None = None
    bdr: Rate | None = None


class SiteAlone(Metrics):
    """What one site reaches without the others."""

    samples: int | None = None


class Share(BaseModel):
    """A rate with its counts. Without any sample it has no value."""

    rate: Rate | None
    count: NonNegativeInt
    total: NonNegativeInt


class Results(Metrics):
    """All that is told about a run. Its figures are on test samples or, without any, the sites' own."""

    history: list[RoundRecord]
    rounds: int | None = None
    title: str = Field(default="report", exclude=True)
    settings: dict[str, Any] = {}
    test_samples: int | None = None
    threshold: float | None = None
    confusion: Confusion | None = None
    false_alarms: dict[str, Share] = {}
    """On the clean test samples that are an `exe`, and on those that are a `dll`."""
    alone: dict[str, SiteAlone] = {}
    attackers: list[str] | None = None
    """None in a real run, where nobody knows."""
    honest_rejected: Rate | None = None
    attackers_rejected: Rate | None = None
    targeted_passed: Rate | None = None
    released: bool | None = None
    """Whether a trial's model passed the gate."""
    remarks: list[str] = []
    synthetic: bool = False
    model: str | None = None
    """Where the model file was written."""
    data_sha256: str | None = None
    fedra: str | None = None
    """The version of Fedra that ran the trial."""

    @field_validator("history")
    @classmethod
    def _rounds_are_plausible(cls, history: list[RoundRecord]) -> list[RoundRecord]:
        for record in history:
            if not 1 <= record.round <= 1 << 32:
                raise ValueError("a round's number is out of range")
            if not all(0 <= rate <= 1 for rate in record.figures.values()):
                raise ValueError("a round's figures must lie between 0 and 1")
        return history

    @classmethod
    def of(cls, history: Sequence[RoundRecord], attackers: Collection[str] | None = None) -> Self:
        """What the defence did, with the sites' last figures."""
        results = cls(history=list(history), rounds=len(history))
        if history:
            results._set_metrics(history[-1].figures)
        if attackers is not None:
            sites = site_histories(history)
            results.attackers = list(attackers)
            results.honest_rejected = _rejected_share(one for one in sites if one.site not in attackers)
            results.attackers_rejected = _rejected_share(one for one in sites if one.site in attackers)
        return results

    def add_model(self, model: Model, test: Samples | None) -> None:
        """Take a model's figures: on the test samples, or without any those that the sites gave."""
        self.threshold = model.threshold
        self.synthetic = model.plan.classes.synthetic
        if test is None:
            self._set_metrics(model.metrics)
        else:
            self._set_metrics(headline(model, test))
            self.test_samples = len(test)
            self.confusion = confusion(model, test)
            flagged = model.predict_samples(test).flagged
            by_kind = false_alarms_by_kind(test.resolved(model.plan.classes), flagged)
            self.false_alarms = {kind: Share(rate=rate.value, **vars(rate)) for kind, rate in by_kind.items()}

    def add_gate(self, released: bool | None, reasons: Iterable[str]) -> None:
        self.released = released
        self.remarks += [f"The release gate: {reason}" for reason in reasons]

    def _set_metrics(self, metrics: Mapping[str, float | None]) -> None:
        for name in Metrics.model_fields:
            setattr(self, name, metrics.get(name))

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise DataError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
        try:
            return cls.model_validate_json(content.decode("utf-8-sig", errors="replace"))
        except ValidationError as error:
            raise DataError(
                f"{path} is not UTF-8 JSON from `fedra simulate` or `fedra demo`: {explain(error)[:300]}"
            ) from error


@dataclass(frozen=True)
class SiteHistory:
    """The verdicts on one site's updates."""

    site: str
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    """By round."""

    @property
    def rejected(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts.values() if not verdict.accepted]


def site_histories(history: Iterable[RoundRecord]) -> list[SiteHistory]:
    """A run's verdicts by site, with site-2 before site-10."""
    sites: dict[str, SiteHistory] = {}
    for record in history:
        for verdict in record.verdicts:
            sites.setdefault(verdict.site, SiteHistory(verdict.site)).verdicts[record.round] = verdict
    return [sites[name] for name in sorted(sites, key=natural_order)]


def natural_order(name: str) -> str:
    """A key that sorts the numbers within names by their value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _rejected_share(sites: Iterable[SiteHistory]) -> float:
    chosen = list(sites)
    sent = sum(len(one.verdicts) for one in chosen)
    return sum(len(one.rejected) for one in chosen) / max(sent, 1)


def real_run(
    operator: "OperatorClient", run_id: int, read_test: Callable[[Model], Samples] | None
) -> Results:
    """A run's results, from the aggregator. `read_test` gives samples to measure its model on."""
    run = operator.run(run_id)
    history = operator.history(run.id)
    results = Results.of(history)
    results.title = f"run {run.id}"
    results.settings = {
        "state": run.state,
        "rounds": f"{len(history)} of {run.rounds}",
        "quorum": run.quorum,
        "defense": run.defense,
    }
    if run.remark:
        results.remarks = [f"The run's remark: {run.remark}"]
    if run.model_version:
        listing = operator.model(run.model_version)
        model = model_file.parse(operator.export(run.model_version)).model
        results.settings |= {"recipe": model.plan.recipe, "model": f"{listing.version}, {listing.status}"}
        results.add_model(model, read_test(model) if read_test else None)
        results.add_gate(None, listing.gate.reasons)
    elif read_test:
        raise SettingsError(f"run {run.id} is {run.state} and has made no model: leave --test out")
    return results
