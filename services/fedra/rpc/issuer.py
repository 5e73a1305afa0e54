"""What a service that holds an authority does with it: the aggregator, and each site."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import grpc

from fedra.rpc.guard import caller_of
from fedra.rpc.link import Link, Stub
from fedra.rpc.service import Service
from fedra.trust.authority import Authority
from fedra.trust.credentials import Credentials, write_identity
from fedra.trust.identity import Identity, Role, server_name
from fedra.trust.keys import chain_pem, requested_key
from fedra.trust.revocation import Revocations
from fedra.v1.certificate_pb2 import RenewRequest, RenewResponse
from fedra.v1.certificate_pb2_grpc import CertificateServiceServicer


class Issuer(CertificateServiceServicer):
    def __init__(self, authority: Authority) -> None:
        self._authority = authority

    def Renew(self, request: RenewRequest, context: grpc.ServicerContext) -> RenewResponse:
        chain = self._authority.renew(caller_of(context).certificate, requested_key(request.signing_request))
        return RenewResponse(chain=chain_pem(*chain))


class IssuerLink(Link):
    """A link to a server that this service certified. It stops working when that server is revoked."""

    def __init__(
        self, address: str, credentials: Credentials, server: Identity, revocations: Revocations
    ) -> None:
        super().__init__(address, credentials, server_name(server.role, server.name))
        self._server, self._revocations = server, revocations

    def calling(self, service: Callable[[grpc.Channel], Stub]) -> AbstractContextManager[Stub]:
        self._revocations.check(self._server)
        return super().calling(service)


def self_issued(authority: Authority, role: Role, folder: Path, hosts: Sequence[str] = ()) -> Credentials:
    """Fresh credentials for the authority's own holder."""
    identity = Identity(authority.federation, role, role.value, authority.site)
    write_identity(folder, authority.issue(identity, hosts=hosts))
    return Credentials(folder)


def hold_self_issued(service: Service, authority: Authority, role: Role, hosts: Sequence[str]) -> Credentials:
    """The service's server certificate, made at each start and renewed while it runs."""
    credentials = self_issued(authority, role, service.settings.home / "server", hosts)

    def certify(request: bytes) -> bytes:
        return chain_pem(*authority.renew(credentials.pair().certificate, requested_key(request)))

    service.hold(credentials, role, lambda: credentials.renew_if_due(certify))
    return credentials
