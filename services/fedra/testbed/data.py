"""Reading the DATA arguments of `demo` and `simulate`."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fedra.errors import DataError
from fedra.extractor.pool import Pool
from fedra.features.cleaning import distinct, refuse_leaks, refuse_unlabelled
from fedra.features.fields import PE_FIELDS
from fedra.features.samples import Samples, matrix
from fedra.features.sources import Folder, Table, sources
from fedra.features.tables import read_samples
from fedra.scanning.items import Parsed
from fedra.scanning.parsing import parse
from fedra.scanning.unpacking import unpack


def load(
    data: Sequence[str],
    label_column: str | None = None,
    ignore: Sequence[str] = (),
    say: Callable[[str], None] = lambda _: None,
) -> Samples:
    """All samples, with the fields that all sources share. `say` hears of what was left out."""
    parts = []
    for argument in data:
        found = sources(argument)
        parts += [
            read_samples(table.path, label_column, ignore) for table in found if isinstance(table, Table)
        ]
        if not any(isinstance(source, Table) for source in found):
            samples = _read_folders([source for source in found if isinstance(source, Folder)], say)
            if not len(samples):
                raise DataError(
                    f"{argument} has no usable PE file: give one subfolder per label, or LABEL=FOLDER"
                )
            parts.append(samples.select([name for name in PE_FIELDS if name not in ignore]))
    joined = Samples.join(parts)
    refuse_unlabelled(joined.labels)
    joined = distinct(joined, say)
    refuse_leaks(joined)
    return joined


def _read_folders(folders: Sequence[Folder], say: Callable[[str], None]) -> Samples:
    rows, labels = [matrix([], PE_FIELDS)], []
    with Pool() as pool:
        for folder in folders:
            items = (item for path in folder.files() for item in unpack(str(path), path))
            unusable: Counter[str] = Counter()
            examples = {}
            for item in parse(items, pool.extract):
                if isinstance(item, Parsed):
                    rows.append(matrix([item.extraction.fields], PE_FIELDS))
                    labels.append(folder.label)
                else:
                    unusable[item.reason] += 1
                    examples[item.reason] = item.place
            for reason, count in unusable.items():
                say(f"Left out {count:,} of the {folder.label} files, such as {examples[reason]}: {reason}")
    return Samples(PE_FIELDS, np.concatenate(rows), np.array(labels, dtype=np.str_))
