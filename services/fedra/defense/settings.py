"""The defense service's settings."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from fedra.defense.catalogue import DEFENSES
from fedra.defense.gate import Floors
from fedra.rpc.settings import Address, ServiceSettings


def _known(rule: str) -> str:
    if rule not in DEFENSES:
        raise ValueError(f"must be one of {', '.join(DEFENSES)}")
    return rule


class DefenseSettings(ServiceSettings):
    listen: Address = "127.0.0.1:7001"
    http: Address = "127.0.0.1:9401"
    issuer: Address | None = None
    """The aggregator, which renews this service's certificate."""
    rule: Annotated[str, AfterValidator(_known)] = "default"
    reference: Path = Path("reference.safetensors")
    gate: Floors = Floors()
    testbed: bool = False
    """Accept a synthetic or tiny reference set."""
