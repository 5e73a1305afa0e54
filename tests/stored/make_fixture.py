"""Write a fixture of everything that Fedra stores, with what its commands say about it.

python -m tests.stored.make_fixture tests/stored/VERSION

Run it once for each release that changes a format, with that release installed. All data is synthetic.
"""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from fedra.testbed import synthetic

FEDRA = [sys.executable, "-m", "fedra"]
OPERATOR = ["--home", "federation/operator"]
SITE = ["--home", "north"]
SMALL_RUN = ["--hidden", 16, "--hidden", 16, "--quorum", 1]


def fedra(*arguments):
    result = subprocess.run([*FEDRA, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode < 2, result.stderr
    return result.stdout


def answer(*arguments):
    """The JSON lines that a command prints."""
    return [json.loads(line) for line in fedra(*arguments, "--json").splitlines()]


def write_files(folder, seed, per_family, benign):
    """Under labels that a real federation accepts."""
    synthetic.write_folder(Path(folder), seed, per_family, benign)
    for family in Path(folder).glob("synthetic-*"):
        family.rename(family.with_name(family.name.removeprefix("synthetic-")))


def write_table(path, samples, prefix=""):
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*(prefix + name for name in samples.fields), "label"])
        for row, label in zip(samples.values.astype(int).tolist(), samples.labels, strict=True):
            writer.writerow([*row, label.removeprefix("synthetic-")])


def serve(services, kind, home):
    process = services.enter_context(subprocess.Popen([*FEDRA, "serve", kind, "--home", home]))
    services.callback(process.terminate)
    time.sleep(10)
    return process


def fill_the_store():
    """Watched files, a table, a correction, a conflict, a forgotten file and a label for a hash alone."""
    write_files("north/data", 2, per_family=8, benign=80)
    write_table("north/rows.csv", synthetic.samples(3, per_family=12, benign=120))
    fedra("import", "north/data", "north/rows.csv", *SITE)
    corrected, forgotten, conflicting = sorted(Path("north/data/benign").iterdir())[:3]
    fedra("samples", "label", "amber", corrected, *SITE)
    fedra("samples", "forget", forgotten, *SITE)
    fedra("samples", "label", "benign", "ab" * 32, *SITE)
    shutil.copy(conflicting, "north/data/dune/copy.exe")


def run_a_federation(services):
    """Two releases, a threshold at the site, and a third run that is left in the middle."""
    fedra("init", "federation", "--name", "fixture", "--address", "localhost:8443")
    write_files("trusted", 1, per_family=5, benign=40)
    fedra("reference", "build", "trusted", "--out", "federation/defense/reference.safetensors")
    serve(services, "defense", "federation/defense")
    serve(services, "aggregator", "federation/aggregator")
    fedra("sites", "invite", "north", *OPERATOR)
    fedra("join", "north.invitation", *SITE)
    fill_the_store()
    serve(services, "extractor", "north/extractor")
    site = serve(services, "site", "north")
    for version, options in ((1, SMALL_RUN), (2, ["--start-from", 1, "--quorum", 1])):
        fedra("run", "start", "--rounds", 8, *options, *OPERATOR)
        fedra("run", "watch", *OPERATOR)
        fedra("models", "approve", version, *OPERATOR)
    time.sleep(3)
    write_files("clean", 4, per_family=1, benign=50)  # some score high, which lifts the threshold
    fedra("threshold", "fit", "clean", "--false-alarms", 0.05, *SITE)
    site.terminate()
    site.wait()
    os.environ["FEDRA_LIMITS__MAX_TASKS_PER_DAY"] = "3"  # the site then leaves the run after three rounds
    site = serve(services, "site", "north")
    fedra("run", "start", "--rounds", 6, *SMALL_RUN, *OPERATOR)
    time.sleep(5)
    site.terminate()
    site.wait()


def describe(out):
    """What the commands say. A later Fedra must say the same."""
    labels = sorted(answer("samples", "list", *SITE)[0]["files"])
    tables = {"default": "probes.csv", "dra": "probes.csv", "numeric": "numeric-probes.csv"}
    return {
        "scans": {
            name: answer("scan", "--table", out / table, "--model", out / f"{name}.fedra")
            for name, table in tables.items()
        },
        "reference": answer("reference", "check", out / "reference.safetensors")[0],
        "models": answer("models", "list", *OPERATOR)[0],
        "run": answer("run", "status", *OPERATOR)[0],
        "history": answer("sites", "history", "north", *OPERATOR)[0],
        "audit": answer("audit", "verify", *OPERATOR)[0],
        "samples": answer("samples", "list", *SITE)[0],
        "files": {label: answer("samples", "list", label, *SITE) for label in labels},
        "threshold": answer("threshold", "show", *SITE)[0],
        "sent": answer("sent", *SITE),
    }


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def main(out):
    (out / "site" / "federation").mkdir(parents=True)
    with TemporaryDirectory(prefix="fixture-") as scratch, ExitStack() as services:
        os.chdir(scratch)
        run_a_federation(services)
        probes = synthetic.samples(5, per_family=1, benign=4)
        write_table(out / "probes.csv", probes)
        write_table(out / "numeric-probes.csv", probes.select(probes.fields[25:33]), prefix="x ")
        write_table("numeric.csv", synthetic.samples(6, 12, 120).select(probes.fields[25:33]), prefix="x ")
        fedra("models", "export", out / "default.fedra", *OPERATOR)
        fedra("simulate", "north/rows.csv", "--recipe", "dra", "--save", out / "dra.fedra")
        fedra("simulate", "numeric.csv", "--save", out / "numeric.fedra")
        shutil.copy("federation/defense/reference.safetensors", out)
        shutil.copy("north/rows.csv", out)
        (out / "files.csv").write_text(fedra("extract", "north/data", "--format", "csv"))
        for name in ("store.key", "model.fedra", "federation/release.pem"):
            shutil.copy(Path("north", name), out / "site" / name)
        expected = describe(out)
        for scan in expected["scans"].values():
            for verdict in scan:
                del verdict["path"]
        (out / "expected.json").write_text(json.dumps(expected) + "\n")
        copy_database("north/site.db", out / "site" / "site.db")
        copy_database("federation/aggregator/aggregator.db", out / "aggregator.db")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
