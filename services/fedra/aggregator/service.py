"""The aggregator service: its parts, put together."""

from contextlib import closing
from datetime import timedelta
from functools import partial

from fedra.aggregator.board import Board
from fedra.aggregator.coordinator import Coordinator
from fedra.aggregator.defense_client import DefenseClient
from fedra.aggregator.members import Members
from fedra.aggregator.operator_calls import OperatorCalls
from fedra.aggregator.releases import Releases
from fedra.aggregator.schema import DATABASE_FILE, open_database
from fedra.aggregator.settings import AggregatorSettings
from fedra.aggregator.site_calls import SiteCalls
from fedra.aggregator.telemetry import Telemetry
from fedra.database import sole_user
from fedra.rpc.issuer import Issuer, IssuerLink, hold_self_issued
from fedra.rpc.service import DRAIN_SECONDS, Service
from fedra.rpc.settings import split_address
from fedra.trust.authority import Authority
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.keys import KeyPair
from fedra.trust.revocation import Revocations
from fedra.trust.signing import SIGNER_KEY_FILE


class Aggregator(Service):
    settings: AggregatorSettings

    def start(self) -> None:
        settings, resources = self.settings, self.resources
        authority, signer = Authority.read(settings.keys), KeyPair.read(settings.keys / SIGNER_KEY_FILE)
        resources.enter_context(sole_user(settings.home))
        database = resources.enter_context(closing(open_database(settings.home / DATABASE_FILE)))
        hosts = [split_address(settings.address)[0], *settings.other_names]
        credentials = hold_self_issued(self, authority, Role.AGGREGATOR, hosts)

        revocations, members = Revocations(settings.home), Members(database)
        defense_identity = Identity(authority.federation, Role.DEFENSE, settings.defense_name)
        defense = IssuerLink(settings.defense, credentials, defense_identity, revocations)
        releases, board, telemetry = Releases(database, signer), Board(members), Telemetry(self.registry)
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
        self.listen(credentials, [site_calls, operator_calls, Issuer(authority)], check_standing)

        resources.callback(self.spawn(coordinator.drive).join, DRAIN_SECONDS)
        for release_waiters in (coordinator.notify, board.close, defense.close):
            resources.callback(release_waiters)
        if first_run := settings.first_run:

            def start_first_run() -> object:
                return coordinator.runs.get() or coordinator.start(first_run, by="first_run")

            self.spawn(partial(self.persist, start_first_run, longest_pause=0.5))
