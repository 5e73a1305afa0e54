"""Say in one line if Fedra cannot be installed here. `make setup` runs it, with any Python 3."""

import platform
import sys

SUPPORTED = "CPython 3.11 to 3.14, on Linux with glibc 2.28 or later (x86-64, ARM64) or macOS 14 on ARM64"


def version_of(text: str) -> "tuple[int, ...]":
    return tuple(int(part) for part in text.split(".")[:2] if part.isdigit())


def is_supported() -> bool:
    """These are the systems for which torch and the other pinned libraries have wheels."""
    if platform.python_implementation() != "CPython":
        return False
    if not (3, 11) <= version_of(platform.python_version()) <= (3, 14):
        return False
    if platform.system() == "Darwin":
        return platform.machine() == "arm64" and version_of(platform.mac_ver()[0]) >= (14,)
    library, version = platform.libc_ver()
    has_glibc = library == "glibc" and version_of(version) >= (2, 28)
    return platform.system() == "Linux" and platform.machine() in ("x86_64", "aarch64") and has_glibc


if __name__ == "__main__" and not is_supported():
    found = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    sys.exit(f"Fedra needs {SUPPORTED}, and this is {found}: set PYTHON, or use `docker compose up`")
