"""Everything about a run that all its parties must agree on."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedra.features.fields import SCHEMA_VERSION
from fedra.features.labels import Classes
from fedra.learning.encoders import Encoder
from fedra.learning.network import Network


class Training(BaseModel):
    """A site's work in one round."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int = Field(default=4, ge=0)
    batch_size: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=0.003, gt=0, le=1)


class Plan(BaseModel):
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
    """The share of clean files that the threshold may flag. Without it the threshold is one half."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if (self.network.inputs, self.network.outputs) != (self.encoder.width, len(self.classes.names)):
            raise ValueError("the network does not fit the encoder and the classes")
        return self
