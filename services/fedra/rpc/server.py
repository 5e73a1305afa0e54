"""A service's gRPC side: its server, its certificates, and renewing those that it has issued."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pkgutil import resolve_name

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import Gauge

from fedra.errors import SettingsError, TrustError
from fedra.rpc.access import AuthInterceptor, Throttle, caller_of
from fedra.rpc.channel import NEARBY_OPTIONS, SERVER_OPTIONS, Channel, Options, Stub
from fedra.runtime.service import Service
from fedra.runtime.settings import ServiceSettings
from fedra.trust.authority import Authority, lifetime
from fedra.trust.credentials import Credentials
from fedra.trust.identity import Identity, Role, server_name
from fedra.trust.issuing import SERVER_FOLDER, Revocations, self_issued
from fedra.trust.keys import KeyPair, chain_pem, key_pem, requested_key
from fedra.v1.certificate_pb2 import RenewRequest, RenewResponse
from fedra.v1.certificate_pb2_grpc import CertificateServiceServicer

DRAIN_SECONDS = 8  # Docker kills ten seconds after SIGTERM
_MAX_THREADS = 4096  # made on demand; each waiting site holds one


class GrpcService(Service):
    """A service that answers gRPC calls over mutual TLS."""

    def __init__(self, settings: ServiceSettings) -> None:
        super().__init__(settings)
        self.port = 0
        self._expiry = Gauge(
            "fedra_certificate_expiry_timestamp_seconds",
            "When a certificate's chain expires.",
            ["role"],
            registry=self.registry,
        )

    def watch_certificate(
        self, credentials: Credentials, role: Role, renew: Callable[[], None] | None
    ) -> None:
        """Check that a certificate is for this role, export its expiry and keep it fresh."""
        if credentials.identity.role != role:
            raise TrustError(
                f"setting keys: this service needs a {role} identity, not {credentials.identity}"
            )
        self._expiry.labels(role).set_function(
            lambda: min(one.not_valid_after_utc for one in credentials.pair().chain).timestamp()
        )
        if renew:
            life = lifetime(credentials.pair().certificate)
            self.repeat(min(life.total_seconds() / 20, 600), renew)

    def load_credentials(self, role: Role, issuer: str | None, issuer_role: Role) -> Credentials:
        """The credentials in the keys folder, renewed by the service at `issuer` if there is one."""
        credentials = Credentials(self.settings.keys)
        channel = Channel(issuer, credentials, server_name(issuer_role)) if issuer else None
        self.watch_certificate(credentials, role, channel.renew_if_due if channel else None)
        return credentials

    def issue_server_certificate(self, authority: Authority, role: Role, hosts: Sequence[str]) -> Credentials:
        """For a service that holds an authority: a certificate that is made at each start, and kept fresh."""
        credentials = self_issued(authority, role, self.settings.home / SERVER_FOLDER, hosts)

        def certify(request: bytes) -> bytes:
            return chain_pem(*authority.renew(credentials.pair().certificate, requested_key(request)))

        self.watch_certificate(credentials, role, lambda: credentials.renew_if_due(certify))
        return credentials

    def listen(
        self,
        credentials: Credentials,
        servicers: Sequence[object],
        check_not_revoked: Callable[[Identity], None] = lambda identity: None,
        server_options: Options = SERVER_OPTIONS,
    ) -> None:
        """Serve gRPC over mutual TLS, until the resources close."""
        throttle = Throttle(self.settings.calls_per_second, self.settings.open_calls)
        interceptor = AuthInterceptor(check_not_revoked, throttle, self.registry)
        server = grpc.server(
            ThreadPoolExecutor(_MAX_THREADS),
            interceptors=[interceptor],
            options=list(dict(server_options).items()),
        )
        health_pb2_grpc.add_HealthServicer_to_server(_Health(self.ready), server)
        reflection.enable_server_reflection([_register(servicer, server) for servicer in servicers], server)
        try:
            self.port = server.add_secure_port(self.settings.listen, _reloading(credentials))
        except RuntimeError as error:
            raise SettingsError(f"cannot listen on {self.settings.listen} (setting listen)") from error
        server.start()
        self.resources.callback(lambda: server.stop(DRAIN_SECONDS).wait())


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """gRPC's standard health check, with the same answer as /readyz."""

    def __init__(self, ready: Callable[[], bool]) -> None:
        self._ready = ready

    def Check(self, request: object, context: grpc.ServicerContext) -> object:
        return health_pb2.HealthCheckResponse(status="SERVING" if self._ready() else "NOT_SERVING")


def _register(servicer: object, server: grpc.Server) -> str:
    """Add a servicer through the generated module of its base class, and return its service's name."""
    base = type(servicer).__bases__[0]
    resolve_name(f"{base.__module__}:add_{base.__name__}_to_server")(servicer, server)
    return f"fedra.v1.{base.__name__.removesuffix('Servicer')}"


def _reloading(credentials: Credentials) -> grpc.ServerCredentials:
    """TLS that demands a client certificate, and shows each new connection the pair now on disk."""
    served: KeyPair | None = None

    def changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal served
        if credentials.pair() is served:
            return None
        served = credentials.pair()
        pems = key_pem(served.key), chain_pem(*served.chain)
        return grpc.ssl_server_certificate_configuration([pems], credentials.root)

    return grpc.dynamic_ssl_server_credentials(changed(), changed, require_client_authentication=True)  # type: ignore[arg-type]


class CertificateCalls(CertificateServiceServicer):
    """Renews the certificates that this service's authority has issued."""

    def __init__(self, authority: Authority) -> None:
        self._authority = authority

    def Renew(self, request: RenewRequest, context: grpc.ServicerContext) -> RenewResponse:
        chain = self._authority.renew(caller_of(context).certificate, requested_key(request.signing_request))
        return RenewResponse(chain=chain_pem(*chain))


class IssuerChannel(Channel):
    """A channel to a server that this service certified. It stops working when that server is revoked."""

    def __init__(
        self, address: str, credentials: Credentials, server: Identity, revocations: Revocations
    ) -> None:
        super().__init__(address, credentials, server_name(server.role, server.name), options=NEARBY_OPTIONS)
        self._server, self._revocations = server, revocations

    def calling(self, service: Callable[[grpc.Channel], Stub]) -> AbstractContextManager[Stub]:
        self._revocations.check(self._server)
        return super().calling(service)
