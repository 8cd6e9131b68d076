"""Many studies at a glance: the paper's three tables, and a line for each study."""

import os
from collections.abc import Sequence
from dataclasses import replace

from selection import published
from selection.criteria import BASELINE, OURS
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import by_algorithm
from selection.evaluation.comparison import comparisons
from selection.evaluation.recommendation import recommend
from selection.report.answer import Answer
from selection.report.cautions import progress_note
from selection.report.glossary import Glossary
from selection.report.grid import BLANK, Grid, gain_cell, interval, mean_cell, sentences
from selection.report.layout import Section, accuracy_grid, published_line
from selection.report.naming import setup_of
from selection.report.notes import error_note, protocol_differences, published_rows


def overview_sections(evaluations: Sequence[Evaluation]) -> list[Section]:
    tables = [_papers_table(dataset, evaluations) for dataset in published.PUBLISHED]
    caption = f"Of {published.CITATION}. Accuracy in percent, with each domain left out in turn."
    places = [os.path.relpath(x.table.folder) if x.table.folder else x.name for x in evaluations]
    lines = glance(evaluations, places).with_columns([0, 1, 2, 3, 4, 6])
    lines.terms.pop("Best algorithm")
    return [
        Section("The paper's three tables", caption, Answer(), tables, []),
        Section("All studies", "`shiftbed report STUDY` gives one in full.", Answer(), [lines], []),
    ]


def _papers_table(dataset: str, evaluations: Sequence[Evaluation]) -> Grid:
    """From the fine-tuned study that is nearest to the paper's."""
    own = [
        each
        for each in evaluations
        if (each.table.study.dataset, each.table.study.inputs) == (dataset, "pixels")
        and each.sites
        and published_rows(each)
    ]
    if not own:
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
        own,
        key=lambda x: (
            not published.is_papers_network(x.table.study),
            *map(len, protocol_differences(x)),
        ),
    )
    grid = Glossary(nearest).explain(accuracy_grid(nearest, papers_only=True))
    title = f"{dataset}: {setup_of(nearest.table.study)}"
    return replace(grid, title=title, note=sentences(grid.note, progress_note(nearest)))


def glance(evaluations: Sequence[Evaluation], names: Sequence[str]) -> Grid:
    header = ["Study", "Use", "Score", "Ours vs Val", "95% interval", "Best algorithm", "Seeds"]
    terms = {
        "Use": "the rule for picking a model that the study advises",
        "Score": "what that gives on unseen domains, by the study's metric",
        "Val": "the pick by validation on the sources",
        "Ours vs Val": "what the paper's variation criterion gains on it, paired by seed",
        "Best algorithm": "the one with the best average, which may be within noise of the next",
    }
    rows = [[name, *_row(each)] for name, each in zip(names, evaluations, strict=True)]
    note = error_note(evaluations[0].settings) if evaluations else ""
    return Grid("At a glance", header, "llrrrlr", [rows], note, terms)


def _row(evaluation: Evaluation) -> list[str]:
    best, targets = recommend(evaluation), evaluation.targets
    ours = next((x.difference for x in comparisons(evaluation) if x.method.name == OURS), None)
    algorithms = {
        row.label: evaluation.metric.sign * row.overall.mean
        for table in by_algorithm(evaluation, [BASELINE])
        for row in table.rows
        if row.overall
    }
    return [
        best.method.label if best.score else BLANK,
        mean_cell(evaluation, best.score, *targets),
        gain_cell(evaluation, ours, *targets),
        interval(ours, evaluation.metric),
        max(algorithms, key=algorithms.__getitem__, default=BLANK),
        str(len(evaluation.seeds) or BLANK),
    ]
