"""The site service: its parts, put together."""

import threading
from contextlib import closing
from functools import partial

from prometheus_client import Gauge

from fedra.files import lock_directory
from fedra.learning.local import Worker
from fedra.learning.training import train_locally
from fedra.rpc.extractor_client import ExtractorClient
from fedra.rpc.server import CertificateCalls, GrpcService, IssuerChannel
from fedra.site import membership
from fedra.site.importing.watcher import Watcher
from fedra.site.memory import Account, MemoryBudget
from fedra.site.releases import ReleaseInstaller
from fedra.site.scans import ScanCalls, SiteScanner
from fedra.site.settings import SiteSettings
from fedra.site.store.opening import open_store
from fedra.site.store.samples import SampleStore
from fedra.site.training import Participant
from fedra.trust.authority import Authority
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.issuing import Revocations

_FIRST_SWEEP_SECONDS = 120
"""A long import or a dead extractor keeps a site from its tasks and from rollbacks no longer than this."""


class SiteService(GrpcService):
    """Answers scans and, in the background, imports samples, trains and installs releases."""

    settings: SiteSettings

    def __init__(self, settings: SiteSettings, worker: Worker = train_locally) -> None:
        super().__init__(settings)
        self._worker = worker
        self._joined = False

    def ready(self) -> bool:
        return super().ready() and self._joined

    def start(self) -> None:
        settings, resources = self.settings, self.resources
        invitation = membership.waiting_invitation(settings)
        authority = Authority.read(settings.keys)
        resources.enter_context(lock_directory(settings.home))
        self.store = resources.enter_context(open_store(settings, home_is_locked=True))
        # Scans and metrics have a connection of their own, so that they wait for no import or round.
        reader = resources.enter_context(open_store(settings))
        self.installer = ReleaseInstaller(settings, self.store)
        self._export_metrics(reader)

        credentials = self.issue_server_certificate(authority, Role.SCANNER, settings.other_names)
        revocations = Revocations(settings.home)
        extractor = Identity(authority.federation, Role.EXTRACTOR, settings.extractor_name, authority.site)
        channel = IssuerChannel(settings.extractor, credentials, extractor, revocations)
        self.extractor = ExtractorClient(resources.enter_context(closing(channel)))
        self.budget = MemoryBudget()
        scans = ScanCalls(SiteScanner(self.installer, reader, self.extractor), self.budget, self.registry)
        self.listen(credentials, [CertificateCalls(authority), scans], revocations.check)
        self.spawn(partial(self._take_part, invitation))

    def _export_metrics(self, store: SampleStore) -> None:
        gauge = partial(Gauge, registry=self.registry)
        samples = gauge("fedra_site_samples", "Labelled files and table rows.")
        samples.set_function(lambda: store.counts().total())
        damaged = gauge("fedra_site_damaged_records", "Records of the store that are damaged.")
        damaged.set_function(lambda: len(store.records.damaged()))
        version = gauge("fedra_model_version", "The installed release, or 0.")
        version.set_function(lambda: self.installer.model.version if self.installer.model else 0)

    def _take_part(self, invitation: Invitation | None) -> None:
        """Join if need be, import the samples that are there, and only then take tasks."""
        settings, store = self.settings, self.store
        if invitation:
            enrol = partial(membership.enrol, settings, invitation, store)
            if not self.retry_until_stopped(enrol, longest_pause=1):
                return
        aggregator = self.resources.enter_context(closing(membership.connect(settings, store)))
        self.watch_certificate(aggregator.channel.credentials, Role.SITE, aggregator.renew_if_due)
        self._joined = True
        extract = partial(self.extractor.extract, room=Account(self.budget, "watcher").room)
        watcher = Watcher(settings, store, extract, self.stopping.wait)
        swept = threading.Event()

        def sweep() -> None:
            watcher.sweep()
            swept.set()

        self.repeat(settings.watch_seconds, sweep)
        swept.wait(_FIRST_SWEEP_SECONDS)
        self.repeat(0, Participant(settings, store, self.installer, aggregator, self._worker).step)
