"""Reading CIC-ToN-IoT and N-BaIoT as the Fed-LSAE paper prepares them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedra.errors import DataError
from fedra.features.labels import BENIGN
from fedra.features.samples import Samples, Values
from fedra.features.sheets import open_sheet
from fedra.features.tables import read_rows

LABEL = "Label"
MALICIOUS = "attack"
IDENTIFIERS = ("Flow ID", "Src IP", "Src Port", "Dst IP", "Dst Port", "Timestamp", "Attack")
"""CIC-ToN-IoT's columns that name a flow, or are a second label."""


def read_traffic(path: Path, rows: int, seed: int, say: Callable[[str], None]) -> Samples:
    """At most `rows` records at random, without identifiers, constant columns and rows with NaN or Inf."""
    sheet = open_sheet(path, [LABEL, *IDENTIFIERS])
    if not sheet.find([LABEL]):
        raise DataError(f"{path} has no column named {LABEL}, with 0 for benign records and 1 for attacks")
    left_out = sheet.find([LABEL, *IDENTIFIERS]).values()
    fields = [name for position, name in enumerate(sheet.names) if position not in left_out]
    random, seen, complete = np.random.default_rng(seed), 0, 0
    held, bar = [np.empty((0, len(fields) + 2))], 1.0
    for block in read_rows(path, [*fields, LABEL]):
        usable = block[np.isfinite(block).all(axis=1)]
        seen, complete = seen + len(block), complete + len(usable)
        # The records with the lowest lots are kept, so memory follows `rows` and not the file.
        lots = random.random(len(usable))
        held.append(np.column_stack([lots, usable])[lots < bar])
        if sum(map(len, held)) > 2 * rows:
            held = [_lowest(held, rows)]
            bar = held[0][-1, 0]
    drawn = _lowest(held, rows)
    values, labels = drawn[:, 1:-1], np.where(drawn[:, -1] == 0, BENIGN, MALICIOUS)
    varying = [name for name, column in zip(fields, values.T, strict=True) if len(np.unique(column)) > 1]
    if len(set(labels)) < 2 or not varying:
        raise DataError(f"{path} needs benign records and attacks, with features that vary and no NaN or Inf")
    dropped = len(sheet.names) - len(varying) - 1
    say(
        f"Dropped {seen - complete:,} of {seen:,} records for NaN or Inf, and {dropped} "
        f"identifying or constant columns; using {len(labels):,} records of {len(varying)} features"
    )
    return Samples(tuple(fields), values, labels).select(varying)


def _lowest(blocks: list[Values], count: int) -> Values:
    joined = np.concatenate(blocks)
    return joined[np.argsort(joined[:, 0])[:count]]
