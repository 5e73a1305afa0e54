"""Finding and parsing the PE files in one file. It runs in a worker, in memory, and writes nothing."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO

from fedra.data.extraction import KNOWN_STUB, NOT_A_PROGRAM, PE_MAGIC, Extraction, Failure, FailureKind
from fedra.data.formats import HEAD_BYTES, PROGRAM_WITHIN, ZIP, Format, formats_of, zip_end_record
from fedra.extractor import installers
from fedra.extractor.members import (
    Budget,
    BudgetExhaustedError,
    ContainerError,
    DamageError,
    Members,
)
from fedra.extractor.parser import parse_bytes, parse_file
from fedra.files import open_regular

Report = Callable[[Extraction], None]
Names = tuple[str, ...]
"""The members on the way in, outermost first."""

READERS = {
    "archive": "archives:read",
    "zip": "archives:read_zip",
    "compound": "archives:read_compound",
    "compressed": "streams:read_compressed",
    "tar": "streams:read_tar",
    "mail": "mails:read",
    "pdf": "pdfs:read",
}
"""Each is imported on use, since loading one takes longer than most scans."""

_UNNAMED = "unnamed part"
_MAX_NAME = 1024


def extract_all(content: Path | bytes, passwords: Sequence[str], budget: Budget, report: Report) -> None:
    """Report on a file itself, or on each member of a container. There is at least one report."""
    try:
        _Walk(passwords, budget).visit((), content, report)
    except BudgetExhaustedError as error:
        report(Extraction("", failure=error.failure))
    except OSError as error:
        report(Extraction("", failure=Failure.unreadable(error)))


class _Walk:
    """Goes through one file, depth first."""

    def __init__(self, passwords: Sequence[str], budget: Budget) -> None:
        self._passwords = passwords
        self._budget = budget
        self._zips: set[bytes | None] = set()
        """The end records of the zips that were opened."""

    def visit(self, names: Names, content: Path | bytes, report: Report) -> None:
        with open_regular(content) if isinstance(content, Path) else io.BytesIO(content) as file:
            head = file.read(HEAD_BYTES)
            own = Extraction("", failure=NOT_A_PROGRAM, members=names)
            if head.startswith(PE_MAGIC):  # a self-extracting archive is a container too
                own = parse_file(file) if isinstance(content, Path) else parse_bytes(content)
                own = replace(own, members=names) if names else own
                self._budget.spend_on_lists(sum(map(len, own.lists.values())))
            formats = formats_of(file, head)
            if own.fields and formats:
                own = replace(own, flags=own.flags + installers.flags_of(formats))
                if _is_known_stub(file, own):
                    self._visit_stub(own, formats, file, report)
                    return
            if not own.is_skipped:
                report(own)
            listing = _Listing(report)
            opened = [one for one in formats if self._open(names, one, file, listing)]
        if own.is_skipped and not listing.has_reported:
            if opened:
                own = replace(
                    own, failure=Failure(FailureKind.NO_CONTENT, f"{opened[0].name} without programs")
                )
            report(own)

    def _visit_stub(self, stub: Extraction, formats: list[Format], file: BinaryIO, report: Report) -> None:
        """A known stub follows its content, since only an unpacking without errors speaks for it."""
        listing = _Listing(report)
        try:
            for kind in formats:
                self._open(stub.members, kind, file, listing)
        except BudgetExhaustedError:
            report(stub)
            raise
        report(stub if listing.has_error else replace(stub, flags=(*stub.flags, KNOWN_STUB)))

    def _open(self, names: Names, kind: Format, file: BinaryIO, listing: "_Listing") -> bool:
        """Read a file as one format, and say whether it turned out to be that."""
        if kind is PROGRAM_WITHIN and listing.has_reported:
            return False
        if kind is ZIP:
            end = zip_end_record(file)
            if (
                listing.has_opened and end in self._zips
            ):  # the file's last member, or one made to look like it
                kind = kind._replace(is_certain=False)
            self._zips.add(end)
        report = listing.add if kind.is_certain else listing.add_unless_damaged
        is_whole = True
        try:
            self._read(names, kind, file, report)
        except BudgetExhaustedError:
            raise
        except ContainerError as error:
            report(Extraction("", failure=error.failure, members=names))
            is_whole = not isinstance(error, DamageError)
        listing.end_format()
        return is_whole and not kind.start

    def _read(self, names: Names, kind: Format, file: BinaryIO, report: Report) -> None:
        if kind.reader is None:
            raise ContainerError(f"{kind.name}, which Fedra does not open")
        depth = self._budget.limits.depth
        if len(names) >= depth:
            raise ContainerError(f"over the limit of {depth} containers within each other")
        reader = resolve_name(f"fedra.extractor.{READERS[kind.reader]}")
        file.seek(0)
        add = partial(self._add, names, report)
        add_quietly = partial(self._add, names, partial(_unless_skipped, report))
        reader(file, kind, Members(self._budget, self._passwords, add, add_quietly))

    def _add(self, names: Names, report: Report, name: str, content: bytes | ContainerError) -> None:
        inside = (*names, name[:_MAX_NAME] or _UNNAMED)
        if isinstance(content, ContainerError):
            report(Extraction("", failure=content.failure, members=inside))
        else:
            self.visit(inside, content, report)


def _is_known_stub(file: BinaryIO, program: Extraction) -> bool:
    """Whether its code is a known stub's, and what is appended is of the kind that this stub unpacks."""
    if installers.NSIS not in program.flags and installers.SEVEN_ZIP not in program.flags:
        return False
    file.seek(0)
    return installers.unpacked_by(file.read(installers.MAX_STUB_BYTES)) in program.flags


def _unless_skipped(report: Report, found: Extraction) -> None:
    if not found.is_skipped:
        report(found)


class _Listing:
    """Passes on what is in one container. Skipped members are listed only beside a program or an error."""

    def __init__(self, report: Report) -> None:
        self.has_reported = False
        self.has_opened = False
        self.has_error = False
        self._report = report
        self._held: list[Extraction] = []
        self._findings: set[Failure | str] = set()
        """The hashes of programs, and what went wrong with anything else."""
        self._earlier_findings: set[Failure | str] = set()

    def add(self, found: Extraction) -> None:
        if found.failure and not found.is_skipped:
            self.has_error = True
        finding = found.sha256 or found.failure or ""
        if finding in self._earlier_findings or (found.is_skipped and self.has_opened):
            return
        self._held.append(found)
        self._findings.add(finding)
        if self.has_reported or not found.is_skipped:
            self.has_reported = True
            for one in self._held:
                self._report(one)
            self._held.clear()

    def add_unless_damaged(self, found: Extraction) -> None:
        if not (found.failure and found.failure.kind is FailureKind.DAMAGED_CONTAINER):
            self.add(found)

    def end_format(self) -> None:
        """Read as a further format, the file lists only what is new."""
        self.has_opened = True
        self._earlier_findings = set(self._findings)
