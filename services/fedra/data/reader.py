"""The one reader of DATA: a table, a folder with one subfolder per label, or LABEL=PATH.

`find_sources` lists the files that an argument names, and `read_sources` says what each holds. A site's
importer puts that into its store, and `read_data` gathers it in memory for every other command.
"""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn, Self

from fedra.batching import batches
from fedra.data.cleaning import distinct, refuse_leaks
from fedra.data.extraction import Failure, FailureKind, Parsed, Place, Unanalysed
from fedra.data.joining import Part, fuller_elsewhere, join_parts
from fedra.data.labels import UNLABELLED, Classes, checked_label, describe_counts, label_names
from fedra.data.records import Record, first_keys, holds_records, is_json_lines, read_records
from fedra.data.samples import Samples
from fedra.data.schema import MIN_PE_FIELDS, is_pe, list_field, name_key
from fedra.data.workbooks import is_workbook
from fedra.errors import DataError
from fedra.files import is_gzipped, list_folder, walk

DEFAULT_PASSWORDS = ("infected",)
"""What malware collections put on their zips."""

_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload")
"""What browsers and file transfer programs call a file until it is whole."""
_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".parquet")
_RECORDS_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
_SOURCES_PER_GROUP = 256
RECORDS_PER_PART = 4096
_NO_LABEL = Failure.permanent("no label: put it in a label's folder, or give LABEL=PATH")

ParseFiles = Callable[[Iterable[tuple[str, Path]], Sequence[str]], Iterator[Parsed | Unanalysed]]
"""Takes named files and the passwords to try, and gives all that is in them, in order."""
OnProblem = Callable[[str], None]


@dataclass(frozen=True)
class ReadOptions:
    """How DATA is read."""

    label_column: str | None = None
    ignore_columns: Sequence[str] = ()
    passwords: Sequence[str] = DEFAULT_PASSWORDS
    fields: Sequence[str] = ()
    """A model's fields. A table must have all but the lists. Without them, all features are read."""
    optional_fields: Sequence[str] = ()
    """Beside a model's fields, those that are read where a source has them."""
    by_hash: bool = False
    """Whether samples are known by their hash, as at a site. A file may then get its label from elsewhere."""
    other_data: Sequence[str] = ()
    """DATA that the same command reads apart. An ignored column may be in that alone."""

    @property
    def wanted_fields(self) -> tuple[str, ...]:
        return (*self.fields, *self.optional_fields)

    @property
    def ignored_lists(self) -> set[str]:
        return set(filter(None, map(list_field, self.ignore_columns)))


class Stamp(NamedTuple):
    """A file's size and times. It differs whenever the file's content may."""

    size: int
    modified: int
    changed: int
    """The kernel's own time of the last change, which a copy cannot carry over."""

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Source(NamedTuple):
    """A file that DATA names, with the label that its place gives it."""

    path: str
    stamp: Stamp
    label: str | None
    named: bool
    """Whether DATA named the file itself, rather than a folder above it."""
    loose: bool = False
    """Whether it lies beside the labels' folders."""

    @property
    def must_be_table(self) -> bool:
        """Whether only a table or records could give it a label, but for a list of hashes."""
        return self.named and not self.label

    @property
    def may_be_table(self) -> bool:
        """In a folder only a name makes a file worth opening. Excel saves Unicode text as .txt."""
        return self.named or self.has_table_suffix or (self.loose and self.path.lower().endswith(".txt"))

    @property
    def has_table_suffix(self) -> bool:
        return self.path.lower().endswith(_TABLE_SUFFIXES)

    @property
    def may_be_records(self) -> bool:
        """Whether its name suggests records. Any other file is taken for records only if it clearly is."""
        return self.named or self.path.lower().endswith(_RECORDS_SUFFIXES)

    def is_unchanged(self) -> bool:
        """A file that is gone has not changed: people delete ransomware as soon as they can."""
        try:
            return Stamp.of(Path(self.path).stat()) == self.stamp
        except OSError:
            return True


def is_passed_over(name: str) -> bool:
    """Whether something in a folder is no sample by its name: hidden, unfinished, or the file system's."""
    is_excels_lock = name.startswith("~$") and name.endswith(_TABLE_SUFFIXES)
    return is_excels_lock or name.startswith(".") or name.endswith(_UNFINISHED) or name == "lost+found"


def find_sources(data: str, base: Path, by_folder: bool, on_problem: OnProblem) -> Iterator[Source]:
    """The files of a PATH or LABEL=PATH under `base`. With `by_folder`, subfolders' names are labels."""
    try:
        label, path = split_argument(data, base)
        if not path.is_dir():
            yield Source(str(path), Stamp.of(path.stat()), label, named=True)
        elif label or not by_folder:
            yield from _sources_below(str(path), label, on_problem)
        else:
            yield from _sources_by_folder(str(path), on_problem)
    except (DataError, OSError) as error:
        on_problem(str(error))


def split_argument(data: str, base: Path) -> tuple[str | None, Path]:
    """The label, if there is one, and the path of a PATH or LABEL=PATH."""
    label, _, rest = data.partition("=")
    for written, name in ((None, data), (label, rest)):
        path = Path(os.path.normpath(base.absolute() / Path(name).expanduser()))
        if name and (path.is_file() or path.is_dir()):
            return None if written is None else checked_label(written), path
    raise DataError(f"{data} is not a table, a folder or LABEL=PATH")


def _sources_by_folder(top: str, on_problem: OnProblem) -> Iterator[Source]:
    for path in map(Path, list_folder(top, is_passed_over)):
        try:
            label = checked_label(path.name) if path.is_dir() else None
        except (DataError, OSError) as error:
            on_problem(str(error))
        else:
            sources = _sources_below(str(path), label, on_problem)
            yield from sources if label else (source._replace(loose=True) for source in sources)


def _sources_below(top: str, label: str | None, on_problem: OnProblem) -> Iterator[Source]:
    for path, status in walk(top, is_passed_over):
        if isinstance(status, FileNotFoundError):  # deleted since it was listed
            continue
        if isinstance(status, OSError):  # a site logs problems, so this one names no sample
            on_problem(f"a folder in {top if label else Path(top).parent} cannot be read: {status.strerror}")
        elif stat.S_ISREG(status.st_mode):
            yield Source(path, Stamp.of(status), label, named=False)


class Form(Enum):
    """What a source turned out to be."""

    FILES = auto()
    """A PE file, a container, or something of no use."""
    RECORDS = auto()
    """The output of `fedra extract`, or lines like it."""
    TABLE = auto()


@dataclass
class Content:
    """What one source holds. A table or a file of records may be large, and is read only when asked for."""

    source: Source
    options: ReadOptions
    form: Form = Form.FILES
    parsed: list[Record] = field(default_factory=list)
    unused: list[Unanalysed] = field(default_factory=list)
    sha256: str = ""
    """Set if the source is itself a PE file."""

    def records(self) -> Iterator[Record]:
        """Each with its own label if it has one, or else with the source's."""
        ignored = self.options.ignored_lists
        records: Iterable[Record] = (record.without_lists(ignored) for record in self.parsed)
        if self.form is Form.RECORDS:
            records = read_records(Path(self.source.path), self.options.label_column, ignored)
        return (record._replace(label=record.label or self.source.label) for record in records)

    def table(self) -> Samples:
        from fedra.data.tables import read_samples  # slow to load, and most sites have no table

        source, options = self.source, self.options
        read = partial(read_samples, Path(source.path), options.label_column, options.ignore_columns)
        if options.optional_fields:
            with suppress(DataError):  # it lacks them, or has something else under their names
                return read(options.wanted_fields, source.label)
        return read(options.fields, source.label)


def read_sources(
    sources: Iterable[Source], options: ReadOptions, parse: ParseFiles
) -> Iterator[list[Content]]:
    """What each source holds, in order. A group of them is parsed at a time, and a bad one fails alone."""
    for group in batches(sources, _SOURCES_PER_GROUP):
        contents = [Content(source, options) for source in group]
        _parse([one for one in contents if options.by_hash or not one.source.must_be_table], options, parse)
        yield [_settled(content) for content in contents]


def _parse(contents: list[Content], options: ReadOptions, parse: ParseFiles) -> None:
    # Files go by their position, since two sources may have one path.
    files = ((str(position), Path(content.source.path)) for position, content in enumerate(contents))
    for item in parse(files, options.passwords):
        content = contents[int(item.place.file)]
        place = Place(content.source.path, item.place.members)
        if isinstance(item, Unanalysed):
            content.unused.append(replace(item, place=place))
            continue
        content.parsed.append(Record.of(Parsed(place, item.extraction)))
        if not place.members:
            content.sha256 = item.extraction.sha256


def _settled(content: Content) -> Content:
    """The content under its form, or with a failure in place of all that was read."""
    source, options = content.source, content.options
    try:
        if source.is_unchanged():
            form = _form_of(content)
            return content if form is Form.FILES else Content(source, options, form)
        failure = Failure.transient("it changed while it was read")
    except OSError as error:
        failure = Failure.unreadable(error)
    return Content(source, options, unused=[Unanalysed(Place(source.path), failure)])


def _form_of(content: Content) -> Form:
    source, path = content.source, Path(content.source.path)
    if source.must_be_table and not content.options.by_hash:
        return Form.RECORDS if is_json_lines(path) else Form.TABLE
    if content.parsed:
        return Form.FILES
    plain = all(item.failure.kind is FailureKind.NOT_PE and not item.place.members for item in content.unused)
    if (plain or is_gzipped(path)) and holds_records(path, source.may_be_records):
        return Form.RECORDS
    if source.must_be_table and is_json_lines(path):
        return Form.RECORDS
    has_bad_member = any(item.place.members and item.verdict == "error" for item in content.unused)
    if not source.may_be_table or has_bad_member:
        return Form.FILES
    is_no_archive = plain or source.has_table_suffix or is_gzipped(path) or is_workbook(path)
    return Form.TABLE if is_no_archive and _is_table(source, content.options) else Form.FILES


def _is_table(source: Source, options: ReadOptions) -> bool:
    """Software comes with tables of its own, so among files of one label only a PE table counts."""
    if source.must_be_table or (source.loose and source.has_table_suffix):
        return True
    columns = _column_keys(source, options) or set()
    if sum(is_pe([name]) for name in columns) >= MIN_PE_FIELDS:
        return True
    has_labels = not columns.isdisjoint(map(name_key, label_names(options.label_column)))
    return source.loose and has_labels and len(columns) > 1


def _column_keys(source: Source, options: ReadOptions) -> set[str] | None:
    """None for a file that is no table, or a damaged one."""
    from fedra.data.tables import column_keys

    try:
        if is_json_lines(Path(source.path)):
            return first_keys(Path(source.path))
        return column_keys(Path(source.path), label_names(options.label_column))
    except (DataError, OSError):
        return None


def refuse_unknown_columns(data: Sequence[str], options: ReadOptions) -> None:
    """Stop at an ignored column that no table has: the one that was meant would stay in."""
    others = [name for name in options.ignore_columns if not is_pe([name]) and not list_field(name)]
    unknown = {name_key(name): name for name in others}
    if not unknown:
        return
    arguments = dict.fromkeys([*data, *options.other_data])
    sources = (
        source for argument in arguments for source in find_sources(argument, Path(), True, refuse_problem)
    )
    met: set[str] = set()
    for source in (source for source in sources if source.may_be_table or source.may_be_records):
        columns = _column_keys(source, options)
        if columns is None and source.must_be_table:
            return  # reading it will say what is wrong
        met |= columns or set()
        if met.issuperset(unknown):
            return
    key = next(key for key in unknown if key not in met)
    advice = "".join(f": did you mean {near}?" for near in get_close_matches(key, met, n=1))
    raise DataError(f"--ignore-column names {unknown[key]}, and no table has that column{advice}")


def read_data(
    data: Sequence[str],
    options: ReadOptions,
    parse: ParseFiles,
    say: Callable[[str], None],
    classes: Classes | None = None,
) -> Samples:
    """The distinct samples of all arguments, under the fields that `join_parts` gives them.

    `say` hears the counts, and what was left out. With `classes`, labels are resolved through their aliases.
    """
    refuse_unknown_columns(data, options)
    listings: dict[int, bytes] = {}
    parts = [part for argument in data for part in _read_argument(argument, options, parse, say, listings)]
    joined, schemas, hashes = join_parts(parts, options.wanted_fields, say)
    samples = joined.resolved(classes) if classes else joined
    unlabelled = int((samples.labels == UNLABELLED).sum())
    has_fuller = fuller_elsewhere(samples, schemas, hashes)
    samples = distinct(samples.labelled(), say, has_fuller[samples.labels != UNLABELLED])
    say(describe_counts({**samples.counts(), UNLABELLED: unlabelled}))
    if not len(samples):
        raise DataError("no sample has a label")
    if not options.fields:
        refuse_leaks(samples)
    return samples


def _read_argument(
    argument: str,
    options: ReadOptions,
    parse: ParseFiles,
    say: Callable[[str], None],
    listings: dict[int, bytes],
) -> list[Part]:
    parts: list[Part] = []
    left_out = LeftOut()
    for group in read_sources(find_sources(argument, Path(), True, refuse_problem), options, parse):
        for content in group:
            if content.form is Form.TABLE:
                parts += _table_parts(content, say)
            for item in content.unused:
                left_out.add(content.source.label, item.failure, str(item.place))
        for records in batches(_labelled_records(group, left_out), RECORDS_PER_PART):
            parts.append(Part.of_records(records, options.wanted_fields, options.ignore_columns, listings))
    for line in left_out.lines():
        say(line)
    if not parts:
        raise DataError(
            f"{argument} has no usable, labelled sample: give one subfolder per label, or LABEL=PATH"
        )
    return parts


def _labelled_records(contents: list[Content], left_out: "LeftOut") -> Iterator[Record]:
    for record in (record for content in contents for record in content.records()):
        if record.label:
            yield record
        else:
            left_out.add(None, _NO_LABEL, record.name)


def _table_parts(content: Content, say: Callable[[str], None]) -> list[Part]:
    """A bad table in a folder fails alone, as a bad file does: it may be no more than the folder's index."""
    try:
        return [Part.of_table(content.table())]
    except DataError as error:
        if content.source.named:
            raise
        say(f"Left out a table: {error}")
        return []


def refuse_problem(problem: str) -> NoReturn:
    raise DataError(problem)


class LeftOut:
    """Counts of the files that gave no sample, by label and reason."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}

    def add(self, label: str | None, failure: Failure, name: str) -> None:
        key = label or "unlabelled", failure.reason
        self._counts[key] += 1
        self._examples[key] = f"{name}: {failure}"

    def lines(self) -> Iterator[str]:
        for (label, reason), count in self._counts.items():
            yield f"Left out {count:,} of the {label} files, such as {self._examples[label, reason]}"
