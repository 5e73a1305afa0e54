"""An invitation: where the aggregator is, whom to trust, and a certificate that may only enrol."""

import base64
import secrets
import zlib
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self

from cryptography import x509

from fedra.errors import TrustError
from fedra.trust.authority import Authority
from fedra.trust.identity import Identity, Role
from fedra.trust.keys import KeyPair, chain_pem

_PREFIX = "fedra-invitation-1:"
_MAX_BYTES = 1 << 16


@dataclass(frozen=True)
class Invitation:
    """The secret with which one site joins, once."""

    address: str
    pair: KeyPair
    """Its chain ends in the root that the site pins."""
    signer: x509.Certificate
    """The release signer that the site pins."""

    @classmethod
    def create(
        cls, authority: Authority, signer: x509.Certificate, address: str, site: str, valid_for: timedelta
    ) -> Self:
        identity = Identity(authority.federation, Role.INVITEE, site, scope=secrets.token_hex(16))
        return cls(address, authority.issue(identity, valid_for), signer)

    @property
    def identity(self) -> Identity:
        return Identity.of(self.pair.certificate)

    def encode(self) -> str:
        parts = b"\0".join((self.address.encode(), self.pair.pem, chain_pem(self.signer)))
        return _PREFIX + base64.urlsafe_b64encode(zlib.compress(parts)).decode()

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return cls.decode(file.read(_MAX_BYTES))

    @classmethod
    def decode(cls, text: str) -> Self:
        """Line breaks and spaces, which mail programs add, do not matter."""
        try:
            packed = base64.urlsafe_b64decode("".join(text.split()).removeprefix(_PREFIX))
            address, pair, signer = zlib.decompressobj().decompress(packed, _MAX_BYTES).split(b"\0")
            return cls(address.decode(), KeyPair.parse(pair), x509.load_pem_x509_certificate(signer))
        except (ValueError, zlib.error, TrustError) as error:
            raise TrustError(
                "the invitation is cut short or damaged: ask the operator for it again"
            ) from error
