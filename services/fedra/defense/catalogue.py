"""The defences by name. Checking a name loads no torch."""

from pkgutil import resolve_name

from fedra.defense.rule import Defense
from fedra.errors import SettingsError

DEFENSES = {
    "default": "layered:Layered",
    "fed-lsae": "fed_lsae:FedLsae",
    "fedcc": "fedcc:FedCC",
    "fltrust": "fltrust:FLTrust",
    "multi-krum": "krum:MultiKrum",
    "median": "coordinates:Median",
    "trimmed-mean": "coordinates:TrimmedMean",
    "none": "fedavg:FedAvg",
}


def check_defense(name: str) -> None:
    if name not in DEFENSES:
        raise SettingsError(f"there is no defence {name!r}: choose from {', '.join(DEFENSES)}")


def defense_named(name: str) -> Defense:
    check_defense(name)
    defense: Defense = resolve_name(f"fedra.defense.{DEFENSES[name]}")()
    return defense
