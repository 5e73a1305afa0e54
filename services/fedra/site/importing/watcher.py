"""Keeping the store up to date with the folders and tables in the site's settings."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fedra.data.extraction import Extract
from fedra.data.labels import describe_counts
from fedra.data.reader import Content, Source, find_sources
from fedra.data.schema import DOS_HEADER, FILE_HEADER, OPTIONAL_HEADER
from fedra.site.importing.corrections import resolved_counts
from fedra.site.importing.importer import Importer, ImportResult, ImportSummary, Mender, table_name
from fedra.site.settings import SiteSettings
from fedra.site.store.entries import Entry
from fedra.site.store.samples import SAMPLE_KINDS, SampleStore

log = logging.getLogger(__name__)

_QUIET_SECONDS = 2
"""How long a file must have stayed as it is before it is read."""
_REST = 20
"""After listing the folders, the watcher rests at least this many times as long as that took."""
_UNREAD = "a table or a file of records in a watched folder cannot be imported: run `fedra doctor`"
_LONGEST_PAUSE = 3600
"""The most seconds between two tries of a file whose failure may pass."""
_HEADER_BYTES = 8 * len(DOS_HEADER + FILE_HEADER + OPTIONAL_HEADER)


class _Retry(NamedTuple):
    """When a source is due for another try, and how long the pause before that is."""

    due: float
    pause: float


def unread_tables(store: SampleStore) -> list[str]:
    """What was wrong with each watched table or file of records that the site could not import."""
    problems: list[str] = json.loads(store.records.get_intact("state", "unread") or "[]")
    return problems


class Watcher:
    """Imports what is new in the watched folders. Its log is not encrypted, so it names no sample."""

    def __init__(
        self, settings: SiteSettings, store: SampleStore, extract: Extract, wait: Callable[[float], object]
    ) -> None:
        self._settings = settings
        self._store = store
        self._extract = extract
        self._wait = wait
        self._options = [settings.zip_passwords, settings.label_column, settings.ignore_columns]
        self._seen = {key: self._mark(json.loads(content)) for key, content in store.records.items("seen")}
        """For each source that was read, the hash of its stamp at the time."""
        self._known_damage: set[tuple[str, bytes]] = set()
        self._problems: set[str] = set()
        self._unread: dict[str, str] = {}
        """The problem of each table that failed."""
        self._unlogged: set[str] = set()
        """The problems that may name a sample."""
        self._retries: dict[str, _Retry] = {}
        self._rested = 0.0

    def sweep(self) -> None:
        """Import what is new or has changed. It raises only if the extractor or the store fails."""
        if time.monotonic() < self._rested:
            return
        self._mend_new_damage()
        importer = Importer(self._settings, self._store, self._extract)
        unseen = self._unseen(importer.summary)
        started = time.monotonic()
        waits = {source: self._seconds_until_quiet(source) for source in unseen}
        recent = [source for source in unseen if waits[source]]
        try:
            self._import(importer, [source for source in unseen if not waits[source]])
            if recent:
                self._wait(max(0, started + max(waits.values()) - time.monotonic()))
                self._import(importer, [source for source in recent if source.is_unchanged()])
            self._save_unread()
        finally:
            self._log(importer.summary)

    def _mend_new_damage(self) -> None:
        """A damaged record does not tell its source, so all known sources are read once more."""
        damaged = self._store.records.damaged()
        if any(kind in SAMPLE_KINDS for kind, _ in damaged - self._known_damage):
            self._store.recount()
            mender = Mender(self._settings, self._store, self._extract)
            known = [
                one for one in self._sources(mender.summary) if self._seen.get(_key(one)) == hash(one.stamp)
            ]
            for _ in mender.import_sources(known):
                pass
            self._known_damage = damaged

    def _sources(self, summary: ImportSummary) -> Iterator[Source]:
        for data in self._settings.data:
            yield from find_sources(data, self._settings.home, True, summary.fail)

    def _seconds_until_quiet(self, source: Source) -> float:
        quiet = min(_QUIET_SECONDS, self._settings.watch_seconds)
        age = time.time() - source.stamp.changed / 1e9
        return min(max(quiet - age, 0), quiet)

    def _unseen(self, summary: ImportSummary) -> list[Source]:
        started = time.thread_time()
        unseen = {}
        gone = set(self._seen)
        for source in self._sources(summary):
            key = _key(source)
            gone.discard(key)
            if self._seen.get(key) != hash(source.stamp) or self._is_due(key):
                unseen[key] = source
        if gone:
            self._forget_sources(gone, list(unseen.values()))
        if not unseen:
            self._rested = time.monotonic() + _REST * (time.thread_time() - started)
        return list(unseen.values())

    def _is_due(self, key: str) -> bool:
        return key in self._retries and time.monotonic() >= self._retries[key].due

    def _forget_sources(self, gone: set[str], unseen: list[Source]) -> None:
        """Their samples stay. But a table that was moved is read again, and must not be there twice."""
        records = self._store.records
        tables = [source for source in unseen if source.may_be_table or source.may_be_records]
        arrived = {(source.stamp.size, source.stamp.modified) for source in tables}
        with records.transaction():
            for key in gone:
                stamp = json.loads(records.get_intact("seen", key) or "{}").get("stamp", ())
                if tuple(stamp[:2]) in arrived:
                    self._store.drop_table(table_name(self._settings, Path(json.loads(key)[1])))
                records.delete("seen", key)
        for key in gone:
            del self._seen[key]
            self._retries.pop(key, None)
            self._unread.pop(key, None)

    def _import(self, importer: Importer, sources: list[Source]) -> None:
        for group in importer.import_sources(sources):
            with self._store.records.transaction():
                for result in group:
                    if not result.failed:  # the next start tries it again, and says what is wrong
                        self._remember(result.content)
            for result in group:
                self._note(result)

    def _note(self, result: ImportResult) -> None:
        """A failure that may pass is tried again, after a pause that doubles each time."""
        source = result.content.source
        key = _key(source)
        self._seen[key] = hash(source.stamp)
        earlier = self._retries.pop(key, None)
        if result.may_pass:
            pause = min(2 * (earlier.pause if earlier else self._settings.watch_seconds), _LONGEST_PAUSE)
            self._retries[key] = _Retry(time.monotonic() + pause, pause)
        self._unread.pop(key, None)
        if result.problem:
            self._unread[key] = result.problem
            if not source.named:
                self._unlogged.add(result.problem)

    def _save_unread(self) -> None:
        problems = sorted(self._unread.values())
        if problems != unread_tables(self._store):
            self._store.records.put("state", "unread", json.dumps(problems).encode())

    def _remember(self, content: Content) -> None:
        records = self._store.records
        key = _key(content.source)
        earlier = json.loads(records.get_intact("seen", key) or "{}").get("sha256")
        if earlier and content.sha256 not in ("", earlier):
            self._drop_if_unfinished(earlier, content)
        seen: dict[str, object] = {"stamp": content.source.stamp, "sha256": content.sha256}
        if not content.sha256:  # what an archive or a table gives depends on the settings
            seen["options"] = self._options
        records.put("seen", key, json.dumps(seen).encode())

    def _drop_if_unfinished(self, earlier: str, content: Content) -> None:
        """A copy that stalled was read too soon if its path now has other content with the same headers."""
        headers = content.parsed[0].values[:_HEADER_BYTES]
        entry = self._store.entry(earlier)
        only_here = {source.path for source in entry.sources} == {content.source.path}
        if only_here and not entry.correction and entry.values.startswith(headers):
            self._store.change([(earlier, lambda _: Entry())])

    def _mark(self, seen: dict[str, Any]) -> int | None:
        """None for an archive or a table that was read under other settings."""
        return hash(tuple(seen["stamp"])) if seen.get("options", self._options) == self._options else None

    def _log(self, summary: ImportSummary) -> None:
        for label, count in summary.new.items():
            log.info("imported %d samples labelled %s", count, label)
        if summary.new or summary.moved:
            log.info("%s", describe_counts(resolved_counts(self._settings, summary.counts())))
        for label, count in summary.moved.items():
            log.warning("%d samples were moved to the label %s", count, label)
        for reason, count in summary.unused.items():
            log.warning("left out %d files or rows: %s", count, reason)
        for problem in sorted(set(summary.problems) - self._problems):
            log.error("%s", _UNREAD if problem in self._unlogged else problem)
        self._unlogged.clear()
        self._problems = set(summary.problems)


def _key(source: Source) -> str:
    """A file in a folder that may be a table is marked, since it is read in another way than other files."""
    mark = ["table"] if source.may_be_table and not source.must_be_table else []
    return json.dumps([source.label, source.path, *mark])
