"""Opening a site's store, or replacing one that is lost."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedra.errors import SettingsError
from fedra.files import lock_directory
from fedra.runtime.database import FRESH_START_PREFIX, PartyDatabase
from fedra.site.settings import MEMBERSHIP_FOLDER, MODEL_FILE, STORE_FILE, SiteSettings
from fedra.site.store.encrypted import EncryptedStore, StoreKey, create_key
from fedra.site.store.migrations import store_migrations
from fedra.site.store.samples import SampleStore
from fedra.trust.credentials import IDENTITY_FILE
from fedra.trust.issuing import SERVER_FOLDER


@contextmanager
def open_store(settings: SiteSettings, home_is_locked: bool = False) -> Iterator[SampleStore]:
    """A connection of its own, whose reads wait for no other's work. The site's service may be running."""
    key = _read_key(settings)
    with closing(EncryptedStore(_site_database(settings, key).open(home_is_locked), key)) as records:
        records.check_key()
        yield SampleStore(records)


def start_afresh(settings: SiteSettings) -> Path | None:
    """Give up a lost store, or one whose key is lost. Returns where its remains went."""
    if settings.store_key_path.exists():
        return _site_database(settings, _read_key(settings)).start_afresh()
    with lock_directory(settings.home):
        create_key(settings.store_key_path)
        place = _site_database(settings, _read_key(settings))
        remains = place.set_aside(FRESH_START_PREFIX)
    place.start_afresh()
    return remains


def _read_key(settings: SiteSettings) -> StoreKey:
    if not (settings.store_key_path.exists() or (settings.home / STORE_FILE).exists()):
        raise SettingsError(
            f"{settings.home} is not a site's folder, since there is no {settings.store_key_path}: "
            "name that with --home"
        )
    return StoreKey(settings.store_key_path)


def _site_database(settings: SiteSettings, key: StoreKey) -> PartyDatabase:
    return PartyDatabase(
        settings.home,
        STORE_FILE,
        store_migrations(key),
        traces=(f"{MEMBERSHIP_FOLDER}/{IDENTITY_FILE}", SERVER_FOLDER, MODEL_FILE),
        how_to_restore="Restore it from a copy of the site's home.",
    )
