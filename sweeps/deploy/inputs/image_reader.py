"""Read a site's images from files or PIL objects, and preprocess them as a run's evaluation did.

A *manifest* is a table that lists image files. A *pixel range* gives the values that stand for
black and white in an image of over 8 bits, while a `ValueRange` gives those that one image holds.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmark.common.cells import is_id_name
from benchmark.common.errors import UserError
from benchmark.data.folders import IMAGE_SUFFIXES, image_files
from benchmark.data.images import (
    UnreadableImageError,
    inspect_image,
    read_image,
    value_range_of_image,
)
from benchmark.data.manifest import read_listing
from benchmark.data.names import ColumnNames
from benchmark.data.ranges import ValueRange, check_value_ranges, fit_pixel_ranges
from benchmark.data.screening import map_with_progress
from benchmark.inputs.images import Images
from benchmark.inputs.samples import Samples
from sweeps.deploy.inputs.reader import IndexedBatch, OnUnreadable, SiteReader

ImageOrPath = Image.Image | str | os.PathLike[str]
_IMAGES_TO_CHECK = 32  # for their bit depth


class ImageReader(SiteReader):
    """A reader of images, whose batches are uint8 [batch, size, size, channel].

    `template` is a `Samples` with the model's protocol and preprocessing, of which each site is a
    copy with its own `items`. The preprocessing has the "size" in pixels, the "channels" ("RGB",
    "RG" or the grey "L"), the way to "resize", and the pixel "ranges" of training, by type of
    value.
    """

    def read_path(self, path: Path, names: ColumnNames) -> Samples:
        """Read a site's images from a folder, a manifest or one image file."""
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a folder of images, or a manifest.")
        if path.is_dir() or _is_image(path):
            files = image_files(path) if path.is_dir() else [path]
            if not files:
                raise UserError(f"{path} holds no images. Give a folder of images, or a manifest.")
            site = replace(self.template, items=list(map(str, files)), name=path.resolve().name)
        else:
            site = self._read_manifest(path, names)
        self._check_bit_depth(site.items)
        return site

    def _read_manifest(self, path: Path, names: ColumnNames) -> Samples:
        """Return the listed images, with all the manifest's `cells` by column.

        `id_columns` are those that identify a sample, and that a file of predictions repeats.
        """
        _, rows, paths = read_listing(path, names, ("path",))
        cells = {name: [row[name] for row in rows] for name in rows[0]}
        id_columns = {
            name: values
            for name, values in cells.items()
            if name != "path" and (is_id_name(name) or name == "group")
        }
        return replace(
            self.template, items=paths, name=path.name, cells=cells, id_columns=id_columns
        )

    def read_objects(self, inputs: Any) -> Samples:
        """Return a site made of a list of PIL images or paths."""
        if isinstance(inputs, Image.Image | str | os.PathLike):
            raise UserError("Give a list of images or files, such as [image].")
        images = list(inputs)
        for image in images:
            if isinstance(image, Image.Image):
                image.load()  # It is loaded now, since threads can't share a half-read file.
            elif not isinstance(image, str | os.PathLike):
                raise UserError(f"Give PIL images or paths, not {type(image).__name__}.")
        self._check_bit_depth(images)
        return replace(self.template, items=images)

    def _check_bit_depth(self, images: Sequence[ImageOrPath]) -> None:
        """Refuse images of over 8 bits that would come out dark, unless their range is stated."""
        if self.template.protocol.pixel_range:
            return
        value_ranges = {}
        for index, image in enumerate(images[:: len(images) // _IMAGES_TO_CHECK + 1]):
            if value_range := _value_range(image):
                value_ranges[str(index)] = value_range
        ranges = {
            **fit_pixel_ranges(list(value_ranges.values())),
            **self.template.preprocessing.get("ranges", {}),
        }
        try:
            check_value_ranges({"the site": value_ranges}, {"the site": ranges}, is_stated=False)
        except UserError as error:
            raise UserError(
                f"{error} shiftbed predict takes it as --pixel-range BLACK WHITE."
            ) from None

    def batches(
        self, site: Samples, order: np.ndarray, on_unreadable: OnUnreadable | None
    ) -> Iterator[IndexedBatch]:
        """Yield (indices in the site, pixels) for the images in this order.

        An unreadable file is an error, unless `on_unreadable(file, reason)` is given.
        """

        template = self.template
        assert isinstance(template, Images)

        def decode(row: int) -> tuple[int, np.ndarray | None]:
            try:
                return row, template.pixels(site.items[row])
            except UnreadableImageError as error:
                if on_unreadable is None:
                    raise UserError(
                        f"{site.items[row]} can't be read: {error}. Fix it or leave it out."
                    ) from None
                on_unreadable(site.items[row], str(error))
                return row, None

        decoded = map_with_progress(decode, order.tolist(), "Predicting")
        readable = ((row, pixels) for row, pixels in decoded if pixels is not None)
        while batch := dict(islice(readable, self.template.protocol.eval_batch_size)):
            yield np.array(list(batch)), np.stack(list(batch.values()))

    def random_batch(self, count: int) -> np.ndarray:
        size = self.template.preprocessing["size"]
        shape = (count, size, size, len(self.template.preprocessing["channels"]))
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def _value_range(image: ImageOrPath) -> ValueRange | None:
    if isinstance(image, Image.Image):
        return value_range_of_image(image)
    return inspect_image(os.fspath(image))[1]


def _is_image(path: Path) -> bool:
    try:
        return path.suffix.lower() in IMAGE_SUFFIXES or bool(read_image(path))
    except UnreadableImageError:
        return False
