"""A real site's scan service, through its extractor."""

import gzip
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import grpc
import pytest

from fedra.errors import DataError, LimitError, RefusedError, TrustError, UnavailableError
from fedra.learning import model_file
from fedra.rpc import extractor_client as extraction
from fedra.rpc.channel import Channel
from fedra.rpc.scan_client import ScanClient
from fedra.site import memory
from fedra.site import scans as scan_calls
from fedra.testbed import synthetic
from fedra.trust import signing
from fedra.trust.credentials import Credentials
from fedra.trust.identity import Role, server_name
from fedra.trust.keys import KeyPair
from fedra.v1 import scan_pb2 as pb
from fedra.v1.scan_pb2_grpc import ScanServiceStub
from tests.scanning.specimens import aes_zipped, known_file, mailed, trained_model, zipped
from tests.support.commands import fedra_json
from tests.support.federation import Federation, eventually, metrics
from tests.support.sites import client_of, issue, put, sha256

CLEAN, AMBER = known_file("benign"), known_file("synthetic-amber")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("scans")) as federation:
        federation.start_aggregator()
        site = federation.start_site("a")
        signer = KeyPair.read(federation.folder / "aggregator" / signing.SIGNER_KEY_FILE)
        put(
            site.settings.home / "model.fedra",
            model_file.dump(trained_model(), partial(signing.sign, signer)),
        )
        yield federation


@pytest.fixture
def site(running):
    running.services["a"].installer.model = trained_model()
    return running.services["a"]


@pytest.fixture
def client(site):
    with client_of(site, "gateway", "mail") as client:
        yield client


@pytest.fixture
def channel(site):
    with closing(
        Channel(site.settings.listen, Credentials(issue(site)), server_name(Role.SCANNER))
    ) as channel:
        yield channel


def stream(channel, *messages):
    with channel.calling(ScanServiceStub) as stub:
        responses = stub.Scan(pb.ScanRequest(uploads=uploads) for uploads in messages)
        return [finding for response in responses for finding in response.findings]


def test_each_file_and_member_gets_its_finding_in_order_and_is_counted(site, client):
    before = metrics(site.settings.http)["fedra_scans_total", "error"]
    large = CLEAN + bytes(7 << 20)
    mail = mailed({"a.zip": zipped({"a.exe": AMBER, "b.txt": b"text"}), "b.zip": aes_zipped("c", AMBER, "x")})
    findings = client.scan_many([("large", large), ("mail", mail), ("empty", b""), ("cut\udcff", b"MZ")])
    assert [(one.file, one.last, one.path, one.verdict) for one in findings] == [
        (0, True, "large", pb.OUTCOME_BENIGN),
        (1, False, "mail!a.zip!a.exe", pb.OUTCOME_RANSOMWARE),
        (1, False, "mail!a.zip!b.txt", pb.OUTCOME_SKIPPED),
        (1, True, "mail!b.zip!c", pb.OUTCOME_ERROR),
        (2, True, "empty", pb.OUTCOME_SKIPPED),
        (3, True, r"cut\udcff", pb.OUTCOME_ERROR),
    ]
    assert findings[0].sha256 == hashlib.sha256(large).hexdigest()
    assert (findings[1].family, findings[1].model_version) == ("synthetic-amber", 7)
    assert metrics(site.settings.http)["fedra_scans_total", "error"] == before + 2
    assert [one.file for one in client.scan_many([("", b"")] * 600)] == list(range(600))


def test_the_command_says_the_same_through_a_site_as_offline(site, tmp_path):
    contents = {
        "a": CLEAN,
        "b\n": AMBER,
        "c": zipped({"x": AMBER, "y": b"MZ"}),
        "d": b"text",
        "e": b"Rar!\x1a\7",
    }
    for name, content in contents.items():
        put(tmp_path / name, content)
    scan = "scan", tmp_path, tmp_path / "missing", "--explain"
    offline = fedra_json(*scan, "--model", site.settings.home / "model.fedra", lines=True)
    remote = fedra_json(*scan, "--site", site.settings.listen, "--keys", issue(site), lines=True)
    assert len(remote) == 7
    for theirs, ours in zip(remote, offline, strict=True):
        scores = {name: pytest.approx(ours[name], abs=1e-6) for name in ("score", "confidence")}
        assert theirs == ours | scores | {"signer": "verified"}


def test_a_stream_answers_each_message_before_the_next_is_sent(channel):
    answered = threading.Semaphore()

    def requests():
        for content in (CLEAN, AMBER):
            assert answered.acquire(timeout=60)
            yield pb.ScanRequest(uploads=[pb.Upload(content=content)])

    verdicts = []
    with channel.calling(ScanServiceStub) as stub:
        for response in stub.Scan(requests(), timeout=120):
            verdicts += [one.verdict for one in response.findings]
            answered.release()
        batch = stub.ScanBatch(pb.ScanBatchRequest(uploads=[{"content": CLEAN}, {"content": AMBER}]))
    assert verdicts == [one.verdict for one in batch.findings] == [pb.OUTCOME_BENIGN, pb.OUTCOME_RANSOMWARE]


def test_the_limits_hold_and_give_their_room_back(channel, monkeypatch):
    monkeypatch.setattr(scan_calls, "MAX_FILE_BYTES", 20_000)
    monkeypatch.setattr(memory, "TOTAL_BYTES", 30_000)
    piece, whole = {"content": bytes(15_000), "more": True}, {"content": bytes(15_001)}
    with pytest.raises(UnavailableError, match="busy"):
        stream(channel, [whole, whole])
    with pytest.raises(RefusedError, match="more of its file"):
        stream(channel, [piece])
    with pytest.raises(LimitError, match="256 uploads"):
        stream(channel, [{}] * 257)
    findings = stream(channel, [piece], [piece], [piece, whole, {"content": CLEAN}], [whole], [whole])
    assert [one.verdict for one in findings] == [
        pb.OUTCOME_ERROR,
        pb.OUTCOME_BENIGN,
        *[pb.OUTCOME_SKIPPED] * 2,
    ]


def test_a_stalled_caller_holds_only_its_share_and_only_for_a_while(channel, client, monkeypatch):
    monkeypatch.setattr(memory, "UPLOAD_SHARE", 30_000)
    monkeypatch.setattr(scan_calls, "IDLE_SECONDS", 3)
    ended = threading.Event()

    def stalling():
        yield pb.ScanRequest(uploads=[{"content": CLEAN}, {"content": bytes(20_000), "more": True}])
        ended.wait(60)

    with channel.calling(ScanServiceStub) as stub:
        stalled = stub.Scan(stalling())
        next(stalled)
        with pytest.raises(UnavailableError, match="share"):
            stream(channel, [{"content": bytes(20_000)}])
        assert client.scan("other", bytes(20_000))[0].verdict == pb.OUTCOME_SKIPPED
        assert stalled.code() == grpc.StatusCode.CANCELLED
    ended.set()
    eventually(lambda: not is_refused(channel))


def is_refused(channel):
    try:
        stream(channel, [{"content": bytes(20_000)}])
    except UnavailableError:
        return True
    return False


def test_a_large_container_waits_for_room_while_small_ones_are_served(site, client, monkeypatch):
    monkeypatch.setattr(memory, "WAIT_SECONDS", 0.5)
    large = CLEAN + bytes(150 << 20)
    packed = gzip.compress(large, 1)
    with memory.Account(site.budget, "another caller").room():
        with pytest.raises(UnavailableError, match="other large containers"):
            client.scan("large.gz", packed)
        assert client.scan("small.zip", zipped({"a": AMBER}))[0].verdict == pb.OUTCOME_RANSOMWARE
    assert [one.sha256 for one in client.scan("large.gz", packed)] == [sha256(large)]


def test_scan_takes_passwords_offline_and_through_a_site(site, tmp_path):
    scan = "scan", put(tmp_path / "a.zip", aes_zipped("a.exe", AMBER, "s3cret"))
    for way in (
        ("--model", site.settings.home / "model.fedra"),
        ("--site", site.settings.listen, "--keys", issue(site)),
    ):
        assert fedra_json(*scan, *way)["reason"] == "encrypted"
        assert fedra_json(*scan, *way, "--password", "x", "--password", "s3cret")["verdict"] == "ransomware"


def test_findings_too_large_for_one_message_come_in_a_stream(channel, client):
    upload = {"content": zipped({str(number): b"MZ" for number in range(1100)})}
    for _ in range(4):
        upload["content"] = zipped({"n" * 9000: upload["content"]})
    with pytest.raises(LimitError, match="call Scan"), channel.calling(ScanServiceStub) as stub:
        stub.ScanBatch(pb.ScanBatchRequest(uploads=[upload]))
    assert len(client.scan("", upload["content"])) == 1100


def test_no_model_and_no_extractor_mean_try_again(running, site, channel, monkeypatch):
    def status():
        with channel.calling(ScanServiceStub) as stub:
            return stub.ScanBatch.future(pb.ScanBatchRequest(uploads=[{"content": CLEAN}])).code()

    site.installer.model = None
    assert status() == grpc.StatusCode.UNAVAILABLE
    site.installer.model = trained_model()
    monkeypatch.setattr(extraction, "_ATTEMPTS", 1)
    running.stop("a/extractor")
    assert status() == grpc.StatusCode.UNAVAILABLE
    running.start_extractor("a", listen=site.settings.extractor)
    eventually(lambda: status() == grpc.StatusCode.OK)


def test_new_releases_drop_no_call(site, client):
    seen = set()

    def scan_until_last():
        while 10 not in seen:
            (version,) = {one.model_version for one in client.scan("a.zip", zipped({"a": CLEAN, "b": AMBER}))}
            seen.add(version)

    with ThreadPoolExecutor() as threads:
        scans = [threads.submit(scan_until_last) for _ in range(3)]
        for version in (8, 9, 10):
            site.installer.model = replace(trained_model(), version=version)
            eventually(lambda version=version: version in seen or any(scan.done() for scan in scans))
    assert [scan.exception() for scan in scans] == [None] * 3
    assert seen >= {8, 9, 10}


def test_only_analysts_and_gateways_in_good_standing_may_scan(site):
    home = site.settings.home
    with (
        ScanClient(site.settings.listen, home / "extractor") as other,
        pytest.raises(TrustError, match="role"),
    ):
        other.scan("a", CLEAN)
    with client_of(site, "analyst", "leaver") as client:
        client.scan("a", CLEAN)
        fedra_json("identity", "revoke", "analyst", "leaver", "--home", home)
        with pytest.raises(TrustError, match="revoked"):
            client.scan("a", CLEAN)


def test_a_client_renews_its_certificate(site, monkeypatch):
    keys = issue(site, "gateway", "old")
    before = Credentials(keys).pair().certificate
    monkeypatch.setattr("fedra.trust.credentials.due_for_renewal", lambda certificate: certificate == before)
    with ScanClient(site.settings.listen, keys) as client:
        assert client.scan("a", CLEAN)[0].verdict == pb.OUTCOME_BENIGN
    assert Credentials(keys).pair().certificate != before


def test_a_label_holds_at_once_and_until_it_is_forgotten(site, client):
    home, content = ("--home", site.settings.home), CLEAN + b"variant"
    fedra_json("samples", "label", "synthetic-dune", sha256(content), *home)
    (member,) = client.scan("a.zip", zipped({"a": content}))
    assert (member.verdict, member.family, member.flags[-1]) == (
        pb.OUTCOME_RANSOMWARE,
        "synthetic-dune",
        "corrected",
    )
    fedra_json("samples", "forget", sha256(content), *home)
    assert client.scan("a", content)[0].verdict == pb.OUTCOME_BENIGN


def test_a_folders_label_holds_only_if_the_model_has_that_class(site, client):
    alarm, clean = AMBER + b"ours", CLEAN + b"ours"
    put(site.settings.home / "data" / "benign" / "a.exe", alarm)
    put(site.settings.home / "data" / "false positives" / "b.exe", clean)
    eventually(lambda: site.store.counts().total() == 2)
    findings = client.scan_many([("", alarm), ("", clean)])
    assert [one.verdict for one in findings] == [pb.OUTCOME_BENIGN] * 2
    assert ["corrected" in one.flags for one in findings] == [True, False]


def test_a_sites_threshold_keeps_its_rate_under_each_release(site, client, tmp_path):
    """The site's "clean" files are ones that the model flags."""
    home, files = ("--home", site.settings.home), [("", one) for _, one in synthetic.generate(5, 5, 5)]
    for number, (_, content) in enumerate(files):
        put(tmp_path / str(number), content)

    def flagged():
        return sum(one.verdict == pb.OUTCOME_RANSOMWARE for one in client.scan_many(files))

    with pytest.raises(DataError, match=r"needs 100 .* there are 50"):
        fedra_json("threshold", "fit", tmp_path, *home)
    before = flagged()
    shown = fedra_json("threshold", "fit", tmp_path, "--false-alarms", 0.1, *home)
    assert flagged() == 5 == 50 * shown["site"]["false_alarms"] < before
    assert client.model().threshold == shown["site"]["threshold"]
    site.installer.model = replace(trained_model(), weights=trained_model().weights * 1.1)
    assert flagged() == 5
    assert client.model().threshold != shown["site"]["threshold"]
    fedra_json("threshold", "clear", *home)
    assert client.model().threshold == trained_model().threshold
