"""Showing names that someone else chose."""


def printable(text: object) -> str:
    """Escape control characters and undecodable bytes, so that a name cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def valid_unicode(text: str) -> str:
    """A name whose bytes were no UTF-8, with those bytes escaped."""
    return text.encode(errors="backslashreplace").decode()
