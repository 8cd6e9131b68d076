"""LaTeX for `\\input`, which needs no packages."""

import re
from collections.abc import Sequence

from selection.report.layout import Grid, Section, lay_out, one_line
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
    # The notes share the figures' float, so that nobody sees the one without the other.
    body = _tabular(section.accuracies) if section.accuracies else []
    items = [rf"\item {escape(note)}" for note in [section.finding, *section.notes] if note]
    body += [r"\footnotesize", r"\begin{itemize}", *items, r"\end{itemize}"]
    floats = [_float(f"{section.title}. {section.caption}", body)]
    floats += [
        _float(f"{section.title}. {grid.title}.", [r"\tiny", *_tabular(grid)])
        for grid in [*section.analysis, *section.details]
    ]
    return "\n".join(floats)


def _float(caption: str, body: list[str]) -> str:
    opening = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{escape(caption)}}}"]
    return "\n".join([*opening, *body, r"\end{table}", ""])


def _line(cells: list[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"


def _tabular(grid: Grid) -> list[str]:
    lines = [rf"\begin{{tabular}}{{{grid.alignment}}}", r"\hline", _line(grid.header)]
    for group in grid.groups:
        lines += [r"\hline", *map(_line, group)]
    return [*lines, r"\hline", r"\end{tabular}"]
