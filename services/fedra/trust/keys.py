"""Private keys, signing requests and their PEM forms."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedra.errors import RefusedError, TrustError
from fedra.files import write_atomically

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def parse_key(pem: bytes) -> PrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, PrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def chain_pem(*chain: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in chain)


def signing_request(key: PrivateKey) -> bytes:
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM)


def requested_key(pem: bytes) -> PublicKey:
    """The key of a signing request that proves its possession. Nothing else in it is believed."""
    try:
        request = x509.load_pem_x509_csr(pem)
        key, proven = request.public_key(), request.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise RefusedError("the signing request is malformed") from error
    if not (proven and isinstance(key, PublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise RefusedError("the signing request must be signed with its own P-256 key")
    return key


@dataclass(frozen=True)
class KeyPair:
    """A key with its certificate chain. They share one file, so that a reader never sees a mixed pair."""

    key: PrivateKey = field(repr=False)
    chain: tuple[x509.Certificate, ...]

    @property
    def certificate(self) -> x509.Certificate:
        return self.chain[0]

    @property
    def pem(self) -> bytes:
        return key_pem(self.key) + chain_pem(*self.chain)

    @classmethod
    def parse(cls, pem: bytes) -> Self:
        try:
            pair = cls(parse_key(pem), tuple(x509.load_pem_x509_certificates(pem)))
        except (ValueError, TypeError) as error:
            raise TrustError("it does not hold a PEM key and certificate") from error
        if pair.certificate.public_key() != pair.key.public_key():
            raise TrustError("its certificate is for another key")
        return pair

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_bytes())
        except OSError as error:
            raise TrustError(f"cannot read {path}: {error.strerror}") from error
        except TrustError as error:
            raise TrustError(f"cannot use {path}: {error}") from error

    def write(self, path: Path) -> None:
        write_atomically(path, self.pem, secret=True)
