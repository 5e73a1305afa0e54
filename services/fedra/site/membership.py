"""A site's membership: setting it up from an invitation, and its connection to the aggregator.

Every step of joining can be repeated after a crash.
"""

from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509

from fedra.data.labels import BENIGN
from fedra.errors import TrustError, UnavailableError
from fedra.files import write_atomically
from fedra.rpc.aggregator_client import AggregatorClient
from fedra.rpc.channel import Channel
from fedra.runtime.faults import fault_point
from fedra.runtime.settings import settings_file, write_settings
from fedra.site import egress_log
from fedra.site.connectivity import check_tls
from fedra.site.settings import INVITATION_FILE, STORE_FILE, SiteSettings
from fedra.site.store.encrypted import create_key
from fedra.site.store.opening import open_store
from fedra.site.store.samples import SampleStore
from fedra.trust.authority import AUTHORITY_FILE, Authority, issued_at
from fedra.trust.credentials import IDENTITY_FILE, ROOT_FILE, Credentials, write_identity
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.keys import KeyPair, chain_pem, key_pem, new_key, parse_key, signing_request
from fedra.trust.signing import SIGNER_FILE

ADDRESS_FILE = "address"


def join(
    settings: SiteSettings,
    invitation: Invitation,
    chosen: Mapping[str, object],
    later: bool = False,
    extractor_home: Path | None = None,
) -> bool:
    """Set a site and its extractor up, and say whether it enrolled just now.

    With `later` it makes no connection, and the service enrols at its start. `chosen` goes into the site's
    settings file, but only if all went well.
    """
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority = _own_authority(settings, invitation.identity)
    if not settings.store_key_path.exists() and not (settings.home / STORE_FILE).exists():
        create_key(settings.store_key_path)
    _set_up_extractor(settings, authority, extractor_home or settings.home / "extractor")
    (settings.home / "data" / BENIGN).mkdir(parents=True, exist_ok=True)
    enrolled = False
    if later:
        write_atomically(settings.keys / INVITATION_FILE, invitation.encode().encode(), secret=True)
    else:
        with open_store(settings) as store:
            enrolled = enrol(settings, invitation, store)
    write_settings(settings.home, chosen)
    return enrolled


def _own_authority(settings: SiteSettings, invitee: Identity) -> Authority:
    if not (settings.keys / AUTHORITY_FILE).exists():
        Authority.create_root(invitee.federation, f"site {invitee.name}").write(settings.keys)
    authority = Authority.read(settings.keys)
    if (authority.federation, authority.site) != (invitee.federation, invitee.name):
        owner = f"site {authority.site}" if authority.site else "the operator"
        raise TrustError(
            f"{settings.keys} belongs to {owner} of {authority.federation}: choose another --home"
        )
    return authority


def _set_up_extractor(settings: SiteSettings, authority: Authority, home: Path) -> None:
    if not (home / IDENTITY_FILE).exists():
        identity = Identity(authority.federation, Role.EXTRACTOR, settings.extractor_name, authority.site)
        write_identity(home, authority.issue(identity))
    if not settings_file(home).exists():
        write_settings(home, {"issuer": settings.listen})


def enrol(settings: SiteSettings, invitation: Invitation, store: SampleStore) -> bool:
    """Trade the invitation for a certificate, on a key that is made here and stays here.

    False if the site has done so already.
    """
    folder = settings.membership
    held = _certificate(settings)
    if held and Identity.of(held).scope == invitation.identity.scope:
        return False
    expiry = invitation.pair.certificate.not_valid_after_utc
    if expiry < datetime.now(UTC):
        raise TrustError(f"the invitation expired at {expiry}: ask the operator for a new one")
    pins = {ROOT_FILE: chain_pem(invitation.pair.chain[-1]), SIGNER_FILE: chain_pem(invitation.signer)}
    if held and any((folder / name).read_bytes() != pem for name, pem in pins.items()):
        raise TrustError("this invitation is from another authority than the one that the site has pinned")

    pending = folder / "pending.key"
    if not pending.exists():
        write_atomically(pending, key_pem(new_key()), secret=True)
    key = parse_key(pending.read_bytes())
    chain = _request_certificate(settings, invitation, store, signing_request(key))
    fault_point("certificate-received")
    for name, pem in pins.items():
        write_atomically(folder / name, pem)
    write_atomically(folder / ADDRESS_FILE, invitation.address.encode())
    KeyPair(key, tuple(x509.load_pem_x509_certificates(chain))).write(folder / IDENTITY_FILE)
    pending.unlink()
    return True


def _request_certificate(
    settings: SiteSettings, invitation: Invitation, store: SampleStore, request: bytes
) -> bytes:
    address = settings.aggregator or invitation.address
    with TemporaryDirectory(dir=settings.membership) as scratch:
        keys = Path(scratch)
        write_identity(keys, invitation.pair)
        try:
            with closing(_client(settings, store, address, keys)) as aggregator:
                return aggregator.enrol(request)
        except UnavailableError:
            check_tls(address, settings.proxy, keys)  # raises with a plainer cause
            raise


def waiting_invitation(settings: SiteSettings) -> Invitation | None:
    """The invitation among the site's keys, if the site has no certificate newer than it."""
    path = settings.keys / INVITATION_FILE
    held = _certificate(settings)
    if not path.exists():
        if held is None:
            raise TrustError(f"the site in {settings.home} has not joined: run `fedra join`")
        return None
    invitation = Invitation.read(path)
    return None if held and issued_at(held) >= issued_at(invitation.pair.certificate) else invitation


def connect(settings: SiteSettings, store: SampleStore) -> AggregatorClient:
    """The site's one outbound connection."""
    address = settings.aggregator or (settings.membership / ADDRESS_FILE).read_text()
    return _client(settings, store, address, settings.membership)


def _client(settings: SiteSettings, store: SampleStore, address: str, keys: Path) -> AggregatorClient:
    channel = Channel(address, Credentials(keys), proxy=settings.proxy)
    return AggregatorClient(channel, partial(egress_log.record, store.records))


def _certificate(settings: SiteSettings) -> x509.Certificate | None:
    path = settings.membership / IDENTITY_FILE
    return KeyPair.read(path).certificate if path.exists() else None
