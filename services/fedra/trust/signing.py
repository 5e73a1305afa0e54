"""Signatures of the federation's release key, on models and on notices."""

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from fedra.errors import TrustError
from fedra.trust.keys import KeyPair, PublicKey

SIGNER_KEY_FILE = "release-key.pem"
SIGNER_FILE = "release.pem"


def sign(signer: KeyPair, message: bytes) -> bytes:
    return signer.key.sign(message, ec.ECDSA(hashes.SHA256()))


def verify(signer_pem: bytes, message: bytes, signature: bytes) -> None:
    """Raise unless the holder of this certificate signed the message."""
    try:
        key = x509.load_pem_x509_certificate(signer_pem).public_key()
    except ValueError as error:
        raise TrustError(f"the trusted signer must be a certificate, such as {SIGNER_FILE}") from error
    if not signature:
        raise TrustError("the model is not signed: no federation has released it")
    try:
        if not isinstance(key, PublicKey):
            raise InvalidSignature
        key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature as error:
        raise TrustError("the signature is not the trusted signer's: it is altered or another's") from error


def notice(sequence: int, version: int, model_digest: bytes) -> bytes:
    """What is signed to make a model the current one. It cannot be mistaken for a model's digest."""
    return f"fedra release notice {sequence} {version} {model_digest.hex():>64}".encode()
