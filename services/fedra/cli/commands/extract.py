"""`fedra extract`: the raw fields of PE files."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import typer

from fedra.cli.output import say
from fedra.cli.streaming import result_lines
from fedra.data.extraction import Parsed
from fedra.data.schema import PE_FIELDS
from fedra.scanning.verdicts import as_cell

app = typer.Typer()


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@app.command()
def extract(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files and folders, or - for standard input.")
    ],
    output: Annotated[Format, typer.Option("--format", help="JSON lines or a table.")] = Format.JSONL,
    passwords: Annotated[
        list[str] | None,
        typer.Option("--password", metavar="TEXT", help="A password to try on encrypted zips."),
    ] = None,
) -> None:
    """Print one record of raw fields per PE file. Exit 2 if any file could not be analysed."""
    from fedra.extractor.files import parse_candidates, unpack_paths
    from fedra.extractor.pool import Pool

    counts: Counter[str] = Counter()
    with Pool() as pool, result_lines("read") as emit:
        if output is Format.CSV:
            print(_csv_line(["path", "sha256", *PE_FIELDS]), flush=True)
        for item in parse_candidates(unpack_paths(paths, passwords or ()), pool.extract):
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
    return json.dumps({"path": path, "sha256": sha256} | fields)


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()
