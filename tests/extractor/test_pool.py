import gzip
import itertools
import lzma
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fedra.data.extraction import FailureKind, Unpacking
from fedra.extractor.parser import parse_bytes
from fedra.extractor.pool import Pool
from fedra.testbed.synthetic import generate
from tests.scanning.specimens import PROGRAM, zipped

CONTENTS = [content for _, content in generate(0, 5, 15)]


def extract(pool, items, **options):
    """The one extraction of each plain file."""
    return (only for (only,) in pool.extract(items, Unpacking(**options)))


@pytest.fixture
def workers():
    """The workers that this test has started."""
    others = psutil.Process().children()
    return lambda: [child for child in psutil.Process().children() if child not in others]


def test_paths_and_contents_come_back_in_order_and_a_bad_one_stops_nothing(tmp_path, workers):
    contents = [*CONTENTS[:30], b"MZ broken", b"", *CONTENTS[30:]]
    items = []
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
        items.append(content if number % 13 == 0 else tmp_path / str(number))
    with Pool(2) as pool:
        assert list(extract(pool, items)) == [parse_bytes(content) for content in contents]
    assert not workers()


def test_threads_share_a_pool():
    shares = [CONTENTS[start::4] for start in range(4)]
    with Pool(2) as pool, ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda share: list(extract(pool, share)), shares))
    assert found == [[parse_bytes(content) for content in share] for share in shares]


def test_an_endless_input_is_read_lazily():
    taken = itertools.count()
    with Pool(1) as pool:
        assert next(extract(pool, (PROGRAM for _ in taken))).failure is None
    assert next(taken) < 10


def test_a_killed_worker_is_replaced_and_no_file_is_blamed(workers):
    with Pool(1) as pool:
        workers()[0].kill()
        assert list(extract(pool, [PROGRAM])) == [parse_bytes(PROGRAM)]


def test_a_hung_worker_costs_one_file(workers):
    with Pool(1, seconds=2) as pool:
        workers()[0].suspend()
        late, following = extract(pool, [PROGRAM, PROGRAM])
        assert len(workers()) == 1
    assert (late.failure.reason, late.sha256) == ("parsing took longer than 2 s", following.sha256)
    assert following.failure is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_memory_limit_stops_content_but_not_a_larger_file_on_disk(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.write(PROGRAM)
        file.truncate(128 << 20)
    with Pool(1, memory_mb=64) as pool:
        in_memory, on_disk = extract(pool, [PROGRAM + bytes(64 << 20), tmp_path / "large"])
    assert in_memory.failure.reason == "parsing needs more than 64 MB"
    assert on_disk.fields == parse_bytes(PROGRAM).fields


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_frugal_try_gives_up_on_much_memory_many_programs_or_much_work():
    filters = [{"id": lzma.FILTER_LZMA1, "dict_size": 1 << 16}]
    greedy = bytearray(lzma.compress(PROGRAM, lzma.FORMAT_ALONE, filters=filters))
    greedy[1:5] = (256 << 20).to_bytes(4, "little")  # the dictionary that the decoder must set up
    items = [
        bytes(greedy),
        zipped({str(n): PROGRAM for n in range(400)}),
        gzip.compress(PROGRAM + bytes(40 << 20)),
    ]
    with Pool(1) as pool:
        *given_up, small = extract(pool, [*items, zipped({"a": PROGRAM})], is_frugal=True)
        assert [one.failure.kind for one in given_up] == [FailureKind.NEEDS_ROOM] * 3
        assert small.failure is None
        assert [sum(not one.failure for one in found) for found in pool.extract(items, Unpacking())] == [
            1,
            400,
            1,
        ]


def test_workers_import_nothing_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "pefile.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    with Pool(1) as pool:
        assert next(extract(pool, [PROGRAM])).failure is None


def test_workers_stay_small():
    code = "import sys, fedra.extractor.worker; sys.exit(bool({'numpy', 'torch', 'grpc'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path):
    with (tmp_path / "endless").open("wb") as file:
        file.write(PROGRAM)
        file.truncate(1 << 40)  # sparse
    code = (
        "import pathlib, fedra.extractor.pool as p\n"
        "with p.Pool(1) as pool: list(pool.extract([pathlib.Path('endless')], p.Unpacking()))"
    )
    parent = psutil.Popen([sys.executable, "-c", code], cwd=tmp_path)
    try:
        wait_until(lambda: any(f.path.endswith("endless") for c in parent.children() for f in c.open_files()))
        (worker,) = parent.children()
    finally:
        parent.kill()
        parent.wait()
    wait_until(lambda: has_ended(worker))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
