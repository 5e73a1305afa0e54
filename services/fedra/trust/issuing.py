"""The identities that an authority has withdrawn. Sites are revoked in the aggregator's database instead."""

from pathlib import Path

from fedra.errors import TrustError
from fedra.files import write_atomically
from fedra.trust.identity import Identity


class Revocations:
    """One file per revoked name, so that a running service sees a revocation on its next call."""

    def __init__(self, home: Path) -> None:
        self._folder, self._issued = home / "revoked", home / "issued"

    def note_issued(self, identity: Identity) -> None:
        self.check(identity)
        write_atomically(self._issued / self._path(identity).name, b"")

    def add(self, identity: Identity) -> None:
        """A misspelt name must not pass for a revocation. Set-up names each first identity after its role."""
        if identity.name != identity.role and not (self._issued / self._path(identity).name).exists():
            issued = ", ".join(sorted(path.suffix[1:] for path in self._issued.glob(f"{identity.role}.*")))
            raise TrustError(f"no {identity} was issued here; those that were: {issued or 'none'}")
        write_atomically(self._path(identity), b"")

    def check(self, identity: Identity) -> None:
        if self._path(identity).exists():
            raise TrustError(f"{identity} is revoked for good: issue an identity with another name")

    def _path(self, identity: Identity) -> Path:
        return self._folder / f"{identity.role}.{identity.name}"
