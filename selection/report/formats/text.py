"""Aligned plain text. Its own characters are ASCII, so that any terminal shows them."""

import textwrap
from collections.abc import Sequence

from benchmark.common.console import format_text_table, one_line
from selection.report.grid import Grid
from selection.report.layout import Section

_WIDTH = 100


def write(sections: Sequence[Section]) -> str:
    return "\n\n".join(map(_section, sections))


def _section(section: Section) -> str:
    # The title is laid out as a table, since that allows for each character's display width.
    title, rule = format_text_table([section.title], [[]], "l").split("\n")
    blocks = [
        f"{title}\n{'=' * len(rule)}\n{wrap(section.full_caption)}".rstrip(),
        *map(wrap, section.answer.paragraphs),
        *(text for grid in section.grids for text in (titled(grid), *map(wrap, grid.footnotes))),
        "\n".join(wrap(f"- {note}", indent="  ") for note in section.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def titled(grid: Grid) -> str:
    return f"{wrap(grid.title)}\n{_grid(grid)}"


def _plain(text: str) -> str:
    return one_line(text).replace("±", "+/-")


def wrap(text: str, indent: str = "") -> str:
    """Wrap text to the report's width."""
    # Words are never broken, so that a run's name can be copied and searched for.
    return textwrap.fill(
        _plain(text),
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _grid(grid: Grid) -> str:
    groups = [[list(map(_plain, row)) for row in group] for group in grid.groups]
    return format_text_table(list(map(_plain, grid.header)), groups, grid.alignment)
