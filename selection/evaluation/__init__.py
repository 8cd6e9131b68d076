"""What each method scores on each site and seed, whether a gain is real, and what to use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmark.common.console import warn
from benchmark.common.errors import UserError
from benchmark.store.candidates import FOLDER_COLUMN, CandidateTable
from selection.evaluation.merge import merge_tables, pool_studies
from selection.evaluation.narrowing import narrowed
from selection.evaluation.outcomes import Evaluation, EvaluationSettings
from selection.metrics import metrics_for
from selection.predictions.columns import metric_of, with_columns
from selection.predictions.ensembles import ensemble_figures


def evaluate(tables: Sequence[CandidateTable], settings: EvaluationSettings) -> list[Evaluation]:
    """One for each study that can be measured by the metric."""
    studies = merge_tables([with_columns(table) for table in tables])
    studies = narrowed(studies, settings.algorithms, settings.exclude, settings.seeds)
    evaluations, refusals = [], {}
    for name, table in (pool_studies(studies) if settings.pool else studies).items():
        try:
            evaluation = Evaluation.of(name, table, metric_of(table, settings.metric), settings)
        except UserError as error:
            refusals[name] = error
            continue
        table = replace(evaluation.table, ensembles=_ensembles(table, [evaluation]))
        evaluations.append(replace(evaluation, table=table))
    for name, refusal in refusals.items():
        if not evaluations:
            raise refusal
        warn(f"{name} is left out. {refusal}")
    return evaluations


def self_contained(table: CandidateTable, members: int | None = None) -> CandidateTable:
    """With all that its predictions give, under every metric: fit to be kept without the runs."""
    table = with_columns(table)
    if FOLDER_COLUMN not in table.rows:
        return table
    evaluations = [
        Evaluation.of("", table, metric, EvaluationSettings(members=count))
        for metric in metrics_for(table.study.groups, table.study.n_outputs)
        for count in {None, members}
    ]
    return replace(table, ensembles=dict(sorted(_ensembles(table, evaluations).items())))


def _ensembles(table: CandidateTable, evaluations: list[Evaluation]) -> dict[str, dict[str, Any]]:
    wanted = ((members, each.metric) for each in evaluations for members in each.all_members())
    return ensemble_figures(table, wanted)
