"""A client's connection to one service."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

import grpc

from fedra.errors import LimitError, RefusedError, TrustError, UnavailableError
from fedra.rpc import options
from fedra.trust.credentials import Credentials
from fedra.trust.keys import KeyPair, chain_pem, key_pem
from fedra.v1.certificate_pb2 import RenewRequest
from fedra.v1.certificate_pb2_grpc import CertificateServiceStub

Stub = TypeVar("Stub")

CALL_SECONDS = 60
TRANSFER_SECONDS = 1800
"""The deadline of calls that may carry large blobs. Keepalive finds a dead peer much sooner."""

_ERRORS = {
    grpc.StatusCode.PERMISSION_DENIED: TrustError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.INVALID_ARGUMENT: RefusedError,
    grpc.StatusCode.UNIMPLEMENTED: RefusedError,
}


class Link:
    """Mutual TLS to `address`. The channel is rebuilt when the certificate on disk changes."""

    def __init__(
        self, address: str, credentials: Credentials, server_name: str | None = None, proxy: str | None = None
    ) -> None:
        """The server's certificate must carry `server_name`, or without it the address's host."""
        self.address, self.credentials = address, credentials
        self._options = options.CLIENT + options.proxied(proxy)
        if server_name:
            self._options.append(("grpc.ssl_target_name_override", server_name))
        self._lock = threading.Lock()
        self._pair: KeyPair | None = None
        self._channel: grpc.Channel | None = None
        self._stubs: dict[object, Any] = {}

    def calling(self, service: Callable[[grpc.Channel], Stub]) -> AbstractContextManager[Stub]:
        """A stub, whose failures inside the block become Fedra's errors."""
        return self._translating(self._stub(service))

    @contextmanager
    def _translating(self, stub: Stub) -> Iterator[Stub]:
        try:
            yield stub
        except grpc.RpcError as error:
            if kind := _ERRORS.get(error.code()):
                raise kind(error.details()) from error
            raise UnavailableError(f"{self.address} is unavailable: {error.details()}") from error

    def renew_if_due(self) -> None:
        """Renew this link's own certificate, if the other end is its issuer."""

        def certify(request: bytes) -> bytes:
            with self.calling(CertificateServiceStub) as issuer:
                return issuer.Renew(RenewRequest(signing_request=request), timeout=CALL_SECONDS).chain

        self.credentials.renew_if_due(certify)

    def close(self) -> None:
        """Cancel the calls in progress."""
        with self._lock:
            if self._channel:
                self._channel.close()
            self._channel = None

    def _stub(self, service: Callable[[grpc.Channel], Stub]) -> Stub:
        with self._lock:
            pair = self.credentials.pair()
            if (expiry := pair.certificate.not_valid_after_utc) < datetime.now(UTC):
                raise TrustError(f"the certificate of {self.credentials.identity} expired at {expiry}")
            if pair is not self._pair or not self._channel:
                # Calls in progress keep the old channel alive until they end.
                tls = grpc.ssl_channel_credentials(
                    self.credentials.root, key_pem(pair.key), chain_pem(*pair.chain)
                )
                self._channel = grpc.secure_channel(f"dns:///{self.address}", tls, self._options)
                self._pair, self._stubs = pair, {}
            if service not in self._stubs:
                self._stubs[service] = service(self._channel)
            stub: Stub = self._stubs[service]
            return stub


def backoff(longest: float = 10) -> Iterator[float]:
    """Growing pauses between tries, with jitter so that callers do not return all at once."""
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.5, longest)
