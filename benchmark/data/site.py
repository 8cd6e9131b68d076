"""The samples of a new site, which need no labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common import cells
from benchmark.common.errors import UserError
from benchmark.data.columns import ColumnNames
from benchmark.data.folders import IMAGE_SUFFIXES, image_files
from benchmark.data.images import UnreadableImageError, read_image
from benchmark.data.manifest import read_listing
from benchmark.data.names import bare
from benchmark.data.rows import Column, as_matrix, read_cells, texts


@dataclass(frozen=True)
class Site:
    name: str
    samples: Any  # image files, or a table's values
    cells: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; any may be empty
    files: Sequence[Path] = ()

    @property
    def noun(self) -> str:
        return "image" if self.files else "row"

    def column(self, name: str) -> Sequence[str]:
        by_bare_name = {bare(key): values for key, values in self.cells.items()}
        return by_bare_name.get(bare(name), [""] * len(self.samples))


def read_site(path: Path, names: ColumnNames) -> Site:
    """A folder, a manifest or one image."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a folder of images, or a manifest.")
    if path.is_dir() or _is_image(path):
        if not (files := image_files(path) if path.is_dir() else [path]):
            raise UserError(f"{path} holds no images. Give a folder of images, or a manifest.")
        return Site(path.resolve().name, files, files=files)
    _, rows, found = read_listing(path, names, ("path",))
    files = list(map(Path, found))
    return Site(path.name, files, {name: [row[name] for row in rows] for name in rows[0]}, files)


def _is_image(path: Path) -> bool:
    try:
        return path.suffix.lower() in IMAGE_SUFFIXES or bool(read_image(path))
    except UnreadableImageError:
        return False


def read_table_site(path: Path, columns: Sequence[Column], names: ColumnNames) -> Site:
    if not path.is_file():
        raise UserError(
            f"{path} is not a file. This model takes a table, as it was trained on one."
        )
    wanted = {bare(column.name) for column in columns}
    try:
        table, _ = read_cells(path, lambda header: sorted(wanted - {*map(bare, header)}))
        values = as_matrix(table, columns)
        if not len(values):
            raise UserError("It has no rows. Add one for each sample under the header.")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    found, by_category = {}, {bare(column.name) for column in columns if column.categories}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (part := names.part_of(name)) == "label" or bare(name) in by_category:
            distinct, codes = texts(cells.plain_column(column))
            found[part or name] = np.array(distinct, dtype=object)[codes].tolist()
    return Site(path.name, values, found)
