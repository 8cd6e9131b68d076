"""Rankings of the algorithms: tables by target and by data set, and the conclusion in words."""

from collections.abc import Sequence
from dataclasses import replace

from selection.criteria import OURS
from selection.criteria.builtin import DOMAINBED_CRITERIA
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import USUAL_BASELINE, AlgorithmTable
from selection.metrics import Metric
from selection.published import AVERAGE
from selection.report.analysis import seed_counts
from selection.report.answer import (
    Conclusion,
    describe_gain,
    describe_significant_gains,
    score_text,
    selection_bias_warning,
)
from selection.report.grid import (
    BLANK,
    UNDERFIT_MARK,
    Grid,
    NumberCell,
    gain_cell,
    interval_cell,
    join_sentences,
    mean_cell,
)
from selection.report.notes import error_note, published_figures
from selection.statistics import TIE

MAIN_CRITERIA = (*DOMAINBED_CRITERIA, OURS)


def best_algorithm(tables: Sequence[AlgorithmTable], metric: Metric) -> Conclusion:
    """Say which algorithm is best under the first criterion that does not read the target."""
    table = next((each for each in tables if each.method.access == "none"), None)
    means = {row.label: row.overall.mean for row in table.rows if row.overall} if table else {}
    if table is None or len(means) < 2:
        return Conclusion()
    best = max(means, key=lambda label: metric.sign * means[label])
    differences = {row.label: row.difference for row in table.rows}
    best_gain = differences.pop(best)
    evidence = [describe_significant_gains(differences, table.baseline or "", "other algorithm")]
    if best_gain and best_gain.verdict == "better" and len(means) > 2:
        evidence.append(selection_bias_warning(best, len(means)))
    return Conclusion(
        f"{best} has the best average, {score_text(means[best], metric)}, with models chosen by "
        f"{table.method.label}.",
        f"Its gain over {table.baseline} is {describe_gain(best_gain, metric)}."
        if best_gain
        else "",
        join_sentences(*evidence),
    )


def algorithm_grid(evaluation: Evaluation, table: AlgorithmTable) -> Grid:
    """Return the table of algorithms by target, with any published averages below."""
    targets, criterion = evaluation.targets, table.method
    rows = [
        [
            row.label + (UNDERFIT_MARK if row.underfit else ""),
            *(mean_cell(evaluation, row.cells.get(target), target) for target in targets),
            mean_cell(evaluation, row.average_over_seeds or row.average, *targets),
            seed_counts(map(row.cells.get, targets)),
        ]
        for row in table.rows
    ]
    title = f"Chosen by {criterion.label} for each seed, algorithm and target"
    grid = _with_differences(title, ["Algorithm", *targets, AVERAGE, "n"], rows, table, evaluation)
    cited = [
        each
        for each in published_figures(evaluation)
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


def across_grid(studies: Sequence[Evaluation], table: AlgorithmTable) -> Grid:
    """Return the table of algorithms by data set."""
    datasets = {each.table.study.dataset: each for each in studies}
    # An average over data sets is marked if any of them is unfinished.
    least_finished = max(studies, key=lambda each: each.n_missing(*each.planned_targets))
    rows = []
    for row in table.rows:
        dataset_means = [
            row.by_dataset[dataset].overall if dataset in row.by_dataset else None
            for dataset in datasets
        ]
        cells = [
            mean_cell(
                study, (mean.over_seeds or mean.mean) if mean else None, *study.planned_targets
            )
            for study, mean in zip(
                [*studies, least_finished], [*dataset_means, row.overall], strict=True
            )
        ]
        is_underfit = any(each.underfit for each in row.by_dataset.values())
        rows.append([row.label + (UNDERFIT_MARK if is_underfit else ""), *cells])
    columns = [
        name
        if each.planned_targets == each.table.study.short_names
        else f"{name} ({', '.join(each.planned_targets)})"
        for name, each in datasets.items()
    ]
    title = f"Chosen by {table.method.label}, and averaged over each data set's targets"
    return _with_differences(title, ["Algorithm", *columns, AVERAGE], rows, table, studies[0])


def _mark_best(rows: list[list[str]], metric: Metric) -> None:
    """Set `is_best` on the best cells of each column that has several numbers."""
    for column in zip(*rows, strict=True):
        known = [cell for cell in column if isinstance(cell, NumberCell) and cell.numbers]
        merits = [metric.sign * (cell.numbers[""] or 0) for cell in known]
        for cell, merit in zip(known, merits, strict=True):
            cell.is_best = len(known) > 1 and merit >= max(merits) - TIE


def _with_differences(
    title: str,
    header: list[str],
    rows: list[list[str]],
    table: AlgorithmTable,
    evaluation: Evaluation,
) -> Grid:
    """Build a table from the rows, adding each algorithm's gain over the baseline."""
    _mark_best(rows, evaluation.metric)
    notes = [error_note(evaluation.settings)]
    terms = {table.method.label: table.method.meaning}
    if any(row[0].endswith(UNDERFIT_MARK) for row in rows):
        terms["underfit"] = "some of its picks fail to fit their sources, so it is no fair baseline"
    if len(rows) > 1 and table.baseline:
        differences = [row.difference for row in table.rows]
        header = [*header, f"vs {table.baseline}", "95% interval"]
        terms[header[-2]] = "the mean gain, paired by seed"
        if len(rows) > 2:
            terms[header[-1]] = (
                f"widened by Bonferroni's rule, so that all {len(rows) - 1} hold together"
            )
        rows = [
            [*row, gain_cell(evaluation, each), interval_cell(each, evaluation.metric)]
            for row, each in zip(rows, differences, strict=True)
        ]
    elif len(rows) > 1:
        wanted = evaluation.settings.baseline_algorithm or USUAL_BASELINE
        notes.append(f"There is no {wanted} to compare with; --baseline names another algorithm.")
    return replace(Grid.of_figures(title, header, rows, note=" ".join(notes)), terms=terms)
