"""The figures of one study's report. Accuracies are in percent from here on."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.criteria import BASELINE, Criterion, Settings, applicable_criteria, choose
from selection.published import PublishedRow, protocol_differences, published_rows

_REPORTED_COLUMN = {"whole": "target_acc", "train": "target_train_acc"}
_RUN_SETTINGS = ["algorithm", "hparams", "draw", "seed", "target", "held_out"]


@dataclass(frozen=True)
class Pick:
    run: str
    candidate: str
    step: int
    algorithm: str
    hparams: dict[str, Any]
    averaging: str
    draw: int
    seed: int
    val_accuracy: float | None
    variation: float | None


@dataclass(frozen=True)
class Cell:
    target: str
    accuracy: float | None  # None without a pick, or without a target
    pick: Pick | None
    r0: float | None
    n_ineligible: int


@dataclass(frozen=True)
class MeasuredRow:
    criterion: Criterion
    cells: dict[str, Cell]  # for the targets that have candidates
    average: float | None  # None unless every domain has an accuracy
    gain: float | None  # of the average, over the baseline's


@dataclass(frozen=True, eq=False)
class Summary:
    name: str
    table: CandidateTable
    settings: Settings
    pool_sizes: dict[str, int]  # for the targets that have candidates, NO_TARGET last
    unfinished_targets: set[str]  # Their picks may change when the absent runs finish.
    searched_hparams: dict[str, set[str]]  # by algorithm: those that differ between its runs
    n_repeated_runs: int  # runs with another's settings, as after a change to the training code
    measured: list[MeasuredRow]
    published: list[PublishedRow]
    protocol_differences: list[str]


def summarise(name: str, table: CandidateTable, settings: Settings) -> Summary:
    study = table.study
    pools = _pools(table)
    pool_makeup = {target: Counter(pool["algorithm"].tolist()) for target, pool in pools.items()}
    published = published_rows(study)
    return Summary(
        name=name,
        table=table,
        settings=settings,
        pool_sizes={target: len(pool) for target, pool in pools.items()},
        unfinished_targets={absence.target for absence in table.absences},
        searched_hparams=_searched_hparams(table.rows),
        n_repeated_runs=_count_repeated_runs(table.rows),
        measured=_measured_rows(table, pools, settings) if pools else [],
        published=published,
        protocol_differences=protocol_differences(study, pool_makeup) if published else [],
    )


def _pools(table: CandidateTable) -> dict[str, pd.DataFrame]:
    if table.rows.empty:
        return {}
    # A run that held out a second domain serves leave-one-out, and is never picked itself.
    rows = table.rows[table.rows["held_out"] == ""]
    pools = {each: rows[rows["target"] == each] for each in [*table.study.short_names, NO_TARGET]}
    return {target: pool for target, pool in pools.items() if not pool.empty}


def _measured_rows(
    table: CandidateTable, pools: dict[str, pd.DataFrame], settings: Settings
) -> list[MeasuredRow]:
    reported = _REPORTED_COLUMN[table.study.reported_split]
    criteria = applicable_criteria(table.rows)
    cells = {
        criterion.name: {
            target: _cell(target, pool, criterion, settings, reported)
            for target, pool in pools.items()
        }
        for criterion in criteria
    }
    baseline = _average(cells[BASELINE], table.study.short_names)
    rows = []
    for criterion in criteria:
        average, gain = _average(cells[criterion.name], table.study.short_names), None
        if criterion.name != BASELINE and average is not None and baseline is not None:
            gain = average - baseline
        rows.append(MeasuredRow(criterion, cells[criterion.name], average, gain))
    return rows


def _cell(
    target: str, pool: pd.DataFrame, criterion: Criterion, settings: Settings, reported: str
) -> Cell:
    choice = choose(pool, criterion, settings)
    if choice.position is None:
        return Cell(target, None, None, choice.r0, choice.n_ineligible)
    row = pool.iloc[choice.position]
    pick = Pick(
        run=row["run"],
        candidate=row["candidate"],
        step=int(row["step"]),
        algorithm=row["algorithm"],
        hparams=json.loads(row["hparams"]),
        averaging=row["averaging"],
        draw=int(row["draw"]),
        seed=int(row["seed"]),
        val_accuracy=_percent(row["val_acc"]),
        variation=float(row[criterion.variation_column]) if criterion.variation_column else None,
    )
    accuracy = None if target == NO_TARGET else _percent(row[reported])
    return Cell(target, accuracy, pick, choice.r0, choice.n_ineligible)


def _percent(fraction: float) -> float | None:
    return 100 * float(fraction) if math.isfinite(fraction) else None


def _average(cells: dict[str, Cell], targets: list[str]) -> float | None:
    accuracies = [cells[target].accuracy for target in targets if target in cells]
    known = [accuracy for accuracy in accuracies if accuracy is not None]
    return fmean(known) if known and len(known) == len(targets) else None


def _searched_hparams(rows: pd.DataFrame) -> dict[str, set[str]]:
    if rows.empty:
        return {}
    searched = {}
    for algorithm, texts in rows.groupby("algorithm")["hparams"]:
        first, *others = map(json.loads, texts.unique())
        searched[str(algorithm)] = {
            key for other in others for key in {*first, *other} if first.get(key) != other.get(key)
        }
    return searched


def _count_repeated_runs(rows: pd.DataFrame) -> int:
    return 0 if rows.empty else int(rows.drop_duplicates("run").duplicated(_RUN_SETTINGS).sum())
