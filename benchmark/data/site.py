"""The images of a new site, which need no labels: a folder, a manifest or one file."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.data.folders import IMAGE_SUFFIXES, image_files
from benchmark.data.images import UnreadableImageError, read_image
from benchmark.data.manifest import read_listing


@dataclass(frozen=True)
class Site:
    name: str
    files: list[Path]
    rows: list[dict[str, str]]  # a manifest's cells for each file; any of them may be empty

    def column(self, name: str) -> list[str]:
        return [row.get(name, "") for row in self.rows]


def read_site(path: Path) -> Site:
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a folder of images, or a manifest.")
    if path.is_dir() or _is_image(path):
        if not (files := image_files(path) if path.is_dir() else [path]):
            raise UserError(f"{path} holds no images. Give a folder of images, or a manifest.")
        return Site(path.resolve().name, files, [{}] * len(files))
    _, rows, found = read_listing(path, ("path",))
    return Site(path.name, list(map(Path, found)), rows)


def _is_image(path: Path) -> bool:
    try:
        return path.suffix.lower() in IMAGE_SUFFIXES or bool(read_image(path))
    except UnreadableImageError:
        return False
