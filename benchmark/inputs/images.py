"""Read images from files or PIL objects, and preprocess them as a run's evaluation did."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from benchmark.backbones import build_backbone
from benchmark.backbones.catalogue import pools_tokens
from benchmark.backbones.pooling import REPOOLED
from benchmark.common.cells import is_id_name
from benchmark.common.errors import UserError
from benchmark.data.cache import resize_sample
from benchmark.data.dataset import Dataset, file_hashes
from benchmark.data.folders import IMAGE_SUFFIXES, image_files
from benchmark.data.images import (
    UnreadableImageError,
    as_rgb,
    inspect_image,
    read_image,
    unreadable_files_error,
    value_range_of_image,
)
from benchmark.data.manifest import read_listing
from benchmark.data.names import ColumnNames
from benchmark.data.ranges import ValueRange, check_value_ranges, fit_pixel_ranges, stated_ranges
from benchmark.data.screening import find_unreadable, map_in_threads, survey_files
from benchmark.inputs.samples import Batch, OnUnreadable, Samples, Stored

Picture = Image.Image | str | os.PathLike[str]
_THUMBNAIL_SIDE, _IMAGES_TO_JUDGE = 112, 32


class Images(Samples):
    """The base class of image inputs. A network takes (pixels / 255 - mean) / std."""

    noun, id_heading = "image", "path"

    def of(self, dataset: Dataset) -> Self:
        if dataset.values is not None:
            raise UserError(
                f"{dataset.name} holds a table. Set preset=table, or leave the preset out."
            )
        return replace(self, items=dataset.paths)

    def read(self, path: Path, names: ColumnNames) -> Self:
        """Read a site's images from a folder, a manifest or one image file."""
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a folder of images, or a manifest.")
        if path.is_dir() or _is_image(path):
            if not (files := image_files(path) if path.is_dir() else [path]):
                raise UserError(f"{path} holds no images. Give a folder of images, or a manifest.")
            return replace(
                self, items=list(map(str, files)), name=path.resolve().name
            )._check_bit_depth()
        _, rows, paths = read_listing(path, names, ("path",))
        cells = {name: [row[name] for row in rows] for name in rows[0]}
        ids = {x: cells[x] for x in cells if x != "path" and (is_id_name(x) or x == "group")}
        site = replace(self, items=paths, name=path.name, cells=cells, id_columns=ids)
        return site._check_bit_depth()

    def given(self, inputs: Any) -> Self:
        if isinstance(inputs, Image.Image | str | os.PathLike):
            raise UserError("Give a list of images or files, such as [image].")
        for picture in (pictures := list(inputs)):
            if isinstance(picture, Image.Image):
                picture.load()  # Here, since threads can't share a file that is half read.
            elif not isinstance(picture, str | os.PathLike):
                raise UserError(f"Give PIL images or paths, not {type(picture).__name__}.")
        return replace(self, items=pictures)._check_bit_depth()

    def _check_bit_depth(self) -> Self:
        """Return self, but refuse images of over 8 bits that would come out dark.

        The check is skipped if the user has stated their range.
        """
        if not self.protocol.pixel_range:
            sample = self.items[:: len(self) // _IMAGES_TO_JUDGE + 1]
            levels = {str(at): x for at, each in enumerate(sample) if (x := _levels(each))}
            ranges = {
                **fit_pixel_ranges([*levels.values()]),
                **self.preprocessing.get("ranges", {}),
            }
            try:
                check_value_ranges({"the site": levels}, {"the site": ranges}, is_stated=False)
            except UserError as error:
                raise UserError(
                    f"{error} shiftbed predict takes it as --pixel-range BLACK WHITE."
                ) from None
        return self

    def difference_from_stored(self, config: Stored, environment: Stored) -> str:
        # Only a run of format 1, which has no ranges, can have pooled another way.
        if "ranges" in config or not pools_tokens(self.protocol.backbone):
            return ""
        shape = (3, self.protocol.image_size, self.protocol.image_size)
        now = build_backbone(self.protocol.backbone, "random", shape).weights_id
        return (
            "pooling"
            if now.endswith(REPOOLED) != environment["weights_id"].endswith(REPOOLED)
            else ""
        )

    def ids(self) -> Sequence[str]:
        return self.items

    def readable(self, cache_dir: Path, may_skip: bool = True) -> Self:
        reasons = find_unreadable(self.items, cache_dir)
        if not (readable := [file for file in self.items if file not in reasons]):
            path, reason = next(iter(reasons.items()))
            raise UserError(
                f"No image of the site {self.name} can be read, such as {path}: {reason}. Save "
                "them as JPEG or PNG."
            )
        if reasons and not may_skip:
            raise unreadable_files_error(reasons)
        return replace(self, items=readable, cells={}, id_columns={})

    def hashes(self, cache_dir: Path) -> np.ndarray:
        return file_hashes(survey_files(self.items, cache_dir))

    def pixels(self, picture: Picture) -> np.ndarray:
        """Return one image as the model takes it: uint8 [size, size, channel]."""
        size, resize, channels = map(self.preprocessing.__getitem__, ("size", "resize", "channels"))
        ranges = stated_ranges(self.protocol.pixel_range) or self.preprocessing.get("ranges", {})
        if isinstance(picture, Image.Image):
            upright = ImageOps.exif_transpose(picture)
            upright.format = picture.format  # It tells 32-bit values from 16-bit ones.
            image = as_rgb(upright, ranges)
        else:
            image = read_image(os.fspath(picture), ranges)
        if channels == "L":
            image = image.convert("L")
        kept = subsample_pixels(_array(image), size) if resize == "subsample" else None
        if kept is None:
            kept = _array(image.resize((size, size), Image.Resampling.BILINEAR))
        return kept[..., : len(channels)]

    def batches(self, order: np.ndarray, on_unreadable: OnUnreadable | None) -> Iterator[Batch]:
        def prepare(row: int) -> tuple[int, np.ndarray | None]:
            try:
                return row, self.pixels(self.items[row])
            except UnreadableImageError as error:
                if on_unreadable is None:
                    raise UserError(
                        f"{self.items[row]} can't be read: {error}. Mend it or leave it out."
                    ) from None
                on_unreadable(self.items[row], str(error))
                return row, None

        prepared = map_in_threads(prepare, order.tolist(), "Predicting")
        readable = ((row, pixels) for row, pixels in prepared if pixels is not None)
        while batch := dict(islice(readable, self.protocol.eval_batch_size)):
            yield np.array(list(batch)), np.stack(list(batch.values()))

    def noise(self, count: int) -> np.ndarray:
        size, channels = self.preprocessing["size"], len(self.preprocessing["channels"])
        return np.random.default_rng(0).integers(
            256, size=(count, size, size, channels), dtype="u1"
        )

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        # Tiny images keep their pixels, which the page enlarges without a blur.
        side = _THUMBNAIL_SIDE if dataset.pixels is None else dataset.pixels.shape[1]
        try:
            pixels, _ = resize_sample(dataset, min(side, _THUMBNAIL_SIDE), row)
        except UnreadableImageError:
            return None
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        return file.getvalue()

    def _preprocessing(self, config: Stored, channels: str, normalisation: Stored) -> Stored:
        """Return the preprocessing settings that an exported model stores."""
        return {
            "size": self.protocol.image_size,
            # Or subsample: every n-th pixel of a square that the size divides.
            "resize": config.get("resize", "bilinear"),
            "channels": channels,  # RGB; for the MNIST sets, RG or L
            **normalisation,
            # Black and white, in images of more than 8 bits: as stated, or as in the sources.
            "ranges": stated_ranges(self.protocol.pixel_range) or config.get("ranges", {}),
        }


def _levels(picture: Picture) -> ValueRange | None:
    if isinstance(picture, Image.Image):
        return value_range_of_image(picture)
    return inspect_image(os.fspath(picture))[1]


def _is_image(path: Path) -> bool:
    try:
        return path.suffix.lower() in IMAGE_SUFFIXES or bool(read_image(path))
    except UnreadableImageError:
        return False


def _array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def subsample_pixels(pixels: np.ndarray, size: int) -> np.ndarray | None:
    """Take every n-th pixel of [..., height, width, channel] to get a square of `size`.

    Return None if no stride gives that square.
    """
    height, width = pixels.shape[-3:-1]
    stride, rest = divmod(width, size)
    return None if rest or height != width else pixels[..., ::stride, ::stride, :]
