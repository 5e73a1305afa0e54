"""Named ways to make a plan for given fields and classes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedra.errors import SettingsError
from fedra.features.fields import PE_FIELDS
from fedra.features.labels import Classes
from fedra.features.samples import Samples
from fedra.learning.coverage import covered_kinds
from fedra.learning.encoders import Scaled
from fedra.learning.headers import Headers
from fedra.learning.measures import Measures
from fedra.learning.model import Model
from fedra.learning.network import Network, Vector
from fedra.learning.plan import Plan, Training

DEFAULT_ROUNDS = 15
_MANY_FAMILIES = 24
_NEWCOMER_HANDICAP = 3

DRA_FIELDS = (
    "NumberOfSections", "SizeOfCode", "SizeOfHeaders", "TotalDLLCalls", "Characteristics",
    "MajorLinkerVersion", "SizeOfInitializedData", "SizeOfUninitializedData", "AddressOfEntryPoint",
    "BaseOfCode", "MajorOperatingSystemVersion", "MajorSubsystemVersion", "SizeOfImage", "Subsystem",
    "DllCharacteristics", "SizeOfStackReserve",
)  # fmt: skip
"""The paper names the first four. The recipe takes the first fifteen that the data has."""


def _default(fields: Sequence[str], classes: Classes, reference: Samples | None) -> Plan:
    reference = reference and reference.select(fields)
    is_pe = set(fields) <= set(PE_FIELDS)
    encoder: Headers | Measures
    if is_pe:
        encoder = Headers(fields=tuple(fields), buckets=512).centred_on(reference)
    else:
        encoder = Measures.fitted(len(fields), reference)
    hidden = (64, 32) if len(classes.families) <= _MANY_FAMILIES else (128, 128)
    return Plan(
        recipe="default",
        fields=tuple(fields),
        classes=classes,
        encoder=encoder,
        network=Network(inputs=encoder.width, hidden=hidden, outputs=len(classes.names)),
        head="split",
        training=Training(method="balanced", learning_rate=0.4),
        false_alarms=0.005,
        # The clean software that a scanner meets is more varied than any that sites hold out.
        lowest_threshold=0.562 if is_pe else 0.5,
        naming_confidence=0.5 if is_pe else 0.3,
        covered=covered_kinds(reference),
    )


def _dra(fields: Sequence[str], classes: Classes, reference: Samples | None) -> Plan:
    if reference is None:
        raise SettingsError("recipe dra standardises its fields, and needs a reference set for that")
    chosen = [name for name in DRA_FIELDS if name in fields][:15]
    if not chosen or not set(fields) <= set(PE_FIELDS):
        chosen = list(fields)
    return Plan(
        recipe="dra",
        fields=tuple(chosen),
        classes=classes,
        encoder=Scaled.standard(reference.select(chosen).values),
        network=Network(inputs=len(chosen), hidden=(32, 32), outputs=len(classes.names)),
        head="softmax",
        training=Training(learning_rate=0.01),
        covered=covered_kinds(reference),
    )


RECIPES: dict[str, Callable[[Sequence[str], Classes, Samples | None], Plan]] = {
    "default": _default,
    "dra": _dra,
}


def make_plan(recipe: str, fields: Sequence[str], classes: Classes, reference: Samples | None) -> Plan:
    """Any statistics that the recipe needs come from the reference set, never from a site."""
    if recipe not in RECIPES:
        raise SettingsError(f"there is no recipe {recipe!r}: choose from {', '.join(RECIPES)}")
    if reference:
        reference = replace(reference, labels=classes.spell(reference.labels))
    return RECIPES[recipe](fields, classes, reference)


def start_from(parent: Model, classes: Classes) -> tuple[Plan, Vector]:
    """A released model's plan and weights, with an output for each family that it did not have."""
    before, classes = parent.plan.network, parent.plan.classes.extended(classes)
    network = before.model_copy(update={"outputs": len(classes.names)})
    weights = np.zeros(network.size, dtype=np.float32)
    old, new = before.split(parent.weights), network.split(weights)
    # A new family starts well below the average one, so that verdicts stay until it is trained.
    new[-2][...], new[-1][...] = old[-2][1:].mean(axis=0), old[-1][1:].mean() - _NEWCOMER_HANDICAP
    for source, tensor in zip(old, new, strict=True):
        tensor[: len(source)] = source
    return parent.plan.model_copy(update={"classes": classes, "network": network}), weights
