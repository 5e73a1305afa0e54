"""What a DATA argument names: a table, a folder with one subfolder per label, or LABEL=FOLDER."""

from dataclasses import dataclass
from pathlib import Path

from fedra.errors import DataError
from fedra.features.labels import normalise


@dataclass(frozen=True)
class Table:
    path: Path


@dataclass(frozen=True)
class Folder:
    """Files that all have one label."""

    path: Path
    label: str

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.rglob("*") if path.is_file())


def sources(data: str) -> list[Table | Folder]:
    path = Path(data).expanduser()
    if path.is_file():
        return [Table(path)]
    if path.is_dir():
        folders = [child for child in sorted(path.iterdir()) if child.is_dir() and child.name[0] != "."]
        return [Folder(folder, normalise(folder.name)) for folder in folders]
    label, separator, folder = data.partition("=")
    if separator and label.strip() and folder and Path(folder).expanduser().is_dir():
        return [Folder(Path(folder).expanduser(), normalise(label))]
    raise DataError(f"{data} is not a table, a folder or LABEL=FOLDER")
