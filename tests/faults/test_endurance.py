"""A long run, and a disk that takes no more."""

import resource
import time

import psutil
import pytest

from fedra.aggregator import audit
from fedra.testbed.demo import LOG_FILE
from tests.support.commands import fedra_json
from tests.support.federation import eventually
from tests.support.processes import committed, current_run, provisioned

pytestmark = pytest.mark.faults


def test_no_service_grows_by_a_tenth_from_round_100_to_round_1000(tmp_path):
    def memory_at(number):
        eventually(lambda: time.sleep(0.5) or committed(processes) >= number, seconds=1500)
        readings = [
            time.sleep(0.02)
            or {name: psutil.Process(one.pid).memory_info().rss for name, one in running.items()}
            for _ in range(25)
        ]
        return {name: sorted(reading[name] for reading in readings)[12] for name in running}

    with provisioned(tmp_path, sites=2, rounds=10**6) as processes:
        processes.start()
        running = processes.running
        early, late = memory_at(100), memory_at(1000)
    growth = {name: late[name] / early[name] - 1 for name in early}
    print({name: f"{early[name] >> 20} MiB {growth[name]:+.1%}" for name in early})
    assert max(growth.values()) <= 0.1, growth


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_is_named_leaves_the_stores_readable_and_is_outlasted(tmp_path):
    def limit_files(name, size):
        resource.prlimit(processes.running[name].pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def goes_on():
        reached = committed(processes)
        return eventually(lambda: committed(processes) > reached + 1, seconds=180)

    with provisioned(tmp_path, sites=2, rounds=10**6) as processes:
        processes.start()
        goes_on()

        limit_files("aggregator", 1)
        remark = eventually(lambda: "the disk" in (text := current_run(processes).remark) and text)
        assert "aggregator.db" in remark
        assert audit.verify(processes.operator().audit_log())[0] > 2
        limit_files("aggregator", resource.RLIM_INFINITY)
        goes_on()

        log = tmp_path / "site-1" / LOG_FILE
        limit_files("site-1", log.stat().st_size + 2000)  # room for the message, and not for the store
        eventually(lambda: "site.db" in log.read_text())
        assert fedra_json("sent", "--home", tmp_path / "site-1", lines=True)
        limit_files("site-1", resource.RLIM_INFINITY)
        goes_on()
        processes.check()
