"""Markdown, with GitHub's tables."""

import re
from collections.abc import Iterable, Sequence

from benchmark.common.console import one_line
from selection.report.grid import Grid
from selection.report.layout import Section, lay_out
from selection.report.summary import Summary

# An underscore inside a word is no markup, and reads better bare.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_RULES = {"l": ":--", "r": "--:"}


def write(summaries: Sequence[Summary]) -> str:
    return "\n".join(_section(lay_out(summary)) for summary in summaries)


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _section(section: Section) -> str:
    blocks = [f"## {escape(section.title)}", escape(section.caption)]
    if section.accuracies:
        blocks.append(_grid(section.accuracies))
    blocks += map(_titled, section.analysis)
    if section.finding:
        blocks.append(escape(section.finding))
    blocks += map(_titled, section.details)
    blocks.append("\n".join(f"- {escape(note)}" for note in section.notes))
    return "\n\n".join(blocks) + "\n"


def _titled(grid: Grid) -> str:
    return f"### {escape(grid.title)}\n\n{_grid(grid)}"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"


def _grid(grid: Grid) -> str:
    rule = [_RULES[side] for side in grid.alignment]
    return "\n".join(map(_line, [grid.header, rule, *grid.rows]))
