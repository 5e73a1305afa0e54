"""A real site under load: the time of a scan call, and the time and memory of a large import and an epoch.

Every service is a process of its own, on loopback with mutual TLS. The data is synthetic. Linux only.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import harness
from fedra.data.schema import PE_FIELDS
from fedra.learning.recipes import RunSettings
from fedra.rpc.scan_client import ScanClient
from fedra.runtime.settings import write_settings
from fedra.testbed import synthetic
from fedra.testbed.synthetic_pe import Blueprint, build
from fedra.v1 import scan_pb2 as scan_pb
from tests.support.commands import FEDRA
from tests.support.federation import eventually, metrics
from tests.support.processes import current_run, provisioned

SITE = "site-1"
WITH_PEAK = """import sys
from fedra.cli.main import build_app
try:
    build_app("import")()
finally:
    print(open('/proc/self/status').read(), file=sys.stderr)"""
OPEN_GATE = {"rdr": 0, "bdr": 0, "family_recall": 0, "max_drop": 1}
"""Only speed is measured, so any model is released."""


class Bench:
    """One site with its extractor, aggregator and defence, and a first release installed."""

    def __init__(self, processes, operator):
        self.processes, self.operator, self.home = processes, operator, processes.folder / SITE

    def start_run(self, **settings):
        return self.operator.start_run(RunSettings(quorum=1, **settings))

    def finish(self, run):
        """Wait for a run's end, and then for the site to check and install its model."""
        version = self.operator.watch(run.id, lambda *_: None, lambda _: None).model_version
        assert version, "the run made no model"
        address = self.processes.settings[SITE]["http"]
        eventually(lambda: metrics(address)["fedra_model_version",] == version, seconds=1800)

    def import_table(self, table):
        """The number of rows, and the command's peak memory."""
        command = [FEDRA[0], "-c", WITH_PEAK, "import", table, "--home", self.home, "--json"]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        return sum(json.loads(result.stdout)["new"].values()), peak_mb(result.stderr)

    def site_peak_mb(self):
        return peak_mb(Path(f"/proc/{self.processes.running[SITE].pid}/status").read_text())


@contextmanager
def bench(scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        with provisioned(folder, sites=1, rounds=1) as processes:
            write_settings(folder / "defense", {"gate": OPEN_GATE})
            write_settings(folder / SITE, {"max_false_alarms": 1})
            processes.start()
            run = eventually(lambda: current_run(processes), seconds=300)
            operator = processes.operator()
            with closing(operator):
                (ready := Bench(processes, operator)).finish(run)
                yield ready


def peak_mb(status):
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def write_table(path, rows, hashes):
    """Distinct rows of all PE fields. With hashes, it is what `fedra extract` writes, plus labels."""
    seeds, chance = (
        synthetic.samples(1, per_family=30, benign=250).select(PE_FIELDS),
        np.random.default_rng(0),
    )
    with path.open("wb") as file:
        for start in range(0, rows, 50_000):
            numbers = np.arange(start, min(start + 50_000, rows))
            block = seeds.take(chance.integers(len(seeds), size=len(numbers)))
            columns = dict(zip(block.fields, block.values.astype(np.int64).T, strict=True))
            columns |= {"TimeDateStamp": numbers, "label": block.labels.tolist()}
            columns["AddressOfEntryPoint"] += chance.integers(512, size=len(numbers))
            if hashes:
                columns["sha256"] = [chance.bytes(32).hex() for _ in numbers]
            pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not start))


def scan_times(client, calls):
    """Milliseconds per call, one after another, each with another file of 1 MB."""
    body, times = random.randbytes(1 << 20), []
    for _ in range(calls):
        content = (build(Blueprint(imports=(40, 25, 12), serial=random.randbytes(16))) + body)[: 1 << 20]
        started = time.perf_counter()
        (finding,) = client.scan("file.exe", content)
        times.append(1000 * (time.perf_counter() - started))
        assert finding.verdict in (scan_pb.OUTCOME_BENIGN, scan_pb.OUTCOME_RANSOMWARE), finding
    return times


def scans(scratch, calls):
    with bench(scratch) as site:
        keys = site.home.parent / "gateway"
        harness.run([*FEDRA, "identity", "issue", "gateway", "bench", "--out", keys, "--home", site.home])
        write_table(table := site.home.parent / "rows.csv", 20_000, hashes=False)
        site.import_table(table)
        with ScanClient(site.processes.settings[SITE]["listen"], keys) as client:
            scan_times(client, 20)
            times = {"idle": scan_times(client, calls)}
            site.start_run(rounds=10**6)
            before = eventually(lambda: site.operator.run().committed_rounds, seconds=300)
            times["while it trains"] = scan_times(client, calls)
            rounds = site.operator.run().committed_rounds - before
    print(f"Scan call, 1 MB file, n={calls} (target: median under 10 ms, 99th percentile under 50 ms)")
    for state, values in times.items():
        median, slow = np.percentile(values, [50, 99])
        print(f"  {state:16} median {median:5.1f} ms, 99th percentile {slow:5.1f} ms")
    print(f"  The site trained {rounds} rounds on 20,000 rows meanwhile.", flush=True)


def import_and_train(scratch, table, rows):
    """A round of `default` takes a bounded number of steps, so `dra` supplies the pass over every row."""
    with bench(scratch) as site:
        marks = [time.perf_counter()]
        imported, import_mb = site.import_table(table)
        assert imported == rows
        marks.append(time.perf_counter())
        for recipe in ("default", "dra"):
            site.finish(site.start_run(rounds=1, epochs=1, recipe=recipe))
            marks.append(time.perf_counter())
        importing, default, dra = (later - earlier for earlier, later in itertools.pairwise(marks))
        return {
            ("Import", "s"): importing,
            ("Import, then a run of one epoch to its release, recipe default", "s"): importing + default,
            ("The same with recipe dra", "s"): importing + dra,
            ("Peak memory of the import", "MB"): import_mb,
            ("Peak memory of the site", "MB"): site.site_peak_mb(),
        }


def scale(scratch, sizes, repeats, hashes):
    contenders = {}
    for rows in sorted(sizes, reverse=True):
        write_table(table := scratch / f"{rows}.csv", rows, hashes)
        contenders[f"{rows:,} rows"] = lambda table=table, rows=rows: import_and_train(scratch, table, rows)
    results = harness.alternate(contenders, repeats)
    for title, unit in next(iter(results.values()))[0]:
        figures = {name: [one[title, unit] for one in runs] for name, runs in results.items()}
        target = "ten times the rows in at most 12 times the time" if unit == "s" else "under 2,000 MB"
        harness.report(title, figures, unit, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["scans", "rows"])
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--hashes", action="store_true", help="import records by hash, not a plain table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "rows":
            scans(Path(scratch), arguments.calls)
        if arguments.only != "scans":
            scale(Path(scratch), arguments.rows, arguments.repeats, arguments.hashes)


if __name__ == "__main__":
    main()
