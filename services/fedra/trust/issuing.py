"""What the holder of an authority does with it: issue identities, and revoke them."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from fedra.errors import TrustError
from fedra.files import write_atomically
from fedra.trust.authority import Authority
from fedra.trust.credentials import IDENTITY_FILE, Credentials, write_identity
from fedra.trust.identity import Identity, Role
from fedra.trust.keys import KeyPair

SERVER_FOLDER = "server"
"""Where a service that holds an authority keeps its own certificate."""
ISSUED_FOLDER = "issued"
REVOKED_FOLDER = "revoked"

Audit = Callable[[str, Identity], None]
"""Records an event that concerns an identity."""


class Revocations:
    """The identities that an authority has withdrawn. Sites are revoked in the aggregator's database instead.

    Each is a file, so that a running service sees a revocation on its next call.
    """

    def __init__(self, home: Path) -> None:
        self._folder = home / REVOKED_FOLDER
        self._issued = home / ISSUED_FOLDER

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


class Issuer:
    """Issues and revokes the identities of an authority's own services and people."""

    def __init__(self, authority: Authority, home: Path, audit: Audit = lambda event, identity: None) -> None:
        self._authority = authority
        self._revocations = Revocations(home)
        self._audit = audit

    def issue(self, role: str, name: str, folder: Path, valid_for: timedelta) -> KeyPair:
        """Write a new key and certificate into a folder, unless that belongs to someone of another role."""
        identity = self._identity(role, name)
        if (folder / IDENTITY_FILE).exists():
            holder = Credentials(folder).identity
            if holder.role != identity.role:
                raise TrustError(f"{folder} is the folder of {holder}: choose another --out")
        self._revocations.note_issued(identity)
        self._audit("identity-issued", identity)
        pair = self._authority.issue(identity, valid_for)
        write_identity(folder, pair)
        return pair

    def revoke(self, role: str, name: str) -> Identity:
        identity = self._identity(role, name)
        self._revocations.add(identity)
        self._audit("identity-revoked", identity)
        return identity

    def _identity(self, role: str, name: str) -> Identity:
        site = self._authority.site
        roles = (Role.EXTRACTOR, Role.ANALYST, Role.GATEWAY) if site else (Role.OPERATOR, Role.DEFENSE)
        if role not in roles:
            raise TrustError(f"this authority's roles are {', '.join(roles)}")
        return Identity(self._authority.federation, Role(role), name, site)


def self_issued(authority: Authority, role: Role, folder: Path, hosts: Sequence[str] = ()) -> Credentials:
    """Fresh credentials for the authority's own holder."""
    identity = Identity(authority.federation, role, role.value, authority.site)
    write_identity(folder, authority.issue(identity, hosts=hosts))
    return Credentials(folder)
