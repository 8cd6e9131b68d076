"""Summarise a data set before training: counts, duplicates, warnings and a contact sheet.

A *cell* is the samples of one class in one domain. A *contact sheet* is a grid of example images.
A *leak* is a copy or a group of samples that crosses domains or labels. The *fingerprint* is a hash
of the whole data set.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmark.common.console import format_text_table
from benchmark.data.cache import resize_sample
from benchmark.data.dataset import Dataset
from benchmark.data.leaks import find_leaks, rows_on_both_sides

# Under this, a cell expects fewer than two validation samples.
SMALL_CELL = 10
_MAX_ITEMS_PER_SECTION = 20
# The contact sheet shows at most this many classes and domains.
MAX_SHEET_CLASSES = 200
MAX_SHEET_DOMAINS = 20
# The sheet has this many examples of each cell. The sizes after it are in pixels.
_IMAGES_PER_CELL = 3
_THUMBNAIL_SIZE = 64
_GAP = 8
_LEFT_MARGIN = 140
_TOP_MARGIN = 28


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Return a data set's counts, duplicates and warnings, as data that JSON can hold."""
    counts = dataset.counts()
    return {
        "dataset": dataset.name,
        "fingerprint": dataset.fingerprint,
        "samples": len(dataset),
        "counts": counts,
        "small_cells": [
            {"domain": domain, "class": label, "count": count}
            for domain, row in counts.items()
            for label, count in row.items()
            if count < SMALL_CELL
        ],
        "unreadable": [{"path": path, "reason": why} for path, why in dataset.skipped.items()],
        "duplicates": _cross_domain_duplicates(dataset),
        "warnings": [*dataset.warnings, *find_leaks(dataset)],
    }


def _cross_domain_duplicates(dataset: Dataset) -> list[list[str]]:
    """Return the sets of identical samples that lie in more than one domain."""
    hashes = dataset.content_hashes()
    sets = defaultdict(list)
    # These are the rows whose content occurs in more than one domain.
    for row in rows_on_both_sides(hashes, dataset.domain_ids):
        sets[hashes[row]].append(dataset.paths[row] if dataset.paths else dataset.name_of(row))
    return list(sets.values())


def as_text(summary: dict[str, Any], noun: str) -> str:
    """Format the result of `summarise` for the terminal. `noun` is "image" or "row"."""
    counts = summary["counts"]
    classes = list(next(iter(counts.values())))
    small = [f"{c['domain']} / {c['class']}: {c['count']}" for c in summary["small_cells"]]
    unreadable = [f"{file['path']}: {file['reason']}" for file in summary["unreadable"]]
    duplicates = [
        " = ".join([*paths[:3], "…"] if len(paths) > 3 else paths)
        for paths in summary["duplicates"]
    ]
    lines = [
        f"{summary['dataset']}: {summary['samples']:,} {noun}s, {len(counts)} domains, "
        f"{len(classes)} classes (fingerprint {summary['fingerprint']})",
        "",
        _format_counts(counts, classes),
        "",
        *_format_section(f"Cells with under {SMALL_CELL} {noun}s", small),
        *_format_section("Unreadable files, which are not counted", unreadable),
        *_format_section(f"Sets of identical {noun}s across domains", duplicates),
    ]
    return "\n".join(lines)


def _format_counts(counts: dict[str, dict[str, int]], classes: list[str]) -> str:
    """Format the counts with a row for each class, since classes outnumber domains."""
    numbers = [[row[label] for row in counts.values()] for label in classes]
    numbers.append([sum(row.values()) for row in counts.values()])
    *rows, total = [
        [label, *(f"{n:,}" for n in (*row, sum(row)))]
        for label, row in zip([*classes, "total"], numbers, strict=True)
    ]
    return format_text_table(
        ["class", *counts, "total"], [rows, [total]], "l" + "r" * (len(counts) + 1)
    )


def _format_section(title: str, items: list[str], limit: int = _MAX_ITEMS_PER_SECTION) -> list[str]:
    rest = [f"  and {len(items) - limit:,} more, which --json lists"] if len(items) > limit else []
    return [f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items[:limit]), *rest]


def contact_sheet(dataset: Dataset) -> Image.Image:
    """Draw a grid of example images, with a row for each class and a column for each domain.

    The examples are evenly spaced among the samples of their class and domain.
    """
    import matplotlib

    domains = dataset.domains[:MAX_SHEET_DOMAINS]
    classes = dataset.classes[:MAX_SHEET_CLASSES]
    width, height = _IMAGES_PER_CELL * _THUMBNAIL_SIZE + _GAP, _THUMBNAIL_SIZE + _GAP
    size = (_LEFT_MARGIN + width * len(domains), _TOP_MARGIN + height * len(classes))
    sheet = Image.new("RGB", size, "whitesmoke")
    draw = ImageDraw.Draw(sheet)
    # Pillow's own font has few letters beyond ASCII.
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)

    def write(name: str, x: int, y: int, max_width: int) -> None:
        text = " ".join(name.split())[:100]
        while font.getlength(text) > max_width:
            text = text[:-2] + "…"
        draw.text((x, y), text, "black", font, anchor="lm")

    for label, name in enumerate(classes):
        write(
            name, _GAP, _TOP_MARGIN + label * height + _THUMBNAIL_SIZE // 2, _LEFT_MARGIN - 2 * _GAP
        )
    for domain, name in enumerate(domains):
        left = _LEFT_MARGIN + domain * width
        rows = dataset.rows_of(domain)
        write(name, left, _TOP_MARGIN // 2, width - _GAP)
        for label in range(len(classes)):
            cell = rows[dataset.labels[rows] == label]
            positions = np.linspace(0, len(cell) - 1, min(_IMAGES_PER_CELL, len(cell))).astype(int)
            for index, row in enumerate(cell[positions]):
                thumbnail = Image.fromarray(resize_sample(dataset, _THUMBNAIL_SIZE, row)[0])
                sheet.paste(
                    thumbnail, (left + index * _THUMBNAIL_SIZE, _TOP_MARGIN + label * height)
                )
    return sheet
