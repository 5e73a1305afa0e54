"""Setting up a site from an invitation. Every step can be repeated after a crash."""

import http.client
import socket
import ssl
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from cryptography import x509

from fedra.errors import TrustError, UnavailableError
from fedra.files import write_atomically
from fedra.rpc.channel import CALL_SECONDS, Channel
from fedra.runtime.settings import split_address
from fedra.site.settings import INVITATION_FILE, SiteSettings
from fedra.site.store.encrypted import STORE_FILE, EncryptedStore, create_key, record_egress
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


def enrol(settings: SiteSettings, invitation: Invitation, vault: EncryptedStore) -> bool:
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
    record_egress(vault, "Enrol", signing_request=request.signing_request.decode())
    with TemporaryDirectory(dir=folder) as scratch:
        write_identity(Path(scratch), invitation.pair)
        address = settings.aggregator or invitation.address
        link = Channel(address, Credentials(Path(scratch)), proxy=settings.proxy)
        try:
            with closing(link), link.calling(FederationServiceStub) as aggregator:
                chain = aggregator.Enrol(request, timeout=CALL_SECONDS).chain
        except UnavailableError:
            check_tls(address, settings.proxy, Path(scratch))  # raises with a plainer cause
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


def aggregator_channel(settings: SiteSettings) -> Channel:
    """The site's one outbound link."""
    credentials = Credentials(settings.membership)
    address = settings.aggregator or (settings.membership / ADDRESS_FILE).read_text()
    return Channel(address, credentials, proxy=settings.proxy)


def _certificate(settings: SiteSettings) -> x509.Certificate | None:
    path = settings.membership / IDENTITY_FILE
    return KeyPair.read(path).certificate if path.exists() else None


_CONNECT_SECONDS = 10
# OpenSSL's X509_V_ERR_ codes.
_OUT_OF_DATE = {9, 10}
_WRONG_NAME = {62, 64}


def connect(address: str, proxy_url: str | None) -> socket.socket:
    """A TCP connection to the aggregator, through the proxy if there is one."""
    host, port = split_address(address)
    if not proxy_url:
        try:
            return socket.create_connection((host.strip("[]"), port), _CONNECT_SECONDS)
        except OSError as error:
            remedy = "check the address and the firewall, or set proxy"
            raise UnavailableError(f"cannot reach {host}:{port} ({error}): {remedy}") from error
    proxy = urlsplit(proxy_url)
    login = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()
    headers = {"Proxy-Authorization": f"Basic {b64encode(login).decode()}"} if proxy.username else {}
    tunnel = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=_CONNECT_SECONDS)
    tunnel.set_tunnel(host, port, headers)
    try:
        tunnel.connect()
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"the proxy {proxy.hostname} refuses {host}:{port}: {error}") from error
    return tunnel.sock


def check_tls(address: str, proxy_url: str | None, keys: Path) -> None:
    """gRPC hides why a handshake failed, so this makes one of its own."""
    host = split_address(address)[0].strip("[]")
    context = ssl.create_default_context(cadata=(keys / ROOT_FILE).read_text())
    context.load_cert_chain(keys / IDENTITY_FILE)
    context.set_alpn_protocols(["h2"])
    try:
        context.wrap_socket(connect(address, proxy_url), server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _WRONG_NAME:
            cause = f"is not for the name {host}: the operator must add it to other_names"
        elif error.verify_code in _OUT_OF_DATE:
            cause = "is not valid at this machine's time: check the clock"
        else:
            cause = "is from another authority: a proxy intercepts TLS, and must exempt this address"
        raise TrustError(f"the certificate at {address} {cause}") from error
    except OSError as error:
        raise TrustError(f"what answers at {address} does not speak TLS: {error}") from error
