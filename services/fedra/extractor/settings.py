"""The extractor's settings."""

from pydantic import Field

from fedra.rpc.settings import Address, ServiceSettings


class ExtractorSettings(ServiceSettings):
    listen: Address = "127.0.0.1:7002"
    http: Address = "127.0.0.1:9402"
    issuer: Address | None = None
    """The site, which renews this service's certificate."""
    open_calls: int = Field(default=256, ge=1)
    """Its one caller, the site, calls on behalf of all its gateways."""
    calls_per_second: float = Field(default=20_000, ge=1)
    workers: int | None = Field(default=None, ge=1, le=256)
    seconds_per_file: float = Field(default=10, gt=0, le=600)
    worker_memory_mb: int = Field(default=1024, ge=512)
