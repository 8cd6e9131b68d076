"""Which algorithm is best: the grids by target and by data set, and the answer in words."""

from collections.abc import Sequence
from dataclasses import replace

from selection.criteria import OURS
from selection.criteria.builtin import DOMAINBED_CRITERIA
from selection.published import AVERAGE
from selection.report.across import AcrossTable
from selection.report.algorithms import AlgorithmTable, Average
from selection.report.analysis import mean_text, seed_counts
from selection.report.answer import Answer, beyond_noise, flattered, judged
from selection.report.grid import BLANK, Best, Grid, figure, interval
from selection.report.notes import error_note
from selection.report.options import USUAL_BASELINE, Options
from selection.report.summary import Summary
from selection.statistics import TIE, Estimate

MAIN_CRITERIA = (*DOMAINBED_CRITERIA, OURS)
UNDERFIT_MARK = " (underfit)"
_Cell = tuple[Estimate | float | None, bool]  # and whether its pools lack planned runs


def best_algorithm(tables: Sequence[AlgorithmTable | AcrossTable]) -> Answer:
    """By the first of these criteria that is blind to the target."""
    table = next((each for each in tables if each.criterion.access == "none"), None)
    means = {row.label: row.overall.mean for row in table.rows if row.overall} if table else {}
    if table is None or len(means) < 2:
        return Answer()
    best = max(means, key=means.__getitem__)
    differences = {row.label: row.difference for row in table.rows}
    own = differences.pop(best)
    evidence = [beyond_noise(differences, table.baseline or "", "other algorithm")]
    if own and own.excludes_zero and len(means) > 2:
        evidence.append(flattered(best, len(means)))
    return Answer(
        f"{best} has the best average, {means[best]:.1f}%, with models chosen by "
        f"{table.criterion.label}.",
        f"It differs from {table.baseline} by {judged(own)}." if own else "",
        " ".join(filter(None, evidence)),
    )


def algorithm_grid(summary: Summary, table: AlgorithmTable) -> Grid:
    targets, criterion = summary.targets, table.criterion
    cells: list[list[_Cell]] = [
        [
            *((row.cells.get(target), summary.is_unfinished(target)) for target in targets),
            (row.average_over_seeds or row.average, summary.is_unfinished(*targets)),
        ]
        for row in table.rows
    ]
    rows = [
        [
            row.label + UNDERFIT_MARK * bool(row.underfit),
            *own,
            seed_counts(map(row.cells.get, targets)),
        ]
        for row, own in zip(table.rows, _marked(cells, summary.settings), strict=True)
    ]
    title = f"Chosen by {criterion.label} for each seed, algorithm and target"
    grid = _with_differences(title, ["Algorithm", *targets, AVERAGE, "n"], rows, table, summary)
    cited = [
        each
        for each in summary.published_figures
        if (each.criterion, each.target) == (criterion.name, AVERAGE)
    ]
    if not cited:
        return grid
    before, after = [BLANK] * len(targets), [BLANK] * (len(grid.header) - len(targets) - 2)
    published = [[f"{x.algorithm} (published)", *before, f"{x.accuracy:g}", *after] for x in cited]
    sources = " and ".join(dict.fromkeys(each.citation for each in cited))
    note = (
        f"The published averages are from {sources}, under DomainBed's full protocol. They "
        "compare only with a sweep of that protocol."
    )
    return replace(grid, groups=[*grid.groups, published], note=f"{grid.note} {note}")


def across_grid(studies: Sequence[Summary], table: AcrossTable) -> Grid:
    datasets = {each.table.study.dataset: each for each in studies}
    unfinished = [each.is_unfinished(*each.planned_targets) for each in studies]
    cells: list[list[_Cell]] = []
    for row in table.rows:
        averages = [row.by_dataset[x].overall if x in row.by_dataset else None for x in datasets]
        figures = map(_figure, [*averages, row.overall])
        cells.append(list(zip(figures, [*unfinished, any(unfinished)], strict=True)))
    rows = [
        [row.label + UNDERFIT_MARK * any(x.underfit for x in row.by_dataset.values()), *own]
        for row, own in zip(table.rows, _marked(cells, studies[0].settings), strict=True)
    ]
    columns = [
        name
        if each.planned_targets == each.table.study.short_names
        else f"{name} ({', '.join(each.planned_targets)})"
        for name, each in datasets.items()
    ]
    title = f"Chosen by {table.criterion.label}, and averaged over each data set's targets"
    return _with_differences(title, ["Algorithm", *columns, AVERAGE], rows, table, studies[0])


def _figure(average: Average | None) -> Estimate | float | None:
    return (average.over_seeds or average.mean) if average else None


def _marked(rows: list[list[_Cell]], settings: Options) -> list[list[str]]:
    columns = []
    for cells in zip(*rows, strict=True):
        means = [x.mean if isinstance(x, Estimate) else x for x, _ in cells]
        known = [mean for mean in means if mean is not None]
        texts = [mean_text(settings, *cell) for cell in cells]
        columns.append(
            [
                Best(text)
                if len(known) > 1 and mean is not None and mean >= max(known) - TIE
                else text
                for mean, text in zip(means, texts, strict=True)
            ]
        )
    return [list(row) for row in zip(*columns, strict=True)]


def _with_differences(
    title: str,
    header: list[str],
    rows: list[list[str]],
    table: AlgorithmTable | AcrossTable,
    summary: Summary,
) -> Grid:
    notes = [error_note(summary.settings)]
    terms = {table.criterion.label: table.criterion.meaning}
    if any(row[0].endswith(UNDERFIT_MARK) for row in rows):
        terms["underfit"] = "some of its picks fail to fit their sources, so it is no fair baseline"
    if len(rows) > 1 and table.baseline:
        differences = [row.difference for row in table.rows]
        header = [*header, f"vs {table.baseline}", "95% interval"]
        terms[header[-2]] = "the mean difference in points, paired by seed"
        rows = [
            [*row, figure(each.mean if each else None, "+z.2f"), interval(each)]
            for row, each in zip(rows, differences, strict=True)
        ]
    elif len(rows) > 1:
        wanted = summary.settings.baseline or USUAL_BASELINE
        notes.append(f"There is no {wanted} to compare with; --baseline names another algorithm.")
    return replace(Grid.of_figures(title, header, rows, note=" ".join(notes)), terms=terms)
