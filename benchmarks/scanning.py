"""Time `fedra scan` and `fedra extract`, as whole commands, beside scripts on LIEF and pefile.

python -m benchmarks.scanning FOLDER [--only scan|extract|cold] [--repeats N]

Both models are trained here on synthetic files: they have a real model's size, and only speed is measured.
"""

import argparse
import json
import pickle
import sys
import tempfile
from pathlib import Path

from sklearn.ensemble import RandomForestClassifier

from benchmarks import harness
from benchmarks.scan_peers import files_under, lief_rows
from fedra.data.labels import BENIGN
from fedra.learning import model_file
from fedra.testbed import synthetic
from tests.scanning.specimens import trained_model

FEDRA = [sys.executable, "-m", "fedra"]
PEER = [sys.executable, "-m", "benchmarks.scan_peers"]


def compare(title, target, commands, files, repeats):
    def measure(command):
        run = harness.run(command, exit_codes=(0, 1))
        records = [json.loads(line) for line in run.stdout.splitlines()]
        outermost = [record for record in records if "!" not in record["path"]]
        if sum(bool(record["sha256"]) and not record.get("reason") for record in outermost) != files:
            raise RuntimeError(f"{command} did not analyse all {files} files")
        return run

    measure(commands["Fedra"])  # so that nobody pays for a cold page cache
    runs = harness.alternate(
        {name: lambda c=command: measure(c) for name, command in commands.items()}, repeats
    )
    harness.report(title, {name: [run.seconds for run in runs[name]] for name in runs}, target=target)
    harness.report("The same in CPU time", {name: [run.cpu_seconds for run in runs[name]] for name in runs})


def train_forest(scratch):
    synthetic.write_folder(scratch / "training", 0, 30, 200)
    paths = files_under(scratch / "training")
    forest = RandomForestClassifier(random_state=0)
    forest.fit(list(lief_rows(paths)), [path.parent.name != BENIGN for path in paths])
    (scratch / "forest").write_bytes(pickle.dumps(forest))
    return scratch / "forest"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that holds only PE files")
    parser.add_argument("--only", choices=["scan", "extract", "cold"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    folder, repeats = options.folder, options.repeats
    files = sorted(files_under(folder), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        model_file.write(scratch / "model.fedra", trained_model())
        scan = [*FEDRA, "scan", "--json", "--model", scratch / "model.fedra"]
        if options.only in (None, "scan"):
            commands = {
                "Fedra": [*scan, folder],
                "LIEF script": [*PEER, "lief", folder, train_forest(scratch)],
            }
            compare(f"Scan of {len(files):,} files", "at least 2 times", commands, len(files), repeats)
        if options.only in (None, "extract"):
            commands = {"Fedra": [*FEDRA, "extract", folder], "pefile script": [*PEER, "pefile", folder]}
            compare(f"Extraction of {len(files):,} files", "at least 50 times", commands, len(files), repeats)
        if options.only in (None, "cold"):
            commands = {"Fedra": [*scan, files[len(files) // 2]]}
            compare("Cold scan of the median file", "under 0.6 s", commands, 1, repeats)


if __name__ == "__main__":
    main()
