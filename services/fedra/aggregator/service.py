"""The aggregator service: its parts, put together."""

from contextlib import closing
from datetime import timedelta
from functools import partial

from pydantic import Field

from fedra.aggregator.coordinator import Coordinator
from fedra.aggregator.database import DATABASE_FILE, open_database
from fedra.aggregator.defense_client import DefenseClient
from fedra.aggregator.exchange import RoundExchange
from fedra.aggregator.members import Members
from fedra.aggregator.operator_calls import OperatorCalls
from fedra.aggregator.releases import Releases
from fedra.aggregator.site_calls import SiteCalls
from fedra.aggregator.telemetry import Telemetry
from fedra.files import lock_directory
from fedra.learning.recipes import RunSettings
from fedra.rpc.server import DRAIN_SECONDS, CertificateCalls, IssuerChannel, Service, issue_server_certificate
from fedra.runtime.settings import Address, ServiceSettings, split_address
from fedra.trust.authority import Authority
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.issuing import Revocations
from fedra.trust.keys import KeyPair
from fedra.trust.signing import SIGNER_KEY_FILE


class AggregatorSettings(ServiceSettings):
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


class AggregatorService(Service):
    settings: AggregatorSettings

    def start(self) -> None:
        settings, resources = self.settings, self.resources
        authority, signer = Authority.read(settings.keys), KeyPair.read(settings.keys / SIGNER_KEY_FILE)
        resources.enter_context(lock_directory(settings.home))
        database = resources.enter_context(closing(open_database(settings.home / DATABASE_FILE)))
        hosts = [split_address(settings.address)[0], *settings.other_names]
        credentials = issue_server_certificate(self, authority, Role.AGGREGATOR, hosts)

        revocations, members = Revocations(settings.home), Members(database)
        defense_identity = Identity(authority.federation, Role.DEFENSE, settings.defense_name)
        defense = IssuerChannel(settings.defense, credentials, defense_identity, revocations)
        releases, board, telemetry = (
            Releases(database, signer),
            RoundExchange(members),
            Telemetry(self.registry),
        )
        coordinator = Coordinator(
            database, releases, board, DefenseClient(defense), telemetry, self.stopping,
            authority.federation, settings.auto_release,
        )  # fmt: skip
        coordinator.announce()
        telemetry.recall(coordinator.runs, members)

        def check_standing(caller: Identity) -> None:
            members.check(caller) if caller.role == Role.SITE else revocations.check(caller)

        invite = partial(Invitation.create, authority, signer.certificate, settings.address)
        valid_for = timedelta(days=settings.site_certificate_days)
        operator_calls = OperatorCalls(database, members, board, coordinator, releases, telemetry, invite)
        site_calls = SiteCalls(authority, members, board, releases, coordinator.runs, valid_for)
        self.listen(credentials, [site_calls, operator_calls, CertificateCalls(authority)], check_standing)

        resources.callback(self.spawn(coordinator.drive).join, DRAIN_SECONDS)
        for release_waiters in (coordinator.notify, board.close, defense.close):
            resources.callback(release_waiters)
        if first_run := settings.first_run:

            def start_first_run() -> object:
                return coordinator.runs.get() or coordinator.start(first_run, by="first_run")

            self.spawn(partial(self.persist, start_first_run, longest_pause=0.5))
