"""Which roles may make each call. A call that is not listed is refused to everyone."""

from fedra.trust.identity import Role
from fedra.v1 import operator_pb2

_MEMBERS = frozenset(Role) - {Role.INVITEE}
_SCANNING = frozenset({Role.ANALYST, Role.GATEWAY})
_OPERATOR_CALLS = operator_pb2.DESCRIPTOR.services_by_name["OperatorService"].methods_by_name

ALLOWED: dict[str, frozenset[Role]] = {
    "/fedra.v1.FederationService/Enrol": frozenset({Role.INVITEE}),
    "/fedra.v1.FederationService/PullTask": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/PushUpdate": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/FetchRelease": frozenset({Role.SITE}),
    "/fedra.v1.FederationService/Describe": frozenset({Role.SITE}),
    **{f"/fedra.v1.OperatorService/{call}": frozenset({Role.OPERATOR}) for call in _OPERATOR_CALLS},
    "/fedra.v1.DefenseService/Prepare": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.DefenseService/Inspect": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.DefenseService/Gate": frozenset({Role.AGGREGATOR}),
    "/fedra.v1.ExtractorService/Extract": frozenset({Role.SCANNER}),
    "/fedra.v1.ScanService/Scan": _SCANNING,
    "/fedra.v1.ScanService/ScanBatch": _SCANNING,
    "/fedra.v1.ScanService/GetModel": _SCANNING,
    "/fedra.v1.CertificateService/Renew": _MEMBERS - {Role.AGGREGATOR, Role.SCANNER},
    "/grpc.health.v1.Health/Check": _MEMBERS,
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": _MEMBERS,
}
