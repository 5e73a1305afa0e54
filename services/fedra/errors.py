"""Errors that explain themselves to a person."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class FedraError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class DataError(FedraError):
    """A table, folder or label cannot be used."""


class ModelError(FedraError):
    """A model or an update is damaged, altered or of the wrong shape."""


class SettingsError(FedraError):
    """A setting or an option is missing or invalid."""


class TrustError(FedraError):
    """A certificate, key, invitation or signature is not acceptable."""


class StoreError(FedraError):
    """A service's stored state cannot be read or written."""


class DamagedRecordError(StoreError):
    """One record of a site's store cannot be decrypted. The others are unharmed."""


class LimitError(FedraError):
    """An input is past a stated limit."""


class UnavailableError(FedraError):
    """A service cannot answer now. The same call may work later."""


class InternalError(UnavailableError):
    """A service met an error that it did not expect. Its log has the cause."""


class RefusedError(FedraError):
    """A service understood a request and will not carry it out."""


def explain(error: "ValidationError") -> str:
    """Name each invalid value and what is wrong with it. The values may be secret and are left out."""
    problems = []
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{name}: {message}" if name else message)
    return "; ".join(problems)
