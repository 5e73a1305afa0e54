"""A client's connection to one service, and gRPC's options: those of clients and servers must fit."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import grpc

from fedra.errors import FedraError, InternalError, LimitError, RefusedError, TrustError, UnavailableError
from fedra.trust.credentials import Credentials
from fedra.trust.keys import KeyPair, chain_pem, key_pem
from fedra.v1.certificate_pb2 import RenewRequest
from fedra.v1.certificate_pb2_grpc import CertificateServiceStub

Options = list[tuple[str, int | str]]

MAX_MESSAGE_BYTES = 4 << 20
_PING_INTERVAL_MS = 45_000  # clouds drop idle connections after as little as four minutes
_NEARBY_MS = 4_000

_BOTH: Options = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A fixed window. Left to itself, gRPC widens it until it buffers whole models for a busy reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", MAX_MESSAGE_BYTES),
    ("grpc.http2.max_frame_size", 1 << 20),
    ("grpc.keepalive_time_ms", _PING_INTERVAL_MS),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]

SERVER_OPTIONS: Options = [
    *_BOTH,
    ("grpc.so_reuseport", 0),  # a second server on the port must fail, not share it
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_INTERVAL_MS // 3),  # or GOAWAY too_many_pings
]

REPLICATED_SERVER_OPTIONS: Options = [
    *SERVER_OPTIONS,
    ("grpc.max_connection_age_ms", 30_000),  # clients look for new replicas only when they reconnect
    ("grpc.http2.min_ping_interval_without_data_ms", _NEARBY_MS // 3),
]

CLIENT_OPTIONS: Options = [
    *_BOTH,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),  # a rebuilt channel must not inherit the old connection
    ("grpc.lb_policy_name", "round_robin"),  # the default sends every call to one replica
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
]

NEARBY_OPTIONS: Options = [
    ("grpc.keepalive_time_ms", _NEARBY_MS),
    ("grpc.http2.ping_timeout_ms", _NEARBY_MS),
    ("grpc.min_reconnect_backoff_ms", _NEARBY_MS),  # despite its name, the time that a connection may take
]
"""For a client whose own callers wait: it notices a frozen server within seconds."""


def _proxy_options(proxy: str | None) -> Options:
    """Through this HTTP CONNECT proxy or through none, whatever the environment says."""
    return [("grpc.http_proxy", proxy)] if proxy else [("grpc.enable_http_proxy", 0)]


Stub = TypeVar("Stub")

CALL_SECONDS = 60
TRANSFER_SECONDS = 1800
"""The deadline of calls that may carry large blobs. Keepalive finds a dead peer much sooner."""

_ERRORS: dict[grpc.StatusCode, type[FedraError]] = {
    grpc.StatusCode.PERMISSION_DENIED: TrustError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.INVALID_ARGUMENT: RefusedError,
    grpc.StatusCode.UNIMPLEMENTED: RefusedError,
}


class Channel:
    """Mutual TLS to `address`. The channel is rebuilt when the certificate on disk changes."""

    def __init__(
        self,
        address: str,
        credentials: Credentials,
        server_name: str | None = None,
        proxy: str | None = None,
        options: Options | None = None,
    ) -> None:
        """The server's certificate must carry `server_name`, or without it the address's host."""
        self.address, self.credentials = address, credentials
        self._options = list(dict(CLIENT_OPTIONS + _proxy_options(proxy) + (options or [])).items())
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
            kind = InternalError if error.code() == grpc.StatusCode.INTERNAL else UnavailableError
            raise kind(f"{self.address} is unavailable: {error.details()}") from error

    def renew_if_due(self) -> None:
        """Renew this channel's own certificate, if the other end is its issuer."""

        def certify(request: bytes) -> bytes:
            with self.calling(CertificateServiceStub) as issuer:
                return issuer.Renew(RenewRequest(signing_request=request), timeout=CALL_SECONDS).chain

        self.credentials.renew_if_due(certify)

    def try_renewal(self) -> None:
        """As `renew_if_due`, but a failure can wait. Read-only keys are renewed by their provider."""
        with suppress(OSError, UnavailableError):
            self.renew_if_due()

    def close(self) -> None:
        """Cancel the calls in progress."""
        with self._lock:
            if self._channel:
                self._channel.close()
            self._channel = None

    def _stub(self, service: Callable[[grpc.Channel], Stub]) -> Stub:
        with self._lock:
            pair = self.credentials.pair()
            expiry = pair.certificate.not_valid_after_utc
            if expiry < datetime.now(UTC):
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
