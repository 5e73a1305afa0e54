"""The closing count of an import."""

from collections import Counter
from dataclasses import dataclass, field

from fedra.site.entries import Entry

CONFLICT = "under two labels, and held back until `fedra samples label` decides"
_EXAMPLES = 3


@dataclass
class Tally:
    new: Counter[str] = field(default_factory=Counter)
    moved: Counter[str] = field(default_factory=Counter)
    """Files that had another label before."""
    known: Counter[str] = field(default_factory=Counter)
    unused: Counter[str] = field(default_factory=Counter)
    """By reason. Reasons name no file, so that they can be logged."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Tables and folders that could not be read, or not to their end."""
    complete: bool = True
    """False if something that is, or may be, a wanted sample was not taken."""

    def stored(self, sha256: str, label: str, before: Entry, after: Entry) -> None:
        if after.forgotten:
            self.leave("forgotten: `fedra samples label` takes it back", sha256, wanted=False)
        elif after.label is None:
            self.leave(CONFLICT, f"{sha256} is {' and '.join(after.labels)}")
        elif not before.values:
            self.new[after.label] += 1
        elif after.label != label:
            self.leave("an analyst has given it another label", sha256, wanted=False)
        else:
            (self.known if before.label == label else self.moved)[label] += 1

    def leave(self, reason: str, example: str, wanted: bool = True) -> None:
        if reason.startswith("damaged"):  # what follows is the parser's own text, which may quote the file
            reason, _, detail = reason.partition(":")
            example += f":{detail}"
        self.unused[reason] += 1
        if self.unused[reason] <= _EXAMPLES:
            self.examples.setdefault(reason, []).append(example)
        self.complete &= not wanted

    def fail(self, problem: str) -> None:
        self.problems.append(problem)
        self.complete = False
