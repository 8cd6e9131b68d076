"""LaTeX for `\\input`, which needs no packages."""

import re
from collections.abc import Sequence

from benchmark.common.console import one_line
from selection.report.grid import Grid
from selection.report.layout import Section, lay_out
from selection.report.summary import Summary

_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # At the start of a row or an item, these would be read as its options.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)
_DASH_LIGATURE = re.compile(r"-(?=-)")


def write(summaries: Sequence[Summary]) -> str:
    return "\n".join(_section(lay_out(summary)) for summary in summaries)


def escape(text: str) -> str:
    return _DASH_LIGATURE.sub("-{}", one_line(text).translate(_ESCAPES))


def _section(section: Section) -> str:
    grids = [*filter(None, [section.accuracies]), *section.analysis, *section.details]
    # The notes share the first figures' float, so that nobody sees the one without the other.
    caption, body = f"{section.title}. {section.caption}", []
    if grids:
        body = _fitted(first := grids.pop(0))
        caption += "" if first is section.accuracies else f" {first.title}."
    if items := [rf"\item {escape(note)}" for note in [section.finding, *section.notes] if note]:
        body += [r"\footnotesize", r"\begin{itemize}", *items, r"\end{itemize}"]
    floats = [_float(f"{section.title}. {grid.title}.", _fitted(grid)) for grid in grids]
    return "\n".join([_float(caption, body), *floats])


def _fitted(grid: Grid) -> list[str]:
    """Shrunk to the line where graphicx is loaded; otherwise centred over both margins."""
    return [
        r"\sbox0{\footnotesize\setlength{\tabcolsep}{3pt}%",
        *_tabular(grid),
        r"\unskip}\ifdefined\resizebox\ifdim\wd0>\linewidth",
        r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\makebox[\linewidth]{\usebox0}",
    ]


def _float(caption: str, body: list[str]) -> str:
    opening = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{escape(caption)}}}"]
    return "\n".join([*opening, *body, r"\end{table}", ""])


def _line(cells: list[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"


def _tabular(grid: Grid) -> list[str]:
    columns = re.sub("l$", "p{9em}", grid.alignment)  # Text at the right may be long.
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", _line(grid.header)]
    for group in grid.groups:
        lines += [r"\hline", *map(_line, group)]
    return [*lines, r"\hline", r"\end{tabular}"]


def bare_tabular(grid: Grid) -> str:
    """With no float, for a paper to set beside a figure."""
    opening = [rf"\begin{{tabular}}{{{grid.alignment}}}", _line(grid.header), r"\hline"]
    return "\n".join([*opening, *map(_line, grid.rows), r"\end{tabular}", ""])
