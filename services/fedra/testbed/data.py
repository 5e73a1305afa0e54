"""Reading the DATA arguments of `demo` and `simulate`."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fedra.errors import DataError
from fedra.extractor.pool import Pool
from fedra.features.cleaning import distinct, refuse_leaks
from fedra.features.fields import PE_FIELDS
from fedra.features.samples import Samples, matrix
from fedra.features.sources import Folder, Table, sources
from fedra.features.tables import read_samples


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
    joined = distinct(Samples.join(parts), say)
    refuse_leaks(joined)
    return joined


def _read_folders(folders: Sequence[Folder], say: Callable[[str], None]) -> Samples:
    rows, labels = [matrix([], PE_FIELDS)], []
    with Pool() as pool:
        for folder in folders:
            files = folder.files()
            unusable: Counter[str] = Counter()
            examples = {}
            for path, extraction in zip(files, pool.extract(files), strict=True):
                if extraction.error:
                    unusable[extraction.error] += 1
                    examples[extraction.error] = path
                else:
                    rows.append(matrix([extraction.fields], PE_FIELDS))
                    labels.append(folder.label)
            for reason, count in unusable.items():
                say(f"Left out {count} of {len(files)} files, such as {examples[reason]}: {reason}")
    return Samples(PE_FIELDS, np.concatenate(rows), np.array(labels, dtype=np.str_))
