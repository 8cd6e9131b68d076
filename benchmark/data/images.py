"""Decode one image file to RGB, as a person sees it."""

import io
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from benchmark.common.errors import UserError

# Raise this when decoding gives other pixels, together with the training version.
DECODING_VERSION = 1
MAX_PIXELS = 100_000_000
# Not all that Pillow knows: some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_END_OF_JPEG = b"\xff\xd9"

# Set for good, since `catch_warnings` is not safe in threads. MAX_PIXELS stands in for the first,
# and the second is about damaged EXIF data.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class UnreadableImageError(Exception):
    """The message says why, without the file's name."""


def unreadable_files_error(reasons: Mapping[str, str]) -> UserError:
    lines = "".join(f"  {path}: {reason}\n" for path, reason in reasons.items())
    return UserError(
        f"{len(reasons)} image file(s) can't be read:\n{lines}"
        "Mend or remove them, or set skip_unreadable=true to go on without them."
    )


def read_image(path: str | Path) -> Image.Image:
    try:
        return as_rgb(_decoded(path))
    except (UnreadableImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        reason = f"it has more pixels than the limit of {MAX_PIXELS:,}"
    except UnidentifiedImageError:
        is_empty = os.path.getsize(path) == 0
        reason = "the file is empty" if is_empty else "not an image in a format that is read"
    except Exception as error:  # Decoders fail on damaged files in every way.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UnreadableImageError(reason)


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _decoded(path: str | Path) -> Image.Image:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableImageError("not a file")
    with open(path, "rb") as file:
        image = Image.open(file, formats=_formats())
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(
                f"it has {image.width} × {image.height} pixels, and the limit is {MAX_PIXELS:,}"
            )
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


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which leaves a 16-bit image white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    black, white = float(values.min()), float(values.max())
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        black, white = 0, 65535
    elif black >= 0 and white <= 65535:
        # Such a file does not say what white is, so take the least usual range that holds it.
        black, white = 0, next(top for top in (1, 255, 65535) if white <= top)
    grey = np.rint((values - black) * (255 / ((white - black) or 1))).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
