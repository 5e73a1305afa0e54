"""Named ways to make a plan for given fields and classes."""

from collections.abc import Callable, Sequence

from fedra.errors import SettingsError
from fedra.features.fields import PE_FIELDS
from fedra.features.labels import Classes
from fedra.features.samples import Samples
from fedra.learning.encoders import Scaled, Tokens
from fedra.learning.network import Network
from fedra.learning.plan import Plan

DEFAULT_ROUNDS = 15

DRA_FIELDS = (
    "NumberOfSections", "SizeOfCode", "SizeOfHeaders", "TotalDLLCalls", "Characteristics",
    "MajorLinkerVersion", "SizeOfInitializedData", "SizeOfUninitializedData", "AddressOfEntryPoint",
    "BaseOfCode", "MajorOperatingSystemVersion", "MajorSubsystemVersion", "SizeOfImage", "Subsystem",
    "DllCharacteristics", "SizeOfStackReserve",
)  # fmt: skip
"""The paper names the first four. The recipe takes the first fifteen that the data has."""


def _default(fields: Sequence[str], classes: Classes, reference: Samples | None) -> Plan:
    encoder = Tokens(fields=len(fields), buckets=1024 if set(fields) <= set(PE_FIELDS) else 0)
    return Plan(
        recipe="default",
        fields=tuple(fields),
        classes=classes,
        encoder=encoder,
        network=Network(inputs=encoder.width, hidden=(64, 32), outputs=len(classes.names)),
        head="split",
    )


def _dra(fields: Sequence[str], classes: Classes, reference: Samples | None) -> Plan:
    if reference is None:
        raise SettingsError("recipe dra standardises its fields, and needs a reference set for that")
    chosen = [name for name in DRA_FIELDS if name in fields][:15] or fields
    return Plan(
        recipe="dra",
        fields=tuple(chosen),
        classes=classes,
        encoder=Scaled.standard(reference.select(chosen).values),
        network=Network(inputs=len(chosen), hidden=(32, 32), outputs=len(classes.names)),
        head="softmax",
    )


RECIPES: dict[str, Callable[[Sequence[str], Classes, Samples | None], Plan]] = {
    "default": _default,
    "dra": _dra,
}


def make_plan(recipe: str, fields: Sequence[str], classes: Classes, reference: Samples | None) -> Plan:
    """Any statistics that the recipe needs come from the reference set, never from a site."""
    if recipe not in RECIPES:
        raise SettingsError(f"there is no recipe {recipe!r}: choose from {', '.join(RECIPES)}")
    return RECIPES[recipe](fields, classes, reference)
