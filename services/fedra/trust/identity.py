"""Who a certificate says its holder is."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from cryptography import x509

from fedra.errors import TrustError

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")
_URI = re.compile(r"fedra://([^/]+)/([^/]+)/([^/]+)(?:/([^/]+))?")


class Role(StrEnum):
    """What an identity may be. `rpc.access` says which calls each may make."""

    # Issued by the operator's authority.
    OPERATOR = "operator"
    AGGREGATOR = "aggregator"
    DEFENSE = "defense"
    SITE = "site"
    INVITEE = "invitee"
    # Issued by a site's own authority.
    SCANNER = "scanner"
    """The site service as its own extractor, analysts and gateways see it."""
    EXTRACTOR = "extractor"
    ANALYST = "analyst"
    GATEWAY = "gateway"


SERVERS = frozenset({Role.AGGREGATOR, Role.DEFENSE, Role.SCANNER, Role.EXTRACTOR})


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise TrustError(f"{name!r} is not a valid name: use up to 40 lower-case letters, digits and hyphens")
    return name


def server_name(role: Role, name: str | None = None) -> str:
    """The DNS name by which a client knows a server's role, whatever address it dials."""
    return f"{name or role}.{role}.fedra.internal"


@dataclass(frozen=True)
class Identity:
    """The holder of a certificate, as its URI name gives it."""

    federation: str
    role: Role
    name: str
    scope: str | None = None
    """For a site's own identities, the site. For a site or an invitee, the invitation that admits it."""

    def __post_init__(self) -> None:
        for part in (self.federation, self.name, self.scope):
            if part is not None:
                check_name(part)

    def __str__(self) -> str:
        return f"{self.role} {self.name}"

    @property
    def uri(self) -> str:
        return "fedra://" + "/".join(filter(None, (self.federation, self.role, self.name, self.scope)))

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        for uri in alternative_names(certificate).get_values_for_type(x509.UniformResourceIdentifier):
            if (match := _URI.fullmatch(uri)) and match[2] in list(Role):
                return cls(match[1], Role(match[2]), match[3], match[4])
        raise TrustError("the certificate names no Fedra identity")


def alternative_names(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    try:
        return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return x509.SubjectAlternativeName([])
