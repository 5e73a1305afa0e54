"""Setting up the operator's parties, and changing the aggregator's home from outside the service."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedra.aggregator import audit
from fedra.aggregator.database import aggregator_database
from fedra.errors import SettingsError, StoreError
from fedra.runtime.settings import AnySettings, split_address, write_settings
from fedra.trust.bootstrap import OPERATOR_PARTIES, create_federation_keys
from fedra.trust.identity import Identity
from fedra.trust.issuing import Audit
from fedra.trust.signing import SIGNER_KEY_FILE


def create_federation(folder: Path, name: str, address: str) -> dict[str, Path]:
    """Make each party's home, with its keys, and settings that connect the parties on one machine."""
    try:
        host, port = split_address(address)
    except ValueError as error:
        raise SettingsError(f"--address {error}") from error
    if not port or host in ("0.0.0.0", "[::]"):
        raise SettingsError("--address must be one that sites can dial")
    create_federation_keys(folder, name)
    local = f"127.0.0.1:{port}"
    write_settings(folder / "aggregator", {"address": address, "listen": f"0.0.0.0:{port}"})
    write_settings(folder / "defense", {"issuer": local})
    write_settings(folder / "operator", {"aggregator": local})
    return {party: folder / party for party in OPERATOR_PARTIES}


@contextmanager
def identity_audit(home: Path) -> Iterator[Audit]:
    """Writes what happens to the operator's identities into the audit log. The service may be running."""
    with closing(aggregator_database(home).open()) as database:

        def record(event: str, identity: Identity) -> None:
            audit.record(database, event, role=identity.role, name=identity.name)

        yield record


def check_is_aggregator(home: Path) -> None:
    keys = AnySettings.load(home).keys
    if not (keys / SIGNER_KEY_FILE).exists():
        raise StoreError(
            f"{keys} lacks the aggregator's keys: put them there, or name its folder with --home"
        )


def start_afresh(home: Path) -> Path | None:
    """Give up a lost database. The new audit log starts by saying so. Returns where its remains went."""
    check_is_aggregator(home)
    place = aggregator_database(home)
    remains = place.start_afresh()
    with closing(place.open()) as database:
        audit.record(database, "started-afresh")
    return remains
