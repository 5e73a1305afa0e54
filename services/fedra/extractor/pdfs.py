"""Reading the files that are attached to a PDF document, or to a note on one of its pages."""

import logging
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pikepdf

from fedra.data.formats import Format
from fedra.extractor.members import ContainerError, DamageError, MemberBuffer, Members

_BLOCK_BYTES = 1 << 18
_DAMAGE = (pikepdf.PikepdfError, RuntimeError, TypeError, ValueError, zlib.error)

logging.getLogger("pikepdf").disabled = True  # its warnings quote the document


def read(file: BinaryIO, kind: Format, members: Members) -> None:
    with _open(file, members) as document:
        try:
            streams = dict(_attached_streams(document))
        except _DAMAGE as error:
            raise DamageError("PDF document") from error
        members.budget.spend(members=len(streams))
        for name, stream in streams.values():
            members.add(name, _content(stream, members))


def _open(file: BinaryIO, members: Members) -> pikepdf.Pdf:
    for password in ("", *members.passwords):
        try:
            return pikepdf.open(file, password=password, inherit_page_attributes=False)
        except pikepdf.PasswordError:
            file.seek(0)
        except _DAMAGE as error:
            raise DamageError("PDF document") from error
    raise members.encrypted


def _attached_streams(document: pikepdf.Pdf) -> Iterator[tuple[tuple[int, int], tuple[str, Any]]]:
    """Each with its object number and its name. A file specification may have one stream per platform."""
    for specification in _file_specifications(document):
        name = str(_entry(specification, "/UF") or _entry(specification, "/F") or "")
        embedded = _entry(specification, "/EF")
        for _, stream in embedded.items() if isinstance(embedded, pikepdf.Dictionary) else ():
            if isinstance(stream, pikepdf.Stream):
                yield stream.objgen, (name, stream)


def _file_specifications(document: pikepdf.Pdf) -> Iterator[Any]:
    nodes = [_entry(_entry(document.Root, "/Names"), "/EmbeddedFiles")]
    seen = set()
    while nodes:  # viewers list a name tree whole, also one that is out of order or repeats a name
        node = nodes.pop()
        if isinstance(node, pikepdf.Dictionary) and not (node.is_indirect and node.objgen in seen):
            seen.add(node.objgen)
            yield from _items(node, "/Names")
            nodes += _items(node, "/Kids")
    yield from _items(document.Root, "/AF")
    for page in document.pages:
        yield from _items(page.obj, "/AF")
        for annotation in _items(page.obj, "/Annots"):
            yield _entry(annotation, "/FS")


def _entry(holder: object, key: str) -> Any:
    return holder.get(key) if isinstance(holder, pikepdf.Dictionary) else None


def _items(holder: object, key: str) -> list[Any]:
    array = _entry(holder, key)
    return list(array) if isinstance(array, pikepdf.Array) else []


def _content(stream: pikepdf.Stream, members: Members) -> bytes | ContainerError:
    buffer = MemberBuffer(members.budget)
    try:
        for piece in _decoded(stream):
            buffer.write(piece)
    except _DAMAGE:
        return DamageError("member")
    return buffer.take()


def _decoded(stream: pikepdf.Stream) -> Iterator[bytes]:
    """The library decodes a stream in one piece, so the usual filter is undone here, a block at a time."""
    if stream.get("/Filter") != pikepdf.Name.FlateDecode or "/DecodeParms" in stream:
        yield stream.read_bytes(pikepdf.StreamDecodeLevel.specialized)
        return
    packed = stream.get_raw_stream_buffer()
    inflater = zlib.decompressobj()
    for start in range(0, len(packed), _BLOCK_BYTES // 64):  # Deflate unpacks a thousandfold at most
        yield inflater.decompress(memoryview(packed)[start : start + _BLOCK_BYTES // 64])
    if not inflater.eof:
        raise zlib.error("it is cut short")
