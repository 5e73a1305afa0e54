"""A site's samples: fields and labels, never the files."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedra.errors import DataError
from fedra.features.cleaning import distinct
from fedra.features.fields import PE_FIELDS
from fedra.features.samples import Samples, matrix
from fedra.site.vault import Vault

_BLOCK_VALUES = 1 << 19


class SampleStore:
    def __init__(self, vault: Vault) -> None:
        self.vault = vault

    @property
    def revision(self) -> bytes | None:
        """Changes whenever the samples do, also by another process."""
        return self.vault.get("state", "revision")

    def is_empty(self) -> bool:
        return not any(any(self.vault.items(kind)) for kind in ("file", "table"))

    def put_file(self, sha256: str, label: str, fields: Mapping[str, int]) -> None:
        with self.vault.transaction():
            self.vault.put("file", sha256, json.dumps({"label": label, "fields": fields}).encode())
            self._changed()

    def put_table(self, source: str, samples: Samples) -> None:
        """Store a table's rows in place of those that it had before."""
        step = max(1, _BLOCK_VALUES // len(samples.fields))
        starts = range(0, len(samples), step)
        with self.vault.transaction():
            before = json.loads(self.vault.get("table", source) or "{}")
            for block in range(before.get("blocks", 0)):
                self.vault.delete("rows", f"{block} {source}")
            for block, start in enumerate(starts):
                labels = json.dumps(samples.labels[start : start + step].tolist()).encode()
                self.vault.put(
                    "rows",
                    f"{block} {source}",
                    labels + b"\0" + samples.values[start : start + step].tobytes(),
                )
            self.vault.put(
                "table", source, json.dumps({"fields": samples.fields, "blocks": len(starts)}).encode()
            )
            self._changed()

    def samples(self, fields: Sequence[str]) -> Samples:
        """Each distinct sample that has all these fields, in an order that depends on the content alone."""
        with self.vault.transaction():
            parts = [*self._files(), *self._tables()]
        if not parts:
            raise DataError("the site has no samples")
        if not (usable := [part.select(fields) for part in parts if set(fields) <= set(part.fields)]):
            parts[0].select(fields)  # raises, naming what is missing
        return distinct(Samples.join(usable), say=lambda _: None)

    def _files(self) -> Iterator[Samples]:
        if files := [json.loads(content) for _, content in sorted(self.vault.items("file"))]:
            labels = np.array([file["label"] for file in files])
            yield Samples(PE_FIELDS, matrix([file["fields"] for file in files], PE_FIELDS), labels)

    def _tables(self) -> Iterator[Samples]:
        for source, content in sorted(self.vault.items("table")):
            table = json.loads(content)
            for block in range(table["blocks"]):
                labels, _, values = (self.vault.get("rows", f"{block} {source}") or b"").partition(b"\0")
                rows = np.frombuffer(values).reshape(-1, len(table["fields"]))
                yield Samples(tuple(table["fields"]), rows, np.array(json.loads(labels)))

    def _changed(self) -> None:
        self.vault.put("state", "revision", secrets.token_bytes(16))
