"""Published poisoning attacks, to try the defences against. Checking a name loads no torch."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from fedra.data.samples import Samples
from fedra.errors import SettingsError

if TYPE_CHECKING:
    from fedra.learning.local import Worker
    from fedra.testbed.attacks.attack import Attack

NO_ATTACK = "none"
ATTACKS = {
    "label-flip": "data_poisoning:LabelFlip",
    "hide": "data_poisoning:Hide",
    "hide-family": "data_poisoning:HideFamily",
    "gan": "gan:Gan",
    "scale": "data_poisoning:Scale",
    "median": "model_poisoning:MedianAttack",
    "alie": "model_poisoning:Alie",
    "ipm": "model_poisoning:Ipm",
    "min-max": "model_poisoning:MinMax",
    "output-layer": "model_poisoning:OutputLayer",
    "bias-shift": "model_poisoning:BiasShift",
    "backdoor": "data_poisoning:Backdoor",
    "adaptive": "model_poisoning:Adaptive",
}


def check_attack(name: str) -> None:
    if name != NO_ATTACK and name not in ATTACKS:
        raise SettingsError(f"there is no attack {name!r}: choose from {NO_ATTACK}, {', '.join(ATTACKS)}")


def count_attackers(attack: str, attackers: int | None, sites: int) -> int:
    """How many sites attack: as asked, or else 40% of them and at least one. They are the first sites."""
    if attack == NO_ATTACK:
        if attackers:
            raise SettingsError("--attackers needs an attack: name one with --attack")
        return 0
    count = max(1, sites * 2 // 5) if attackers is None else attackers
    if count >= sites:
        raise SettingsError(f"{count} attackers among {sites} sites leave no honest site")
    return count


def attack_named(name: str) -> "Attack":
    check_attack(name)
    attack: Attack = resolve_name(f"{__name__}.{ATTACKS[name]}")()
    return attack


def make_worker(
    attack: str, defense: str, attackers: int, peers: Sequence[Samples], reference: Samples | None = None
) -> "Worker":
    """What a poisoning site's process runs in place of honest work. `peers` are the honest sites' samples."""
    from fedra.learning.training import train_locally
    from fedra.testbed.attacks.poisoner import Poisoner

    return (
        train_locally
        if attack == NO_ATTACK
        else Poisoner(attack_named(attack), defense, attackers, peers, reference)
    )
