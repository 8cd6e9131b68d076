"""From what a user hands a model to its input: images, or a table's rows."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from benchmark.common.errors import UserError
from benchmark.data.columns import ColumnNames
from benchmark.data.images import UnreadableImageError
from benchmark.data.rows import Column, as_matrix
from benchmark.data.screening import each_image
from benchmark.data.site import Site, read_site, read_table_site
from benchmark.inputs.preprocessing import Picture, Preprocessing

OnUnreadable = Callable[[Any, str], None]


class ImageFeed(Preprocessing):
    input_name = "images"

    def site(self, path: Path, names: ColumnNames) -> Site:
        return read_site(path, names)

    def noise(self, count: int) -> np.ndarray:
        shape = (count, self.size, self.size, len(self.channels))
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def samples(self, images: Iterable[Picture]) -> Sequence[Picture]:
        if isinstance(images, Image.Image | str | os.PathLike):
            raise UserError("Give a list of images or files, such as [image].")
        pictures = list(images)
        for picture in pictures:
            if not isinstance(picture, Image.Image | str | os.PathLike):
                raise UserError(f"Give PIL images or paths, not {type(picture).__name__}.")
            if isinstance(picture, Image.Image):
                picture.load()  # Here, since threads can't share a file that is half read.
        return pictures

    def arrays(
        self, pictures: Sequence[Picture], order: list[int], on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Of the readable ones."""

        def prepare(row: int) -> tuple[int, np.ndarray | None]:
            try:
                return row, self.pixels(pictures[row])
            except UnreadableImageError as error:
                if on_unreadable is None:
                    raise UserError(
                        f"{pictures[row]} can't be read: {error}. Mend it or leave it out."
                    ) from None
                on_unreadable(pictures[row], str(error))
                return row, None

        prepared = each_image(prepare, order, "Predicting")
        return ((row, pixels) for row, pixels in prepared if pixels is not None)


class RowFeed:
    input_name = "rows"

    def __init__(self, columns: Sequence[Mapping[str, Any]]) -> None:
        self.columns = [Column(**each) for each in columns]
        self.width = sum(column.width for column in self.columns)

    def site(self, path: Path, names: ColumnNames) -> Site:
        return read_table_site(path, self.columns, names)

    def noise(self, count: int) -> np.ndarray:
        return (
            np.random.default_rng(0)
            .choice([0, 1, 2, np.nan], (count, self.width))
            .astype(np.float32)
        )

    def samples(self, table: Any) -> np.ndarray:
        """float32 [row, value], from a DataFrame, a file, or an array that is in that form."""
        if isinstance(table, str | os.PathLike):
            return self.site(Path(table), ColumnNames()).samples
        if isinstance(table, pd.DataFrame):
            is_mixed = table.map(lambda cell: isinstance(cell, str)).any()
            texts = dict.fromkeys(table.columns[is_mixed], "string")
            return as_matrix(pa.Table.from_pandas(table.astype(texts)), self.columns)
        if np.ndim(table) != 2 or np.shape(table)[1] != self.width:
            raise UserError(
                f"Give a DataFrame, a file, or an array of the shape [rows, {self.width}]."
            )
        return np.asarray(table, np.float32)

    def arrays(
        self, values: np.ndarray, order: list[int], on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        return ((row, values[row]) for row in order)


def feed_of(preprocessing: Mapping[str, Any]) -> Any:
    return (
        RowFeed(preprocessing["columns"])
        if "columns" in preprocessing
        else ImageFeed(**preprocessing)
    )
