"""LaTeX that compiles on its own, and can also be included with `\\input`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from benchmark.common.console import one_line
from benchmark.common.files import digest, slug
from selection.report.grid import Grid, is_best, join_sentences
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
_LONGEST_UNWRAPPED, _LETTERS_IN_A_LINE, _LINES_IN_A_FLOAT = 50, 32, 44
_LAST_LATIN = "\u017f"
# LaTeX sets @nodocument to \relax when a document begins, which reveals that we are included.
_UNLESS_INPUT = r"\expandafter\ifx\csname @nodocument\endcsname\relax\def\shiftbedend{}\else"
_WITHOUT_BOOKTABS = "".join(
    rf"\providecommand{{\{side}rule}}{{\hline}}" for side in ("top", "mid", "bottom")
)


def write(sections: Sequence[Section]) -> str:
    return _document("\n".join(map(_section, sections)))


def write_grid(grid: Grid, study: str) -> str:
    return _document("\n".join(_floats(study, grid)))


def escape(text: str) -> str:
    return _DASH_LIGATURE.sub("-{}", one_line(text).translate(_ESCAPES))


def _document(floats: str) -> str:
    """Wrap table floats in a preamble that is skipped when the file is included in another."""
    # pdfLaTeX stops at letters that it lacks. A Unicode engine has no such command.
    fallback_glyphs = [
        rf"\ifdefined\DeclareUnicodeCharacter\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}\fi"
        for code in sorted(
            {f"{ord(character):04X}" for character in floats if character > _LAST_LATIN}
        )
    ]
    opening = [
        r"% Compiles alone. Under \input, the preamble is skipped.",
        _UNLESS_INPUT,
        r"\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs,graphicx}",
        *fallback_glyphs,
        r"\def\shiftbedend{\end{document}}\begin{document}\fi",
    ]
    return "\n".join([*opening, "", floats, r"\shiftbedend", ""])


def _section(section: Section) -> str:
    """Return a study's tables. Remarks for the author, not the paper's reader, become comments."""
    remarks = [section.title, *section.answer.paragraphs, *section.warnings, *section.notes]
    blocks = ["".join(f"% {escape(each)}\n" for each in remarks)]
    for grid in section.grids:
        blocks += _floats(section.title, grid, section.caption if grid is section.grids[0] else "")
    if not section.grids:
        blocks.append(_float(f"{section.title}. {section.caption}", None))
    # When the file compiles alone, many floats in a row would overflow LaTeX's queue.
    return "\n".join([*blocks, r"\ifx\shiftbedend\empty\else\clearpage\fi", ""])


def _floats(study: str, grid: Grid, about: str = "") -> list[str]:
    """Return a table as LaTeX floats, one for each page that it fills."""
    first, further = join_sentences(f"{grid.title}.", about), f"{grid.title}, continued."
    pages = enumerate(_pages(grid))
    return [_float(f"{study}. {further if page else first}", part, page) for page, part in pages]


def _pages(grid: Grid) -> list[Grid]:
    """Split a table into parts of one page each, because a float drops what runs off the page."""
    pages: dict[int, dict[int, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    lines = 0
    for group_index, row in (
        (group_index, row) for group_index, group in enumerate(grid.groups) for row in group
    ):
        longest = max(map(len, row))
        lines += -(-longest // _LETTERS_IN_A_LINE) if longest > _LONGEST_UNWRAPPED else 1
        pages[(lines - 1) // _LINES_IN_A_FLOAT][group_index].append(row)
    *first, last = [replace(grid, groups=list(each.values())) for each in pages.values()] or [grid]
    return [*(replace(each, note="", terms={}) for each in first), last]


def _float(caption: str, grid: Grid | None, page: int = 0) -> str:
    """Return one `table` environment, with its caption, label and footnotes."""
    label = f"tab:{slug(grid.title if grid else 'study').lower()}-{digest([caption, page], 6)}"
    lines = [r"\begin{table}[!htbp]", r"\centering", rf"\caption{{{escape(caption)}}}"]
    lines.append(rf"\label{{{label}}}")
    if grid:
        lines += _fitted(grid)
    if grid and (texts := list(map(escape, grid.footnotes))):
        lines += [r"\par\smallskip\footnotesize\raggedright", *(rf"{x}\par" for x in texts)]
    return "\n".join([*lines, r"\end{table}", ""])


def _fitted(grid: Grid) -> list[str]:
    """Return a tabular that shrinks to the line width if graphicx is loaded.

    Without graphicx, a wide table is centred and extends into both margins.
    """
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
    """Return a tabular without a float, for a paper to place beside a figure."""
    return "\n".join(["{%", *_tabular(grid, grid.alignment), r"\unskip}", ""])
