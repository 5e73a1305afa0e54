"""Reading clean programs by project, for a baseline. Here a subfolder's name is a project and no label."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedra.batching import batches
from fedra.data.joining import union
from fedra.data.labels import BENIGN, UNKNOWN, normalise
from fedra.data.reader import (
    RECORDS_PER_PART,
    Content,
    Form,
    LeftOut,
    ParseFiles,
    ReadOptions,
    find_sources,
    read_sources,
    refuse_problem,
    refuse_unknown_columns,
    split_argument,
)
from fedra.data.records import as_samples
from fedra.data.samples import Samples
from fedra.data.schema import name_key
from fedra.errors import DataError
from fedra.text import valid_unicode


def read_projects(
    data: Sequence[str], options: ReadOptions, parse: ParseFiles, say: Callable[[str], None]
) -> tuple[Samples, list[str]]:
    """The clean programs of all arguments, and the project of each."""
    refuse_unknown_columns(data, options)
    parts: list[Samples] = []
    projects: list[str] = []
    listings: dict[int, bytes] = {}
    left_out = LeftOut()
    for argument in data:
        top = _clean_path(argument)
        found = find_sources(str(top), Path(), False, refuse_problem)
        for group in read_sources((source._replace(label=BENIGN) for source in found), options, parse):
            for content in group:
                for item in content.unused:
                    left_out.add(BENIGN, item.failure, str(item.place))
                for samples in _clean_samples(content):
                    parts.append(samples.entered(listings))
                    projects += [_project(content, top)] * len(samples)
    for line in left_out.lines():
        say(line)
    if not projects:
        raise DataError(f"there is no PE file and no record of one in {', '.join(data)}")
    samples = union(parts)
    ignored = set(map(name_key, options.ignore_columns))
    return samples.select([name for name in samples.fields if name_key(name) not in ignored]), projects


def _clean_path(argument: str) -> Path:
    """Ransomware in a baseline would be learnt as clean by every site, so any sign of labels is refused."""
    label, path = split_argument(argument, Path())
    if label not in (None, BENIGN):
        raise DataError(f"a baseline holds only clean programs, and {argument} is labelled {label}")
    for folder in path.iterdir() if path.is_dir() and not label else ():
        if folder.is_dir() and normalise(folder.name) in (BENIGN, UNKNOWN):
            raise DataError(
                f"{path} seems to have one subfolder per label, such as {folder.name}: give the folder of "
                f"clean programs or, if all of it is clean, benign={argument}"
            )
    return path


def _clean_samples(content: Content) -> Iterator[Samples]:
    blocks = map(as_samples, batches(content.records(), RECORDS_PER_PART))
    for block in [content.table()] if content.form is Form.TABLE else blocks:
        samples = block.labelled()
        if not samples.benign.all():
            raise DataError(
                f"a baseline holds only clean programs, and {content.source.path} has samples labelled "
                f"{samples.labels[~samples.benign][0]}"
            )
        yield samples


def _project(content: Content, top: Path) -> str:
    """The name of the subfolder, archive or file of records. Loose programs go by their folder."""
    path = Path(content.source.path)
    if content.sha256 and top in (path, path.parent):
        return valid_unicode(path.parent.name)
    return valid_unicode(top.name if path == top else path.relative_to(top).parts[0])
