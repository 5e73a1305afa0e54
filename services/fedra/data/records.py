"""Records: what is known of PE files. They come from the parser, or from lines like those of `fedra extract`.

Table readers are imported on use: they are slow to load, and most sites have no table.
"""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from fedra.data import schema
from fedra.data.extraction import Parsed
from fedra.data.label_columns import LabelColumn, disagreement
from fedra.data.labels import BENIGN, UNKNOWN, UNLABELLED, label_names, normalise
from fedra.data.listings import enter, is_missing, pack_written
from fedra.data.samples import Samples, Values, matrix
from fedra.data.text_files import open_text
from fedra.errors import DataError
from fedra.files import is_gzipped
from fedra.text import valid_unicode

HASH_COLUMNS = ("sha256", "sha256_hash", "sha-256", "hash")

_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_JSON_KEY = re.compile(r'"([^"]{1,64})"\s*:')
_WRAPPED_JSON = re.compile(r'\s*(\[|(#|//|```).*\n)\s*\{\s*"')
_HEAD_CHARACTERS = 1 << 16
_MAX_LINE = 1 << 24
_VALUE_TYPES = {int, float, type(None)}


class Record(NamedTuple):
    """One file's fields, with the names of those that it has."""

    sha256: str
    """Empty for a record that gives none."""
    name: str = ""
    fields: tuple[str, ...] = ()
    """Those that are numbers. A field that did not exist when the file was parsed is not among them."""
    values: bytes = b""
    """One 64-bit float per field. Empty while only the file's hash is known."""
    label: str | None = None
    lists: Mapping[str, bytes] = MappingProxyType({})
    """Packed, by the names in `LIST_FIELDS`. A missing one is left out."""

    @classmethod
    def of(cls, parsed: Parsed) -> Self:
        extraction = parsed.extraction
        fields = _parsers_schema(tuple(extraction.fields))
        values = matrix([extraction.fields], fields).tobytes()
        return cls(extraction.sha256, str(parsed.place), fields, values, lists=extraction.lists)

    @property
    def schema(self) -> tuple[str, ...]:
        """All the fields that it has, numbers first."""
        return (*self.fields, *(name for name in schema.LIST_FIELDS if name in self.lists))

    def without_lists(self, unwanted: Collection[str]) -> Self:
        if not unwanted:
            return self
        return self._replace(lists={name: one for name, one in self.lists.items() if name not in unwanted})


@lru_cache(maxsize=64)
def _parsers_schema(given: tuple[str, ...]) -> tuple[str, ...]:
    """The fields that a parser knows, from those that it gave. An older extractor knows fewer."""
    known = {*given, *schema.MAY_BE_UNDETERMINED}
    return tuple(name for name in schema.PE_FIELDS if name in known)


def unpack_values(content: bytes | bytearray, fields: Sequence[str]) -> Values:
    """A view of packed 64-bit floats as rows."""
    return np.frombuffer(content).reshape(-1, len(fields))


def by_schema(records: Sequence[Record]) -> dict[tuple[str, ...], list[int]]:
    """The positions of the records that have each schema."""
    positions: dict[tuple[str, ...], list[int]] = {}
    for position, record in enumerate(records):
        positions.setdefault(record.schema, []).append(position)
    return positions


def as_samples(records: Sequence[Record]) -> Samples:
    """One row for each record, in order, under every field that any of them has."""
    schemas = by_schema(records)
    fields = schema.in_record_order(name for names in schemas for name in names)
    columns = {name: column for column, name in enumerate(fields)}
    values = np.full((len(records), len(fields)), np.nan)
    for rows in schemas.values():
        if numbers := records[rows[0]].fields:
            block = unpack_values(b"".join(records[row].values for row in rows), numbers)
            values[np.ix_(rows, [columns[name] for name in numbers])] = block
    listings: dict[int, bytes] = {}
    for row, record in enumerate(records):
        for name, packed in record.lists.items():
            values[row, columns[name]] = enter(listings, packed)
    labels = np.array([record.label or UNLABELLED for record in records], dtype=str)
    return Samples(fields, values, labels, listings)


def is_sha256(text: str) -> bool:
    return _SHA256.fullmatch(text) is not None


def checked_hash(written: str) -> str:
    text = written.strip('"\u00a0 ')
    if not is_sha256(text):
        raise DataError("its hash is not a SHA-256 of 64 hexadecimal digits")
    return text.lower()


def holds_records(path: Path, is_expected: bool) -> bool:
    """Whether a file starts like records. Software has JSON of its own, so unexpected ones need more."""
    head = _head(path)
    if _is_json(head):
        first_line = head.lstrip().partition("\n")[0]
        keys = _keys_in(head if is_expected else first_line)
        if len(keys.intersection(schema.RECORD_FIELDS)) >= (1 if is_expected else schema.MIN_PE_FIELDS):
            return True
    squeezed = re.sub("[_ ]", "", head.lower())
    return "sha256" in squeezed and "entrypointsection" in squeezed and not is_gzipped(path)


def is_json_lines(path: Path) -> bool:
    """Whether a file is meant as JSON lines. One in brackets or under a comment is refused as what it is."""
    head = _head(path)
    return _is_json(head) or _WRAPPED_JSON.match(head) is not None


def first_keys(path: Path) -> set[str]:
    """The `name_key` of each key of the first records of JSON lines."""
    return set(map(schema.name_key, _keys_in(_head(path))))


def read_each_record(path: Path) -> Iterator[Record | str]:
    """Each record of JSON lines in order, without its label. For a bad one it gives what is wrong with it."""
    for _, line in _lines(path):
        try:
            yield _json_record(line, None, ())
        except DataError as error:
            yield str(error)


def read_records(
    path: Path, label_column: str | None = None, unwanted_lists: Collection[str] = ()
) -> Iterator[Record]:
    """The records of JSON lines or a table. A label key or column may have been added."""
    labels = _RecordLabels(label_column)
    if is_json_lines(path):
        yield from _json_records(path, labels, unwanted_lists)
    else:
        yield from _table_records(path, labels)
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


def _head(path: Path) -> str:
    """A file's start. Of a damaged one it is as much as can be read."""
    head = ""
    with suppress(DataError), open_text(path) as file:
        while len(head) < _HEAD_CHARACTERS and (piece := file.read(io.DEFAULT_BUFFER_SIZE)):
            head += piece
    return head


def _is_json(head: str) -> bool:
    return head.lstrip().startswith("{")


def _keys_in(text: str) -> set[str]:
    return set(map(_json_key, _JSON_KEY.findall(text)))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. One that is too long is cut short."""
    with open_text(path) as file:
        pieces = iter(partial(file.readline, _MAX_LINE), "")
        for number, line in enumerate(pieces, start=1):
            piece = line
            while len(piece) == _MAX_LINE and not piece.endswith("\n"):
                piece = next(pieces, "")
            if line.strip():
                yield number, line


def _json_records(path: Path, labels: _RecordLabels, unwanted_lists: Collection[str]) -> Iterator[Record]:
    for number, line in _lines(path):
        place = f"{path}, line {number}"
        try:
            record = _json_record(line, labels, unwanted_lists)
        except DataError as error:
            raise DataError(f"{place}: {error}") from error
        yield record if record.name else record._replace(name=valid_unicode(place))


def _json_record(line: str, labels: _RecordLabels | None, unwanted_lists: Collection[str]) -> Record:
    try:
        written = json.loads(line)
        if isinstance(written, list):
            raise DataError("it is a JSON array: write one object on each line, as `jq -c '.[]'` does")
        keys, fields = _json_keys(tuple(written) if isinstance(written, dict) else ())
        record = dict(zip(keys, written.values(), strict=True)) if keys else {}
        values = _numbers(record, fields)
    except (ValueError, OverflowError, RecursionError) as error:
        raise DataError("it is not one whole JSON record in UTF-8: write one object on each line") from error
    lists = {
        name: pack_written(name, record[name])
        for name in schema.LIST_FIELDS
        if name not in unwanted_lists and not is_missing(record.get(name))
    }
    if np.isnan(values).all() and not lists:
        raise DataError("it lacks keys that `fedra extract` writes: it has no field with a value")
    sha256, name = (_text(record.get(key)) for key in ("sha256", "path"))
    return _record(sha256, name, fields, values, labels.of(record) if labels else None)._replace(lists=lists)


def _numbers(record: Mapping[str, object], fields: Sequence[str]) -> Values:
    cells = [record[name] for name in fields]
    if not set(map(type, cells)) <= _VALUE_TYPES:
        wrong = next(name for name in fields if type(record[name]) not in _VALUE_TYPES)
        raise DataError(f"a field is not a number: {wrong}")
    values = np.array(cells, dtype=np.float64)
    if np.isinf(values).any() or (values > np.floor(values)).any():
        raise DataError("its fields must be whole numbers")
    return values


def _text(written: object) -> str:
    return "" if is_missing(written) else str(written)


@lru_cache(maxsize=64)
def _json_keys(written: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A record's keys in their standard spelling, and the PE fields among them."""
    keys = tuple(map(_json_key, written))
    if len(set(keys)) < len(keys):
        raise DataError("it has one key under two spellings")
    return keys, tuple(name for name in schema.PE_FIELDS if name in keys)


@lru_cache(maxsize=1024)
def _json_key(written: str) -> str:
    return schema.list_field(written) or schema.canonical_name(schema.name_key(written))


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
    return Record(sha256 and checked_hash(sha256), name, fields, values.tobytes(), label)
