"""Many studies at a glance: the paper's three tables, and a line for each study."""

import os
from collections.abc import Sequence
from dataclasses import replace

from selection import published
from selection.criteria import BASELINE, OURS
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import by_algorithm
from selection.evaluation.comparison import comparisons
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import recommend
from selection.report.analysis import by_access
from selection.report.answer import Answer
from selection.report.cautions import progress_note
from selection.report.glossary import Glossary
from selection.report.grid import BLANK, Grid, gain_cell, interval, score_cell, sentences
from selection.report.layout import Section, accuracy_grid, headline, published_line
from selection.report.naming import setup_of
from selection.report.notes import protocol_differences, published_rows
from selection.statistics import over_seeds

_UNDER_RANDOM = " (!)"


def overview_sections(evaluations: Sequence[Evaluation]) -> list[Section]:
    tables = [_papers_table(dataset, evaluations) for dataset in published.PUBLISHED]
    caption = f"Of {published.CITATION}. Accuracy in percent, with each domain left out in turn."
    places = [os.path.relpath(x.table.folder) if x.table.folder else x.name for x in evaluations]
    lines = glance(evaluations, places).with_columns([0, 1, 2, 3, 4, 5, 7])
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
    header = [
        "Study",
        "Val",
        "Use",
        "Its gain",
        "Ours vs Val",
        "95% interval",
        "Best algorithm",
        "Seeds",
    ]
    terms = {
        "Val": "the score on unseen domains of the pick by validation on the sources",
        "Use": f"the rule that the study advises; with{_UNDER_RANDOM}, a random pick does better",
        "Its gain": "that rule's, over Val",
        "Ours vs Val": "what the paper's variation criterion gains on Val, paired by seed",
        "Best algorithm": "the one with the best average, which may be within noise of the next",
    }
    rows = [[name, *_row(each)] for name, each in zip(names, evaluations, strict=True)]
    return Grid("At a glance", header, "lrlrrrlr", [rows], terms=terms)


def _row(evaluation: Evaluation) -> list[str]:
    best, targets = recommend(evaluation), evaluation.targets
    gains = {each.method.name: each.difference for each in comparisons(evaluation)}
    ours, val = gains.get(OURS), over_seeds(evaluation.scores(VAL))
    algorithms = {
        row.label: evaluation.metric.sign * row.overall.mean
        for table in by_algorithm(evaluation, [BASELINE])
        for row in table.rows
        if row.overall
    }
    return [
        score_cell(evaluation, val.mean if val else None, *targets),
        best.method.label + _UNDER_RANDOM * best.is_under_random if best.score else BLANK,
        gain_cell(evaluation, gains.get(best.method.name), *targets),
        gain_cell(evaluation, ours, *targets),
        interval(ours, evaluation.metric),
        max(algorithms, key=algorithms.__getitem__, default=BLANK),
        str(len(evaluation.seeds) or BLANK),
    ]


def gains_by_study(evaluations: Sequence[Evaluation], names: Sequence[str]) -> Grid:
    """A row for each study and method."""
    rows = [
        (
            x.method,
            [
                name,
                x.method.label,
                gain_cell(each, x.difference, *each.sites),
                interval(x.difference, each.metric),
                str(x.difference.n),
            ],
        )
        for name, each in zip(names, evaluations, strict=True)
        for x in comparisons(each)
        if x.difference and x.method.name in headline(each, [OURS])
    ]
    header = ["Study", "Rule", "vs Val", "95% interval", "Seeds"]
    return Grid(
        "Each method's gain in each study", header, "llrrr", list(filter(None, by_access(rows)))
    )
