"""Markdown with GitHub's tables, without figures or galleries."""

import re
from collections.abc import Iterable, Sequence

from benchmark.common.console import one_line
from selection.report.blocks import Block, BulletList, Callout, Paragraph, Section, Table
from selection.report.cells import is_best
from selection.report.phrases import join_sentences

# An underscore inside a word is not markup, and reads better unescaped.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_RULES = {"l": ":--", "r": "--:"}


def render(sections: Sequence[Section], level: int = 2) -> str:
    """Return the sections as Markdown, with their titles as headings of this level."""
    return "\n".join(_section(section, level) for section in sections)


def render_table(table: Table) -> str:
    """Return only a table's header and rows."""
    rule = [_RULES[side] for side in table.alignment]
    return "\n".join(map(_row, [table.header, rule, *table.rows]))


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _section(section: Section, level: int) -> str:
    text = _paragraphs(
        _heading(section.title, level),
        escape(section.caption_with_warnings),
        *(_block(block, level + 1) for block in section.blocks),
        render(section.subsections, level + 1).rstrip("\n"),
    )
    return text + "\n"


def _block(block: Block, level: int) -> str:
    match block:
        case Paragraph():
            code = f"    {one_line(block.command)}" if block.command else ""
            return _paragraphs(join_sentences(_bold(block.lead), escape(block.text)), code)
        case BulletList() if block.items:
            return _paragraphs(_heading(block.title, level), _bullets(block.items))
        case Callout():
            opening = join_sentences(_bold(block.headline), escape(block.text))
            details = (_block(each, level) for each in block.details)
            return _paragraphs(opening, _bullets(block.reasons), *details)
        case Table():
            footnotes = map(escape, block.footnotes)
            return _paragraphs(_heading(block.title, level), render_table(block), *footnotes)
    return ""


def _heading(title: str, level: int) -> str:
    return f"{'#' * level} {escape(title)}" if title else ""


def _bold(text: str) -> str:
    return f"**{escape(text)}**" if text else ""


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _row(cells: Iterable[str]) -> str:
    texts = (_bold(cell) if is_best(cell) else escape(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
