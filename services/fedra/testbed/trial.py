"""What a testbed is asked to be, by TESTBED_ variables or by a command's options."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fedra.defense.rule import check_defense
from fedra.errors import SettingsError, explain
from fedra.learning.recipes import DEFAULT_ROUNDS
from fedra.testbed import attacks
from fedra.testbed.provisioning import Trial


def _listed(names: object) -> object:
    """A variable separates names by commas."""
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


class _Choices(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TESTBED_", env_ignore_empty=True)

    sites: int = Field(default=4, ge=1)
    rounds: int | None = Field(default=None, ge=1, le=10_000)
    attack: str | None = None
    attackers: int | None = Field(default=None, ge=0)
    defense: str = "default"
    partition: str = "iid"
    recipe: str = "default"
    seed: int = Field(default=0, ge=0, le=1 << 32)
    label_column: str | None = None
    ignore_columns: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed)] = ()


def choose(data: tuple[str, ...] = (), **options: Any) -> Trial:
    """Variables fill in what `options` leave out. From three sites on, some poison by default."""
    try:
        chosen = _Choices(**options)
    except ValidationError as error:
        raise SettingsError(f"invalid TESTBED_ variable: {explain(error)}") from error
    attack = chosen.attack or ("label-flip" if chosen.attackers or chosen.sites >= 3 else attacks.NO_ATTACK)
    attacks.check_attack(attack)
    check_defense(chosen.defense)
    settled = {
        "data": data,
        "rounds": chosen.rounds or DEFAULT_ROUNDS,
        "attack": attack,
        "attackers": attacks.count_attackers(attack, chosen.attackers, chosen.sites),
    }
    return Trial.model_validate(chosen.model_dump() | settled)


def describe(testbed: Trial) -> str:
    poisoners = ", ".join(testbed.names[: testbed.attackers])
    return "; ".join(
        [
            f"{testbed.sites} sites, {testbed.rounds} rounds, defence {testbed.defense}",
            f"poisoning by {testbed.attack}: {poisoners}" if poisoners else "nobody poisons",
            "your data" if testbed.data else "synthetic data, which says nothing about real ransomware",
        ]
    )
