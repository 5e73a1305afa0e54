"""How much work one file may cause."""

from dataclasses import dataclass

from fedra.errors import DataError


class Refused(DataError):
    """A container, or one of its members, is not opened. The message says why."""


class Exhausted(Refused):
    """A file has used up its budget, and the rest of it is not opened."""


@dataclass(frozen=True)
class Limits:
    depth: int = 5
    """Containers within containers."""
    members: int = 10_000
    total_bytes: int = 1 << 30
    """Like `members`, counted over all containers within one file."""
    member_bytes: int = 256 << 20
    mail_bytes: int = 64 << 20


class Budget:
    """What one file has left to spend."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._members = limits.members
        self._bytes = limits.total_bytes

    def spend(self, members: int = 0, size: int = 0) -> None:
        self._members -= members
        self._bytes -= size
        if self._members < 0:
            raise Exhausted(f"over the limit of {self.limits.members:,} members")
        if self._bytes < 0:
            raise Exhausted(f"unpacks to more than the limit of {mebibytes(self.limits.total_bytes)}")


def mebibytes(size: int) -> str:
    return f"{size / (1 << 20):g} MiB"
