"""What every service has: a guarded gRPC server, an HTTP port, background work and an orderly end."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn, Self

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics

from fedra.errors import FedraError, SettingsError, TrustError
from fedra.rpc.access import AuthInterceptor, Throttle, caller_of
from fedra.rpc.channel import SERVER_OPTIONS, Channel, Options, Stub
from fedra.runtime.retry import backoff
from fedra.runtime.service import configure_logging, probe_server
from fedra.runtime.settings import ServiceSettings
from fedra.trust.authority import Authority, lifetime
from fedra.trust.credentials import Credentials, write_identity
from fedra.trust.identity import Identity, Role, server_name
from fedra.trust.issuing import Revocations
from fedra.trust.keys import KeyPair, chain_pem, key_pem, requested_key
from fedra.v1.certificate_pb2 import RenewRequest, RenewResponse
from fedra.v1.certificate_pb2_grpc import CertificateServiceServicer

log = logging.getLogger(__name__)

DRAIN_SECONDS = 8  # Docker kills ten seconds after SIGTERM
_MAX_THREADS = 4096  # made on demand; each waiting site holds one

disable_created_metrics()  # type: ignore[no-untyped-call]


class Service:
    """A subclass sets itself up in `start`, and leaves what must be closed on `resources`."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.registry = CollectorRegistry()
        self.resources = ExitStack()
        self.stopping = threading.Event()
        self.port = self.http_port = 0
        self._started = self._crashed = False
        ProcessCollector(registry=self.registry)
        self._expiry = Gauge(
            "fedra_certificate_expiry_timestamp_seconds",
            "When a certificate's chain expires.",
            ["role"],
            registry=self.registry,
        )

    def start(self) -> None:
        raise NotImplementedError

    def ready(self) -> bool:
        return self._started and not self.stopping.is_set()

    def __enter__(self) -> Self:
        try:
            probes = probe_server(self.settings.http, self.registry, lambda: not self._crashed, self.ready)
            self.http_port = probes.server_port
            self.resources.callback(probes.server_close)
            self.resources.callback(probes.shutdown)
            threading.Thread(target=probes.serve_forever, args=(0.1,), daemon=True).start()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        self._started = True
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.resources.close()

    def run(self) -> NoReturn:
        """Be this process: serve until SIGTERM or Ctrl-C, then go unready, drain, flush and exit."""
        configure_logging(self.settings.log_format, self.settings.log_level)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stopping.set())
        with self:
            log.info("serving on %s, metrics on %s", self.settings.listen, self.settings.http)
            while not self.stopping.is_set():  # waiting on the event could deadlock with the handler
                time.sleep(0.1)
        log.info("stopped")
        # An ordinary exit would abort if a background thread is still inside torch.
        os._exit(2 if self._crashed else 0)

    def spawn(self, work: Callable[[], object]) -> threading.Thread:
        """Run `work` in the background. If it crashes the service ends, rather than limp on."""

        def supervised() -> None:
            try:
                work()
            except Exception:
                if not self.stopping.is_set():
                    log.exception("a background task crashed")
                    self._crashed = True
                    self.stopping.set()

        thread = threading.Thread(target=supervised, daemon=True)
        thread.start()
        return thread

    def persist(self, work: Callable[[], object], longest_pause: float = 5) -> bool:
        """Try `work` until it succeeds, with backoff, and log each new failure. False if stopped first."""
        last = None
        for pause in backoff(longest_pause):
            if self.stopping.is_set():
                break
            try:
                work()
                return True
            except (FedraError, OSError) as error:
                if str(error) != last and not self.stopping.is_set():
                    log.warning("%s; trying again", error)
                last = str(error)
            self.stopping.wait(pause)
        return False

    def repeat(self, seconds: float, work: Callable[[], object]) -> None:
        """In the background, persist with `work` now and again this long after each success."""

        def loop() -> None:
            while self.persist(work):
                self.stopping.wait(seconds)

        self.spawn(loop)

    def hold(self, credentials: Credentials, role: Role, renew: Callable[[], None] | None) -> None:
        """Check that a certificate is for this role, export its expiry and keep it fresh."""
        if credentials.identity.role != role:
            raise TrustError(
                f"setting keys: this service needs a {role} identity, not {credentials.identity}"
            )
        self._expiry.labels(role).set_function(
            lambda: min(link.not_valid_after_utc for link in credentials.pair().chain).timestamp()
        )
        if renew:
            self.repeat(min(lifetime(credentials.pair().certificate).total_seconds() / 20, 600), renew)

    def hold_issued(self, role: Role, issuer: str | None, issuer_role: Role) -> Credentials:
        """The credentials in the keys folder, renewed by the service at `issuer` if there is one."""
        credentials = Credentials(self.settings.keys)
        link = Channel(issuer, credentials, server_name(issuer_role)) if issuer else None
        self.hold(credentials, role, link.renew_if_due if link else None)
        return credentials

    def listen(
        self,
        credentials: Credentials,
        servicers: Sequence[object],
        check_standing: Callable[[Identity], None] = lambda identity: None,
        server_options: Options = SERVER_OPTIONS,
    ) -> None:
        """Serve gRPC over mutual TLS, until the resources close."""
        throttle = Throttle(self.settings.calls_per_second, self.settings.open_calls)
        guard = AuthInterceptor(check_standing, throttle, self.registry)
        server = grpc.server(ThreadPoolExecutor(_MAX_THREADS), interceptors=[guard], options=server_options)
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


def service_named(kind: str, home: Path, **parts: object) -> Service:
    """The aggregator, site, extractor or defense, with its settings read and checked."""
    settings = resolve_name(f"fedra.{kind}.service:{kind.title()}Settings").load(home)
    service: Service = resolve_name(f"fedra.{kind}.service:{kind.title()}Service")(settings, **parts)
    return service


class CertificateCalls(CertificateServiceServicer):
    def __init__(self, authority: Authority) -> None:
        self._authority = authority

    def Renew(self, request: RenewRequest, context: grpc.ServicerContext) -> RenewResponse:
        chain = self._authority.renew(caller_of(context).certificate, requested_key(request.signing_request))
        return RenewResponse(chain=chain_pem(*chain))


class IssuerChannel(Channel):
    """A link to a server that this service certified. It stops working when that server is revoked."""

    def __init__(
        self, address: str, credentials: Credentials, server: Identity, revocations: Revocations
    ) -> None:
        super().__init__(address, credentials, server_name(server.role, server.name))
        self._server, self._revocations = server, revocations

    def calling(self, service: Callable[[grpc.Channel], Stub]) -> AbstractContextManager[Stub]:
        self._revocations.check(self._server)
        return super().calling(service)


def self_issued(authority: Authority, role: Role, folder: Path, hosts: Sequence[str] = ()) -> Credentials:
    """Fresh credentials for the authority's own holder."""
    identity = Identity(authority.federation, role, role.value, authority.site)
    write_identity(folder, authority.issue(identity, hosts=hosts))
    return Credentials(folder)


def issue_server_certificate(
    service: Service, authority: Authority, role: Role, hosts: Sequence[str]
) -> Credentials:
    """The service's server certificate, made at each start and renewed while it runs."""
    credentials = self_issued(authority, role, service.settings.home / "server", hosts)

    def certify(request: bytes) -> bytes:
        return chain_pem(*authority.renew(credentials.pair().certificate, requested_key(request)))

    service.hold(credentials, role, lambda: credentials.renew_if_due(certify))
    return credentials
