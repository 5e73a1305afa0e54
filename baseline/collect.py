"""Collect the PE files of the packages in a manifest into DIR/<project>/<package>/.

Each registry's own client downloads the packages: pip, npm, apt-get (after `apt-get update`) and
micromamba. Nothing is installed or executed. A package's folder appears only when it is whole, so
a second run fetches only what is missing.
"""

import argparse
import csv
import hashlib
import json
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

MANIFEST = Path(__file__).with_name("packages.tsv")

# Caps for one package, so that no large project outweighs the others.
MAX_FILES = 120
MAX_DLLS = 12
MAX_BYTES = 100_000_000
MAX_FILE_BYTES = 50_000_000

_DOWNLOADS_AT_ONCE = 4
_TIMEOUT_SECONDS = 900
_DLL_FLAG = 0x2000


class Package(NamedTuple):
    """A row of the manifest."""

    project: str
    source: str
    name: str
    version: str
    """For conda-forge, with the build: 3.5.3=3."""
    platform: str
    """A wheel's tag (cp27-cp27m-win32), a conda subdir (win-64), a Debian architecture, or `any`."""

    @property
    def folder(self) -> Path:
        label = f"{self.source}-{self.name.lstrip('@')}-{self.version}-{self.platform}"
        return Path(self.project, _plain_name(label))


class Program(NamedTuple):
    """A PE file. Sorting puts EXEs first, and the digest then gives a repeatable, unbiased order."""

    is_dll: bool
    digest: str
    size: int
    path: Path


def read_manifest(path: Path) -> list[Package]:
    with path.open(encoding="utf-8", newline="") as lines:
        return [Package(**row) for row in csv.DictReader(lines, delimiter="\t")]


def collect(package: Package, corpus: Path) -> None:
    """Download a package, choose its files, and move them into the corpus in one step."""
    with tempfile.TemporaryDirectory(dir=corpus.parent, prefix=f".{corpus.name}-") as scratch:
        work = Path(scratch)
        programs = choose(download(package, work))
        store(programs, work / "kept", corpus / package.folder)


def download(package: Package, work: Path) -> Path:
    """Download and unpack a package inside `work`, and return the folder with its content."""
    name, version, files = package.name, package.version, work / "files"
    match package.source:
        case "pypi":
            python, abi, platform = package.platform.split("-")
            # Wheels only: pip runs the code of a source distribution even to download it.
            options = ["--only-binary=:all:", "--no-deps", "--no-cache-dir", "--ignore-requires-python"]
            target = ["--python-version", python[2:], "--abi", abi, "--platform", platform]
            _run(work, sys.executable, "-m", "pip", "download", *options, *target, f"{name}=={version}")
            with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
                wheel.extractall(files)
        case "npm":
            _run(work, "npm", "pack", "--ignore-scripts", "--cache=cache", f"{name}@{version}")
            with tarfile.open(next(work.glob("*.tgz"))) as archive:
                archive.extractall(files, filter(tarfile.TarInfo.isfile, archive), filter="data")
        case "debian":
            _download_debian(package, work, files)
        case "conda-forge":
            _download_conda(package, work, files)
        case _:
            raise ValueError(f"unknown source {package.source!r}")
    return files


def choose(folder: Path) -> list[Program]:
    """The distinct PE files under a folder that fit the caps, EXEs first."""
    found = filter(None, map(_identify, sorted(folder.rglob("*"))))
    distinct = {program.digest: program for program in found}
    chosen: list[Program] = []
    room, dlls = MAX_BYTES, 0
    for program in sorted(distinct.values()):
        if len(chosen) == MAX_FILES or dlls == MAX_DLLS:
            break
        if program.size <= room:
            chosen.append(program)
            room -= program.size
            dlls += program.is_dll
    return chosen


def store(programs: list[Program], staging: Path, target: Path) -> None:
    if not programs:
        raise ValueError("it holds no PE file that fits the caps")
    staging.mkdir()
    for program in programs:
        program.path.chmod(0o644)
        program.path.rename(staging / f"{program.digest[:12]}-{_plain_name(program.path.name)}")
    target.parent.mkdir(exist_ok=True)
    staging.rename(target)


def _download_debian(package: Package, work: Path, files: Path) -> None:
    apt = ["apt-get"]
    if package.platform != "all":  # the system's package lists may lack this architecture
        lists = work / "lists"
        lists.mkdir()
        apt += [f"-oAPT::Architectures={package.platform}", f"-oAPT::Architecture={package.platform}"]
        apt += [f"-oDir::State::Lists={lists}", f"-oDir::Cache={work}"]
        _run(work, *apt, "update")
    _run(work, *apt, "download", f"{package.name}={package.version}")
    _run(work, "dpkg-deb", "--extract", str(next(work.glob("*.deb"))), str(files))


def _download_conda(package: Package, work: Path, files: Path) -> None:
    """Fetch one build from an explicit list, since the solver insists on its dependencies."""
    root = work / "root"
    (root / "conda-meta").mkdir(parents=True)
    micromamba = ["env", f"CONDA_PKGS_DIRS={files}", f"MAMBA_ROOT_PREFIX={root}", "micromamba"]
    channel = ["--override-channels", "--channel", "conda-forge", "--platform", package.platform]
    answer = _run(work, *micromamba, "search", "--json", *channel, f"{package.name}={package.version}")
    builds = json.loads(answer)["result"]["pkgs"]
    if not builds:
        raise ValueError("conda-forge has no such build")
    (work / "explicit.txt").write_text(f"@EXPLICIT\n{builds[0]['url']}\n")
    options = ["--yes", "--download-only", "--skip-run-link-scripts", "--prefix", str(root)]
    _run(work, *micromamba, "install", *options, *channel, "--file", "explicit.txt")


def _identify(path: Path) -> Program | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return None
    if path.name.endswith(".resources.dll"):  # .NET translations: many, and all alike
        return None
    data = path.read_bytes()
    offset = int.from_bytes(data[60:64], "little")
    header = data[offset : offset + 24]
    if not data.startswith(b"MZ") or not header.startswith(b"PE\0\0") or len(header) < 24:
        return None
    is_dll = bool(int.from_bytes(header[22:], "little") & _DLL_FLAG)
    return Program(is_dll, hashlib.sha256(data).hexdigest(), len(data), path)


def _plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._+-]", "-", text)


def _run(work: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    if done.returncode:
        raise OSError(done.stderr.strip()[-400:] or f"{command[0]} ended with code {done.returncode}")
    return done.stdout


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m baseline.collect", description=__doc__)
    parser.add_argument("corpus", metavar="DIR", type=Path)
    parser.add_argument("--manifest", metavar="FILE", type=Path, default=MANIFEST)
    options = parser.parse_args(arguments)
    corpus = options.corpus.resolve()
    corpus.mkdir(parents=True, exist_ok=True)
    missing = [row for row in read_manifest(options.manifest) if not (corpus / row.folder).exists()]
    failed = []
    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    try:
        jobs = {package: pool.submit(collect, package, corpus) for package in missing}
        for package, job in jobs.items():
            error = job.exception()
            print(f"{package.folder}: {'done' if error is None else error}", flush=True)
            if error is not None:
                failed.append(package.folder)
    finally:
        pool.shutdown(cancel_futures=True)  # on Ctrl-C, start no further download
    if failed:
        print("These packages failed. Run again to retry them:", *failed, sep="\n  ", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
