"""The site service: its parts, put together."""

import threading
from contextlib import closing
from functools import partial

from prometheus_client import Gauge

from fedra.files import lock_directory
from fedra.learning.local import Worker
from fedra.learning.training import train_locally
from fedra.rpc.extractor_client import ExtractorClient
from fedra.rpc.heap import keep_buffers
from fedra.rpc.server import CertificateCalls, IssuerChannel, Service, issue_server_certificate
from fedra.site.importing.watcher import Watcher
from fedra.site.membership import aggregator_channel, enrol, waiting_invitation
from fedra.site.releases import ReleaseInstaller
from fedra.site.scans import ScanCalls, SiteScanner
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import record_egress
from fedra.site.store.samples import open_store
from fedra.site.training import Participant
from fedra.trust.authority import Authority, due_for_renewal
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.issuing import Revocations

_FIRST_SWEEP_SECONDS = 120
"""A long import or a dead extractor keeps a site from its tasks and from rollbacks no longer than this."""


class SiteService(Service):
    settings: SiteSettings

    def __init__(self, settings: SiteSettings, worker: Worker = train_locally) -> None:
        super().__init__(settings)
        self._worker = worker
        self._joined = False

    def ready(self) -> bool:
        return super().ready() and self._joined

    def start(self) -> None:
        settings, resources = self.settings, self.resources
        invitation, authority = waiting_invitation(settings), Authority.read(settings.keys)
        resources.enter_context(lock_directory(settings.home))
        self.store = resources.enter_context(open_store(settings))
        reader = resources.enter_context(
            open_store(settings)
        )  # scans and metrics wait for no import or round
        samples = Gauge("fedra_site_samples", "Labelled files and table rows.", registry=self.registry)
        samples.set_function(lambda: reader.counts().total())
        self.shelf = ReleaseInstaller(settings, self.store)
        version = Gauge("fedra_model_version", "The installed release, or 0.", registry=self.registry)
        version.set_function(lambda: self.shelf.model.version if self.shelf.model else 0)

        credentials = issue_server_certificate(self, authority, Role.SCANNER, settings.other_names)
        revocations = Revocations(settings.home)
        identity = Identity(authority.federation, Role.EXTRACTOR, settings.extractor_name, authority.site)
        link = resources.enter_context(
            closing(IssuerChannel(settings.extractor, credentials, identity, revocations))
        )
        self.extractor = ExtractorClient(link)
        keep_buffers()
        scans = ScanCalls(SiteScanner(self.shelf, reader, self.extractor.extract), self.registry)
        self.listen(credentials, [CertificateCalls(authority), scans], revocations.check)
        self.spawn(partial(self._take_part, invitation))

    def _take_part(self, invitation: Invitation | None) -> None:
        """Join if need be, import the samples that are there, and only then take tasks."""
        settings, vault = self.settings, self.store.vault
        if invitation and not self.persist(partial(enrol, settings, invitation, vault), longest_pause=1):
            return
        link = self.resources.enter_context(closing(aggregator_channel(settings)))

        def renew() -> None:
            if due_for_renewal(link.credentials.pair().certificate):
                record_egress(vault, "Renew", content="a signing request for a new key")
                link.renew_if_due()

        self.hold(link.credentials, Role.SITE, renew)
        self._joined = True
        watcher = Watcher(settings, self.store, self.extractor.extract, self.stopping.wait)
        swept = threading.Event()

        def sweep() -> None:
            watcher.sweep()
            swept.set()

        self.repeat(settings.watch_seconds, sweep)
        swept.wait(_FIRST_SWEEP_SECONDS)
        self.repeat(0, Participant(settings, self.store, self.shelf, link, self._worker).step)
