"""A site's settings, and the names of the files in its home."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from fedra.data.reader import DEFAULT_PASSWORDS, ReadOptions
from fedra.runtime.settings import Address, ServiceSettings

STORE_FILE = "site.db"
STORE_KEY_FILE = "store.key"
MODEL_FILE = "model.fedra"
MEMBERSHIP_FOLDER = "federation"
INVITATION_FILE = "invitation.txt"


class TrainingLimits(BaseModel):
    """What the site will do, whatever the aggregator asks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    min_samples: int = Field(default=20, ge=1)
    """An update from fewer would say too much about each."""
    max_epochs: int = Field(default=50, ge=0)
    max_steps: int = Field(default=1_000_000, ge=1)
    """Batches per round."""
    max_batch_size: int = Field(default=8192, ge=1)
    max_layer_width: int = Field(default=16_384, ge=1)
    max_model_mb: int = Field(default=64, ge=1, le=256)
    max_tasks_per_day: int = Field(default=5000, ge=1)


class SiteSettings(ServiceSettings):
    """A site's settings."""

    listen: Address = "127.0.0.1:7003"
    """For the site's own analysts, gateways and extractor. The aggregator never calls in."""
    http: Address = "127.0.0.1:9403"
    other_names: list[str] = Field(default=[])
    """Host names or IP addresses by which the site's own clients reach it."""
    aggregator: Address | None = None
    """By default the address in the invitation."""
    proxy: str | None = Field(default=None, pattern=r"^http://([^\s/]+@)?[\w.-]+(:\d{1,5})?/?$", repr=False)
    """An HTTP CONNECT proxy for the link to the aggregator, and for no other."""
    extractor: Address = "127.0.0.1:7002"
    extractor_name: str = "extractor"
    """The name of the extractor's identity."""
    store_key: Path | None = None
    """By default store.key among the keys."""

    data: list[str] = Field(default=["data"])
    """Tables, folders with one subfolder per label, or LABEL=PATH."""
    label_column: str | None = None
    ignore_columns: list[str] = Field(default=[])
    zip_passwords: list[str] = Field(default=list(DEFAULT_PASSWORDS), repr=False)
    """Tried on encrypted zips among the samples. The default is the one that malware collections use."""
    watch_seconds: float = Field(default=5, gt=0)

    scan_only: bool = False
    withhold_families: bool = False
    limits: TrainingLimits = TrainingLimits()
    pin_version: int | None = Field(default=None, ge=1)
    max_false_alarms: float = Field(default=0.05, ge=0, le=1)
    """A release that flags more of the site's own clean samples is declined."""

    @property
    def store_key_path(self) -> Path:
        return self.store_key or self.keys / STORE_KEY_FILE

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.label_column, self.ignore_columns, self.zip_passwords, by_hash=True)

    @property
    def membership(self) -> Path:
        """The folder with the site's identity in the federation, and what it pinned when it joined."""
        return self.home / MEMBERSHIP_FOLDER
