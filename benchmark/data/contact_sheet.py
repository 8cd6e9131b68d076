"""A picture of a data set: a few images of each class in each domain."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmark.data.cache import resized
from benchmark.data.dataset import Dataset

MOST_CLASSES, MOST_DOMAINS = 200, 20
_EACH, _SIDE, _GAP = 3, 64, 8
_LEFT, _TOP = 140, 28


def contact_sheet(dataset: Dataset) -> Image.Image:
    """Classes down and domains across. The images are evenly spaced within their cell."""
    domains, classes = dataset.domains[:MOST_DOMAINS], dataset.classes[:MOST_CLASSES]
    width, height = _EACH * _SIDE + _GAP, _SIDE + _GAP
    size = (_LEFT + width * len(domains), _TOP + height * len(classes))
    sheet = Image.new("RGB", size, "whitesmoke")
    draw = ImageDraw.Draw(sheet)
    # Pillow's own font has few letters beyond ASCII.
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)

    def write(name: str, x: int, y: int, room: int) -> None:
        text = " ".join(name.split())[:100]
        while font.getlength(text) > room:
            text = text[:-2] + "…"
        draw.text((x, y), text, "black", font, anchor="lm")

    for label, name in enumerate(classes):
        write(name, _GAP, _TOP + label * height + _SIDE // 2, _LEFT - 2 * _GAP)
    for domain, name in enumerate(domains):
        left, rows = _LEFT + domain * width, dataset.rows_of(domain)
        write(name, left, _TOP // 2, width - _GAP)
        for label in range(len(classes)):
            cell = rows[dataset.labels[rows] == label]
            places = np.linspace(0, len(cell) - 1, min(_EACH, len(cell))).astype(int)
            for index, row in enumerate(cell[places]):
                thumbnail = Image.fromarray(resized(dataset, _SIDE, row)[0])
                sheet.paste(thumbnail, (left + index * _SIDE, _TOP + label * height))
    return sheet
