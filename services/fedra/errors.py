"""Errors that explain themselves to a person."""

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


class LimitError(FedraError):
    """An input is past a stated limit."""


class UnavailableError(FedraError):
    """A service cannot answer now. The same call may work later."""


class RefusedError(FedraError):
    """A service understood a request and will not carry it out."""


def explain(error: ValidationError) -> str:
    """Name each invalid value and what is wrong with it. The values may be secret and are left out."""
    problems = (
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()
    )
    return "; ".join(f"{name}: {message}" if name else message for name, message in problems)
