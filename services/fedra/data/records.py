"""Records: parsed files by their hash. They come from the parser, or from the output of `fedra extract`.

Table readers are imported on use: they are slow to load, and most sites have no table.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fedra.data import schema
from fedra.data.extraction import Parsed
from fedra.data.label_columns import LabelColumn, disagreement
from fedra.data.labels import BENIGN, UNKNOWN, label_names, normalise
from fedra.data.samples import Samples, Values, matrix
from fedra.data.text_files import open_text
from fedra.errors import DataError

HASH_COLUMNS = ("sha256", "sha256_hash", "sha-256", "hash")

_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_HEAD_BYTES = 1 << 16
_MAX_LINE = 1 << 20
_VALUE_TYPES = {int, float, type(None)}


class Record(NamedTuple):
    """One file's fields, with the names of those that it has."""

    sha256: str
    name: str = ""
    fields: tuple[str, ...] = ()
    """The record's schema. A field that did not exist when the file was parsed is not among them."""
    values: bytes = b""
    """One 64-bit float per field. Empty while only the file's hash is known."""
    label: str | None = None

    @classmethod
    def of(cls, parsed: Parsed) -> Self:
        extraction = parsed.extraction
        fields = _parsers_schema(tuple(extraction.fields))
        return cls(
            extraction.sha256, str(parsed.place), fields, matrix([extraction.fields], fields).tobytes()
        )


@lru_cache(maxsize=64)
def _parsers_schema(given: tuple[str, ...]) -> tuple[str, ...]:
    """The fields that a parser knows, from those that it gave. An older extractor knows fewer."""
    known = {*given, *schema.MAY_BE_UNDETERMINED}
    return tuple(name for name in schema.PE_FIELDS if name in known)


def unpack_values(content: bytes | bytearray, fields: Sequence[str]) -> Values:
    """A view of packed 64-bit floats as rows."""
    return np.frombuffer(content).reshape(-1, len(fields))


def as_samples(records: Sequence[Record]) -> Iterator[Samples]:
    """Labelled records in order, as one block for each stretch of them that has the same schema."""
    for fields, group in groupby(records, key=lambda record: record.fields):
        alike = list(group)
        values = unpack_values(b"".join(record.values for record in alike), fields)
        yield Samples(fields, values, np.array([record.label for record in alike]))


def is_sha256(text: str) -> bool:
    return _SHA256.fullmatch(text) is not None


def checked_hash(written: str) -> str:
    text = written.strip('"\u00a0 ')
    if not is_sha256(text):
        raise DataError("its hash is not a SHA-256 of 64 hexadecimal digits")
    return text.lower()


def holds_records(path: Path) -> bool:
    """Whether a file's start names a hash and a field that only `fedra extract` gives."""
    head = _head(path)
    return b"sha256" in head and b"entrypointsection" in head


def is_json_lines(path: Path) -> bool:
    return _head(path).lstrip(b"\xef\xbb\xbf\xff\xfe\r\n\t").startswith(b"{")


def read_records(path: Path, label_column: str | None = None) -> Iterator[Record]:
    """The records of JSON lines or a table. A label key or column may have been added."""
    labels = _RecordLabels(label_column)
    yield from (_json_records if is_json_lines(path) else _table_records)(path, labels)
    for column in labels.columns.values():
        column.check_whole(path)


class _RecordLabels:
    """A record's label is under the first of its keys that has one."""

    def __init__(self, label_column: str | None) -> None:
        self._chosen = label_column and _json_key(label_column)
        self.columns: dict[str, LabelColumn] = {}
        for name in label_names(label_column):
            self.columns.setdefault(_json_key(name), LabelColumn(name))

    def of(self, record: Mapping[str, object]) -> str | None:
        keys = [key for key in self.columns if record.get(key) not in (None, "")]
        if not keys:
            return None
        label = self.columns[keys[0]].label(str(record[keys[0]]))
        if label == UNKNOWN and keys[0] != self._chosen:
            for other in keys[1:]:
                if normalise(str(record[other])) == BENIGN:
                    raise DataError(disagreement(keys[0], other))
        return label


def _head(path: Path) -> bytes:
    """A file's start, without what differs between spellings of a name."""
    with path.open("rb") as file:
        return re.sub(rb"[\0_ ]", b"", file.read(_HEAD_BYTES).lower())


def _json_records(path: Path, labels: _RecordLabels) -> Iterator[Record]:
    with open_text(path) as file:
        lines = iter(partial(file.readline, _MAX_LINE), "")
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    yield _json_record(line, labels)
            except DataError as error:
                raise DataError(f"{path}, line {number}: {error}") from error
            except (ValueError, OverflowError, RecursionError) as error:
                raise DataError(f"{path}, line {number}: it is not one whole JSON record in UTF-8") from error


def _json_record(line: str, labels: _RecordLabels) -> Record:
    written = json.loads(line)
    keys, fields = _json_keys(tuple(written) if isinstance(written, dict) else ())
    if "sha256" not in keys or len(fields) < schema.MIN_PE_FIELDS:
        raise DataError("it lacks keys that `fedra extract` writes")
    record = dict(zip(keys, written.values(), strict=True))
    cells = [record[name] for name in fields]
    if not set(map(type, cells)) <= _VALUE_TYPES:
        raise DataError("a field is not a number")
    values = np.array(cells, dtype=np.float64)
    if np.isnan(values).all() or np.isinf(values).any() or (values > np.floor(values)).any():
        raise DataError("its fields must be whole numbers")
    return _record(str(record["sha256"]), str(record.get("path", "")), fields, values, labels.of(record))


@lru_cache(maxsize=64)
def _json_keys(written: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A record's keys in their standard spelling, and the PE fields among them."""
    keys = tuple(map(_json_key, written))
    if len(set(keys)) < len(keys):
        raise DataError("it has one key under two spellings")
    return keys, tuple(name for name in schema.PE_FIELDS if name in keys)


@lru_cache(maxsize=1024)
def _json_key(written: str) -> str:
    return schema.canonical_name(schema.name_key(written))


def _table_records(path: Path, labels: _RecordLabels) -> Iterator[Record]:
    from fedra.data.sheets import open_sheet
    from fedra.data.tables import read_rows, read_text

    sheet = open_sheet(path, schema.PE_FIELDS)
    fields = tuple(sheet.find(schema.PE_FIELDS))
    if len(fields) < schema.MIN_PE_FIELDS:
        raise DataError(f"{path} lacks columns that `fedra extract` writes")
    columns = ["sha256", *sheet.find(["path", *labels.columns])]
    texts = read_text(path, *([name] for name in columns))
    rows = (row for block in read_rows(path, fields) for row in block)
    for (number, cells), values in zip(texts, rows, strict=True):
        text = dict(zip(columns, cells, strict=True))
        try:
            if np.isnan(values).all():
                raise DataError("it has no fields")
            yield _record(text["sha256"], text.get("path", ""), fields, values, labels.of(text))
        except DataError as error:
            raise DataError(f"{path}, row {number}: {error}") from error


def _record(sha256: str, name: str, fields: tuple[str, ...], values: Values, label: str | None) -> Record:
    if fields == schema.PE_FIELDS:
        fields = schema.PE_FIELDS  # one tuple for all records, rather than a copy in each
    return Record(checked_hash(sha256), name, fields, values.tobytes(), label)
