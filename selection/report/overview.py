"""Many studies at a glance: the paper's three tables, and a line for each study."""

import os
from collections.abc import Sequence
from dataclasses import replace

from selection import published
from selection.criteria import BASELINE, CRITERIA
from selection.criteria.builtin import READINGS
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import by_algorithm
from selection.evaluation.comparison import comparisons
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import recommend
from selection.report.analysis import group_by_access
from selection.report.answer import Conclusion
from selection.report.cautions import progress_note
from selection.report.glossary import Glossary
from selection.report.grid import (
    BLANK,
    Grid,
    NumberCell,
    gain_cell,
    interval_cell,
    join_sentences,
    score_cell,
)
from selection.report.layout import Section, accuracy_grid, headline_methods, published_line
from selection.report.naming import setup_of
from selection.report.notes import pool_sizes, protocol_differences, published_rows
from selection.statistics import Estimate, estimate_over_seeds

_UNDER_RANDOM = " (!)"
_BEST_ALGORITHM = "Best algorithm"


def overview_sections(evaluations: Sequence[Evaluation]) -> list[Section]:
    """Return two sections: the paper's three tables, and a summary of all studies."""
    studies = papers_experiments_first(evaluations)
    folders = [os.path.relpath(x.table.folder) if x.table.folder else x.name for x in studies]
    summary = glance(studies, folders)
    # A terminal has no room for this column.
    summary = summary.with_columns(
        [at for at, heading in enumerate(summary.header) if heading != _BEST_ALGORITHM]
    )
    summary.terms.pop(_BEST_ALGORITHM)
    grids = [summary, gains_by_reading(studies, folders)]
    return [
        papers_section(studies),
        Section(
            "All studies", "`shiftbed report STUDY` gives one in full.", Conclusion(), grids, []
        ),
    ]


def papers_experiments_first(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    return sorted(evaluations, key=lambda x: not published.is_papers_experiment(x.table.study))


def papers_section(evaluations: Sequence[Evaluation]) -> Section:
    """Return the paper's three tables, with our rows beside the published ones."""
    tables = [_papers_table(dataset, evaluations) for dataset in published.PUBLISHED]
    caption = f"Of {published.PAPER}. Accuracy in percent, with each domain left out in turn."
    return Section("The paper's three tables", caption, Conclusion(), tables, [])


def _papers_table(dataset: str, evaluations: Sequence[Evaluation]) -> Grid:
    """Return one data set's table, from the fine-tuned study that is nearest to the paper's."""
    fine_tuned = [
        each
        for each in evaluations
        if (each.table.study.dataset, each.table.study.inputs) == (dataset, "pixels")
        and each.sites
        and published_rows(each)
    ]
    if not fine_tuned:
        rows = published.PUBLISHED[dataset]
        targets = list(rows[0].accuracies)
        return Grid.of_figures(
            f"{dataset}: not run",
            ["Rule", *targets, "avg", "acc inc"],
            [published_line(row, targets) for row in rows],
            note=f"To run it: make sweep DATASET={dataset} PRESET=authors BUDGET=24h. Without a "
            "GPU, use PRESET=brief.",
        )
    nearest = min(
        fine_tuned,
        key=lambda x: (
            not published.is_papers_network(x.table.study),
            *map(len, protocol_differences(x)),
        ),
    )
    grid = Glossary(nearest).explain(accuracy_grid(nearest, papers_only=True))
    title = f"{dataset}: {setup_of(nearest.table.study)}, {pool_sizes(nearest)}"
    return replace(grid, title=title, note=join_sentences(grid.note, progress_note(nearest)))


def glance(evaluations: Sequence[Evaluation], names: Sequence[str]) -> Grid:
    """Return a row for each study, with its size and the rule that it advises."""
    header = ["Study", "Candidates", "Seeds", "Val", "Use", "Its gain", _BEST_ALGORITHM]
    terms = {
        "Candidates": "the size of a target's pool, over all seeds",
        "Val": "the score on unseen domains of the pick by validation on the sources",
        "Use": f"the rule that the study advises; with{_UNDER_RANDOM}, a random pick does better",
        "Its gain": "that rule's, over Val",
        _BEST_ALGORITHM: "the one with the best average, which may be within noise of the next",
    }
    rows = [[name, *_glance_row(each)] for name, each in zip(names, evaluations, strict=True)]
    return Grid("At a glance", header, "lrrrlrl", [rows], terms=terms)


def _glance_row(evaluation: Evaluation) -> list[str]:
    """Return one study's cells in the summary, without its name."""
    best, targets = recommend(evaluation), evaluation.targets
    val = estimate_over_seeds(evaluation.scores(VAL))
    algorithms = {
        row.label: evaluation.metric.sign * row.overall.mean
        for table in by_algorithm(evaluation, [BASELINE])
        for row in table.rows
        if row.overall
    }
    return [
        _pool_size_cell(evaluation),
        str(len(evaluation.seeds) or BLANK),
        score_cell(evaluation, val.mean if val else None, *targets),
        best.method.label + _UNDER_RANDOM * best.is_under_random if best.score else BLANK,
        gain_cell(evaluation, _gains(evaluation).get(best.method.name), *targets),
        max(algorithms, key=algorithms.__getitem__, default=BLANK),
    ]


def _pool_size_cell(evaluation: Evaluation) -> NumberCell:
    sizes = [len(pool) for pool in evaluation.pools.values()] or [0]
    least, most = min(sizes), max(sizes)
    return NumberCell(f"{most:,}" if least == most else f"{least:,} to {most:,}", {"": most})


def _gains(evaluation: Evaluation) -> dict[str, Estimate | None]:
    return {each.method.name: each.difference for each in comparisons(evaluation)}


def gains_by_reading(evaluations: Sequence[Evaluation], names: Sequence[str]) -> Grid:
    """Return a table of each study's gain over Val for each variant of the paper's criterion."""
    rows = [
        [name, *(_gain_with_interval(each, _gains(each).get(reading)) for reading in READINGS)]
        for name, each in zip(names, evaluations, strict=True)
    ]
    return Grid.of_figures(
        "The paper's criterion against Val, in its three readings",
        ["Study", *(CRITERIA[reading].label for reading in READINGS)],
        rows,
        note="Each cell is the gain over Val, chosen within each seed, with its 95% interval over "
        "seeds. V is the mean variation of all features, the mean over informative features, or "
        "the greatest. A reading that has no pick for some target is blank.",
    )


def _gain_with_interval(evaluation: Evaluation, gain: Estimate | None) -> NumberCell:
    mean, ends = (
        gain_cell(evaluation, gain, *evaluation.targets),
        interval_cell(gain, evaluation.metric),
    )
    return NumberCell(f"{mean} ({ends})", mean.numbers | ends.numbers) if ends.numbers else mean


def gains_by_study(evaluations: Sequence[Evaluation], names: Sequence[str]) -> Grid:
    """Return a table of gains over Val, with a row for each study and method."""
    rows = [
        (
            comparison.method,
            [
                name,
                comparison.method.label,
                gain_cell(evaluation, comparison.difference, *evaluation.sites),
                interval_cell(comparison.difference, evaluation.metric),
                str(comparison.difference.n),
            ],
        )
        for name, evaluation in zip(names, evaluations, strict=True)
        for comparison in comparisons(evaluation)
        if comparison.difference
        and comparison.method.name in headline_methods(evaluation, READINGS)
    ]
    header = ["Study", "Rule", "vs Val", "95% interval", "Seeds"]
    return Grid(
        "Each method's gain in each study",
        header,
        "llrrr",
        list(filter(None, group_by_access(rows))),
    )
