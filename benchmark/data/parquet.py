"""Hugging Face's Parquet form of an image set, written out as DOMAIN/CLASS/IMAGE."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from benchmark.common.console import progress_bar
from benchmark.data.archives import SourceError, check_limits
from benchmark.data.cards import DatasetCard
from benchmark.data.folders import IMAGE_SUFFIXES, is_hidden
from benchmark.data.layouts import component_names
from benchmark.data.names import strip_case_and_punctuation

_COLUMNS = ["image", "domain", "label"]
_ROWS_AT_ONCE = 64


def unpack_parquet(card: DatasetCard, files: Sequence[Path], folder: Path) -> None:
    """Write the files' images under `folder`, with the card's names for domains and classes.

    Raise SourceError if a download is damaged, or has too many images or bytes.
    """
    import pyarrow
    import pyarrow.parquet

    # `component_names` gives each domain's accepted spellings, without case or punctuation.
    domain_by_spelling = {
        name: domain for domain, names in component_names(card).items() for name in names
    }
    n_images = n_bytes = 0
    with progress_bar(None, "Unpacking", "image") as progress:
        for path in files:
            try:
                with pyarrow.parquet.ParquetFile(path) as table:
                    check_limits(n_images + table.metadata.num_rows, n_bytes)
                    for batch in table.iter_batches(_ROWS_AT_ONCE, columns=_COLUMNS):
                        for row in batch.to_pylist():
                            class_folder, name, content = _read_row(card, domain_by_spelling, row)
                            n_images = n_images + 1
                            n_bytes = n_bytes + len(content)
                            check_limits(n_images, n_bytes)
                            _write(folder / class_folder, name, n_images, content)
                        progress.update(len(batch))
            except (pyarrow.ArrowException, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise SourceError("it is cut off, damaged or not Parquet") from None


def _read_row(
    card: DatasetCard, domains: dict[str, str], row: dict[str, Any]
) -> tuple[Path, str, bytes]:
    """Return a row's DOMAIN/CLASS folder, its file name and its image's bytes.

    `domains` maps each accepted spelling to the card's name for that domain.
    """
    try:
        image = row["image"]
        label = dict(enumerate(card.classes))[row["label"]]
        name = PureWindowsPath(image.get("path") or "").name
        return (
            Path(domains[strip_case_and_punctuation(row["domain"])], label),
            name,
            bytes(memoryview(image["bytes"])),
        )
    except (KeyError, TypeError, AttributeError):
        raise SourceError(
            f"its columns {', '.join(_COLUMNS)} do not hold {card.name}'s images, domains and "
            "class numbers"
        ) from None


def _write(class_folder: Path, name: str, number: int, content: bytes) -> None:
    """Write an image, under its own name if possible: names order the samples for the split."""
    if is_hidden(name) or not (name.isprintable() and name.lower().endswith(IMAGE_SUFFIXES)):
        name = f"{number:07d}.jpg"  # Images are decoded by content, whatever the suffix.
    class_folder.mkdir(parents=True, exist_ok=True)
    path = class_folder / name
    while path.exists():
        path = path.with_stem(f"{path.stem}_{number}")
    path.write_bytes(content)
