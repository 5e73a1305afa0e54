"""How common a value, an import or a section is among clean programs, as a share and in words."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pefile

from fedra.data.listings import unpack
from fedra.data.samples import Samples
from fedra.data.schema import DLLS, FUNCTIONS, LIST_FIELDS, SECTIONS
from fedra.text import printable

_EXECUTABLE = pefile.SECTION_CHARACTERISTICS["IMAGE_SCN_MEM_EXECUTE"]
_WRITABLE = pefile.SECTION_CHARACTERISTICS["IMAGE_SCN_MEM_WRITE"]
_CODE, _DATA, _ANY = "code section", "data section", "section"

_FLAG_WORDS = {
    "Characteristics": ("IMAGE_FILE_", pefile.IMAGE_CHARACTERISTICS),
    "DllCharacteristics": ("IMAGE_DLLCHARACTERISTICS_", pefile.DLL_CHARACTERISTICS),
}
_CODES = {
    "Machine": ("IMAGE_FILE_MACHINE_", pefile.MACHINE_TYPE),
    "Subsystem": ("IMAGE_SUBSYSTEM_", pefile.SUBSYSTEM_TYPE),
    "Magic": ("", {0x10B: "PE32", 0x20B: "PE32+"}),
}
_AMOUNTS = ("Size", "NumberOf", "Sections", "Total")
_ADDRESSES = ("_VA", "AddressOf", "BaseOf", "PointerTo")
"""Parts of the names of fields whose values have an order. Any other value is a code."""


class Comparison(NamedTuple):
    """Something about a file, and the share of clean programs that have it too."""

    share: float
    text: str


class CleanPrograms:
    """A set of clean programs. A share is of those for which the field is known."""

    def __init__(self, samples: Samples) -> None:
        columns = dict(zip(samples.fields, samples.values.T, strict=True))
        self._sorted = {name: np.sort(column[~np.isnan(column)]) for name, column in columns.items()}
        lists = {
            field: [unpack(samples.listings[int(key)]) for key in self._sorted[field]]
            for field in LIST_FIELDS
        }
        self._importers = {field: _rows_by_name(field, lists[field]) for field in (DLLS, FUNCTIONS)}
        self._section_names = Counter(
            name for sections in lists[SECTIONS] for name in {one.get("Name") for one in sections}
        )
        self._writable_code = sum(any(map(_is_writable_code, sections)) for sections in lists[SECTIONS])
        self._highest_entropy = {
            kind: np.array([_highest_entropy(sections, kind) for sections in lists[SECTIONS]])
            for kind in (_CODE, _DATA, _ANY)
        }

    def with_value(self, field: str, value: float) -> Comparison:
        known = self._sorted[field]
        below, up_to = np.searchsorted(known, value, "left"), np.searchsorted(known, value, "right")
        if any(part in field for part in _AMOUNTS):
            shown, low, high = f"{value:,.0f}", "are as small", "are as large"
        elif any(part in field for part in _ADDRESSES):
            shown, low, high = hex(int(value)), "are as low", "are as high"
        else:
            fact = f"{field} is {_decoded(field, int(value))}"
            return self._compare(field, fact, int(up_to - below), "have the same")
        count, likeness = min((int(up_to), low), (len(known) - int(below), high))
        return self._compare(field, f"{field} is {shown}", count, likeness)

    def share_importing(self, field: str, names: Sequence[str]) -> float:
        """The share that import all of these DLLs or functions."""
        first, *others = (self._importers[field].get(_spelling(field, name), ()) for name in names)
        count = len(set(first).intersection(*others) if others else first)
        return self._share(field, count)

    def importing(self, field: str, names: Sequence[str]) -> Comparison:
        verb = "imports from" if field == DLLS else "imports"
        return _comparison(f"{verb} {' and '.join(names)}", self.share_importing(field, names), "do")

    def with_section(self, section: Mapping[str, Any]) -> Comparison:
        """By what is rarest about it: its name, its rights or its entropy."""
        name = section.get("Name")
        called = "without a name" if not name else f'"{name}"'
        traits = [(f"has a section {called}", self._section_names[name], "do")] if name is not None else []
        if _is_writable_code(section):
            traits.append(
                (f"has a writable code section {called}", self._writable_code, "have such a section")
            )
        if "entropy" in section:
            kind = _kind(section)
            fact = f"has a {kind} {called} of entropy {section['entropy']:.2f}"
            count = np.count_nonzero(self._highest_entropy[kind] >= section["entropy"])
            traits.append((fact, int(count), "have one as high"))
        unknown = ("has a section", len(self._sorted[SECTIONS]), "do")
        return self._compare(SECTIONS, *min(traits, key=lambda trait: trait[1], default=unknown))

    def _compare(self, field: str, fact: str, count: int, likeness: str) -> Comparison:
        return _comparison(fact, self._share(field, count), likeness)

    def _share(self, field: str, count: int) -> float:
        return count / max(len(self._sorted[field]), 1)


@cache
def shipped() -> CleanPrograms:
    """Those of the baseline in the package. Only explanations need it, so it is loaded on first use."""
    from fedra.learning import baseline

    found = baseline.shipped()
    return CleanPrograms(Samples.join([found.training, found.calibration]))


def _comparison(fact: str, share: float, likeness: str) -> Comparison:
    percent = "under 0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else f"{share:.0%}"
    return Comparison(share, printable(f"{fact}; {percent} of clean programs {likeness}"))


def _decoded(field: str, value: int) -> str:
    if field in _FLAG_WORDS:
        prefix, names = _FLAG_WORDS[field]
        bits = [1 << place for place in range(16) if value >> place & 1]
        words = [names.get(bit, hex(bit)).removeprefix(prefix) for bit in bits]
        return f"{value:#x} ({', '.join(words) or 'no flags'})"
    if field in _CODES:
        prefix, names = _CODES[field]
        return str(names.get(value, hex(value)).removeprefix(prefix))
    return hex(value) if field == "ImageBase" else str(value)


def _rows_by_name(field: str, lists: list[list[str]]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, names in enumerate(lists):
        for name in {_spelling(field, name) for name in names}:
            rows[name].append(row)
    return rows


def _spelling(field: str, name: str) -> str:
    """Windows ignores the case of a DLL's name, and not that of a function's."""
    return name.lower() if field == DLLS else name


def _kind(section: Mapping[str, Any]) -> str:
    """A record may lack a section's rights, and then does not tell code from data."""
    if "Characteristics" not in section:
        return _ANY
    return _CODE if int(section["Characteristics"]) & _EXECUTABLE else _DATA


def _is_writable_code(section: Mapping[str, Any]) -> bool:
    return _kind(section) == _CODE and bool(int(section["Characteristics"]) & _WRITABLE)


def _highest_entropy(sections: list[dict[str, Any]], kind: str) -> float:
    return float(max((one.get("entropy", 0) for one in sections if kind in (_ANY, _kind(one))), default=0))
