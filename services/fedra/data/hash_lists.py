"""Lists that give files their labels by SHA-256."""

from pathlib import Path

from fedra.data.label_columns import LabelColumn
from fedra.data.labels import UNLABELLED, label_names
from fedra.data.records import HASH_COLUMNS, checked_hash
from fedra.data.sheets import open_sheet
from fedra.data.tables import text_rows
from fedra.errors import DataError


def read_labels(path: Path, label_column: str | None = None) -> dict[str, tuple[str, ...]]:
    """A table of hashes and labels. A hash that it lists under two labels has both."""
    names = (*label_names(label_column), "signature")
    sheet = open_sheet(path, [*HASH_COLUMNS, *names])
    positions = sheet.first_of(HASH_COLUMNS), sheet.first_of(names)
    column = LabelColumn(sheet.names[positions[1]], allows_gaps=True)
    labels: dict[str, tuple[str, ...]] = {}
    for row, (written_hash, written_label) in text_rows(sheet, positions):
        try:
            sha256 = checked_hash(written_hash)
            label = column.label(written_label)
        except DataError as error:
            raise DataError(f"{path}, row {row}: {error}") from error
        known = labels.get(sha256)
        if known is None or known == (UNLABELLED,):
            labels[sha256] = (label,)
        elif label not in known and label != UNLABELLED:
            labels[sha256] = (*known, label)
    if not labels:
        raise DataError(f"{path} has no rows")
    column.check_whole(path)
    return labels
