"""The report as one HTML page, which needs no other file and no network."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmark.common.files import slug
from selection.evaluation import Evaluation
from selection.published import is_fine_tuned_on_papers_data, is_papers_experiment
from selection.report.figures.drawing import draw_plate, write_plate
from selection.report.figures.plates import Plate
from selection.report.formats import csv, latex
from selection.report.grid import BLANK, NumberCell, is_best
from selection.report.layout import ReportOptions
from selection.report.naming import titles_of
from selection.report.notes import description
from selection.report.overview import papers_experiments_first, papers_section
from selection.report.page.blocks import LISTED, Table
from selection.report.page.chapters import across_datasets, chapters, overview
from selection.report.templates import templates

# In inches: two panels, which a phone can still show.
_FIGURE_WIDTH = 6.4


class FileNames(Counter[str]):
    """Gives each download a unique file name, by numbering repeats."""

    def __call__(self, study: str, title: str) -> str:
        self[name := f"{slug(study)}-{slug(title)}"] += 1
        return name if self[name] == 1 else f"{name}-{self[name]}"


def write_figures(
    evaluations: Sequence[Evaluation], options: ReportOptions, folder: Path
) -> list[Path]:
    """Write the page's figures as PDF and PNG. With several studies, each gets a subfolder."""
    return [
        path
        for each in evaluations
        for chapter in chapters(each, options)
        for block in chapter.blocks
        if isinstance(block, Plate)
        for path in write_plate(block, folder / each.name if len(evaluations) > 1 else folder)
    ]


def write(evaluations: Sequence[Evaluation], options: ReportOptions) -> str:
    """Return the report as an HTML page."""
    evaluations = papers_experiments_first(evaluations)
    titles = _page_titles(evaluations)
    has_overview = options.overview or len(evaluations) > 1
    has_papers_tables = options.overview or (
        has_overview and any(is_fine_tuned_on_papers_data(x.table.study) for x in evaluations)
    )
    environment = templates()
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
            (title, description(each), chapters(each, options))
            for title, each in zip(titles, evaluations, strict=True)
        ],
        papers=papers_section(evaluations) if has_papers_tables else None,
        overview=overview(evaluations, titles) if has_overview else None,
        across=across_datasets(evaluations),
        as_table=Table,
        listed=LISTED,
        file_name=FileNames(),
    )


def _page_titles(evaluations: Sequence[Evaluation]) -> list[str]:
    titles = titles_of(evaluations)
    return [
        f"{titles[each.name]} (the paper's experiment)"
        if is_papers_experiment(each.table.study)
        else titles[each.name]
        for each in evaluations
    ]


def _sort_key(cell: str) -> str | None:
    """Return the value by which the browser sorts a cell, or None to sort by its text."""
    if isinstance(cell, NumberCell) and cell.numbers:
        return f"{next(iter(cell.numbers.values())):.8g}"
    return "" if cell == BLANK else None
