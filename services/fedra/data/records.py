"""Files that speak of samples by hash: the output of `fedra extract`, and lists of labels."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedra.data.labels import checked_label
from fedra.data.samples import matrix
from fedra.data.schema import PE_FIELDS
from fedra.errors import DataError

_HASH_COLUMNS = ("sha256", "sha256_hash", "sha-256", "hash")
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_HEAD_BYTES = 1 << 16
_MAX_LINE = 1 << 20
_VALUE_TYPES = {int, float, type(None)}


class Record(NamedTuple):
    """A parsed file."""

    sha256: str
    name: str
    values: bytes
    label: str | None = None


def packed(fields: Mapping[str, int]) -> bytes:
    return matrix([fields], PE_FIELDS).tobytes()


def is_sha256(text: str) -> bool:
    return _SHA256.fullmatch(text) is not None


def read_labels(path: Path) -> dict[str, tuple[str, ...]]:
    """A table of hashes and labels. A hash that it lists under two labels has both."""
    from fedra.data.tables import LABEL_COLUMNS, read_text

    labels: dict[str, tuple[str, ...]] = {}
    for row, (sha256, written) in read_text(path, _HASH_COLUMNS, (*LABEL_COLUMNS, "signature")):
        try:
            known, label = labels.get(key := _checked_hash(sha256), ()), checked_label(written)
        except DataError as error:
            raise DataError(f"{path}, row {row}: {error}") from error
        labels[key] = known if label in known else (*known, label)
    return labels


def holds_records(path: Path) -> bool:
    """Whether a file's start names a hash and a field that only `fedra extract` gives."""
    head = _head(path)
    return b"sha256" in head and b"entrypointsection" in head


def read_records(path: Path) -> Iterator[Record]:
    """The records of JSON lines or a table. A label key or column may have been added."""
    return _json_lines(path) if b'"sha256":' in _head(path) else _table(path)


def _head(path: Path) -> bytes:
    """Without what differs between spellings of a name."""
    with path.open("rb") as file:
        return re.sub(rb"[\0_ ]", b"", file.read(_HEAD_BYTES).lower())


def _json_lines(path: Path) -> Iterator[Record]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, _MAX_LINE), ""), start=1):
            try:
                if line.strip():
                    yield _json_record(line)
            except (DataError, ValueError, OverflowError, RecursionError) as error:
                cause = error if isinstance(error, DataError) else "it is not one whole JSON record in UTF-8"
                raise DataError(f"{path}, line {number}: {cause}") from error


def _json_record(line: str) -> Record:
    written = json.loads(line)
    try:
        sha256, cells = written["sha256"], [written[name] for name in PE_FIELDS]
    except (KeyError, TypeError) as error:
        raise DataError("it lacks keys that this version's `fedra extract` writes") from error
    if not set(map(type, cells)) <= _VALUE_TYPES:
        raise DataError("a field is not a number")
    values = np.array(cells, dtype=np.float64)
    if np.isnan(values).all() or np.isinf(values).any() or (values > np.floor(values)).any():
        raise DataError("its fields must be whole numbers")
    label = next(
        (str(written[key]) for key in ("family", "label", "class") if written.get(key) is not None), ""
    )
    return _record(str(sha256), str(written.get("path", "")), values.tobytes(), label)


def _table(path: Path) -> Iterator[Record]:
    from fedra.data.sheets import open_sheet
    from fedra.data.tables import LABEL_COLUMNS, read_rows, read_text

    sheet = open_sheet(path, PE_FIELDS)
    columns = ["sha256", *sheet.find(["path"]), *list(sheet.find(LABEL_COLUMNS))[:1]]
    rows = (row for block in read_rows(path, PE_FIELDS) for row in block)
    for (number, cells), row in zip(read_text(path, *([name] for name in columns)), rows, strict=True):
        texts = dict(zip(columns, cells, strict=True))
        try:
            if np.isnan(row).all():
                raise DataError("it has no fields")
            sha256, name = texts.pop("sha256"), texts.pop("path", "")
            yield _record(sha256, name, row.tobytes(), "".join(texts.values()))
        except DataError as error:
            raise DataError(f"{path}, row {number}: {error}") from error


def _record(sha256: str, name: str, values: bytes, label: str) -> Record:
    return Record(_checked_hash(sha256), name, values, checked_label(label) if label else None)


def _checked_hash(written: str) -> str:
    if not is_sha256(text := written.strip('"\u00a0 ')):
        raise DataError("its hash is not a SHA-256 of 64 hexadecimal digits")
    return text.lower()
