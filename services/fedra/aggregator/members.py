"""Which sites belong to the federation."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedra.aggregator import audit
from fedra.errors import RefusedError, StoreError, TrustError
from fedra.runtime.database import Database
from fedra.trust.identity import Identity
from fedra.trust.keys import PublicKey


class MemberStatus(StrEnum):
    """What a site may do."""

    ACTIVE = "active"
    SUSPENDED = "suspended"
    """It still gets releases, but no tasks."""
    REVOKED = "revoked"


@dataclass(frozen=True)
class Member:
    """A site's row in the database."""

    name: str
    status: str
    joined: str
    invitation: str
    public_key: bytes
    revoked_at: float
    """Invitations that were made up to this time admit nobody."""


class Members:
    """The sites. Every call consults them, so they are cached in memory and written through."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._members = {row["name"]: Member(*row) for row in database.run("SELECT * FROM sites")}

    def __iter__(self) -> Iterator[Member]:
        return iter(sorted(self._members.values(), key=lambda member: member.name))

    def is_active(self, name: str) -> bool:
        return name in self._members and self._members[name].status == MemberStatus.ACTIVE

    def active(self) -> set[str]:
        return set(filter(self.is_active, list(self._members)))

    def wait_past_revocation(self, name: str) -> None:
        """Wait out the second of a revocation: certificates tell time too coarsely to be made within it."""
        if member := self._members.get(name):
            time.sleep(min(max(member.revoked_at + 1 - time.time(), 0), 1))

    def is_revoked(self, name: str) -> bool:
        return self._members[name].status == MemberStatus.REVOKED

    def check(self, site: Identity) -> None:
        member = self._members.get(site.name)
        if member is None or member.invitation != site.scope:
            raise TrustError(f"this certificate of {site} is not current: join again with a new invitation")
        if member.status == MemberStatus.REVOKED:
            raise TrustError(f"the operator has revoked {site}")

    def enrol(self, invitee: Identity, invited_at: float, key: PublicKey) -> None:
        """Admit a site, new or returning. Its earlier certificates stop working, and its history stays."""
        invitation = invitee.scope or ""
        public_key = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        with self._database.lock:
            known = self._members.get(invitee.name)
            if known and invited_at <= known.revoked_at:
                raise TrustError(f"site {invitee.name} was revoked after this invitation was made")
            if known and (known.invitation, known.public_key) == (invitation, public_key):
                return
            member = Member(invitee.name, MemberStatus.ACTIVE, audit.now(), invitation, public_key, 0)
            if known:
                status = (
                    MemberStatus.SUSPENDED if known.status == MemberStatus.SUSPENDED else MemberStatus.ACTIVE
                )
                member = replace(known, status=status, invitation=invitation, public_key=public_key)
            with self._database.transaction():
                if self._database.value("SELECT 1 FROM used_invitations WHERE id = ?", invitation):
                    raise TrustError("this invitation has been used: ask the operator for a new one")
                self._database.run("INSERT INTO used_invitations VALUES (?)", invitation)
                self._save(member, "site-rejoined" if known else "site-joined")
            self._members[member.name] = member

    def set_status(self, name: str, status: str, by: str) -> None:
        with self._database.lock:
            if status not in list(MemberStatus):
                raise RefusedError(f"a site's status is one of {', '.join(MemberStatus)}")
            member = self._members.get(name) or self._never_joined(name, status)
            if member.status == MemberStatus.REVOKED and status != MemberStatus.REVOKED:
                raise RefusedError(f"site {name} is revoked: only a new invitation brings it back")
            revoked_at = time.time() if status == MemberStatus.REVOKED else member.revoked_at
            member = replace(member, status=status, revoked_at=revoked_at)
            self._save(member, f"site-{status}", by=by)
            self._members[name] = member

    def _never_joined(self, name: str, status: str) -> Member:
        """A site that is only invited can be revoked too, which voids its invitations."""
        if status != MemberStatus.REVOKED or not audit.mentions(self._database, "site-invited", name):
            raise RefusedError(f"there is no site {name}")
        return Member(name, MemberStatus.ACTIVE, "", "", b"", 0)

    def _save(self, member: Member, event: str, **details: object) -> None:
        with self._database.transaction():
            self._database.run("REPLACE INTO sites VALUES (?, ?, ?, ?, ?, ?)", *vars(member).values())
            audit.record(self._database, event, site=member.name, **details)


def verify_members(database: Database) -> None:
    """Raise unless each site has a known status, and joined by an invitation that is marked as used."""
    used = {invitation for (invitation,) in database.run("SELECT id FROM used_invitations")}
    for member in Members(database):
        MemberStatus(member.status)
        if member.joined and member.invitation not in used:
            raise StoreError(f"the invitation of site {member.name} is not on record")
