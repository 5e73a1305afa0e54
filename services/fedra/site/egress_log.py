"""The log of all that the site has sent to the aggregator, for its privacy officer."""

import json
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from fedra.site.store.encrypted import EncryptedStore


def record(records: EncryptedStore, call: str, **content: object) -> None:
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "call": call, **content}
    records.put("sent", secrets.token_hex(16), json.dumps(entry).encode())


def entries(records: EncryptedStore) -> Iterator[dict[str, Any]]:
    return (json.loads(content) for _, content in records.items("sent"))
