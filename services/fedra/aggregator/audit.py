"""The audit log: each entry's hash covers the one before it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from fedra.errors import TrustError
from fedra.runtime.database import Database
from fedra.runtime.faults import fault_point

_GENESIS = "0" * 64
_PAGE = 256


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def record(database: Database, event: str, **details: object) -> None:
    """Append an entry, as part of the transaction that makes the event happen."""
    with database.transaction():
        last = database.run("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1")
        number, previous = last[0] if last else (0, _GENESIS)
        entry = json.dumps({"number": number + 1, "time": now(), "event": event, **details})
        database.run("INSERT INTO audit VALUES (?, ?, ?)", number + 1, entry, _link(previous, entry))
        fault_point("audit-entry-written")


def mentions(database: Database, event: str, site: str) -> bool:
    """Whether this event has ever happened to this site."""
    rows = database.run("SELECT entry FROM audit WHERE instr(entry, ?)", json.dumps(event))
    found = (json.loads(row["entry"]) for row in rows)
    return any(entry["event"] == event and entry.get("site") == site for entry in found)


def entries(database: Database) -> Iterator[tuple[str, str]]:
    """Each entry with its hash."""
    after = 0
    while rows := database.run("SELECT * FROM audit WHERE number > ? ORDER BY number LIMIT ?", after, _PAGE):
        yield from ((row["entry"], row["hash"]) for row in rows)
        after = rows[-1]["number"]


def verify(log: Iterable[tuple[str, str]], known_head: str | None = None) -> tuple[int, str]:
    """The number of entries and the last hash. Only a head noted earlier shows a log rewritten whole."""
    count = 0
    head = _GENESIS
    found = known_head in (None, _GENESIS)
    for count, (entry, stated) in enumerate(log, 1):
        head = _link(head, entry)
        if head != stated:
            raise TrustError(f"the audit log was altered at entry {count}, or an entry before it was removed")
        found = found or head == known_head
    if not found:
        raise TrustError("the audit log no longer holds the given head: it was cut short or rewritten")
    return count, head


def _link(previous: str, entry: str) -> str:
    return hashlib.sha256((previous + entry).encode()).hexdigest()
