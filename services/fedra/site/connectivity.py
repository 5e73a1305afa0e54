"""Why a site cannot reach the aggregator, in terms that its administrator can act on."""

import http.client
import socket
import ssl
from base64 import b64encode
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fedra.errors import TrustError, UnavailableError
from fedra.runtime.settings import split_address
from fedra.trust.credentials import IDENTITY_FILE, ROOT_FILE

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
    """Make a TLS handshake, and say why it fails. gRPC hides that."""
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
