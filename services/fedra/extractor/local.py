"""Reading samples on this machine, with workers of its own and no extractor service."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from fedra.data.extraction import Parsed, Unanalysed
from fedra.data.labels import Classes
from fedra.data.reader import ReadOptions, is_passed_over, read_data
from fedra.data.samples import Samples
from fedra.extractor.files import collection_parser, list_files
from fedra.extractor.pool import Pool


def load_samples(
    data: Sequence[str],
    options: ReadOptions | None = None,
    say: Callable[[str], None] = lambda _: None,
    classes: Classes | None = None,
) -> Samples:
    """The samples of DATA arguments, as `read_data` gives them. A worker starts only if there are files."""
    with closing(Pool()) as pool:
        return read_data(data, options or ReadOptions(), collection_parser(pool.extract), say, classes)


def parse_samples(paths: Sequence[str], passwords: Sequence[str]) -> Iterator[Parsed | Unanalysed]:
    """All that is at and below plain paths, under the same rules as in DATA."""
    with Pool() as pool:
        yield from collection_parser(pool.extract)(list_files(paths, is_passed_over), passwords)
