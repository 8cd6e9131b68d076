"""LaTeX that compiles as it is, and also serves `\\input`."""

import re
from collections.abc import Sequence

from benchmark.common.console import one_line
from selection.report.grid import Grid, is_best
from selection.report.layout import Section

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
_LONGEST_UNWRAPPED = 50
_LAST_LATIN = "\u017f"
# LaTeX disarms @nodocument when a document begins.
_UNLESS_INPUT = r"\expandafter\ifx\csname @nodocument\endcsname\relax\def\shiftbedend{}\else"
_WITHOUT_BOOKTABS = "".join(
    rf"\providecommand{{\{side}rule}}{{\hline}}" for side in ("top", "mid", "bottom")
)


def write(sections: Sequence[Section]) -> str:
    return _document("\n".join(map(_section, sections)))


def write_grid(grid: Grid, study: str) -> str:
    return _document(_float(f"{study}. {grid.title}.", grid))


def escape(text: str) -> str:
    return _DASH_LIGATURE.sub("-{}", one_line(text).translate(_ESCAPES))


def _document(floats: str) -> str:
    # pdfLaTeX stops at letters that it lacks. A Unicode engine has no such command.
    stand_ins = [
        rf"\ifdefined\DeclareUnicodeCharacter\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}\fi"
        for code in sorted({f"{ord(sign):04X}" for sign in floats if sign > _LAST_LATIN})
    ]
    opening = [
        r"% Compiles alone. Under \input, the preamble is skipped.",
        _UNLESS_INPUT,
        r"\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs,graphicx}",
        *stand_ins,
        r"\def\shiftbedend{\end{document}}\begin{document}\fi",
    ]
    return "\n".join([*opening, "", floats, r"\shiftbedend", ""])


def _section(section: Section) -> str:
    # The notes share the first figures' float, so that nobody sees the one without the other.
    first = section.grids[0] if section.grids else None
    caption = f"{section.title}. {section.caption}" + (f" {first.title}." if first else "")
    floats = [_float(caption, first, [*section.answer.paragraphs, *section.notes])]
    floats += [_float(f"{section.title}. {grid.title}.", grid) for grid in section.grids[1:]]
    return "\n".join(floats)


def _float(caption: str, grid: Grid | None, notes: Sequence[str] = ()) -> str:
    lines = [r"\begin{table}[!htbp]", r"\centering", rf"\caption{{{escape(caption)}}}"]
    if grid:
        lines += _fitted(grid)
    if texts := [escape(text) for text in [*(grid.footnotes if grid else ()), *notes]]:
        lines += [r"\par\smallskip\footnotesize\raggedright", *(rf"{x}\par" for x in texts)]
    return "\n".join([*lines, r"\end{table}", ""])


def _fitted(grid: Grid) -> list[str]:
    """Shrunk to the line where graphicx is loaded; otherwise centred over both margins."""
    columns = "".join(
        "p{17em}" if side == "l" and any(len(cell) > _LONGEST_UNWRAPPED for cell in cells) else side
        for side, *cells in zip(grid.alignment, *grid.rows, strict=True)
    )
    return [
        r"\smallskip\sbox0{\footnotesize\setlength{\tabcolsep}{4pt}%",
        *_tabular(grid, columns),
        r"\unskip}\ifdefined\resizebox\ifdim\wd0>\linewidth",
        r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\makebox[\linewidth]{\usebox0}",
    ]


def _cell(text: str) -> str:
    return rf"\textbf{{{escape(text)}}}" if is_best(text) else escape(text)


def _line(cells: list[str]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _tabular(grid: Grid, columns: str) -> list[str]:
    lines = [f"{_WITHOUT_BOOKTABS}%", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines.append(_line(grid.header))
    for group in grid.groups:
        lines += [r"\midrule", *map(_line, group)]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def bare_tabular(grid: Grid) -> str:
    """With no float, for a paper to set beside a figure."""
    return "\n".join(["{%", *_tabular(grid, grid.alignment), r"\unskip}", ""])
