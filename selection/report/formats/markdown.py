"""Markdown, with GitHub's tables."""

import re
from collections.abc import Iterable, Sequence

from benchmark.common.console import one_line
from selection.report.grid import Grid, is_best
from selection.report.layout import Section

# An underscore inside a word is no markup, and reads better bare.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_RULES = {"l": ":--", "r": "--:"}


def write(sections: Sequence[Section]) -> str:
    return "\n".join(map(_section, sections))


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _section(section: Section) -> str:
    blocks = [
        f"## {escape(section.title)}",
        *map(escape, [section.full_caption, *section.answer.paragraphs]),
        *(
            block
            for grid in section.grids
            for block in (f"### {escape(grid.title)}", table(grid), *map(escape, grid.footnotes))
        ),
        "\n".join(f"- {escape(note)}" for note in section.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _line(cells: Iterable[str]) -> str:
    texts = (f"**{escape(cell)}**" if is_best(cell) else escape(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def table(grid: Grid) -> str:
    rule = [_RULES[side] for side in grid.alignment]
    return "\n".join(map(_line, [grid.header, rule, *grid.rows]))
