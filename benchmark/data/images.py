"""Decode one image file to RGB as a viewer would show it, and report what is lost.

For images of over 8 bits, `Ranges` gives the values that stand for black and white, by the type of
value (`UINT16`, `INTEGER` or `FLOAT`). A `ValueRange` gives the values that one image holds.
"""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from benchmark.common.errors import UserError, join_first_few
from benchmark.data.ranges import (
    FLOAT,
    INTEGER,
    UINT16,
    Ranges,
    ValueRange,
    range_of_single_image,
    to_eight_bits,
    value_range_of,
)

# Raise this when decoding gives other pixels, together with `TRAINING_VERSION` in the config.
# Caches are named by it.
DECODING_VERSION = 1
MAX_PIXELS = 100_000_000
MAX_SIDE = 100_000
MAX_FILE_BYTES = 2**30
# These are the defects that a readable file can have: it is truncated, or has several frames.
CUT_OFF = "cut off"
MORE_FRAMES = "more frames"
_MAX_FILES_LISTED = 20
# Pillow's other formats are left out, because some of their readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_END_OF_JPEG = b"\xff\xd9"
# Pillow's raw modes, such as "RGB;16B", end in B, L or N for big, little or native byte order.
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

# Set globally, since `catch_warnings` is not safe in threads. MAX_PIXELS stands in for the first,
# and the second is about damaged EXIF data.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class UnreadableImageError(Exception):
    """An image can't be decoded. The message says why, without the file's name."""


def unreadable_files_error(reasons: Mapping[str, str]) -> UserError:
    lines = join_first_few(
        (f"  {path}: {why}" for path, why in reasons.items()), _MAX_FILES_LISTED, "\n"
    )
    return UserError(
        f"{len(reasons)} image file(s) can't be read:\n{lines}\n"
        "Fix or remove them, or set skip_unreadable=true to go on without them."
    )


def read_image(path: str | Path, ranges: Ranges | None = None) -> Image.Image:
    """Decode a file to 8-bit RGB. `ranges` gives black and white for images over 8 bits."""
    with _open_image(path) as (image, file):
        if ranges and UINT16 in ranges and _is_16_bit_colour(image):
            image, values = _decode_16_bit_colour(image, file)
            colours = to_eight_bits(values, ranges[UINT16])
            return as_rgb(Image.fromarray(np.dstack([colours, np.asarray(image)[..., 3:]])))
        return as_rgb(_decode(image, file), ranges)


def is_image(path: str) -> bool:
    """Return whether the file's header is that of an image in a supported format."""
    with suppress(UnreadableImageError), _open_image(path):
        return True
    return False


def inspect_image(path: str) -> tuple[str, ValueRange | None]:
    """Return the file's defect (CUT_OFF, MORE_FRAMES or ""), and its range of values.

    Only images of more than 8 bits are decoded. The others have None for their range.
    """
    with suppress(UnreadableImageError), _open_image(path) as (image, file):
        # MPO is a JPEG that holds several pictures, as some cameras write.
        if image.format in ("JPEG", "MPO"):
            # The header, with any thumbnail, has been read. Coded data never holds this marker.
            return "" if _END_OF_JPEG in file.read() else CUT_OFF, None
        defect = MORE_FRAMES if getattr(image, "is_animated", False) else ""
        if _is_16_bit_colour(image):
            return defect, value_range_of(UINT16, _decode_16_bit_colour(image, file)[1])
        return defect, value_range_of_image(image)
    return "", None  # Decoding names the file, together with all others that fail.


def value_range_of_image(image: Image.Image) -> ValueRange | None:
    """Return the range of an image's values, or None if it is blank or has at most 8 bits."""
    value_type = _value_type(image)
    return value_range_of(value_type, _values(image)) if value_type else None


@contextmanager
def _open_image(path: str | Path) -> Iterator[tuple[Image.Image, BinaryIO]]:
    """Open an image, and turn any failure inside the block into an UnreadableImageError."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise UnreadableImageError("not a file")
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise UnreadableImageError(f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB")
        with open(path, "rb") as file:
            image = Image.open(file, formats=_supported_formats())
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise UnreadableImageError(
                    f"it has {image.width} × {image.height} pixels, and the limit is "
                    f"{MAX_PIXELS:,}, or {MAX_SIDE:,} on a side"
                )
            yield image, file
        return
    except (UnreadableImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        reason = f"it has more pixels than the limit of {MAX_PIXELS:,}"
    except UnidentifiedImageError:
        is_empty = os.path.getsize(path) == 0
        reason = "the file is empty" if is_empty else "not an image in a supported format"
    except Exception as error:  # Decoders fail on damaged files in every way.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UnreadableImageError(reason)


@cache
def _supported_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _decode(image: Image.Image, file: BinaryIO) -> Image.Image:
    """Load an image's pixels and turn it upright. A cut-off JPEG is read as far as it goes."""
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        # Pillow's own switch for cut-off files is global, and would let broken PNGs through.
        file.seek(0)
        image = Image.open(io.BytesIO(file.read() + _END_OF_JPEG), formats=["JPEG"])
        image.load()
    with suppress(Exception):  # Damaged EXIF data leaves the picture as it is.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _is_16_bit_colour(image: Any) -> bool:
    """Return whether the image is a PNG or TIFF with 16 bits for each colour channel."""
    return image.format in ("PNG", "TIFF") and bool(re.search("'RGB[AX]?;16", str(image.tile[:1])))


def _decode_16_bit_colour(image: Image.Image, file: BinaryIO) -> tuple[Image.Image, np.ndarray]:
    """Decode a 16-bit colour image, and return Pillow's 8-bit image and the full values.

    Pillow keeps only the high byte. Decoding again in the other byte order yields the low one. A
    *tile* tells Pillow how to decode a region, and its last field begins with the raw mode.
    """

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, str):
            return arguments[:-1] + _OTHER_BYTE_ORDER[arguments[-1]]
        return swapped(arguments[0]), *arguments[1:]

    high_bytes = _decode(image, file)
    low_bytes: Any = Image.open(file, formats=_supported_formats())
    # A tile is a named tuple only from Pillow 11 on.
    make_tile = getattr(low_bytes.tile[0], "_make", tuple)
    low_bytes.tile = [make_tile((*each[:3], swapped(each[3]))) for each in low_bytes.tile]
    return high_bytes, (256 * _values(high_bytes) + _values(_decode(low_bytes, file)))[..., :3]


def _value_type(image: Image.Image) -> str:
    """Return the type of an image's values, or "" for 8 bits or fewer."""
    # Pillow's mode "I" is 32-bit integers, into which it also reads some 16-bit files.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return UINT16
    return {"I": INTEGER, "F": FLOAT}.get(image.mode, "")


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)


def as_rgb(image: Image.Image, ranges: Ranges | None = None) -> Image.Image:
    """Convert an image to 8-bit RGB, with a white background where it is transparent."""
    if value_type := _value_type(image):  # Pillow's own conversion clips at 255.
        values = _values(image)
        grey = to_eight_bits(
            values, (ranges or {}).get(value_type) or range_of_single_image(value_type, values)
        )
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
