"""Decode one image file to RGB."""

from PIL import Image


class UnreadableImageError(Exception):
    """The message says why, without the file's name."""


def read_image(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImageError(str(error)) from None
