"""Time `fedra scan` on each container format beside 7-Zip, on a small and a 200 MB input.

python -m benchmarks.containers FOLDER [--only FORMAT]... [--repeats N]

The inputs are made of the folder's PE files, by the tools that the tests use. 7-Zip unpacks to a temporary
folder, so point TMPDIR at memory. It neither hashes nor parses: the last column adds a scan of what it wrote.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.scan_peers import files_under
from fedra.learning import model_file
from tests.extractor.packers import PACKERS
from tests.scanning.specimens import trained_model

FEDRA = [sys.executable, "-m", "fedra"]
SIZES = {"small": 200_000, "large": 200_000_000}
FORMATS = (
    "zip", "zip, Deflate64", "zip, BZip2", "zip, LZMA", "7z", "RAR", "CAB", "tar, gnu", "tar, gzip",
    "tar, bzip2", "tar, xz", "tar, zstd", "cpio, newc", "ISO", "UDF", "VHD", "MSI", "NSIS", "Outlook", "PDF",
)  # fmt: skip
COMPRESSED_TARS = ("tar, gzip", "tar, bzip2", "tar, xz", "tar, zstd")


def gather(source, folder, size):
    """Copy files of under a tenth of the size, until they make it up. Returns their number."""
    folder.mkdir(parents=True)
    paths = (path for path in files_under(source) if size / 500 < path.stat().st_size < size / 10)
    total = 0
    for count, path in enumerate(paths, 1):
        total += Path(shutil.copy(path, folder / f"f{count}.exe")).stat().st_size
        if total >= size:
            return count
    raise SystemExit(f"{source} has too few files for {size:,} bytes")


def measure(name, source, size, scan, repeats):
    """The median seconds of Fedra, of 7-Zip, and of 7-Zip followed by a scan. 7-Zip opens no PDF."""
    with tempfile.TemporaryDirectory() as scratch:
        count = gather(source, Path(scratch, "in", "files"), size)
        container, out = Path(scratch, "container"), Path(scratch, "out")
        container.write_bytes(PACKERS[name](Path(scratch, "in", "files")))
        shutil.rmtree(Path(scratch, "in"))

        def scanned(path):
            run = harness.run([*scan, path], exit_codes=(0, 1))
            if sum(json.loads(line)["score"] is not None for line in run.stdout.splitlines()) < count:
                raise RuntimeError(f"not all {count} programs of {name} were found")
            return run.seconds

        def seven_zip():
            shutil.rmtree(out, ignore_errors=True)
            command = f"7zz x -o{out} {container}"
            if name in COMPRESSED_TARS:
                command = f"7zz x -so {container} | 7zz x -si -ttar -o{out}"
            if name == "RAR":  # Debian's 7-Zip is built without it
                command = f"mkdir {out} && bsdtar -xf {container} -C {out}"
            return harness.run(["sh", "-c", command]).seconds

        contenders = {"Fedra": lambda: scanned(container)}
        if name != "PDF":
            contenders |= {"7-Zip": seven_zip, "scan": lambda: scanned(out)}
        return {who: statistics.median(runs) for who, runs in harness.alternate(contenders, repeats).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that holds only PE files")
    parser.add_argument("--only", choices=PACKERS, action="append")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Format | Input | Fedra | 7-Zip | Ratio | Ratio to 7-Zip and a scan |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        model_file.write(Path(scratch, "model.fedra"), trained_model())
        scan = [*FEDRA, "scan", "--json", "--model", Path(scratch, "model.fedra")]
        for name in options.only or FORMATS:
            for label, size in SIZES.items():
                times = measure(name, options.folder, size, scan, options.repeats)
                cells = [name, label, f"{times['Fedra']:.2f} s"]
                if "7-Zip" in times:
                    ours, theirs, after = times.values()
                    cells += [f"{theirs:.3f} s", f"{ours / theirs:.1f}", f"{ours / (theirs + after):.2f}"]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
