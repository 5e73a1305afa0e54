"""Certificate authorities: the operator's root and issuing CA, and each site's own."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedra.trust.identity import SERVERS, Identity, alternative_names, server_name
from fedra.trust.keys import KeyPair, PrivateKey, PublicKey, new_key

AUTHORITY_FILE = "authority.pem"

ROOT_LIFETIME = timedelta(days=20 * 365)
ISSUER_LIFETIME = timedelta(days=10 * 365)
LEAF_LIFETIME = timedelta(days=365)
CLOCK_SKEW = timedelta(minutes=5)
"""Certificates are valid from this long before they were issued."""


def issued_at(certificate: x509.Certificate) -> datetime:
    return certificate.not_valid_before_utc + CLOCK_SKEW


def lifetime(certificate: x509.Certificate) -> timedelta:
    return certificate.not_valid_after_utc - issued_at(certificate)


def due_for_renewal(certificate: x509.Certificate) -> bool:
    """True in the second half of a certificate's life, which leaves time to outlast an outage."""
    return datetime.now(UTC) >= issued_at(certificate) + lifetime(certificate) / 2


@dataclass(frozen=True)
class Authority:
    """A certificate authority, with its key."""

    pair: KeyPair
    """Its chain runs up to and includes the root."""

    @classmethod
    def create_root(cls, federation: str, name: str) -> Self:
        key, subject = new_key(), _subject(federation, name)
        certificate = _sign(key, subject, subject, key.public_key(), ROOT_LIFETIME, _authority_extensions(1))
        return cls(KeyPair(key, (certificate,)))

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(KeyPair.read(folder / AUTHORITY_FILE))

    def write(self, folder: Path) -> None:
        self.pair.write(folder / AUTHORITY_FILE)

    @property
    def root(self) -> x509.Certificate:
        return self.pair.chain[-1]

    @property
    def federation(self) -> str:
        return str(self.root.subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)[0].value)

    @property
    def site(self) -> str | None:
        """The site that owns this authority, or None for the operator's."""
        name = str(self.root.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)
        return name.removeprefix("site ") if name.startswith("site ") else None

    def create_issuer(self) -> Self:
        """An authority below this one, which can issue only leaves."""
        return type(self)(self._new_pair("issuing CA", ISSUER_LIFETIME, _authority_extensions(0)))

    def create_release_signer(self) -> KeyPair:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING])
        return self._new_pair("releases", ROOT_LIFETIME, [*_leaf_extensions(), usage])

    def issue(
        self, identity: Identity, valid_for: timedelta = LEAF_LIFETIME, hosts: Sequence[str] = ()
    ) -> KeyPair:
        """A new key with its certificate."""
        key = new_key()
        return KeyPair(key, self.certify(identity, key.public_key(), valid_for, hosts))

    def certify(
        self, identity: Identity, key: PublicKey, valid_for: timedelta, hosts: Sequence[str] = ()
    ) -> tuple[x509.Certificate, ...]:
        """A chain for someone else's key. Only servers get host names."""
        names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(identity.uri)]
        if identity.role in SERVERS:
            names += map(_host, (server_name(identity.role, identity.name), *hosts))
        return self._leaf(identity, key, valid_for, x509.SubjectAlternativeName(names))

    def renew(self, certificate: x509.Certificate, key: PublicKey) -> tuple[x509.Certificate, ...]:
        """A chain for a new key, with the names and the lifetime of an earlier certificate."""
        names = alternative_names(certificate)
        return self._leaf(Identity.of(certificate), key, lifetime(certificate), names)

    def _leaf(
        self, identity: Identity, key: PublicKey, valid_for: timedelta, names: x509.SubjectAlternativeName
    ) -> tuple[x509.Certificate, ...]:
        purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if identity.role in SERVERS:
            purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        extensions = [*_leaf_extensions(), x509.ExtendedKeyUsage(purposes), names]
        return self._chain(str(identity), key, valid_for, extensions)

    def _new_pair(self, name: str, valid_for: timedelta, extensions: list[x509.ExtensionType]) -> KeyPair:
        key = new_key()
        return KeyPair(key, self._chain(name, key.public_key(), valid_for, extensions))

    def _chain(
        self, name: str, key: PublicKey, valid_for: timedelta, extensions: list[x509.ExtensionType]
    ) -> tuple[x509.Certificate, ...]:
        issuer, subject = self.pair.certificate.subject, _subject(self.federation, name)
        return (_sign(self.pair.key, issuer, subject, key, valid_for, extensions), *self.pair.chain)


def _sign(
    signer: PrivateKey,
    issuer: x509.Name,
    subject: x509.Name,
    key: PublicKey,
    valid_for: timedelta,
    extensions: list[x509.ExtensionType],
) -> x509.Certificate:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), now - CLOCK_SKEW, now + valid_for
    )
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for extension in (*extensions, *identifiers):
        builder = builder.add_extension(
            extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        )
    return builder.sign(signer, hashes.SHA256())


def _subject(federation: str, name: str) -> x509.Name:
    parts = ((NameOID.ORGANIZATION_NAME, federation), (NameOID.COMMON_NAME, name))
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return x509.DNSName(host)


def _authority_extensions(levels_below: int) -> list[x509.ExtensionType]:
    return [x509.BasicConstraints(ca=True, path_length=levels_below), _key_usage(signs_certificates=True)]


def _leaf_extensions() -> list[x509.ExtensionType]:
    return [x509.BasicConstraints(ca=False, path_length=None), _key_usage(signs_certificates=False)]


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates, key_cert_sign=signs_certificates, crl_sign=False,
        content_commitment=False, key_encipherment=False, data_encipherment=False, key_agreement=False,
        encipher_only=False, decipher_only=False,
    )  # fmt: skip
