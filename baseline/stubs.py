"""Rebuild the list of known installer stubs from the folder that `baseline.collect` fills.

python -m baseline.stubs DIR

Only bare stubs count, as the makers of NSIS and 7-Zip ship them, and never a finished installer.
"""

import argparse
from pathlib import Path

from fedra.extractor.installers import KNOWN_STUBS, NSIS, SEVEN_ZIP, code_digest

STUBS = {
    NSIS: [f"nsis/*/*-{method}*" for method in ("zlib", "bzip2", "lzma")],
    SEVEN_ZIP: ["7zip/*/*.sfx"],
}


def lines(corpus: Path) -> list[str]:
    """One for each digest, with the first package that has it."""
    found: dict[str, str] = {}
    for flag, patterns in STUBS.items():
        for path in sorted(path for pattern in patterns for path in corpus.glob(pattern)):
            if path.suffix not in (".exe", ".dll"):
                name = path.name.partition("-")[2]
                found.setdefault(code_digest(path.read_bytes()), f"{flag} {path.parent.name}/{name}")
    return [f"{digest} {origin}" for digest, origin in sorted(found.items(), key=lambda item: item[1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    found = lines(parser.parse_args().corpus)
    if not found:
        parser.error("the folder has no stubs of NSIS or 7-Zip")
    KNOWN_STUBS.write_text("\n".join(found) + "\n")
    print(f"Wrote {len(found)} stubs to {KNOWN_STUBS}")


if __name__ == "__main__":
    main()
