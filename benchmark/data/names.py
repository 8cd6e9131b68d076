"""Names of domains and classes: one spelling for each, and lists of them in messages."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

_SPLIT_WORDS = {
    *("train", "training", "val", "valid", "validation", "crossval", "dev", "eval", "evaluation"),
    *("test", "testing", "holdout", "unlabeled", "unlabelled", "pred", "predict", "full"),
}
_FILLERS = {"set", "data", "split", "images", "imgs", "seg", "id", "ood"}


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


def _words(name: str) -> set[str]:
    return {re.sub(r"(?<=.)(set|data)$", "", x) for x in re.findall(r"[^\W\d_]+", name.casefold())}


def is_split(name: str) -> bool:
    """Such as `train`, `Test Set` or `val2017`."""
    return mentions_split(name) and _words(name) <= _SPLIT_WORDS | _FILLERS


def mentions_split(name: str) -> bool:
    return bool(_words(name) & _SPLIT_WORDS)


def short_path(path: str) -> str:
    return composed("/".join(Path(path).parts[-3:]))


def short_paths(paths: Iterable[str]) -> str:
    return some(map(short_path, paths), 3)


def some(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
