"""Lists that give files their labels by SHA-256."""

from pathlib import Path

from fedra.data.label_columns import LabelColumn, disagreement
from fedra.data.labels import BENIGN, MISSING, UNKNOWN, UNLABELLED, label_names, normalise, spelling
from fedra.data.records import HASH_COLUMNS, checked_hash
from fedra.data.sheets import open_sheet
from fedra.data.tables import text_rows
from fedra.errors import DataError


def read_labels(path: Path, label_column: str | None = None) -> dict[str, tuple[str, ...]]:
    """A table of hashes and labels. A hash that it lists under two labels has both."""
    names = (*label_names(label_column), "signature")
    sheet = open_sheet(path, [*HASH_COLUMNS, *names])
    hashes, first = sheet.first_of(HASH_COLUMNS), sheet.first_of(names)
    is_chosen = label_column and sheet.find([label_column])
    positions = [first] if is_chosen else list(sheet.find(names).values())
    columns = [LabelColumn(sheet.names[position], allows_gaps=True) for position in positions]
    labels: dict[str, tuple[str, ...]] = {}
    for row, (written_hash, *cells) in text_rows(sheet, [hashes, *positions]):
        try:
            sha256 = checked_hash(written_hash)
            label = _label(columns, cells)
        except DataError as error:
            raise DataError(f"{path}, row {row}: {error}") from error
        known = labels.get(sha256)
        if known is None or known == (UNLABELLED,):
            labels[sha256] = (label,)
        elif label not in known and label != UNLABELLED:
            labels[sha256] = (*known, label)
    if not labels:
        raise DataError(f"{path} has no rows")
    for column in columns:
        column.check_whole(path)
    return labels


def _label(columns: list[LabelColumn], cells: list[str]) -> str:
    """A row's label is in the first of its columns that has one: a clean file has no family."""
    filled = [pair for pair in zip(columns, cells, strict=True) if spelling(pair[1]) not in MISSING]
    if not filled:
        return UNLABELLED
    (first, cell), *others = filled
    label = first.label(cell)
    for other, cell in others:
        if label == UNKNOWN and normalise(cell) == BENIGN:
            raise DataError(disagreement(first.name, other.name))
    return label
