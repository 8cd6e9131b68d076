"""Names of domains and classes: one spelling for each, and lists of them in messages."""

import re
import unicodedata
from collections.abc import Iterable


def composed(name: str) -> str:
    """The same text whichever system wrote it: macOS takes accents apart, and old zips garble."""
    if name.isascii():
        return name
    raw = name.encode("utf-8", "surrogateescape")
    try:
        name = raw.decode("utf-8")
    except UnicodeDecodeError:
        name = raw.decode("latin-1")
    return unicodedata.normalize("NFC", name)


def bare(name: str) -> str:
    """Without case, spaces and punctuation, so that `Real World` meets `real_world`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def some(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
