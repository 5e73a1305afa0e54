"""The interceptor that every call passes: it authorises, limits, measures and turns errors into statuses."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import grpc
from cryptography import x509
from prometheus_client import CollectorRegistry, Counter, Histogram

from fedra.errors import FedraError, LimitError, RefusedError, StoreError, TrustError, UnavailableError
from fedra.rpc.access import ALLOWED
from fedra.rpc.throttle import Throttle
from fedra.trust.identity import Identity

log = logging.getLogger(__name__)

_STATUSES = {
    TrustError: grpc.StatusCode.PERMISSION_DENIED,
    LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    StoreError: grpc.StatusCode.UNAVAILABLE,
    FedraError: grpc.StatusCode.INVALID_ARGUMENT,
}


@dataclass(frozen=True)
class Caller:
    identity: Identity
    certificate: x509.Certificate


def caller_of(context: grpc.ServicerContext) -> Caller:
    """Who is calling, by the certificate that the TLS handshake verified."""
    return _caller(next(iter(context.auth_context()["x509_pem_cert"])))


@lru_cache(maxsize=4096)
def _caller(pem: bytes) -> Caller:
    certificate = x509.load_pem_x509_certificate(pem)
    return Caller(Identity.of(certificate), certificate)


class Guard(grpc.ServerInterceptor):
    def __init__(
        self, check_standing: Callable[[Identity], None], throttle: Throttle, registry: CollectorRegistry
    ) -> None:
        """`check_standing` raises for a revoked caller."""
        self._check_standing, self._throttle = check_standing, throttle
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
        """Check the caller's expiry, role and standing: TLS looks only once, when a connection opens."""
        caller = caller_of(context)
        if caller.certificate.not_valid_after_utc < datetime.now(UTC):
            raise TrustError(f"the certificate of {caller.identity} has expired")
        if caller.identity.role not in ALLOWED.get(method, ()):
            raise TrustError(f"the role {caller.identity.role} may not call {method}")
        self._check_standing(caller.identity)
        return caller.identity

    def _rechecked(
        self, messages: Iterator[Any], method: str, context: grpc.ServicerContext
    ) -> Iterator[Any]:
        """A stream that ends as soon as its caller is revoked."""
        return (message for message in messages if self._authorise(method, context))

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
