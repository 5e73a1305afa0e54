"""An identity on disk, which may be replaced while it is in use."""

import logging
from collections.abc import Callable
from pathlib import Path

from cryptography import x509

from fedra.errors import TrustError
from fedra.files import write_atomically
from fedra.trust.authority import due_for_renewal
from fedra.trust.identity import Identity
from fedra.trust.keys import KeyPair, chain_pem, new_key, signing_request

IDENTITY_FILE = "identity.pem"
ROOT_FILE = "ca.pem"

log = logging.getLogger(__name__)


def write_identity(folder: Path, pair: KeyPair) -> None:
    write_atomically(folder / ROOT_FILE, chain_pem(pair.chain[-1]))
    pair.write(folder / IDENTITY_FILE)


class Credentials:
    """A folder with a key pair, and the one root that its holder trusts."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / IDENTITY_FILE
        self._stamp = self._current_stamp()
        self._pair = KeyPair.read(self._path)
        self.root = (folder / ROOT_FILE).read_bytes()
        self.identity = Identity.of(self._pair.certificate)

    def pair(self) -> KeyPair:
        """The pair that is on disk now or, if that cannot be read, the last good one."""
        stamp = self._current_stamp()
        if stamp != self._stamp:
            try:
                self._pair = KeyPair.read(self._path)
            except TrustError as error:
                log.warning("keeping the last good certificate: %s", error)
            self._stamp = stamp
        return self._pair

    def renew_if_due(self, certify: Callable[[bytes], bytes]) -> None:
        """Move to a new key in good time. `certify` turns a signing request into a PEM chain."""
        if due_for_renewal(self.pair().certificate):
            key = new_key()
            chain = x509.load_pem_x509_certificates(certify(signing_request(key)))
            KeyPair(key, tuple(chain)).write(self._path)
            log.info("renewed the certificate of %s until %s", self.identity, chain[0].not_valid_after_utc)

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns
