"""What the analyst's commands share: a site's store, and files named on the command line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.errors import SettingsError

if TYPE_CHECKING:
    from fedra.data.extraction import Unanalysed
    from fedra.data.records import Record
    from fedra.learning.model import Model
    from fedra.site.settings import SiteSettings
    from fedra.site.store.samples import SampleStore

Passwords = Annotated[
    list[str] | None,
    typer.Option("--password", metavar="TEXT", help="A password to try on zips, beside the site's own."),
]


@contextmanager
def site(
    home: Path, passwords: Sequence[str] | None = None
) -> Iterator[tuple["SiteSettings", "SampleStore"]]:
    """The site's service may be running or not."""
    from fedra.site.settings import SiteSettings
    from fedra.site.store.encrypted import STORE_FILE
    from fedra.site.store.samples import open_store

    settings = SiteSettings.load(home)
    if not (settings.store_key_path.exists() or (settings.home / STORE_FILE).exists()):
        raise SettingsError(f"{settings.home} is not a site's folder: name that with --home")
    settings.zip_passwords = [*(passwords or ()), *settings.zip_passwords]
    with open_store(settings) as store:
        yield settings, store


def installed_model(settings: "SiteSettings") -> "Model | None":
    from fedra.learning import model_file
    from fedra.site.releases import MODEL_FILE

    path = settings.home / MODEL_FILE
    return model_file.read(path).model if path.exists() else None


def parse_files(paths: Sequence[str], settings: "SiteSettings") -> tuple[list["Record"], list["Unanalysed"]]:
    """The PE files in and under these paths, and everything else that is there."""
    from fedra.data.extraction import Parsed
    from fedra.data.records import Record, packed
    from fedra.extractor.files import parse_candidates, unpack_paths
    from fedra.extractor.pool import Pool

    records, others = [], []
    with Pool() as pool:
        for item in parse_candidates(unpack_paths(paths, settings.zip_passwords), pool.extract):
            if isinstance(item, Parsed):
                records.append(
                    Record(item.extraction.sha256, str(item.place), packed(item.extraction.fields))
                )
            else:
                others.append(item)
    return records, others
