"""The aggregator's settings."""

from pydantic import Field

from fedra.rpc.runs import RunSettings
from fedra.rpc.settings import Address, ServiceSettings


class AggregatorSettings(ServiceSettings):
    listen: Address = "0.0.0.0:8443"
    http: Address = "127.0.0.1:9400"
    address: Address
    """Where sites reach it. Invitations carry it, and its host is a name in the certificate."""
    other_names: list[str] = Field(default=[])
    """More host names or IP addresses for the certificate."""
    defense: Address = "127.0.0.1:7001"
    defense_name: str = "defense"
    """The name of the defense service's identity."""
    site_certificate_days: float = Field(default=90, gt=0, le=3650)
    open_calls: int = Field(default=8, ge=1)
    auto_release: bool = False
    """Release each model that passes the gate without waiting for approval. For testbeds."""
    first_run: RunSettings | None = None
    """A run to start if there has never been one. For testbeds."""
