"""Settings from a home folder's fedra.toml and from the environment, which wins."""

import os
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as UnreadableVariable

from fedra.errors import SettingsError, explain
from fedra.files import write_atomically

SETTINGS_FILE = "fedra.toml"

_MISNAMED = (SETTINGS_FILE, "fedra.toml.txt", "fedra.toml.toml", "fedra.tml")
"""What editors and slips make of the name. Passing over such a file would switch its settings off."""


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    is_host = re.fullmatch(r"[\w.-]+|\[[\w:.%]+\]", host, re.ASCII)
    is_port = port.isdecimal() and int(port) < 1 << 16
    if not (is_host and is_port):
        raise ValueError("must be HOST:PORT")
    return host, int(port)


def _checked(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_checked)]


class Settings(BaseSettings):
    """What every party's settings have."""

    model_config = SettingsConfigDict(
        env_prefix="FEDRA_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    home: Path
    keys: Path = Path()
    """The folder with the keys that this party was given. It may be read-only."""

    @classmethod
    def load(cls, home: Path, **chosen: Any) -> Self:
        """`chosen` takes the place of what the file says."""
        cls._refuse_misspelt_variables()
        path = settings_file(home)
        values: dict[str, Any] = _read(path) | chosen | {"home": home}
        try:
            return cls(**values)
        except UnreadableVariable as error:
            raise SettingsError(f"a FEDRA_ variable for a list or a table must hold JSON: {error}") from error
        except ValidationError as error:
            raise SettingsError(
                f"invalid setting in {path} or a FEDRA_ variable: {explain(error)}"
            ) from error

    @classmethod
    def _refuse_misspelt_variables(cls) -> None:
        """Other FEDRA_ variables may be meant for another party, or be Kubernetes' own, and are let be."""
        known = set(cls.model_fields)
        for name, field in cls.model_fields.items():
            known |= {f"{name}__{inner}" for inner in getattr(field.annotation, "model_fields", ())}
        for variable in os.environ:
            prefix, _, name = variable.lower().partition("_")
            if prefix != "fedra" or name in known:
                continue
            if meant := get_close_matches(name, known, 1, 0.88):
                raise SettingsError(f"{variable} is no setting: did you mean FEDRA_{meant[0].upper()}?")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[Any, ...]:
        def environment() -> dict[str, Any]:
            return {name: value for name, value in env_settings().items() if name != "home"}

        return environment, init_settings

    @model_validator(mode="after")
    def _paths_start_at_home(self) -> Self:
        self.home = self.home.absolute()
        for name, value in self:
            if isinstance(value, Path):
                setattr(self, name, self.home / value.expanduser())
        return self


class AnySettings(Settings):
    """Where a party's keys are, whichever party it is."""

    model_config = SettingsConfigDict(extra="ignore")


class ServiceSettings(Settings):
    """What every service's settings have."""

    listen: Address
    http: Address
    """For /metrics, /healthz and /readyz."""
    log_format: Literal["json", "text"] = "json"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    calls_per_second: float = Field(default=2000, ge=1)
    open_calls: int = Field(default=32, ge=1)


def settings_file(home: Path) -> Path:
    """A home's fedra.toml, in whatever letter case it was saved. It need not exist."""
    names = sorted(path.name for path in home.iterdir()) if home.is_dir() else []
    found = [name for name in names if name.lower() == SETTINGS_FILE]
    if len(found) > 1:
        raise SettingsError(f"{home} has both {' and '.join(found)}: keep one")
    if found:
        return home / found[0]
    for name in names:
        if name.lower().strip() in _MISNAMED:
            raise SettingsError(f"{home / name!s} would not be read: name it {SETTINGS_FILE}")
    return home / SETTINGS_FILE


def write_settings(home: Path, values: Mapping[str, Any]) -> None:
    """Set these values in fedra.toml. Its other settings, its comments and its layout stay.

    It is owner-only, since a proxy's URL may hold a password. It is written only if something changes.
    """
    import tomlkit  # slow to load, and only set-up writes

    path = settings_file(home)
    written = _read(path)
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
    spellings = {key.lower(): key for key in document}
    changes = {name: value for name, value in values.items() if written.get(name) != value}
    for name, value in changes.items():
        document[spellings.get(name, name)] = value
    if changes:
        write_atomically(path, tomlkit.dumps(document).encode(), secret=True)


def _read(path: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}") from error
    private = [name for name in written if name.startswith("_")]
    if private:  # these would steer the reader itself
        raise SettingsError(f"invalid setting in {path}: {private[0]}")
    return _lowered(written)


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    return {
        name.lower(): _lowered(value) if isinstance(value, dict) else value for name, value in table.items()
    }
