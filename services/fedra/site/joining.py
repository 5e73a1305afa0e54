"""Setting up a site from an invitation. Every step can be repeated after a crash."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509

from fedra.errors import TrustError, UnavailableError
from fedra.files import write_atomically
from fedra.rpc.link import CALL_SECONDS, Link
from fedra.site import outbox, route
from fedra.site.settings import INVITATION_FILE, SiteSettings
from fedra.site.vault import STORE_FILE, Vault, create_key
from fedra.trust.authority import AUTHORITY_FILE, Authority, issued_at
from fedra.trust.credentials import IDENTITY_FILE, ROOT_FILE, Credentials, write_identity
from fedra.trust.identity import Identity, Role
from fedra.trust.invitation import Invitation
from fedra.trust.keys import KeyPair, chain_pem, key_pem, new_key, parse_key, signing_request
from fedra.trust.signing import SIGNER_FILE
from fedra.v1.federation_pb2 import EnrolRequest
from fedra.v1.federation_pb2_grpc import FederationServiceStub

ADDRESS_FILE = "address"


def prepare(settings: SiteSettings, invitation: Invitation, extractor_home: Path) -> None:
    """Make what the site needs for itself: its own authority, its store's key, its extractor's identity."""
    invitee = invitation.identity
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (settings.keys / AUTHORITY_FILE).exists():
        Authority.create_root(invitee.federation, f"site {invitee.name}").write(settings.keys)
    authority = Authority.read(settings.keys)
    if (authority.federation, authority.site) != (invitee.federation, invitee.name):
        owner = f"site {authority.site}" if authority.site else "the operator"
        raise TrustError(
            f"{settings.keys} belongs to {owner} of {authority.federation}: choose another --home"
        )
    if not settings.store_key_path.exists() and not (settings.home / STORE_FILE).exists():
        create_key(settings.store_key_path)
    if not (extractor_home / IDENTITY_FILE).exists():
        extractor = Identity(invitee.federation, Role.EXTRACTOR, settings.extractor_name, invitee.name)
        write_identity(extractor_home, authority.issue(extractor))


def enrol(settings: SiteSettings, invitation: Invitation, vault: Vault) -> bool:
    """Trade the invitation for a certificate, on a key that is made here and stays here.

    False if the site has done so already.
    """
    folder = settings.membership
    if (held := _certificate(settings)) and Identity.of(held).scope == invitation.identity.scope:
        return False
    if (expiry := invitation.pair.certificate.not_valid_after_utc) < datetime.now(UTC):
        raise TrustError(f"the invitation expired at {expiry}: ask the operator for a new one")
    pins = {ROOT_FILE: chain_pem(invitation.pair.chain[-1]), SIGNER_FILE: chain_pem(invitation.signer)}
    if held and any((folder / name).read_bytes() != pem for name, pem in pins.items()):
        raise TrustError("this invitation is from another authority than the one that the site has pinned")
    pending = folder / "pending.key"
    if not pending.exists():
        write_atomically(pending, key_pem(new_key()), secret=True)
    key = parse_key(pending.read_bytes())
    request = EnrolRequest(signing_request=signing_request(key))
    outbox.note(vault, "Enrol", signing_request=request.signing_request.decode())
    with TemporaryDirectory(dir=folder) as scratch:
        write_identity(Path(scratch), invitation.pair)
        address = settings.aggregator or invitation.address
        link = Link(address, Credentials(Path(scratch)), proxy=settings.proxy)
        try:
            with closing(link), link.calling(FederationServiceStub) as aggregator:
                chain = aggregator.Enrol(request, timeout=CALL_SECONDS).chain
        except UnavailableError:
            route.shake_hands(address, settings.proxy, Path(scratch))  # raises with a plainer cause
            raise
    for name, content in (pins | {ADDRESS_FILE: invitation.address.encode()}).items():
        write_atomically(folder / name, content)
    KeyPair(key, tuple(x509.load_pem_x509_certificates(chain))).write(folder / IDENTITY_FILE)
    pending.unlink()
    return True


def waiting_invitation(settings: SiteSettings) -> Invitation | None:
    """The invitation among the site's keys, if the site has no certificate newer than it."""
    path, held = settings.keys / INVITATION_FILE, _certificate(settings)
    if not path.exists():
        if held is None:
            raise TrustError(f"the site in {settings.home} has not joined: run `fedra join`")
        return None
    invitation = Invitation.read(path)
    return None if held and issued_at(held) >= issued_at(invitation.pair.certificate) else invitation


def uplink(settings: SiteSettings) -> Link:
    """The site's one outbound link."""
    credentials = Credentials(settings.membership)
    address = settings.aggregator or (settings.membership / ADDRESS_FILE).read_text()
    return Link(address, credentials, proxy=settings.proxy)


def _certificate(settings: SiteSettings) -> x509.Certificate | None:
    path = settings.membership / IDENTITY_FILE
    return KeyPair.read(path).certificate if path.exists() else None
