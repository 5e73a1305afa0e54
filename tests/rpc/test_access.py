"""Every call of every service, tried by every kind of caller."""

import importlib
import pkgutil
import threading
import time
from dataclasses import replace
from datetime import timedelta

import grpc
import pytest

import fedra.v1
from fedra.rpc.access import ALLOWED
from fedra.trust.authority import Authority
from fedra.trust.credentials import Credentials
from fedra.trust.identity import Identity, Role, server_name
from fedra.trust.keys import chain_pem, key_pem
from tests.support.federation import Federation, eventually

# The servers of each service, and who may call it there. A method may have a rule of its own.
EXPECTED = {
    "FederationService": {"aggregator": {"site"}},
    "FederationService/Enrol": {"aggregator": {"invitee"}},
    "OperatorService": {"aggregator": {"operator"}},
    "DefenseService": {"defense": {"aggregator"}},
    "ExtractorService": {"a/extractor": {"scanner"}},
    "ScanService": {"a": {"analyst", "gateway"}},
    "CertificateService": dict.fromkeys(
        ("aggregator", "a"), frozenset({"operator", "defense", "site", "extractor", "analyst", "gateway"})
    ),
}
SERVERS = {
    "aggregator": Role.AGGREGATOR,
    "defense": Role.DEFENSE,
    "a": Role.SCANNER,
    "a/extractor": Role.EXTRACTOR,
}
CALLS = [
    f"{service.name}/{method}"
    for module in pkgutil.iter_modules(fedra.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"fedra.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods_by_name
]
HEALTH = "/grpc.health.v1.Health/Check"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("access")) as federation:
        federation.start_defense()
        federation.start_aggregator()
        federation.start_site("a")
        federation.join("b")
        yield federation


def authority_of(federation, server):
    return Authority.read(
        federation.folder / ("a" if server.startswith("a/") or server == "a" else "aggregator")
    )


def identity(federation, role):
    if role == Role.SITE:
        return Credentials(federation.folder / "b" / "federation").identity
    return Identity("test", role, role.value, "scope")


def open_channel(federation, server, pair):
    client = (key_pem(pair.key), chain_pem(*pair.chain)) if pair else ()
    tls = grpc.ssl_channel_credentials(chain_pem(authority_of(federation, server).root), *client)
    options = [("grpc.ssl_target_name_override", server_name(SERVERS[server])), ("grpc.enable_http_proxy", 0)]
    options.append(("grpc.use_local_subchannel_pool", 1))
    return grpc.secure_channel(federation.services[server].settings.listen, tls, options)


def status(channel, method):
    """Call with one empty message, which suits every kind of call."""
    try:
        list(channel.stream_stream(method)(iter([b""]), timeout=2 if method.endswith("PullTask") else 30))
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def test_every_call_has_a_rule_and_every_rule_a_call():
    assert {f"/fedra.v1.{call}" for call in CALLS} == {name for name in ALLOWED if name.startswith("/fedra")}


@pytest.mark.parametrize("role", Role)
def test_each_call_admits_its_roles_and_no_other(running, role):
    for server in SERVERS:
        pair = authority_of(running, server).issue(identity(running, role))
        with open_channel(running, server, pair) as channel:
            for call in CALLS:
                rule = EXPECTED.get(call) or EXPECTED[call.partition("/")[0]]
                code = status(channel, f"/fedra.v1.{call}")
                if server not in rule:
                    assert code == grpc.StatusCode.UNIMPLEMENTED, (server, call)
                else:
                    assert (code != grpc.StatusCode.PERMISSION_DENIED) == (role in rule[server]), (
                        server,
                        call,
                    )
                    assert code not in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNIMPLEMENTED), (
                        server,
                        call,
                    )


@pytest.mark.parametrize("server", SERVERS)
def test_only_a_current_certificate_of_the_servers_own_authority_connects(running, server):
    own, caller = authority_of(running, server), identity(running, Role.OPERATOR)
    others = [Authority.read(running.folder / name) for name in ("aggregator", "a", "b")]
    strangers = [
        Authority.create_root("test", "root"),
        *(other for other in others if other.root != own.root),
    ]
    refused = [None, own.issue(caller, timedelta(seconds=-1))]
    refused += [
        one.issue(replace(caller, role=role)) for one in strangers for role in (Role.SCANNER, Role.GATEWAY)
    ]
    for pair in refused:
        with open_channel(running, server, pair) as channel:
            assert status(channel, HEALTH) == grpc.StatusCode.UNAVAILABLE
    with open_channel(running, server, own.issue(caller)) as channel:
        assert status(channel, HEALTH) == grpc.StatusCode.OK


@pytest.mark.parametrize("server", SERVERS)
def test_there_is_no_plaintext_mode(running, server):
    address = running.services[server].settings.listen
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert status(channel, HEALTH) == grpc.StatusCode.UNAVAILABLE


def test_a_certificate_that_expires_on_an_open_connection_is_refused(running):
    pair = authority_of(running, "aggregator").issue(identity(running, Role.OPERATOR), timedelta(seconds=4))
    with open_channel(running, "aggregator", pair) as channel:
        assert status(channel, HEALTH) == grpc.StatusCode.OK
        time.sleep(max(0, pair.certificate.not_valid_after_utc.timestamp() + 0.1 - time.time()))
        assert status(channel, HEALTH) == grpc.StatusCode.PERMISSION_DENIED


def test_calls_that_never_send_their_request_are_checked_and_capped(running):
    def silence():
        released.wait(60)
        yield from ()

    released, authority = threading.Event(), authority_of(running, "aggregator")
    for role, refused in (
        (Role.DEFENSE, 12),
        (Role.OPERATOR, 12 - running.services["aggregator"].settings.open_calls),
    ):
        with open_channel(running, "aggregator", authority.issue(Identity("test", role, "idle"))) as channel:
            calls = [
                channel.stream_unary("/fedra.v1.OperatorService/ListSites").future(silence())
                for _ in range(12)
            ]
            eventually(lambda calls=calls, refused=refused: sum(call.done() for call in calls) == refused)
    released.set()
