"""Markdown with GitHub's tables, without figures or image galleries."""

import re
from collections.abc import Iterable, Sequence

from benchmark.common.console import one_line
from selection.report.blocks import Block, BulletList, Callout, Paragraph, Section, Table
from selection.report.cells import is_best
from selection.report.phrases import join_sentences

# An underscore inside a word is not markup, and reads better unescaped.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_ALIGNMENT_MARKERS = {"l": ":--", "r": "--:"}


def render(sections: Sequence[Section], level: int = 2) -> str:
    """Return the sections as Markdown, with their titles as headings of this level."""
    return "\n".join(_section(section, level) for section in sections)


def render_table(table: Table) -> str:
    """Return only a table's header and rows."""
    delimiter_row = [_ALIGNMENT_MARKERS[side] for side in table.alignment]
    return "\n".join(map(_row, [table.header, delimiter_row, *table.rows]))


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _section(section: Section, level: int) -> str:
    text = _join_paragraphs(
        _heading(section.title, level),
        escape(section.caption_with_warnings),
        *(_block(block, level + 1) for block in section.blocks),
        render(section.subsections, level + 1).rstrip("\n"),
    )
    return text + "\n"


def _block(block: Block, level: int) -> str:
    match block:
        case Paragraph():
            # The command is for a shell, and the lead is the paragraph's emphasised opening.
            code = f"    {one_line(block.command)}" if block.command else ""
            return _join_paragraphs(join_sentences(_bold(block.lead), escape(block.text)), code)
        case BulletList() if block.items:
            return _join_paragraphs(_heading(block.title, level), _bullets(block.items))
        case Callout():  # a highlighted conclusion
            opening = join_sentences(_bold(block.headline), escape(block.text))
            details = (_block(each, level) for each in block.details)
            return _join_paragraphs(opening, _bullets(block.reasons), *details)
        case Table():
            footnotes = map(escape, block.footnotes)
            return _join_paragraphs(_heading(block.title, level), render_table(block), *footnotes)
    return ""


def _heading(title: str, level: int) -> str:
    return f"{'#' * level} {escape(title)}" if title else ""


def _bold(text: str) -> str:
    return f"**{escape(text)}**" if text else ""


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _row(cells: Iterable[str]) -> str:
    """Return a table's row, with any cell in bold that its table marked as the best."""
    texts = (_bold(cell) if is_best(cell) else escape(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def _join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
