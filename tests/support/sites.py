"""Sites for the tests of samples and scans: one with only a store, and one that serves a model."""

import hashlib
from functools import cache

from fedra.data.records import Record
from fedra.data.schema import PE_FIELDS
from fedra.rpc.scan_client import ScanClient
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import create_key
from fedra.testbed.synthetic_pe import Blueprint, build
from tests.support.commands import fedra_json


@cache
def program(number):
    """Each has headers of its own."""
    return build(Blueprint(timestamp=number, entry_offset=number % 512, serial=number.to_bytes(8)))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lone_site(home, **settings):
    """The settings of a site that has a store and no federation."""
    site = SiteSettings.load(home, **settings)
    create_key(site.store_key_path)
    return site


def issue(site, role="analyst", name="ada", *options):
    keys = site.settings.home.parent / f"{site.settings.home.name}-{name}"
    fedra_json("identity", "issue", role, name, "--out", keys, "--home", site.settings.home, *options)
    return keys


def client_of(site, *identity):
    return ScanClient(site.settings.listen, issue(site, *identity))


def record(sha256, values=None):
    """A file with all fields, or its hash alone."""
    return Record(sha256) if values is None else Record(sha256, "", PE_FIELDS, values.tobytes())
