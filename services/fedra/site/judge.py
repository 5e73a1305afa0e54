"""A site's verdicts: its installed release, at its own threshold, under its own labels."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedra.errors import FedraError, ModelError, UnavailableError
from fedra.features.extraction import Extract, Extraction
from fedra.features.fields import PE_FIELDS
from fedra.features.labels import BENIGN, UNKNOWN
from fedra.learning.model import Model
from fedra.scanning.items import Candidate, Place, Unanalysed
from fedra.scanning.parsing import parse
from fedra.scanning.scanner import Scanner
from fedra.scanning.unpacking import unpack
from fedra.scanning.verdicts import Verdict
from fedra.site import threshold
from fedra.site.shelf import Shelf
from fedra.site.store import SampleStore

CORRECTED = "corrected"

File = tuple[str, bytes | str]
"""A name with the content, or with the reason why it was turned away."""


class Judge:
    def __init__(self, shelf: Shelf, store: SampleStore, extract: Extract) -> None:
        self._shelf, self._store, self._extract = shelf, store, extract
        self._lock = threading.Lock()
        self._calibrated: tuple[Model, bytes | None, Model] | None = None

    def model(self) -> Model:
        if (release := self._shelf.model) is None:
            raise UnavailableError("the site has no model yet: try again once one is released")
        with self._lock:
            key = release, threshold.revision(self._store.vault)
            if self._calibrated is None or self._calibrated[:2] != key:
                if not set(release.plan.fields) <= set(PE_FIELDS):
                    raise ModelError("the site's model judges table rows, not files")
                calibration = threshold.load(self._store.vault)
                self._calibrated = *key, calibration.applied(release) if calibration else release
            return self._calibrated[2]

    def verdicts(self, files: Sequence[File], explain: bool) -> Iterator[tuple[int, Verdict]]:
        """Each verdict with the position of its file. One model judges them all."""
        model, positions = self.model(), list[int]()

        def items() -> Iterator[Candidate | Unanalysed]:
            for position, (name, content) in enumerate(files):
                for item in _opened(name, content):
                    positions.append(position)
                    yield item

        for number, verdict in enumerate(Scanner(model, explain).files(parse(items(), self._extracted))):
            yield positions[number], self._corrected(verdict, model)

    def _extracted(self, contents: Iterable[Path | bytes]) -> Iterator[Extraction]:
        """Whatever is wrong between the site and its extractor is no fault of the caller or the file."""
        try:
            yield from self._extract(contents)
        except FedraError as error:
            raise UnavailableError(f"the site cannot use its extractor ({error}): try again") from error

    def _corrected(self, verdict: Verdict, model: Model) -> Verdict:
        """The site's label for this very file goes before the model's opinion. The score stays."""
        if not verdict.sha256 or verdict.score is None:
            return verdict
        entry, classes = self._store.entry(verdict.sha256), model.plan.classes
        label = entry.label and classes.aliases.get(entry.label, entry.label)
        if not entry.correction and label not in (*classes.names, UNKNOWN):  # a folder's name makes no family
            return verdict
        said = BENIGN if verdict.verdict == "benign" else verdict.family
        if label == said or (label == UNKNOWN and verdict.verdict == "ransomware"):
            return verdict
        return replace(
            verdict,
            verdict="benign" if label == BENIGN else "ransomware",
            family=None if label == BENIGN else label,
            confidence=None if label == BENIGN else 1.0,
            flags=(*verdict.flags, CORRECTED),
        )


def _opened(name: str, content: bytes | str) -> Iterable[Candidate | Unanalysed]:
    return [Unanalysed(Place(name), "error", content)] if isinstance(content, str) else unpack(name, content)
