"""A PE file's sections, each with its entropy.

Pillow counts the bytes. On a buffer seen as RGBA pixels it is four times as fast as numpy's `bincount`,
and it loads in a sixth of the time.
"""

import math
import mmap
from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import add, mul, sub
from typing import Any, cast

import pefile
from PIL import Image

Content = bytes | mmap.mmap
Span = tuple[int, int]
"""Where something starts and ends in the file."""

_BLOCK_BYTES = 4 << 20
_MAX_RESIDENT_BYTES = 32 << 20
_LEAST_RGBA_BYTES = 1 << 15
"""Four bands are counted faster than one, but must then be added up."""
_NOTHING = (0,) * 256


def list_sections(pe: pefile.PE) -> list[dict[str, Any]]:
    spans = [span_of(section, len(pe.__data__)) for section in pe.sections]
    return [
        {
            "Name": section.Name.rstrip(b"\0").decode(errors="backslashreplace"),
            "SizeOfRawData": section.SizeOfRawData,
            "Misc_VirtualSize": section.Misc_VirtualSize,
            "Characteristics": section.Characteristics,
            "entropy": round(_entropy(counts), 4),
        }
        for section, counts in zip(pe.sections, _histograms(pe.__data__, spans), strict=True)
    ]


def span_of(section: pefile.SectionStructure, file_size: int) -> Span:
    """The bytes that pefile's `get_data` gives for a section."""
    start = min(section.get_PointerToRawData_adj(), file_size)
    end = min(start, section.PointerToRawData) + section.SizeOfRawData
    return start, max(start, min(end, file_size))


def blocks(content: Content, start: int, end: int) -> Iterator[memoryview]:
    """A span in pieces. Of a large mapped file, what was read does not stay in memory."""
    for offset in range(start, end, _BLOCK_BYTES):
        yield memoryview(content)[offset : min(offset + _BLOCK_BYTES, end)]
        if isinstance(content, mmap.mmap) and len(content) > _MAX_RESIDENT_BYTES:
            content.madvise(mmap.MADV_DONTNEED, offset - offset % mmap.PAGESIZE, _BLOCK_BYTES)


def _histograms(content: Content, spans: Sequence[Span]) -> Iterator[Sequence[int]]:
    """How often each byte occurs in each span. However they overlap, the work is that of one pass."""
    if sum(end - start for start, end in spans) <= len(content):
        return (_histogram(content, *span) for span in spans)
    cuts = sorted({cut for span in spans for cut in span})
    before = {cuts[0]: array("Q", _NOTHING)}
    for start, end in pairwise(cuts):
        before[end] = array("Q", map(add, before[start], _histogram(content, start, end)))
    return (list(map(sub, before[end], before[start])) for start, end in spans)


def _histogram(content: Content, start: int, end: int) -> Sequence[int]:
    each = map(_count_bytes, blocks(content, start, end))
    counts = next(each, _NOTHING)
    for more in each:
        counts = list(map(add, counts, more))
    return counts


def _count_bytes(block: memoryview) -> Sequence[int]:
    mode = "L" if len(block) < _LEAST_RGBA_BYTES or len(block) % 4 else "RGBA"
    size = (len(block) // len(mode), 1)
    bands = Image.frombuffer(mode, size, cast(bytes, block), "raw", mode, 0, 1).histogram()
    if mode == "L":
        return bands
    return list(map(add, map(add, bands, bands[256:512]), map(add, bands[512:768], bands[768:])))


def _entropy(counts: Sequence[int]) -> float:
    """In bits per byte."""
    occurring = list(filter(None, counts))
    if len(occurring) < 2:
        return 0.0
    total = sum(occurring)
    weighted: float = sum(map(mul, occurring, map(math.log2, occurring)))
    return math.log2(total) - weighted / total
