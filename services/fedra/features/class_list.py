"""The operator's list of families and their other names."""

import re
from pathlib import Path

from fedra.errors import DataError
from fedra.features.labels import Classes, normalise

MAX_LIST_BYTES = 1 << 20

_HEADERS = frozenset({"family", "families", "label", "class", "name"})


def read_classes(path: Path) -> Classes:
    """Read a text file with a family on each line, then its aliases: `Sodinokibi, REvil, Sodin`."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise DataError(f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB, the limit for a class list")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as such") from error
    rows = (re.split(r"[,;|\t=]", line) for line in lines if not line.lstrip().startswith("#"))
    entries = [names for row in rows if (names := [name for cell in row if (name := cell.strip('" '))])]
    if headers := [names for names in entries if not _HEADERS.isdisjoint(map(normalise, names))]:
        if normalise(headers[0][0]) not in _HEADERS:
            raise DataError(f"{path} has {headers[0][0]} as its first column: put the family first")
        entries = entries[entries.index(headers[0]) + 1 :]  # whatever is above a header is a title
    if not entries:
        raise DataError(f"{path} lists no family: write one on each line, followed by its aliases")
    return Classes.listed(entries)
