"""The attack and the defence of a simulation: built in, or a researcher's own as `module:Class`."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from fedra.defense.catalogue import defense_named
from fedra.defense.fedavg import average
from fedra.defense.rule import Defense, Inspection, NoWarmUp
from fedra.errors import SettingsError
from fedra.learning.rounds import Decision
from fedra.testbed.attacks import NO_ATTACK, attack_named
from fedra.testbed.attacks.attack import Attack

ORACLE = "oracle"


@dataclass(frozen=True)
class Oracle(NoWarmUp):
    """The yardstick: it is told who attacks, and averages the others."""

    attackers: Collection[str]

    def inspect(self, inspection: Inspection) -> Decision:
        honest = np.array([update.site not in self.attackers for update in inspection.updates])
        return Decision(average(inspection.updates, honest, {}, "the oracle knows that it attacks"))


def load_defense(name: str, attackers: Collection[str]) -> Defense:
    if name == ORACLE:
        return Oracle(attackers)
    defense: Defense = _plug_in(name, ("warm_up", "inspect")) if ":" in name else defense_named(name)
    return defense


def load_attack(name: str) -> Attack | None:
    if name == NO_ATTACK:
        return None
    attack: Attack = _plug_in(name, ("poison", "claim", "targeted")) if ":" in name else attack_named(name)
    return attack


def _plug_in(name: str, methods: tuple[str, ...]) -> Any:
    """An instance of the class. Its module is looked for on Python's path, then in the current folder."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        instance = resolve_name(name)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingsError(f"cannot load the plug-in {name}: {error}") from error
    if missing := [method for method in methods if not hasattr(instance, method)]:
        raise SettingsError(f"the plug-in {name} lacks {', '.join(missing)}: see docs/research.md")
    return instance
