"""The report as one HTML page, which needs no other file and no network."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmark.common.files import slug
from selection.evaluation import Evaluation
from selection.report.figures.drawing import draw_plate, write_plate
from selection.report.figures.plates import Plate
from selection.report.formats import csv, latex
from selection.report.grid import BLANK, Figure, is_best
from selection.report.layout import Options
from selection.report.naming import titles_of
from selection.report.notes import description
from selection.report.page.blocks import LISTED
from selection.report.page.chapters import across_datasets, chapters, overview
from selection.report.templates import templates

# In inches: two panels, which a phone can still show.
_FIGURE_WIDTH = 6.4


class FileNames(Counter[str]):
    """A name for each download, and never the same twice."""

    def __call__(self, study: str, title: str) -> str:
        self[name := f"{slug(study)}-{slug(title)}"] += 1
        return name if self[name] == 1 else f"{name}-{self[name]}"


def write_figures(evaluations: Sequence[Evaluation], options: Options, folder: Path) -> list[Path]:
    """The page's, as PDF and PNG. Several studies get a subfolder each."""
    return [
        path
        for each in evaluations
        for chapter in chapters(each, options)
        for block in chapter.blocks
        if isinstance(block, Plate)
        for path in write_plate(block, folder / each.name if len(evaluations) > 1 else folder)
    ]


def write(evaluations: Sequence[Evaluation], options: Options) -> str:
    titles, file_name, environment = titles_of(evaluations), FileNames(), templates()
    environment.filters.update(
        csv=csv.write_grid,
        kind=lambda block: type(block).__name__,
        latex=latex.write_grid,
        sort_key=_sort_key,
        svg=lambda plate: draw_plate(plate, "svg", _FIGURE_WIDTH),
    )
    environment.tests["best"] = is_best
    return environment.get_template("page.jinja").render(
        studies=[
            (titles[each.name], description(each), chapters(each, options)) for each in evaluations
        ],
        overview=overview(evaluations) if len(evaluations) > 1 else None,
        across=across_datasets(evaluations),
        listed=LISTED,
        file_name=file_name,
    )


def _sort_key(cell: str) -> str | None:
    """None where the text itself sorts rightly."""
    if isinstance(cell, Figure) and cell.numbers:
        return f"{next(iter(cell.numbers.values())):.8g}"
    return "" if cell == BLANK else None
