"""Turning a file into text, for tables, records and class lists alike."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fedra.errors import DataError
from fedra.files import is_gzipped

UNDECODABLE = "\ufffd"
"""What stands for bytes that are not text. They matter only in the cells that are used."""


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8 or UTF-16, gzipped or not, with its line ends as they are."""
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4))
            with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text:
                yield text
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise DataError(f"{path} is damaged or cut short: {error}") from error
