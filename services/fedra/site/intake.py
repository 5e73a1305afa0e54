"""Bringing the site's labelled folders and tables into its store."""

import logging
from pathlib import Path

from fedra.features.cleaning import refuse_leaks
from fedra.features.extraction import Extract
from fedra.features.sources import Folder, Table, sources
from fedra.features.tables import read_samples
from fedra.site.settings import SiteSettings
from fedra.site.store import SampleStore

log = logging.getLogger(__name__)

_FILES_PER_COMMIT = 256


class Intake:
    def __init__(self, settings: SiteSettings, store: SampleStore, extract: Extract) -> None:
        self._settings, self._store, self._extract = settings, store, extract

    def sweep(self) -> None:
        """Import whatever is new or has changed."""
        for data in self._settings.data:
            label, separator, path = data.rpartition("=")
            for source in sources(f"{label}{separator}{self._settings.home / path}"):
                self._table(source) if isinstance(source, Table) else self._folder(source)

    def _table(self, table: Table) -> None:
        if not (stamp := self._unseen(table.path)):
            return
        samples = read_samples(table.path, self._settings.label_column, self._settings.ignore_columns)
        refuse_leaks(samples)
        with self._store.vault.transaction():
            self._store.put_table(str(table.path), samples)
            self._store.vault.put("seen", str(table.path), stamp)
        log.info("imported %d rows of %s", len(samples), table.path)

    def _folder(self, folder: Folder) -> None:
        new = [(path, stamp) for path in folder.files() if (stamp := self._unseen(path))]
        for start in range(0, len(new), _FILES_PER_COMMIT):
            batch = dict(new[start : start + _FILES_PER_COMMIT])
            extractions = list(self._extract(batch))
            with self._store.vault.transaction():
                for (path, stamp), extraction in zip(batch.items(), extractions, strict=True):
                    if extraction.error:
                        log.warning("cannot use %s: %s", path, extraction.error)
                    else:
                        self._store.put_file(extraction.sha256, folder.label, extraction.fields)
                    self._store.vault.put("seen", str(path), stamp)
        if new:
            log.info("read %d files labelled %s", len(new), folder.label)

    def _unseen(self, path: Path) -> bytes | None:
        """The file's size and time, unless it was read in this state already."""
        status = path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns}".encode()
        return None if self._store.vault.get("seen", str(path)) == stamp else stamp
