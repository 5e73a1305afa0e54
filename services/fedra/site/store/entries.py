"""What a site knows about one file, and which label follows from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from fedra.data.labels import UNLABELLED, normalise, stored_meaning
from fedra.data.records import Record

_SOURCES_PER_LABEL = 8


class LabelSource(NamedTuple):
    """A label, and the file on disk that it came with: the sample itself, an archive or a list of records."""

    label: str
    path: str
    size: int
    modified: int
    import_id: int
    """Tells one import or sweep from another."""

    def replaces(self, earlier: "LabelSource") -> bool:
        """Whether this is the same path read again, or the same file after a move, which keeps its time."""
        if earlier.path == self.path:
            return earlier.import_id != self.import_id or earlier.label == self.label
        alike = (earlier.size, earlier.modified) == (self.size, self.modified)
        return alike and not Path(earlier.path).exists()


def stored_sources(name: str, stored: Iterable[Sequence[Any]]) -> tuple[LabelSource, ...]:
    """A file's stored sources under what their labels mean now, without those that give it none."""
    sources = []
    for written, path, *rest in stored:
        is_file_itself = name.startswith(
            path
        )  # else they are records, whose key may be named for either class
        label = normalise(written) if is_file_itself else stored_meaning(written)
        if label and label != UNLABELLED:
            sources.append(LabelSource(label, path, *rest))
    return tuple(sources)


def stored_correction(written: str | None) -> str | None:
    """What an analyst's stored label means now."""
    label = written and normalise(written)
    return label if label and label != UNLABELLED else None


@dataclass(frozen=True)
class Entry:
    """A file's fields, and all that is said about its label."""

    name: str = ""
    """Where the file was last met."""
    sources: tuple[LabelSource, ...] = ()
    correction: str | None = None
    """An analyst's label, which overrules all sources."""
    forgotten: bool = False
    fields: tuple[str, ...] = ()
    values: bytes = b""
    """One 64-bit float per field."""
    lists: Mapping[str, bytes] = field(default_factory=dict)
    """Packed, by the names in `LIST_FIELDS`."""
    damaged: bool = False
    """Whether its record is damaged. It then holds only an analyst's decision, which is stored twice."""

    @property
    def labels(self) -> list[str]:
        return [self.correction] if self.correction else sorted({source.label for source in self.sources})

    @property
    def label(self) -> str | None:
        """None for a file under two labels: it is held back until an analyst decides."""
        labels = self.labels
        return labels[0] if len(labels) == 1 else None

    @property
    def has_fields(self) -> bool:
        """False while only the file's hash is known."""
        return bool(self.values or self.lists)

    @property
    def trains_as(self) -> str | None:
        return self.label if self.has_fields else None

    def as_record(self, sha256: str) -> Record:
        return Record(sha256, self.name, self.fields, self.values, self.label, self.lists)

    def with_import(self, record: Record, source: LabelSource) -> Self:
        """The entry after the file has been imported once more."""
        if self.forgotten:
            return self
        sources = [earlier for earlier in self.sources if not source.replaces(earlier)]
        alike = [earlier for earlier in sources if earlier.label == source.label]
        if len(alike) >= _SOURCES_PER_LABEL:
            sources.remove(alike[0])
        return self._with_fields(record, sources=(*sources, source))

    def with_correction(self, record: Record, label: str) -> Self:
        return self._with_fields(record, correction=label, forgotten=False)

    def _with_fields(self, record: Record, **changes: Any) -> Self:
        """A record with fewer fields, such as one from an older extractor, takes none away."""
        if not record.schema:
            return replace(self, **changes)
        if len(record.schema) >= len(self.fields) + len(self.lists):
            changes |= {"fields": record.fields, "values": record.values, "lists": dict(record.lists)}
        return replace(self, name=record.name, **changes)
