"""From the operator's choices to a run's first model. A recipe is a named way to make its plan."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedra.data.labels import Classes
from fedra.data.samples import Samples
from fedra.data.schema import LIST_FIELDS, RECORD_FIELDS, canonical_name, is_pe
from fedra.errors import DataError, SettingsError, explain
from fedra.learning.baseline import Baseline
from fedra.learning.encoders import NumericEncoder, ScalingEncoder
from fedra.learning.model import Model, covered_kinds
from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.network import Network, Vector, Width
from fedra.learning.plan import Plan, Training
from fedra.learning.record_encoder import RecordEncoder

DEFAULT_ROUNDS = 15
_MANY_FAMILIES = 24
_NEARLY_ALL = 0.75
_NEW_FAMILY_PENALTY = 3

DRA_FIELDS = (
    "NumberOfSections", "SizeOfCode", "SizeOfHeaders", "TotalDLLCalls", "Characteristics",
    "MajorLinkerVersion", "SizeOfInitializedData", "SizeOfUninitializedData", "AddressOfEntryPoint",
    "BaseOfCode", "MajorOperatingSystemVersion", "MajorSubsystemVersion", "SizeOfImage", "Subsystem",
    "DllCharacteristics", "SizeOfStackReserve",
)  # fmt: skip
"""The paper names the first four. The recipe takes the first fifteen that the data has."""


class RunSettings(BaseModel):
    """The operator's choices for a run."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rounds: int = Field(default=DEFAULT_ROUNDS, ge=1, le=1_000_000)
    sites_per_round: int | None = Field(default=None, ge=1)
    """By default every site trains in every round."""
    quorum: int | None = Field(default=None, ge=1, le=100_000)
    """The fewest answers with which a round ends. By default a majority, and at least two."""
    deadline: float = Field(default=600, gt=0, le=7 * 86_400)
    """Seconds for which a round that has its quorum waits for the others."""
    seed: int = Field(default=0, ge=0, le=1 << 32)
    recipe: str = "default"
    epochs: int | None = Field(default=None, ge=0)
    """Local epochs per round. By default the recipe's."""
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

    def quorum_among(self, eligible: int) -> int:
        """As the operator chose, or else a majority: silent attackers can neither stall it nor fill it."""
        if self.quorum:
            return self.quorum
        most = self.sites_per_round or max(eligible, 2)
        majority = min(eligible, most) // 2 + 1
        return min(max(majority, 2), most)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise SettingsError(f"invalid run setting: {explain(error)}") from error


def _default(
    fields: Sequence[str], classes: Classes, reference: Samples | None, baseline: Baseline | None
) -> Plan:
    encoder: RecordEncoder | NumericEncoder
    training = Training(method="balanced", learning_rate=0.4)
    if for_files := is_pe(fields):
        encoder = _record_encoder(fields, reference, baseline)
        fields = encoder.fields
        training = training.model_copy(update={"batch_size": 64, "fewest_steps": 40})
    else:
        encoder = NumericEncoder.fitted(len(fields), reference)
    hidden = (64, 32) if len(classes.families) <= _MANY_FAMILIES else (128, 128)
    return Plan(
        recipe="default",
        fields=tuple(fields),
        classes=classes,
        encoder=encoder,
        network=Network(inputs=encoder.width, hidden=hidden, outputs=len(classes.names)),
        head="split",
        training=training,
        false_alarms=0.005,
        naming_confidence=0.5 if for_files else 0.3,
        covered=covered_kinds(reference),
        baseline=baseline.digest if baseline and for_files else None,
    )


def _record_encoder(
    fields: Sequence[str], reference: Samples | None, baseline: Baseline | None
) -> RecordEncoder:
    """For the fields that both classes have. The baseline has them all."""
    classes = []
    if reference:
        classes = [
            reference.take(~reference.benign),
            baseline.training if baseline else reference.take(reference.benign),
        ]
        fields = _fields_of_all(fields, classes, least_share=0)
    encoder = RecordEncoder(fields=tuple(fields))
    if not encoder.width:
        raise DataError("the data has no field that both classes have and that an author cannot set freely")
    return encoder.centred_on(*classes)


def _fields_of_all(fields: Sequence[str], classes: Sequence[Samples], least_share: float) -> list[str]:
    """The fields that more than this share of each class has. A class without rows has no say."""
    shares = [(~np.isnan(rows.padded(fields).values)).mean(axis=0) for rows in classes if len(rows)]
    return list(compress(fields, np.min([np.ones(len(fields)), *shares], axis=0) > least_share))


def _dra(fields: Sequence[str], classes: Classes, reference: Samples | None, _: Baseline | None) -> Plan:
    if reference is None:
        raise SettingsError("recipe dra standardises its fields, and needs a reference set for that")
    chosen = list(fields)
    if is_pe(fields):
        both = [reference.take(reference.benign), reference.take(~reference.benign)]
        numbers = _fields_of_all([name for name in fields if name not in LIST_FIELDS], both, _NEARLY_ALL)
        chosen = [name for name in DRA_FIELDS if name in numbers][:15] or numbers
    if not chosen:
        raise DataError("the data has no number that nearly all samples of both classes have")
    return Plan(
        recipe="dra",
        fields=tuple(chosen),
        classes=classes,
        encoder=ScalingEncoder.standard(reference.select(chosen).values),
        network=Network(inputs=len(chosen), hidden=(32, 32), outputs=len(classes.names)),
        head="softmax",
        training=Training(learning_rate=0.01),
        covered=covered_kinds(reference),
    )


RECIPES: dict[str, Callable[[Sequence[str], Classes, Samples | None, Baseline | None], Plan]] = {
    "default": _default,
    "dra": _dra,
}


def make_plan(
    recipe: str,
    fields: Sequence[str],
    classes: Classes,
    reference: Samples | None,
    baseline: Baseline | None = None,
) -> Plan:
    """A recipe's plan. Any statistics that it needs come from the reference set, never from a site."""
    if recipe not in RECIPES:
        raise SettingsError(f"there is no recipe {recipe!r}: choose from {', '.join(RECIPES)}")
    if is_pe(fields):
        fields = list(dict.fromkeys(map(canonical_name, fields)))
    if reference:
        reference = reference.select(fields).resolved(classes)
    return RECIPES[recipe](fields, classes, reference, baseline)


def start_from(parent: Model, classes: Classes) -> tuple[Plan, Vector]:
    """A released model's plan and weights, with an output for each family that it did not have."""
    before = parent.plan.network
    classes = parent.plan.classes.extended(classes)
    network = before.model_copy(update={"outputs": len(classes.names)})
    weights = np.zeros(network.size, dtype=np.float32)
    old, new = before.split(parent.weights), network.split(weights)
    # A new family starts well below the average one, so that verdicts stay until it is trained.
    new[-2][...] = old[-2][1:].mean(axis=0)
    new[-1][...] = old[-1][1:].mean() - _NEW_FAMILY_PENALTY
    for source, tensor in zip(old, new, strict=True):
        tensor[: len(source)] = source
    return parent.plan.model_copy(update={"classes": classes, "network": network}), weights


def first_model(
    run: RunSettings, reference: Samples | None, parent: Model | None, baseline: Baseline | None = None
) -> Model:
    """A run's plan, with the weights that the defence's warm-up starts from."""
    classes = run.classes or _known_classes(reference, parent)
    if parent:
        plan, weights = start_from(parent, classes)
        if plan.recipe == "default" and plan.judges_files:
            plan = plan.model_copy(update={"baseline": baseline and baseline.digest})
    else:
        fields = run.fields or (reference.fields if reference else RECORD_FIELDS)
        plan = make_plan(run.recipe, fields, classes, reference, baseline)
        if run.hidden:
            plan = plan.with_hidden(run.hidden)
        if plan.network.max_bytes > MAX_MODEL_BYTES:
            raise SettingsError(f"the model would be larger than {MAX_MODEL_BYTES >> 20} MiB")
        weights = plan.network.initial(run.seed)
    if run.epochs is not None:
        plan = plan.with_epochs(run.epochs)
    return Model(plan, weights)


def _known_classes(reference: Samples | None, parent: Model | None) -> Classes:
    if reference:
        return Classes.of(reference.labels.tolist(), needs_benign=not is_pe(reference.fields))
    if parent:
        return parent.plan.classes
    raise SettingsError("without a reference set a run needs a class list: give one with --classes")
