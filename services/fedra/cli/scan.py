"""Commands on files: `scan` and `extract`."""

import csv
import io
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from enum import StrEnum
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli.options import Json
from fedra.cli.output import result_lines, say
from fedra.data.extraction import Parsed
from fedra.data.listings import unpack
from fedra.data.schema import LIST_FIELDS, PE_FIELDS
from fedra.errors import SettingsError
from fedra.scanning.verdicts import Outcome, ScanVerdict, as_cell, as_json, as_text, exit_code, summary

if TYPE_CHECKING:
    from fedra.scanning.scanner import Scanner

app = typer.Typer()

Passwords = Annotated[
    list[str] | None,
    typer.Option("--password", metavar="TEXT", help="A password to try on what is encrypted."),
]
ScanPaths = Callable[[list[str]], Iterator[ScanVerdict]]


@app.command()
def scan(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Files and folders, or - for standard input."),
    ] = None,
    model: Annotated[Path | None, typer.Option("--model", metavar="MODEL", help="A model file.")] = None,
    site: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Scan through a running site, in place of --model."),
    ] = None,
    keys: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With --site: your folder from `fedra identity issue`.")
    ] = None,
    file_list: Annotated[
        str | None,
        typer.Option("--file-list", "-f", metavar="FILE", help="Scan the paths listed in FILE, or on -."),
    ] = None,
    table: Annotated[
        bool, typer.Option("--table", help="The paths are tables or records: judge each row.")
    ] = False,
    only_hits: Annotated[
        bool, typer.Option("--only-hits", "--infected", "-i", help="Print only ransomware and errors.")
    ] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Say what weighed most.")] = False,
    trust: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The federation's release.pem: verify the signer.")
    ] = None,
    passwords: Passwords = None,
    json: Json = False,
) -> None:
    """Say which files are ransomware. Exit 0: none found, 1: found, else 2: not all could be analysed."""
    if not paths and file_list is None:
        raise SettingsError("name the files or folders to scan, or - for standard input")
    groups = _path_groups(paths or [], file_list)
    with ExitStack() as stack:
        if model and not (site or keys):
            scan_paths = _offline(stack, model, table, trust, explain, passwords or [])
        elif site and keys and not (model or table or trust):
            scan_paths = _through_site(stack, site, keys, explain, passwords or [])
        else:
            raise SettingsError("give --model MODEL, or else --site and --keys without --table and --trust")
        verdicts = (verdict for group in groups for verdict in scan_paths(group))
        outcomes = _print(verdicts, only_hits, json, signer_verified=bool(trust or site))
    raise typer.Exit(exit_code(outcomes))


def _offline(
    stack: ExitStack, model: Path, table: bool, trust: Path | None, explain: bool, passwords: list[str]
) -> ScanPaths:
    from fedra.extractor.files import list_files, parse_files
    from fedra.extractor.pool import Pool

    pool = None if table else stack.enter_context(Pool())  # its first worker starts while the model loads
    scanner = _scanner(model, trust, explain)
    if pool is None:
        return lambda paths: (verdict for path in paths for verdict in scanner.rows(Path(path)))
    return lambda paths: scanner.files(parse_files(list_files(paths), passwords, extract=pool.extract))


def _through_site(
    stack: ExitStack, address: str, keys: Path, explain: bool, passwords: list[str]
) -> ScanPaths:
    from fedra.rpc.scan_client import ScanClient
    from fedra.scanning.remote import RemoteScanner

    scanner = RemoteScanner(stack.enter_context(ScanClient(address, keys)), explain, passwords)
    model = scanner.model
    _introduce(model.version, model.threshold, "verified by the site", model.synthetic)
    return scanner.files


def _path_groups(paths: list[str], file_list: str | None) -> Iterator[list[str]]:
    """Each group is scanned to its end before the next is awaited, so a slow list holds no verdict back."""
    from fedra.extractor.files import listed_paths

    yield paths
    if file_list is not None:
        with open(0, "rb") if file_list == "-" else Path(file_list).open("rb") as listing:
            yield from listed_paths(listing)


def _scanner(path: Path, trust: Path | None, explain: bool) -> "Scanner":
    from fedra.learning import model_file
    from fedra.scanning.scanner import Scanner

    file = model_file.read(path)
    if trust is not None:
        from fedra.trust.signing import verify

        verify(trust.read_bytes(), file.digest, file.signature)
    signer = "verified" if trust else "unverified (check it with --trust)"
    _introduce(file.model.version, file.model.threshold, signer, file.model.plan.classes.synthetic)
    return Scanner(file.model, explain)


def _introduce(version: int, threshold: float, signer: str, synthetic: bool) -> None:
    say(f"Model version {version}, threshold {threshold:.3f}, signer {signer}")
    if synthetic:
        say("This model was trained on synthetic files: its verdicts say nothing about real ones.")


def _print(
    verdicts: Iterable[ScanVerdict], only_hits: bool, json: bool, signer_verified: bool
) -> Counter[Outcome]:
    started = time.monotonic()
    outcomes: Counter[Outcome] = Counter()
    with result_lines("scanned") as emit:
        for verdict in verdicts:
            outcomes[verdict.verdict] += 1
            if only_hits and verdict.verdict in ("benign", "skipped"):
                emit(None)
            else:
                emit(as_json(verdict, signer_verified) if json else as_text(verdict))
    say(summary(outcomes, time.monotonic() - started))
    return outcomes


class Format(StrEnum):
    """What `extract` prints."""

    JSONL = "jsonl"
    CSV = "csv"


@app.command()
def extract(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files and folders, or - for standard input.")
    ],
    output: Annotated[Format, typer.Option("--format", help="JSON lines or a table.")] = Format.JSONL,
    passwords: Passwords = None,
) -> None:
    """Print one record of raw fields per PE file. Exit 2 if any file could not be analysed."""
    from fedra.extractor.files import list_files, parse_files
    from fedra.extractor.pool import Pool

    counts: Counter[str] = Counter()
    with Pool() as pool, result_lines("read") as emit:
        if output is Format.CSV:
            print(_csv_line(["path", "sha256", *PE_FIELDS]), flush=True)
        for item in parse_files(list_files(paths), passwords or (), extract=pool.extract):
            if isinstance(item, Parsed):
                counts["extracted"] += 1
                emit(_record(item, output))
            else:
                counts[item.verdict] += 1
                emit(None)
                if item.verdict == "error":
                    say(f"{item.place}: {item.reason}")
    say(", ".join(f"{counts[outcome]:,} {outcome}" for outcome in ("extracted", "skipped", "error")))
    raise typer.Exit(2 if counts["error"] else 0)


def _record(item: Parsed, output: Format) -> str:
    path, sha256 = str(item.place), item.extraction.sha256
    fields = {name: item.extraction.fields.get(name) for name in PE_FIELDS}
    if output is Format.CSV:
        return _csv_line([as_cell(path), sha256, *fields.values()])
    packed = item.extraction.lists
    lists = {key: unpack(packed[name]) if name in packed else None for name, key in LIST_FIELDS.items()}
    return dumps({"path": path, "sha256": sha256} | fields | lists)


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()
