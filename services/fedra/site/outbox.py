"""The record of all that the site has sent to the aggregator, for its privacy officer."""

import json
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from fedra.site.vault import Vault


def note(vault: Vault, call: str, **content: object) -> None:
    """Write an entry before the call is made, so that nothing leaves unrecorded."""
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "call": call, **content}
    vault.put("sent", secrets.token_hex(16), json.dumps(entry).encode())


def entries(vault: Vault) -> Iterator[dict[str, Any]]:
    return (json.loads(content) for _, content in vault.items("sent"))
