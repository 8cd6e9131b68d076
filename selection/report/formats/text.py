"""Aligned plain text. Its own characters are ASCII, so that any terminal shows them."""

import textwrap
import unicodedata
from collections.abc import Sequence

from selection.report.layout import Grid, Section, lay_out, one_line
from selection.report.summary import Summary

_WIDTH = 100
_GAP = "  "


def write(summaries: Sequence[Summary]) -> str:
    return "\n\n".join(_section(lay_out(summary)) for summary in summaries)


def _section(section: Section) -> str:
    title = one_line(section.title)
    blocks = [f"{title}\n{'=' * _columns_taken(title)}\n{_wrap(section.caption)}"]
    if section.accuracies:
        blocks.append(_grid(section.accuracies))
    blocks += map(_titled, section.analysis)
    if section.finding:
        blocks.append(_wrap(section.finding))
    blocks += map(_titled, section.details)
    blocks.append("\n".join(_wrap(f"- {note}", indent="  ") for note in section.notes))
    return "\n\n".join(blocks) + "\n"


def _titled(grid: Grid) -> str:
    return f"{_wrap(f'{grid.title}:')}\n{_grid(grid)}"


def _plain(text: str) -> str:
    return one_line(text).replace("±", "+/-")


def _wrap(text: str, indent: str = "") -> str:
    # Unbroken, a run's name can be copied and searched for.
    return textwrap.fill(
        _plain(text),
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _columns_taken(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(letter) in "WF" else 1
        for letter in text
        if not unicodedata.combining(letter)
    )


def _grid(grid: Grid) -> str:
    columns = zip(grid.header, *grid.rows, strict=True)
    widths = [max(_columns_taken(_plain(cell)) for cell in column) for column in columns]

    def line(row: list[str]) -> str:
        cells = []
        for cell, width, side in zip(map(_plain, row), widths, grid.alignment, strict=True):
            padding = " " * (width - _columns_taken(cell))
            cells.append(cell + padding if side == "l" else padding + cell)
        return _GAP.join(cells).rstrip()

    rule = _GAP.join("-" * width for width in widths)
    lines = [line(grid.header)]
    for group in grid.groups:
        lines += [rule, *map(line, group)]
    return "\n".join(lines)
