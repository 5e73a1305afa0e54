"""The operator's list of families and their other names."""

import re
from pathlib import Path

from fedra.errors import DataError
from fedra.features.labels import Classes

MAX_LIST_BYTES = 1 << 20


def read_classes(path: Path) -> Classes:
    """Read a text file with a family on each line, then its aliases: `Sodinokibi, REvil, Sodin`."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise DataError(f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB, the limit for a class list")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as such") from error
    return Classes.listed(
        [name.strip('" ') for name in re.split(r"[,;|\t=]", line)]
        for line in lines
        if not line.lstrip().startswith("#")
    )
