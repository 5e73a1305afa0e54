"""Reading the members of a zip archive into memory."""

import io
import shutil
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyzipper

from fedra.extractor.formats import Budget, ContainerError, Member, mebibytes

_MAX_DIRECTORY_BYTES = 8 << 20
_ENCRYPTED = 0x1


def members(file: BinaryIO, budget: Budget, passwords: Sequence[str]) -> Iterator[Member]:
    """Each member's name, with its content or the reason why it has none."""
    try:
        archive = pyzipper.AESZipFile(_ShortReads(file))
    except ContainerError:
        raise
    except Exception as error:  # damage surfaces as many kinds of error
        raise ContainerError("damaged zip archive", error) from error
    entries = [entry for entry in archive.infolist() if entry.file_size or not entry.filename.endswith("/")]
    budget.spend(members=len(entries))
    for entry in entries:
        # No more than the declared sizes is ever read, so a bomb is refused before it is unpacked.
        size = max(entry.file_size, entry.compress_size)
        if size > budget.limits.member_bytes:
            yield (
                entry.filename,
                ContainerError(f"over the limit of {mebibytes(budget.limits.member_bytes)} per member"),
            )
        elif entry.compress_type not in (pyzipper.ZIP_STORED, pyzipper.ZIP_DEFLATED):
            # The library cannot bound what one block of bzip2 or LZMA unpacks to.
            yield entry.filename, ContainerError("compressed with a method other than Deflate")
        else:
            budget.spend(size=size)
            yield entry.filename, _content(archive, entry, passwords)
    file.seek(0)
    if file.read(4) == b"PK\3\4" and all(entry.header_offset for entry in archive.infolist()):
        # As when two archives are joined: some archivers then show the first, and others the last.
        raise ContainerError("damaged zip archive", "it has members that its directory does not list")


def _content(
    archive: pyzipper.AESZipFile, entry: pyzipper.ZipInfo, passwords: Sequence[str]
) -> bytes | ContainerError:
    if not entry.flag_bits & _ENCRYPTED:
        return _read(archive, entry, None)
    for password in passwords:
        # ZipCrypto lets one wrong password in 256 through, which then shows as damage.
        content = _read(archive, entry, password.encode(errors="surrogateescape"))
        if isinstance(content, bytes):
            return content
    return ContainerError("encrypted, and no password opens it" if passwords else "encrypted")


def _read(
    archive: pyzipper.AESZipFile, entry: pyzipper.ZipInfo, password: bytes | None
) -> bytes | ContainerError:
    content = io.BytesIO()
    try:
        with archive.open(entry, pwd=password) as member:
            shutil.copyfileobj(member, content)
    except Exception as error:
        return ContainerError("damaged zip member", error)
    if content.tell() != entry.file_size:
        return ContainerError("damaged zip member", "it is shorter than declared")
    return content.getvalue()


class _ShortReads:
    """A file that refuses long reads. The library loads a directory in one, before it counts the entries."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_DIRECTORY_BYTES:
            raise ContainerError(f"its directory is over the limit of {mebibytes(_MAX_DIRECTORY_BYTES)}")
        return self._file.read(size)
