"""The defences by name."""

from collections.abc import Callable

from fedra.defense.fedavg import FedAvg
from fedra.defense.rule import Defense
from fedra.errors import SettingsError

DEFENSES: dict[str, Callable[[], Defense]] = {"default": FedAvg, "none": FedAvg}


def defense_named(name: str) -> Defense:
    if name not in DEFENSES:
        raise SettingsError(f"there is no defence {name!r}: choose from {', '.join(DEFENSES)}")
    return DEFENSES[name]()
