"""Interpret the `backbone` and `weights` settings without building a network or loading torch."""

from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.common.files import digest, file_digest

SMALL_NETWORKS = ("mlp", "cnn")  # shiftbed's own, which have no pretrained weights


def weights_key(weights: str) -> str:
    """Return the text that stands for the `weights` setting in a run's hash, never a path."""
    if weights in ("pretrained", "random"):
        return weights
    path, part = split_file_and_part(weights)
    if not path.is_file():
        raise UserError(
            f"There is no weights file at {weights}. Set weights to a file, pretrained or random."
        )
    return f"sha256:{file_digest(path)}" + ("" if part is None else f"#{part}")


def split_file_and_part(weights: str) -> tuple[Path, str | None]:
    """Split FILE#teacher into the file and the name of one of the checkpoint's networks."""
    file, separator, part = weights.rpartition("#")
    return (
        (Path(file), part) if separator and not Path(weights).is_file() else (Path(weights), None)
    )


def _folder_of(name: str) -> Path | None:
    """Return the local folder that a backbone's name points to, or None.

    "local-dir:" is timm's prefix for a model in a folder.
    """
    folder = Path(name.removeprefix("timm/").removeprefix("local-dir:"))
    return folder if ("/" in name or ":" in name) and folder.is_dir() else None


def folder_key(name: str) -> str:
    """Return a hash of a local backbone's files, or "" if the name is not a local folder.

    A folder's contents can change while its name stays the same.
    """
    folder = _folder_of(name)
    files = sorted(x for x in folder.glob("[!.]*") if x.is_file()) if folder else []
    return digest(list(map(file_digest, files))) if files else ""


def name_without_path(name: str) -> str:
    """Return the backbone's name without any local path. It still selects the same library."""
    if not (folder := _folder_of(name)):
        return name
    return ("local-dir:" if ":" in name else "local/") + folder.resolve().name


def pools_tokens(name: str) -> bool:
    """Return whether it is a transformers model, whose tokens we must reduce to one vector."""
    return library_of(name) == "transformers"


def library_of(name: str) -> str:
    """Return the library that provides a backbone: small, torchvision, timm or transformers."""
    prefix, _, rest = name.partition("/")
    if name in SMALL_NETWORKS:
        return "small"
    if prefix == "torchvision":
        return prefix
    return "timm" if prefix == "timm" or not rest or ":" in prefix else "transformers"
