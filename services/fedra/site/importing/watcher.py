"""Keeping the store up to date with the folders and tables in the site's settings."""

import json
import logging
import time
from collections.abc import Callable
from typing import Any

from fedra.data.extraction import Extract
from fedra.data.reader import Source, find_sources
from fedra.data.schema import DOS_HEADER, FILE_HEADER, OPTIONAL_HEADER
from fedra.site.importing.importer import Importer, ImportResult, ImportSummary
from fedra.site.settings import SiteSettings
from fedra.site.store.samples import Entry, SampleStore

log = logging.getLogger(__name__)

_QUIET_SECONDS = 2
"""How long a file must have stayed as it is before it is read."""
_REST = 20
"""After listing the folders, the watcher rests at least this many times as long as that took."""
_HEADER_BYTES = 8 * len(DOS_HEADER + FILE_HEADER + OPTIONAL_HEADER)


class Watcher:
    """Its log has counts, and never a sample's name or hash: a log is not encrypted."""

    def __init__(
        self, settings: SiteSettings, store: SampleStore, extract: Extract, wait: Callable[[float], object]
    ) -> None:
        self._settings, self._store, self._extract, self._wait = settings, store, extract, wait
        self._options = [settings.zip_passwords, settings.label_column, settings.ignore_columns]
        self._seen = {path: self._mark(json.loads(content)) for path, content in store.vault.items("seen")}
        self._problems: set[str] = set()
        self._rested = 0.0

    def sweep(self) -> None:
        """Import what is new or has changed. It raises only if the extractor or the store fails."""
        if time.monotonic() < self._rested:
            return
        intake = Importer(self._settings, self._store, self._extract)
        unseen = self._unseen(intake.tally)
        quiet = min(_QUIET_SECONDS, self._settings.watch_seconds)
        now, due = time.time(), time.monotonic()
        young = {
            one: min(left, quiet) for one in unseen if (left := one.stamp.changed / 1e9 + quiet - now) > 0
        }
        try:
            self._take(intake, [one for one in unseen if one not in young])
            if young:
                self._wait(max(0, due + max(young.values()) - time.monotonic()))
                self._take(intake, [one for one in young if one.is_unchanged()])
        finally:
            self._log(intake.tally)

    def _unseen(self, tally: ImportSummary) -> list[Source]:
        started, unseen, gone = time.thread_time(), {}, set(self._seen)
        for data in self._settings.data:
            for one in find_sources(data, self._settings.home, True, tally.fail):
                gone.discard(key := _key(one))
                if self._seen.get(key) != hash(one.stamp):
                    unseen[key] = one
        if gone:  # their samples stay
            with self._store.vault.transaction():
                for key in gone:
                    self._store.vault.delete("seen", key)
            self._seen = {key: mark for key, mark in self._seen.items() if key not in gone}
        if not unseen:
            self._rested = time.monotonic() + _REST * (time.thread_time() - started)
        return list(unseen.values())

    def _take(self, intake: Importer, inputs: list[Source]) -> None:
        for group in intake.take(inputs):
            with self._store.vault.transaction():
                for reading in group:
                    if not reading.failed:  # the next start tries it again, and says what is wrong
                        self._remember(reading)
            self._seen |= {_key(reading.input): hash(reading.input.stamp) for reading in group}

    def _remember(self, reading: ImportResult) -> None:
        vault, key = self._store.vault, _key(reading.input)
        earlier = json.loads(vault.get("seen", key) or "{}").get("sha256")
        if earlier and reading.sha256 not in ("", earlier):
            self._drop_if_unfinished(earlier, reading)
        seen = {"stamp": reading.input.stamp, "sha256": reading.sha256}
        vault.put(
            "seen", key, json.dumps(seen | ({} if reading.sha256 else {"options": self._options})).encode()
        )

    def _drop_if_unfinished(self, earlier: str, reading: ImportResult) -> None:
        """A copy that stalled was read too soon if its path now has other content with the same headers."""
        headers = reading.records[0].values[:_HEADER_BYTES]

        def dropped(entry: Entry) -> Entry:
            only_here = {claim.path for claim in entry.claims} == {
                reading.input.path
            } and not entry.correction
            return Entry() if only_here and entry.values.startswith(headers) else entry

        self._store.change([(earlier, dropped)])

    def _mark(self, seen: dict[str, Any]) -> int | None:
        """None for an archive or a table that was read under other settings."""
        return hash(tuple(seen["stamp"])) if seen.get("options", self._options) == self._options else None

    def _log(self, tally: ImportSummary) -> None:
        for label, count in tally.new.items():
            log.info("imported %d samples labelled %s", count, label)
        for label, count in tally.moved.items():
            log.warning("%d samples were moved to the label %s", count, label)
        for reason, count in tally.unused.items():
            log.warning("left out %d files: %s", count, reason)
        for problem in sorted(set(tally.problems) - self._problems):
            log.error("%s", problem)
        self._problems = set(tally.problems)


def _key(one: Source) -> str:
    return json.dumps([one.label, one.path])
