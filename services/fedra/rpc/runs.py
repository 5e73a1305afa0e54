"""The operator's choices for a run."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedra.errors import SettingsError, explain
from fedra.features.labels import Classes
from fedra.learning.network import Width
from fedra.learning.recipes import DEFAULT_ROUNDS


class RunSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rounds: int = Field(default=DEFAULT_ROUNDS, ge=1, le=1_000_000)
    sites_per_round: int | None = Field(default=None, ge=1)
    """K. By default every site trains in every round."""
    quorum: int | None = Field(default=None, ge=1, le=100_000)
    """The fewest answers with which a round ends. By default a majority, and at least two."""
    deadline: float = Field(default=600, gt=0, le=7 * 86_400)
    """Seconds for which a round that has its quorum waits for the others."""
    seed: int = Field(default=0, ge=0, le=1 << 32)
    recipe: str = "default"
    epochs: int | None = Field(default=None, ge=0)
    """E. By default the recipe's."""
    hidden: tuple[Width, ...] | None = Field(default=None, min_length=2, max_length=16)
    """The widths of the hidden layers. By default the recipe's."""
    fields: tuple[str, ...] | None = Field(default=None, min_length=1)
    """By default those of the reference set."""
    classes: Classes | None = None
    """By default those of the reference set."""
    start_from: int | None = Field(default=None, ge=1)
    """The version of a released model to train further."""

    @model_validator(mode="after")
    def _choices_fit(self) -> Self:
        if self.quorum and self.sites_per_round and self.quorum > self.sites_per_round:
            raise ValueError("quorum cannot be above sites_per_round")
        if self.start_from and (self.hidden or self.fields or self.recipe != "default"):
            raise ValueError("a run with start_from keeps that model's recipe, fields and layers")
        return self

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise SettingsError(f"invalid run setting: {explain(error)}") from error
