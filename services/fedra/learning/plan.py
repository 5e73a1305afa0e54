"""Everything about a run that all its parties must agree on."""

import math
from functools import lru_cache
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedra.data.labels import Classes
from fedra.data.schema import SCHEMA_VERSION, is_pe
from fedra.errors import ModelError, explain
from fedra.learning.encoders import Encoder, HashingEncoder, PeHeaderEncoder
from fedra.learning.network import Network
from fedra.learning.record_encoder import RecordEncoder

_FEWEST_STEPS, _MOST_STEPS = 16, 64
_LARGEST_BATCH = 256


class Training(BaseModel):
    """A site's work in one round."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int = Field(default=4, ge=0)
    batch_size: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=0.003, gt=0, le=1)
    method: Literal["plain", "balanced"] = "plain"
    """`plain` is Adam over whole epochs. `balanced` is SGD over a draw that favours rare classes."""
    fewest_steps: int = Field(
        default=_FEWEST_STEPS, ge=1, le=_MOST_STEPS, exclude_if=lambda steps: steps == _FEWEST_STEPS
    )
    """Under `balanced`."""

    def schedule(self, samples: int) -> tuple[int, int]:
        """The number of steps in a round, and the rows in each.

        Under `balanced`, sites of any size take about as many steps, so their updates are comparable.
        """
        wanted = self.epochs * samples
        if self.method == "plain" or not wanted:
            return self.epochs * math.ceil(samples / self.batch_size), self.batch_size
        steps = min(max(wanted // _LARGEST_BATCH, self.fewest_steps), _MOST_STEPS)
        return steps, max(min(wanted // steps, _LARGEST_BATCH), self.batch_size)


class Plan(BaseModel):
    """A model but for its weights: its fields, classes, encoder and network, and how it is trained."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    recipe: str
    schema_version: int = SCHEMA_VERSION
    fields: tuple[str, ...] = Field(min_length=1)
    classes: Classes
    encoder: Encoder
    network: Network
    head: Literal["softmax", "split"]
    """`softmax` has one output per class. In `split`, output 0 detects and the others name the family."""
    training: Training = Training()
    false_alarms: float | None = Field(default=None, gt=0, lt=1)
    """The share of clean files that the threshold may flag. Without it the threshold is the lowest."""
    lowest_threshold: float = Field(default=0.5, gt=0, lt=1)
    """Where the threshold stays unless the sites' clean samples push it up."""
    naming_confidence: float = Field(default=0, ge=0, le=1)
    """Ransomware whose likeliest family is less likely than this gets the family `unknown`."""
    covered: tuple[str, ...] = ()
    """The unusual kinds of PE file for which there was ransomware to learn from."""
    baseline: str | None = Field(default=None, pattern="^[0-9a-f]{64}$", exclude_if=lambda one: one is None)
    """The digest of the clean baseline that the run trains against."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        encoder = self.encoder
        if (self.network.inputs, self.network.outputs) != (encoder.width, len(self.classes.names)):
            raise ValueError("the network does not fit the encoder and the classes")
        if isinstance(encoder, HashingEncoder | RecordEncoder) and len(encoder.centre) not in (
            0,
            encoder.width,
        ):
            raise ValueError("the encoder's centre does not fit its width")
        if isinstance(encoder, RecordEncoder):
            fits = encoder.fields == self.fields
        elif isinstance(encoder, PeHeaderEncoder):
            fits = encoder.fields == self.fields and encoder.buckets > 0
        else:
            fits = len(encoder.offset) == len(encoder.scale) == len(self.fields)
        if not fits:
            raise ValueError("the encoder does not fit the fields")
        if self.baseline and not (self.judges_files and self.training.method == "balanced"):
            raise ValueError("a baseline needs PE fields and balanced training")
        if self.training.method == "balanced" and self.head != "split":
            raise ValueError("balanced training needs the split head")
        return self

    @property
    def judges_files(self) -> bool:
        """Whether a model of this plan takes PE files, and not only table rows."""
        return is_pe(self.fields)

    def with_epochs(self, epochs: int) -> Self:
        return self.model_copy(update={"training": self.training.model_copy(update={"epochs": epochs})})

    def with_hidden(self, hidden: tuple[int, ...]) -> Self:
        return self.model_copy(update={"network": self.network.model_copy(update={"hidden": hidden})})


@lru_cache(maxsize=2)
def parse_plan(text: str) -> Plan:
    try:
        return Plan.model_validate_json(text)
    except ValidationError as error:
        raise ModelError(f"the run's plan is invalid, or from a newer Fedra: {explain(error)}") from error
