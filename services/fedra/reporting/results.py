"""What a report is made from: the JSON of `simulate` and `demo`, or the same from an aggregator."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, model_validator

from fedra.errors import DataError, explain

MAX_BYTES = 256 << 20

Rate = Annotated[float, Field(ge=0, le=1)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Figures(_Part):
    """None where no sample was there to measure it."""

    accuracy: Rate | None = None
    macro_f1: Rate | None = None
    rdr: Rate | None = None
    bdr: Rate | None = None


class Verdict(_Part):
    site: str
    accepted: bool
    weight: float
    scores: dict[str, float] = {}
    reasons: list[str] = []


class Round(_Part):
    round: int = Field(ge=1, le=1 << 32)
    verdicts: list[Verdict]
    figures: Figures
    """The sites' figures for the model that the round started from."""


class Confusion(_Part):
    """`counts[i][j]` samples of `labels[i]` were given `labels[j]`."""

    labels: list[str]
    counts: list[list[NonNegativeInt]]

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if {len(self.counts), *map(len, self.counts)} != {len(self.labels)}:
            raise ValueError("must have one row and one column per label")
        return self


class Results(Figures):
    """The figures are on test samples if there were any, and else the sites' own."""

    history: list[Round]
    title: str = "report"
    settings: dict[str, Any] = {}
    test_samples: int | None = None
    threshold: float | None = None
    confusion: Confusion | None = None
    alone: dict[str, Figures] = {}
    attackers: list[str] | None = None
    """None in a real run, where nobody knows."""
    honest_rejected: Rate | None = None
    attackers_rejected: Rate | None = None
    targeted_passed: Rate | None = None
    released: bool | None = None
    remarks: list[str] = []
    synthetic: bool = False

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
