"""The operator's list of families."""

import re
from pathlib import Path

from fedra.data.labels import MISSING, UNLABELLED, Classes, checked_label, normalise, spelling
from fedra.data.text_files import UNDECODABLE, open_text
from fedra.errors import DataError

MAX_LIST_BYTES = 1 << 20

_FAMILY_HEADERS = frozenset({"family", "families", "label", "class", "name"})
_HEADERS = _FAMILY_HEADERS | {"alias", "aliases"}
_FENCE = re.compile(r"\s*(```|~~~)")
_NO_ENTRY = re.compile(r"[-=*_:|+\s]*|sep=.|.*:\s*")
"""A rule, Excel's note of the separator, or a sentence that introduces the list."""
_COMMENT = re.compile(r"(^|\s)#.*")
_MARKER = re.compile(r"^\s*(\||([-*+\u2022]|\d+[.)])\s)")
"""What starts a row of a Markdown table, or an item of a list."""

_Line = tuple[int, list[str]]
"""A line's number and its cells."""


def read_classes(path: Path) -> Classes:
    """Read a text file with a family on each line, then its aliases: `Sodinokibi, REvil, Sodin`."""
    entries = []
    for number, cells in _below_header(_lines(_read_text(path)), path):
        try:
            entries.append(_names(cells))
        except DataError as error:
            raise DataError(f"{path}, line {number}: {error}") from error
    if not entries:
        raise DataError(f"{path} lists no family: write one on each line, followed by its aliases")
    return Classes.listed(entries)


def _read_text(path: Path) -> str:
    with open_text(path) as file:
        text = file.read(MAX_LIST_BYTES + 1)
    if len(text.encode()) > MAX_LIST_BYTES:
        raise DataError(f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB, the limit for a class list")
    if UNDECODABLE in text:
        raise DataError(f"{path} is not UTF-8 text: save it as such")
    if text.lstrip().startswith(("[", "{")):
        raise DataError(f"{path} looks like JSON: write a family on each line, followed by its aliases")
    return text


def _lines(text: str) -> list[_Line]:
    """The lines that have names. Where there are Markdown fences, only what is between them counts."""
    lines = text.splitlines()
    is_listing = sum(bool(_FENCE.match(line)) for line in lines) < 2
    has_fences = not is_listing
    found = []
    for number, line in enumerate(lines, start=1):
        content = _COMMENT.sub("", line)
        if _FENCE.match(line):
            is_listing = not (has_fences and is_listing)
        elif is_listing and not _NO_ENTRY.fullmatch(content):
            cells = re.split(r"[,;|\t=]", _MARKER.sub("", content.strip(" ").lstrip("\t")))
            if any(map(spelling, cells)):
                found.append((number, cells))
    return found


def _below_header(lines: list[_Line], path: Path) -> list[_Line]:
    """The lines after the header, if there is one. Whatever is above it is a title."""
    for position, (_, cells) in enumerate(lines):
        words = [word for word in map(spelling, cells) if word]
        if not _HEADERS.isdisjoint(words):
            if words[0] not in _FAMILY_HEADERS:
                raise DataError(f"{path} has {words[0]} as its first column: put the family first")
            margin = list(map(spelling, cells)).index(words[0])
            rows = [(number, row[margin:]) for number, row in lines[position + 1 :]]
            return [(number, row) for number, row in rows if any(map(spelling, row))]
    return lines


def _names(cells: list[str]) -> list[str]:
    """A family and its aliases. A cell such as N/A says that there is no alias."""
    if "".join(cells).count('"') % 2:
        raise DataError("it has a quote that the line does not close")
    family, *others = cells
    if spelling(family) in MISSING:
        raise DataError("it has no family in its first column")
    names = [family, *(cell for cell in others if spelling(cell) not in MISSING)]
    for name in names:
        if normalise(name) == UNLABELLED:
            raise DataError(f"{name.strip()!r} marks samples without a label, and cannot name a class")
    return [checked_label(name.strip()) for name in names]
