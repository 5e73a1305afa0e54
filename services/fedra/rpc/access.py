"""Who may make which call, and how often. One interceptor holds every call to it."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import grpc
from cryptography import x509
from prometheus_client import CollectorRegistry, Counter, Histogram

from fedra.errors import FedraError, LimitError, RefusedError, StoreError, TrustError, UnavailableError
from fedra.trust.identity import Identity, Role
from fedra.v1 import operator_pb2

_MEMBERS = frozenset(Role) - {Role.INVITEE}
_SCANNING = frozenset({Role.ANALYST, Role.GATEWAY})
_OPERATOR_CALLS = operator_pb2.DESCRIPTOR.services_by_name["OperatorService"].methods_by_name

ALLOWED: dict[str, frozenset[Role]] = {
    "/fedra.v1.FederationService/Enrol": frozenset({Role.INVITEE}),
    "/fedra.v1.FederationService/PullTask": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/PushUpdate": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/FetchRelease": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/FetchBaseline": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/Describe": frozenset({Role.SITE}),
    **{f"/fedra.v1.OperatorService/{call}": frozenset({Role.OPERATOR}) for call in _OPERATOR_CALLS},
    "/fedra.v1.DefenseService/Prepare": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.DefenseService/Inspect": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.DefenseService/Gate": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.DefenseService/ShareBaseline": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.ExtractorService/ExtractFiles": frozenset({Role.SCANNER}),
    "/fedra.v1.ScanService/Scan": _SCANNING,
    "/fedra.v1.ScanService/ScanBatch": _SCANNING,
    "/fedra.v1.ScanService/GetModel": _SCANNING,
    "/fedra.v1.CertificateService/Renew": _MEMBERS - {Role.AGGREGATOR, Role.SCANNER},
    "/grpc.health.v1.Health/Check": _MEMBERS,
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": _MEMBERS,
}
"""The roles that may make each call. A call that is not listed is refused to everyone."""

log = logging.getLogger(__name__)

_STATUSES = {
    TrustError: grpc.StatusCode.PERMISSION_DENIED,
    LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    StoreError: grpc.StatusCode.UNAVAILABLE,
    FedraError: grpc.StatusCode.INVALID_ARGUMENT,
}


@dataclass
class _Account:
    tokens: float
    updated: float
    open_calls: int = 0


class Throttle:
    """Rate limits for each caller: a token bucket that holds one second's calls, and a cap on open calls."""

    def __init__(self, calls_per_second: float, open_calls: int) -> None:
        self._rate, self._open_calls = calls_per_second, open_calls
        self._accounts: dict[Hashable, _Account] = {}
        self._lock = threading.Lock()

    @contextmanager
    def admit(self, caller: Hashable) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            account = self._accounts.setdefault(caller, _Account(self._rate, now))
            account.tokens = min(self._rate, account.tokens + (now - account.updated) * self._rate)
            account.updated = now
            if account.tokens < 1:
                raise UnavailableError(f"over the limit of {self._rate:g} calls a second: try again")
            if account.open_calls >= self._open_calls:
                raise UnavailableError(f"over the limit of {self._open_calls} calls at once: try again")
            account.tokens -= 1
            account.open_calls += 1
        try:
            yield
        finally:
            with self._lock:
                account.open_calls -= 1


@dataclass(frozen=True)
class Caller:
    """The other end of a call."""

    identity: Identity
    certificate: x509.Certificate


def caller_of(context: grpc.ServicerContext) -> Caller:
    """Who is calling, by the certificate that the TLS handshake verified."""
    return _caller(next(iter(context.auth_context()["x509_pem_cert"])))


@lru_cache(maxsize=4096)
def _caller(pem: bytes) -> Caller:
    certificate = x509.load_pem_x509_certificate(pem)
    return Caller(Identity.of(certificate), certificate)


class AuthInterceptor(grpc.ServerInterceptor):
    """Authorises, limits and measures every call, and turns its errors into statuses."""

    def __init__(
        self, check_not_revoked: Callable[[Identity], None], throttle: Throttle, registry: CollectorRegistry
    ) -> None:
        """`check_not_revoked` raises for a revoked caller."""
        self._check_not_revoked = check_not_revoked
        self._throttle = throttle
        self._calls = Counter("fedra_rpc_calls", "Calls served.", ["method", "code"], registry=registry)
        self._seconds = Histogram("fedra_rpc_duration_seconds", "Call time.", ["method"], registry=registry)

    def intercept_service(self, continuation: Callable[..., Any], details: grpc.HandlerCallDetails) -> Any:
        if (handler := continuation(details)) is None:
            return None
        method = details.method
        behaviour = (
            handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        )

        def call(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
            if handler.request_streaming:
                return behaviour(self._rechecked(requests, method, context), context)
            if (request := next(requests, None)) is None:
                raise RefusedError("the call has no request")
            return behaviour(request, context)

        def answer(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
            with self._guarded(method, context):
                return call(requests, context)

        def answer_in_parts(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            with self._guarded(method, context):
                yield from self._rechecked(call(requests, context), method, context)

        # Every call is served as a stream: gRPC would hold a thread for a single request before any check.
        codecs = handler.request_deserializer, handler.response_serializer
        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(answer_in_parts, *codecs)
        return grpc.stream_unary_rpc_method_handler(answer, *codecs)

    def _authorise(self, method: str, context: grpc.ServicerContext) -> Identity:
        """Check the caller's expiry, role and revocation: TLS looks only once, when a connection opens."""
        caller = caller_of(context)
        if caller.certificate.not_valid_after_utc < datetime.now(UTC):
            raise TrustError(f"the certificate of {caller.identity} has expired")
        if caller.identity.role not in ALLOWED.get(method, ()):
            raise TrustError(f"the role {caller.identity.role} may not call {method}")
        self._check_not_revoked(caller.identity)
        return caller.identity

    def _rechecked(
        self, messages: Iterator[Any], method: str, context: grpc.ServicerContext
    ) -> Iterator[Any]:
        """A stream that ends as soon as its caller is revoked."""
        for message in messages:
            self._authorise(method, context)
            yield message

    @contextmanager
    def _guarded(self, method: str, context: grpc.ServicerContext) -> Iterator[None]:
        started, code = time.perf_counter(), grpc.StatusCode.CANCELLED
        try:
            with self._throttle.admit(self._authorise(method, context)):
                yield
            code = grpc.StatusCode.OK
        except FedraError as error:
            code = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            log.debug("refused %s: %s", method, error)
            context.abort(code, str(error)[:1000])
        except grpc.RpcError:  # the caller went away in mid-stream
            raise
        except Exception:
            code = grpc.StatusCode.INTERNAL
            log.exception("%s failed", method)
            context.abort(code, "internal error: see the service's log")
        finally:
            name = method.rpartition(".")[2]
            self._calls.labels(name, code.name).inc()
            self._seconds.labels(name).observe(time.perf_counter() - started)
