"""The columns of a candidate table that come from predictions."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from benchmark.common.console import progress_bar
from benchmark.common.errors import UserError
from benchmark.store.candidates import (
    FOLDER_COLUMN,
    NO_TARGET,
    TABLE_NAME,
    CandidateTable,
    Study,
    read_table,
)
from benchmark.store.studies import StudyFolder, study_folder_of
from selection.criteria.builtin import LACK_COLUMN
from selection.metrics import ACCURACY, Groups, Metric, find_metric, metrics_for, softmax
from selection.predictions.answers import Answers, known_mean
from selection.predictions.reading import NoPredictionsError, Predictor
from selection.unlabelled import estimated_accuracy

# The loss tells a run from another training of it.
_ROW_KEYS = ["run", "candidate", "target", "held_out", "val_loss"]
_ROLES = ("val", "worst_val", "held_out", "target", "target_train", "target_val")
NOT_STORED = "the table was stored without predictions, and lies apart from its runs"
_TEXTS = {"undefined": "{}", "val_unpredicted": "[]", "target_unpredicted": "[]"}


def with_columns(table: CandidateTable) -> CandidateTable:
    """A table that lies apart from its runs stays as it is."""
    folder, rows = study_folder_of(table), table.rows
    if folder is None or rows.empty or FOLDER_COLUMN in rows:
        return table
    rows = rows.assign(**{FOLDER_COLUMN: [str(folder.run(run).path) for run in rows["run"]]})
    if LACK_COLUMN in rows and rows[LACK_COLUMN].notna().all():
        return replace(table, rows=rows)
    rows = rows.drop(columns=_names(table.study), errors="ignore")  # Stored rows, beside new ones.
    known, ensembles = _stored(folder, table)
    groups, added = folder.read_groups(), []
    with progress_bar(len(rows), "Reading predictions", "candidate") as progress:
        for row in rows.itertuples():
            key = tuple(getattr(row, name) for name in _ROW_KEYS)
            added.append(known.get(key) or _columns(row, table.study, groups))
            progress.update()
    rows = pd.concat([rows, pd.DataFrame(added, rows.index, _names(table.study))], axis=1)
    return replace(table, rows=rows, ensembles=ensembles)


def metric_of(table: CandidateTable, name: str) -> Metric:
    """The named metric, if the table has its figures."""
    metric, rows = find_metric(name, table.study.groups), table.rows
    if metric.name == ACCURACY or rows.empty:
        return metric
    lacks = rows[LACK_COLUMN].fillna(NOT_STORED) if LACK_COLUMN in rows else [NOT_STORED]
    if "" not in set(lacks):
        raise UserError(
            f"{metric.name} needs predictions, and these candidates have none: {min(lacks)}. "
            "Use accuracy, or else a sweep's own folder, swept anew if need be."
        )
    return metric


def under(table: CandidateTable, metric: Metric) -> CandidateTable:
    """With the metric in the accuracy columns, where every criterion and figure finds it."""
    rows = table.rows
    if rows.empty:
        return table
    moved = {f"{role}_acc": rows.get(f"{role}_{metric.key}", math.nan) for role in _ROLES}
    plain = {
        f"{role}_accuracy": rows[f"{role}_acc"]
        for role in ("val", "target")
        if f"{role}_acc" in rows
    }
    swapped = {} if metric.name == ACCURACY else moved
    return replace(table, rows=rows.assign(**plain, **swapped))


def _other_metrics(study: Study) -> list[Metric]:
    """A run records its accuracy itself."""
    return [metric for metric in metrics_for(study.groups) if metric.name != ACCURACY]


def _names(study: Study) -> list[str]:
    by_metric = (f"{role}_{metric.key}" for metric in _other_metrics(study) for role in _ROLES)
    return [*by_metric, "target_estimate", *_TEXTS, LACK_COLUMN]


def _stored(folder: StudyFolder, table: CandidateTable) -> tuple[dict, dict]:
    """What the study's last sweep worked out, which saves reading every file again."""
    with suppress(UserError):
        stored = read_table(folder.path / TABLE_NAME)
        if LACK_COLUMN in stored.rows and stored.study.groups == table.study.groups:
            whole = stored.rows[stored.rows[LACK_COLUMN] == ""].set_index(_ROW_KEYS)
            return whole[_names(table.study)].to_dict("index"), stored.ensembles
    return {}, {}


def _columns(row: Any, study: Study, groups: Groups) -> dict[str, Any]:
    predictor = Predictor.of(row)
    unseen = [] if row.target == NO_TARGET else ["target", *["held_out"] * bool(row.held_out)]
    try:
        parts = [predictor.read(part) for part in ("validation", *unseen)]
    except NoPredictionsError as error:
        return {**_TEXTS, LACK_COLUMN: str(error)}
    validation, *others = (Answers(softmax(each.logits), each, groups) for each in parts)
    # A run that holds out two domains has a row with each as the target.
    if row.held_out and study.short_names[others[0].samples.domains[0]] == row.held_out:
        others.reverse()
    target, held_out = [*others, None, None][:2]

    found: dict[str, Any] = {
        LACK_COLUMN: "",
        "val_unpredicted": validation.unpredicted(study.classes),
    }
    undefined = {}
    for metric in _other_metrics(study):
        sources = validation.by_domain(metric)
        known = [value for value in sources.values() if math.isfinite(value)]
        found[f"val_{metric.key}"] = known_mean(known)
        found[f"worst_val_{metric.key}"] = min(known, default=math.nan)
        if lacking := [study.domains[each] for each in sources if math.isnan(sources[each])]:
            undefined[metric.name] = lacking
        if held_out:
            found[f"held_out_{metric.key}"] = held_out.on_split(metric, "train")
        if target:
            for role, split in zip(_ROLES[3:], ("whole", "train", "val"), strict=True):
                found[f"{role}_{metric.key}"] = target.on_split(metric, split)
    if target:
        sources_side = (validation.samples.logits, validation.samples.labels)
        found["target_estimate"] = estimated_accuracy(*sources_side, target.samples.logits)
        found["target_unpredicted"] = target.unpredicted(study.classes)
    return {**_TEXTS, **found, "undefined": json.dumps(undefined)}
