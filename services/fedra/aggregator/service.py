"""The aggregator service: its settings, and its parts put together."""

from contextlib import closing
from datetime import timedelta
from functools import partial

from pydantic import Field

from fedra.aggregator.backup import remove_leftovers
from fedra.aggregator.coordinator import Coordinator
from fedra.aggregator.database import aggregator_database
from fedra.aggregator.exchange import RoundExchange
from fedra.aggregator.members import Members
from fedra.aggregator.operator_calls import OperatorCalls
from fedra.aggregator.releases import Releases
from fedra.aggregator.site_calls import SiteCalls
from fedra.aggregator.telemetry import Telemetry
from fedra.files import lock_directory
from fedra.learning.recipes import RunSettings
from fedra.rpc.defense_client import DefenseClient
from fedra.rpc.server import DRAIN_SECONDS, CertificateCalls, GrpcService, IssuerChannel
from fedra.runtime.settings import Address, ServiceSettings, split_address
from fedra.trust.authority import Authority
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.issuing import Revocations
from fedra.trust.keys import KeyPair
from fedra.trust.signing import SIGNER_KEY_FILE


class AggregatorSettings(ServiceSettings):
    """The aggregator's settings."""

    listen: Address = "0.0.0.0:8443"
    http: Address = "127.0.0.1:9400"
    address: Address
    """Where sites reach it. Invitations carry it, and its host is a name in the certificate."""
    other_names: list[str] = Field(default=[])
    """More host names or IP addresses for the certificate."""
    defense: Address = "127.0.0.1:7001"
    defense_name: str = "defense"
    """The name of the defense service's identity."""
    site_certificate_days: float = Field(default=90, gt=0, le=3650)
    open_calls: int = Field(default=8, ge=1)
    auto_release: bool = False
    """Release each model that passes the gate without waiting for approval. For testbeds."""
    first_run: RunSettings | None = None
    """A run to start if there has never been one. For testbeds."""


class AggregatorService(GrpcService):
    """Membership, rounds, models and the audit log behind one gRPC server."""

    settings: AggregatorSettings

    def start(self) -> None:
        settings, resources = self.settings, self.resources
        authority = Authority.read(settings.keys)
        signer = KeyPair.read(settings.keys / SIGNER_KEY_FILE)
        resources.enter_context(lock_directory(settings.home))
        database = aggregator_database(settings.home).open(home_is_locked=True)
        resources.enter_context(closing(database))
        remove_leftovers(settings.home)

        host, _ = split_address(settings.address)
        credentials = self.issue_server_certificate(authority, Role.AGGREGATOR, [host, *settings.other_names])
        revocations = Revocations(settings.home)
        defense_identity = Identity(authority.federation, Role.DEFENSE, settings.defense_name)
        defense = IssuerChannel(settings.defense, credentials, defense_identity, revocations)

        members = Members(database)
        releases = Releases(database, signer)
        exchange = RoundExchange(members)
        telemetry = Telemetry(self.registry)
        coordinator = Coordinator(
            database, members, releases, exchange, DefenseClient(defense), telemetry, self.stopping,
            authority.federation, settings.auto_release,
        )  # fmt: skip
        coordinator.announce()
        telemetry.restore_gauges(coordinator.runs, members)

        def check_not_revoked(caller: Identity) -> None:
            register = members if caller.role == Role.SITE else revocations
            register.check(caller)

        invite = partial(Invitation.create, authority, signer.certificate, settings.address)
        valid_for = timedelta(days=settings.site_certificate_days)
        operator_calls = OperatorCalls(database, members, exchange, coordinator, releases, telemetry, invite)
        site_calls = SiteCalls(authority, members, exchange, releases, coordinator.runs, valid_for)
        self.listen(credentials, [site_calls, operator_calls, CertificateCalls(authority)], check_not_revoked)

        resources.callback(self.spawn(coordinator.drive).join, DRAIN_SECONDS)
        for wake_waiters in (coordinator.notify, exchange.close, defense.close):
            resources.callback(wake_waiters)
        if settings.first_run:
            start_first_run = partial(_start_first_run, coordinator, settings.first_run)
            self.spawn(partial(self.retry_until_stopped, start_first_run, longest_pause=0.5))


def _start_first_run(coordinator: Coordinator, settings: RunSettings) -> None:
    if coordinator.runs.get() is None:
        coordinator.start(settings, by="first_run")
