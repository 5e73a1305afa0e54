"""Made-up records, as JSON lines."""

import gzip
import json

import numpy as np

from fedra.data.listings import unpack
from tests.support.sites import put


def headers(number):
    return {"SizeOfCode": 512 * number, "AddressOfEntryPoint": 4096 + number, "Machine": 332, "Magic": 267}


def lists(number):
    return {
        "dlls": ["KERNEL32.dll"],
        "functions": ["ExitProcess", f"Function{number}"],
        "sections": [{"Name": ".text", "entropy": 6.5}],
    }


def full(number, family="akira"):
    return {"sha256": f"{number:064x}", "family": family, **headers(number), **lists(number)}


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def write(path, records):
    content = "".join(f"{json.dumps(record)}\n" for record in records).encode()
    return str(put(path, gzip.compress(content) if path.suffix == ".gz" else content))


def listed(samples, field):
    """Each row's list, or None where it has none."""
    keys = samples.select([field]).values[:, 0]
    return [None if np.isnan(key) else unpack(samples.listings[int(key)]) for key in keys]
