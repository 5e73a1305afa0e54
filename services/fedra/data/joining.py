"""Joining what several sources hold: under which fields, and which rows are one sample."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedra.data.labels import UNLABELLED
from fedra.data.records import Record, as_samples, by_schema
from fedra.data.samples import BUILD_FIELDS, RowSchemas, Samples, describe_lack, labelled_hashes, row_hashes
from fedra.data.schema import in_record_order, is_pe, name_key
from fedra.errors import DataError

_COMPARED_SCHEMAS = 16
"""Each pair of schemas costs a pass over their rows, and ragged records may have thousands."""


class Part(NamedTuple):
    """Samples that were read together."""

    samples: Samples
    schemas: dict[tuple[str, ...], NDArray[np.intp]]
    """The rows that came with each set of fields."""
    hashes: Sequence[str] = ()
    """Of the rows' files, and empty for a record without one. A table's rows have none."""

    @classmethod
    def of_table(cls, samples: Samples) -> Self:
        return cls(samples, {samples.fields: np.arange(len(samples))})

    @classmethod
    def of_records(
        cls,
        records: Sequence[Record],
        fields: Sequence[str],
        ignored: Sequence[str],
        listings: dict[int, bytes],
    ) -> Self:
        """Under a model's `fields`, or else all that are not ignored. Their lists go into `listings`."""
        samples = as_samples(records)
        if fields and not (is_pe(fields) and samples.has(fields).any()):
            raise DataError(describe_lack(fields, samples.has(fields)))
        unwanted = set(map(name_key, ignored))
        wanted = fields or [name for name in samples.fields if name_key(name) not in unwanted]
        schemas = {names: np.array(rows) for names, rows in by_schema(records).items()}
        return cls(samples.padded(wanted).entered(listings), schemas, [record.sha256 for record in records])


def union(parts: Sequence[Samples]) -> Samples:
    """All rows of PE data, under every field that any part has."""
    fields = in_record_order(name for part in parts for name in part.fields)
    return Samples.join([part.padded(fields) for part in parts])


def join_parts(
    parts: Sequence[Part], fields: Sequence[str], say: Callable[[str], None]
) -> tuple[Samples, RowSchemas, list[str]]:
    """All rows, with the fields that each came with and its file's hash. Tables alone give no hashes.

    They have a model's `fields` if given. Else PE data keeps every field, and other data the shared ones.
    """
    blocks = [part.samples for part in parts]
    if fields:
        samples = Samples.join([block.padded(fields) for block in blocks])
    elif len(blocks) > 1 and all(is_pe(block.fields) for block in blocks):
        samples = union(blocks)
    else:
        samples = Samples.join(blocks)
    schemas = _row_schemas(parts, samples)
    if not any(part.hashes for part in parts):
        return samples, schemas, []
    hashes = [sha256 for part in parts for sha256 in part.hashes or [""] * len(part.samples)]
    disputed = _disputed_files(hashes, samples.labels.tolist(), say)
    if not disputed:
        return samples, schemas, hashes
    kept = np.array([sha256 not in disputed for sha256 in hashes])
    return samples.take(kept), schemas.take(kept), [sha256 for sha256 in hashes if sha256 not in disputed]


def _row_schemas(parts: Sequence[Part], joined: Samples) -> RowSchemas:
    numbers: dict[bytes, int] = {}
    of_row = np.zeros(len(joined), dtype=np.int32)
    start = 0
    for part in parts:
        for names, rows in part.schemas.items():
            present = replace(joined, fields=names).has(joined.fields)
            of_row[start + rows] = numbers.setdefault(present.tobytes(), len(numbers))
        start += len(part.samples)
    return RowSchemas(np.array([np.frombuffer(present, dtype=bool) for present in numbers]), of_row)


def _disputed_files(hashes: list[str], labels: list[str], say: Callable[[str], None]) -> set[str]:
    """A file under two labels is held back, as at a site: one of them is wrong."""
    given: defaultdict[str, set[str]] = defaultdict(set)
    for sha256, label in zip(hashes, labels, strict=True):
        given[sha256].add(label)
    disputed = {sha256 for sha256, names in given.items() if sha256 and len(names - {UNLABELLED}) > 1}
    if disputed:
        example = min(disputed)
        say(
            f"Left out {len(disputed):,} files that have two labels, "
            f"such as {example}: {' and '.join(sorted(given[example]))}"
        )
    return disputed


def fuller_elsewhere(samples: Samples, schemas: RowSchemas, hashes: list[str]) -> NDArray[np.bool_]:
    """Which rows another source gives too, under the same label and with at least as many fields."""
    repeated = np.zeros(len(samples), dtype=bool)
    if len(schemas.present) == 1:
        return repeated
    fullest_first = np.argsort(-schemas.present.sum(axis=1), kind="stable")
    if hashes:
        repeated |= _same_file(hashes, samples.labels.tolist(), np.argsort(fullest_first)[schemas.of_row])
    sizes = np.bincount(schemas.of_row, minlength=len(schemas.present))
    largest = np.argsort(-sizes, kind="stable")[:_COMPARED_SCHEMAS]
    for fuller, lesser in combinations(fullest_first[np.isin(fullest_first, largest)], 2):
        repeated[_same_values(samples, schemas, fuller, lesser)] = True
    return repeated


def _same_file(hashes: list[str], labels: list[str], ranks: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which rows have the hash and the label of a row whose schema ranks before theirs."""
    files = list(zip(hashes, labels, strict=True))
    best: dict[tuple[str, str], int] = {}
    for file, rank in zip(files, ranks.tolist(), strict=True):
        best[file] = min(rank, best.get(file, rank))
    has_hash = np.array([bool(sha256) for sha256 in hashes])
    return np.asarray(has_hash & (ranks > [best[file] for file in files]))


def _same_values(samples: Samples, schemas: RowSchemas, fuller: int, lesser: int) -> NDArray[np.intp]:
    """The rows of one schema that agree with a row of another in all shared fields.

    That counts only if those tell a build, or are all that the lesser rows have.
    """
    shared = schemas.present[fuller] & schemas.present[lesser]
    tells_build = shared[np.isin(samples.fields, BUILD_FIELDS)].sum() == len(BUILD_FIELDS)
    if not tells_build and not np.array_equal(shared, schemas.present[lesser]):
        return np.empty(0, np.intp)
    rows = np.flatnonzero(np.isin(schemas.of_row, (fuller, lesser)))
    keys = labelled_hashes(row_hashes(samples.values[np.ix_(rows, shared)]), samples.labels[rows])
    is_lesser = schemas.of_row[rows] == lesser
    return np.asarray(rows[is_lesser & np.isin(keys, keys[~is_lesser])])
