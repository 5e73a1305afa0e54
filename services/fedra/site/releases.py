"""The release that a site has installed, and the checks that a release passes first."""

import logging

from fedra.data.labels import BENIGN
from fedra.errors import DataError, ModelError, TrustError
from fedra.files import write_atomically
from fedra.learning import model_file
from fedra.learning.model import Model
from fedra.rpc.blobs import Reader
from fedra.rpc.channel import TRANSFER_SECONDS, Channel
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import record_egress
from fedra.site.store.samples import SampleStore
from fedra.trust import signing
from fedra.v1.federation_pb2 import FetchReleaseRequest, ReleaseNotice
from fedra.v1.federation_pb2_grpc import FederationServiceStub

MODEL_FILE = "model.fedra"
_CHANCE_ALARMS = 2
"""So few false alarms say nothing about a rate, however few clean samples there are."""

log = logging.getLogger(__name__)


class ReleaseInstaller:
    def __init__(self, settings: SiteSettings, store: SampleStore) -> None:
        self._settings, self._store = settings, store
        self._path = settings.home / MODEL_FILE
        self.model: Model | None = None
        """Replaced in one step, so that a scan in progress keeps the model that it began with."""
        if self._path.exists():
            try:
                self.model = self._verified(self._path.read_bytes()).model
            except (ModelError, TrustError) as error:
                log.error("the installed model is unusable, and will be fetched again: %s", error)
        self._newest = int(store.vault.get("state", "notice") or 0)
        self.seen = self._newest - 1 if self._newest else 0
        """The newest notice that needs no look. After a restart the last one does: settings may differ."""

    def follow(self, notice: ReleaseNotice, link: Channel) -> None:
        """Install what a notice names or else the pinned version, if all of these hold.

        1. The notice is signed, and no older than one seen before: only the operator rolls back.
        2. The model is intact, signed, and the one that was asked for.
        3. It flags few enough of the site's own clean samples.
        """
        self._check_notice(notice)
        pinned = self._settings.pin_version
        version, digest = (pinned, None) if pinned else (notice.version, notice.model_digest)
        declined = ""
        if not self._holds(version, digest):
            content = self._fetch(version, link)
            release = self._verified(content)
            if release.model.version != version or digest not in (None, release.digest):
                raise TrustError(f"the aggregator sent another model than version {version}")
            if objection := self._objection(release.model):
                log.error("declined model %d: %s", version, objection)
                declined = f"the site declined model {version}: {objection}"
            else:
                write_atomically(self._path, content)
                self.model = release.model
                log.info("installed model %d at %s", version, self._path)
        self._store.vault.put("state", "declined", declined.encode())
        self._store.vault.put("state", "notice", str(notice.sequence).encode())
        self.seen = self._newest = notice.sequence

    def _check_notice(self, notice: ReleaseNotice) -> None:
        self._verify(signing.notice(notice.sequence, notice.version, notice.model_digest), notice.signature)
        if notice.sequence < self._newest:
            raise TrustError("the release notice is older than one that the site has seen")

    def _holds(self, version: int, digest: bytes | None) -> bool:
        if self.model is None or self.model.version != version:
            return False
        return digest in (None, model_file.read(self._path).digest)

    def _fetch(self, version: int, link: Channel) -> bytes:
        record_egress(self._store.vault, "FetchRelease", version=version)
        with link.calling(FederationServiceStub) as aggregator:
            response = Reader(
                aggregator.FetchRelease(FetchReleaseRequest(version=version), timeout=TRANSFER_SECONDS)
            )
            content = response.blob(self._settings.limits.max_model_mb << 20)
            response.finish()
        return content

    def _verified(self, content: bytes) -> model_file.ModelFile:
        release = model_file.parse(content)
        self._verify(release.digest, release.signature)
        return release

    def _verify(self, message: bytes, signature: bytes) -> None:
        signing.verify((self._settings.membership / signing.SIGNER_FILE).read_bytes(), message, signature)

    def _objection(self, model: Model) -> str | None:
        try:
            clean = self._store.some(model.plan.fields, BENIGN).values
        except DataError:
            return None
        alarms = int(model.predict(clean).flagged.sum())
        if alarms > max(self._settings.max_false_alarms * len(clean), _CHANCE_ALARMS):
            return f"it flags {alarms} of the site's {len(clean)} clean samples (setting max_false_alarms)"
        return None
