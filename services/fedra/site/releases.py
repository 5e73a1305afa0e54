"""The release that a site has installed, and the checks that a release passes first."""

import logging

from fedra.errors import DataError, ModelError, TrustError
from fedra.files import write_atomically
from fedra.learning import model_file
from fedra.learning.model import Model
from fedra.learning.model_file import ModelFile
from fedra.rpc.aggregator_client import AggregatorClient
from fedra.runtime.faults import fault_point
from fedra.site.settings import MODEL_FILE, SiteSettings
from fedra.site.store.samples import SampleStore
from fedra.trust import signing
from fedra.v1.federation_pb2 import ReleaseNotice

_CHANCE_ALARMS = 2
"""So few false alarms say nothing about a rate, however few clean samples there are."""

log = logging.getLogger(__name__)


def installed_release(settings: SiteSettings) -> ModelFile | None:
    """The site's model file, if it has one. Raises unless the pinned release key signed it."""
    path = settings.home / MODEL_FILE
    return _verified(settings, model_file.read(path)) if path.exists() else None


def declined_release(store: SampleStore) -> str:
    """Why the site has declined the current release, or nothing."""
    return (store.records.get_intact("state", "declined") or b"").decode()


def _verified(settings: SiteSettings, release: ModelFile) -> ModelFile:
    _check_signature(settings, release.digest, release.signature)
    return release


def _check_signature(settings: SiteSettings, message: bytes, signature: bytes) -> None:
    signing.verify((settings.membership / signing.SIGNER_FILE).read_bytes(), message, signature)


class ReleaseInstaller:
    """Keeps the site's model in step with the aggregator's notices."""

    def __init__(self, settings: SiteSettings, store: SampleStore) -> None:
        self._settings = settings
        self._store = store
        self._path = settings.home / MODEL_FILE
        self.model: Model | None = None
        """Replaced in one step, so that a scan in progress keeps the model that it began with."""
        try:
            if release := installed_release(settings):
                self.model = release.model
        except (ModelError, TrustError) as error:
            log.error("the installed model is unusable, and will be fetched again: %s", error)
        self._newest = int(store.records.get_intact("state", "notice") or 0)
        self.seen = max(self._newest - 1, 0)
        """The newest notice that needs no look. After a restart the last one does: settings may differ."""

    def follow(self, notice: ReleaseNotice, aggregator: AggregatorClient) -> None:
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
            content = aggregator.fetch_release(version, self._settings.limits.max_model_mb << 20)
            fault_point("release-fetched")
            model = self._check_model(content, version, digest)
            if error := self._false_alarm_error(model):
                log.error("declined model %d: %s", version, error)
                declined = f"the site declined model {version}: {error}"
            else:
                self._install(content, model)
        self._store.records.put("state", "declined", declined.encode())
        self._store.records.put("state", "notice", str(notice.sequence).encode())
        self.seen = self._newest = notice.sequence

    def _check_notice(self, notice: ReleaseNotice) -> None:
        message = signing.notice(notice.sequence, notice.version, notice.model_digest)
        _check_signature(self._settings, message, notice.signature)
        if notice.sequence < self._newest:
            raise TrustError("the release notice is older than one that the site has seen")

    def _holds(self, version: int, digest: bytes | None) -> bool:
        if self.model is None or self.model.version != version:
            return False
        return digest in (None, model_file.read(self._path).digest)

    def _check_model(self, content: bytes, version: int, digest: bytes | None) -> Model:
        release = _verified(self._settings, model_file.parse(content))
        if release.model.version != version or digest not in (None, release.digest):
            raise TrustError(f"the aggregator sent another model than version {version}")
        return release.model

    def _false_alarm_error(self, model: Model) -> str | None:
        try:
            clean = self._store.benign_samples(model.plan.fields, model.plan.classes)
        except DataError:  # the site has none to judge by
            return None
        alarms = int(model.predict_samples(clean).flagged.sum())
        if alarms > max(self._settings.max_false_alarms * len(clean), _CHANCE_ALARMS):
            return f"it flags {alarms} of the site's {len(clean)} clean samples (setting max_false_alarms)"
        return None

    def _install(self, content: bytes, model: Model) -> None:
        write_atomically(self._path, content)
        fault_point("release-written")
        self.model = model
        log.info("installed model %d at %s", model.version, self._path)
