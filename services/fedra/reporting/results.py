"""The results of a run: one type for `simulate`, for `demo` and for a real federation."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from fedra.data.samples import Samples
from fedra.errors import DataError, SettingsError, explain
from fedra.learning import model_file
from fedra.learning.metrics import Confusion, confusion, headline
from fedra.learning.model import Model
from fedra.learning.rounds import RoundRecord, Verdict

if TYPE_CHECKING:
    from fedra.rpc.operator_client import OperatorClient

MAX_BYTES = 256 << 20
RESULTS_FILE = "results.json"

Rate = Annotated[float, Field(ge=0, le=1)]


class Metrics(BaseModel):
    """A model's headline figures. Each is None where no sample was there to measure it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    accuracy: Rate | None = None
    macro_f1: Rate | None = None
    rdr: Rate | None = None
    bdr: Rate | None = None


class SiteAlone(Metrics):
    """What one site reaches without the others."""

    samples: int | None = None


class Results(Metrics):
    """All that is told about a run. Its figures are on test samples or, without any, the sites' own."""

    history: list[RoundRecord]
    rounds: int | None = None
    title: str = "report"
    settings: dict[str, Any] = {}
    test_samples: int | None = None
    threshold: float | None = None
    confusion: Confusion | None = None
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
        results = results.model_copy(update=history[-1].figures if history else {})
        if attackers is None:
            return results
        sites = site_histories(history)
        rates = {
            "attackers": list(attackers),
            "honest_rejected": _rejected_share(one for one in sites if one.site not in attackers),
            "attackers_rejected": _rejected_share(one for one in sites if one.site in attackers),
        }
        return results.model_copy(update=rates)

    def measured(self, model: Model, test: Samples | None) -> Self:
        """With a model's figures: on the test samples, or without any those that the sites gave."""
        figures: dict[str, Any] = dict.fromkeys(Metrics.model_fields)
        if test is None:
            figures |= model.metrics
        else:
            figures |= headline(model, test)
            figures |= {"test_samples": len(test), "confusion": confusion(model, test)}
        figures |= {"threshold": model.threshold, "synthetic": model.plan.classes.synthetic}
        return self.model_copy(update=figures)

    def with_gate(self, released: bool | None, reasons: Iterable[str]) -> Self:
        remarks = [*self.remarks, *(f"The release gate: {reason}" for reason in reasons)]
        return self.model_copy(update={"released": released, "remarks": remarks})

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
    settings = {
        "state": run.state,
        "rounds": f"{len(history)} of {run.rounds}",
        "quorum": run.quorum,
        "defense": run.defense,
    }
    remarks = [f"The run's remark: {run.remark}"] if run.remark else []
    results = Results.of(history).model_copy(update={"title": f"run {run.id}", "remarks": remarks})
    if run.model_version:
        listing = operator.model(run.model_version)
        model = model_file.parse(operator.export(run.model_version)).model
        settings |= {"recipe": model.plan.recipe, "model": f"{listing.version}, {listing.status}"}
        results = results.measured(model, read_test(model) if read_test else None)
        results = results.with_gate(None, listing.gate.reasons)
    elif read_test:
        raise SettingsError(f"run {run.id} is {run.state} and has made no model: leave --test out")
    return results.model_copy(update={"settings": settings})
