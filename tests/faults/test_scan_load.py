"""A site and its extractor as processes, under zip bombs and with the extractor frozen."""

import io
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fedra.errors import UnavailableError
from fedra.rpc.scan_client import ScanClient
from fedra.runtime.settings import write_settings
from fedra.v1 import scan_pb2 as pb
from tests.scanning.specimens import PROGRAM
from tests.support.commands import fedra_json
from tests.support.federation import eventually
from tests.support.processes import provisioned

pytestmark = pytest.mark.faults

CALLERS = 32


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with provisioned(tmp_path_factory.mktemp("load"), sites=2, rounds=8) as processes:
        write_settings(processes.folder / "extractor-1", {"workers": 8})
        processes.start()
        eventually((processes.folder / "site-1" / "model.fedra").exists, seconds=300)
        yield processes


def client_of(processes, name):
    keys = processes.folder / name
    fedra_json("identity", "issue", "gateway", name, "--out", keys, "--home", processes.folder / "site-1")
    return ScanClient(processes.settings["site-1"]["listen"], keys)


def bomb(start):
    """About 1 MB that unpacks to just under 1 GiB, in the largest members that a scan takes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(4):
            archive.writestr(str(number), start.ljust(255 << 20, b"\0"))
    return content.getvalue()


def resident_bytes(process):
    """With its workers."""
    total = 0
    for one in (process, *process.children()):
        try:
            total += one.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total


@pytest.mark.parametrize("start", [PROGRAM, b"text"], ids=["programs", "text"])
def test_32_zip_bombs_at_once_take_bounded_memory_and_others_are_served(processes, start):
    content = bomb(start)
    clients = [client_of(processes, f"g{len(start)}-{number}") for number in range(CALLERS + 1)]
    watched = [psutil.Process(processes.running[name].pid) for name in ("site-1", "extractor-1")]

    def send(client):
        try:
            return {finding.verdict for finding in client.scan("bomb.zip", content)}
        except UnavailableError:
            return None

    def keep_scanning():
        waits = []
        while not all(call.done() for call in calls):
            started = time.monotonic()
            assert clients[-1].scan("a.exe", PROGRAM)[0].sha256
            waits.append(time.monotonic() - started)
            time.sleep(0.1)
        return waits

    peaks = [0, 0]
    with ThreadPoolExecutor(CALLERS + 1) as threads:
        calls = [threads.submit(send, client) for client in clients[:CALLERS]]
        bystander = threads.submit(keep_scanning)
        while not bystander.done():
            peaks = [max(peak, resident_bytes(one)) for peak, one in zip(peaks, watched, strict=True)]
            time.sleep(0.02)
    answered = [verdicts for call in calls if (verdicts := call.result())]
    waits = bystander.result()
    print(f"peaks {[peak >> 20 for peak in peaks]} MiB, {len(answered)} answered, waited {max(waits):.1f} s")
    assert max(peaks) < 1536 << 20
    assert answered
    assert not any(pb.OUTCOME_ERROR in verdicts for verdicts in answered)
    assert len(waits) > 5


def test_a_frozen_extractor_means_try_again_and_not_a_hang(processes):
    extractor = psutil.Process(processes.running["extractor-1"].pid)
    with client_of(processes, "patient") as client:
        client.scan("a.exe", PROGRAM)
        extractor.suspend()
        try:
            started = time.monotonic()
            with pytest.raises(UnavailableError):
                client.scan("a.exe", PROGRAM)
            print(f"told after {time.monotonic() - started:.0f} s")
            assert time.monotonic() - started < 60
        finally:
            extractor.resume()
