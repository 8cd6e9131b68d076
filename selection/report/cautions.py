"""Doubts about the figures: underfit runs, idle picks, and what predictions leave undefined."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from benchmark.store.candidates import NO_TARGET
from selection.criteria import BASELINE, OURS, Criterion
from selection.criteria.builtin import ADAPTED, LACK_COLUMN
from selection.metrics import ACCURACY
from selection.predictions.columns import NOT_STORED
from selection.report.fit import MARGIN
from selection.report.grid import counted
from selection.report.naming import place
from selection.report.summary import Summary

_MOST_CLASSES_NAMED = 5


def fit_warnings(summary: Summary) -> list[str]:
    if summary.underfit.empty:
        return []
    totals = summary.candidates.groupby("algorithm")["run"].nunique()
    counts = [
        f"{len(runs):,} of {summary.algorithm_labels[str(name)]}'s {counted(totals[name], 'run')} "
        f"({100 * runs['val'].mean():.0f}% on source validation)"
        for name, runs in summary.underfit.groupby("algorithm")
    ]
    return [
        f"Underfit: {'; '.join(counts)}. They fail to fit their sources: they stay over "
        f"{100 * MARGIN:g} points under the best run there, or that close to guessing. Unless a "
        "penalty is meant to do that, tune them before quoting them as baselines."
    ]


def prediction_notes(summary: Summary) -> list[str]:
    if not summary.pools:
        return []
    if LACK_COLUMN not in summary.candidates:
        # Another tool's sweep never had them.
        is_ours = bool(summary.table.study.fingerprint) and not summary.settings.by
        return [f"There are no ensembles or estimates, as {NOT_STORED}."] * is_ours
    asked = () if summary.settings.by else summary.settings.criteria or (BASELINE, OURS)
    leading = [each for each in summary.criteria if each.name in asked or each.combines]
    doubts = [f"Warning: {each}" for each in pick_warnings(summary, leading, summary.pools)]
    return [*doubts, *_undefined(summary), *_adaptation(summary), *_missing(summary)]


def pick_warnings(
    summary: Summary, criteria: Sequence[Criterion], targets: Iterable[str]
) -> list[str]:
    """Of picks that are no better than a constant answer, or that never give some class."""
    idle, blind = defaultdict(list), defaultdict(list)
    for criterion in criteria:
        cells = [summary.cell(target, criterion) for target in targets]
        idle[", ".join(place(cell.target) for cell in cells if cell.is_idle)].append(
            criterion.label
        )
        gaps = (f"{_some(x.unpredicted)} for {place(x.target)}" for x in cells if x.unpredicted)
        blind["; ".join(gaps)].append(criterion.label)
    commonest = _some(sorted({each["majority_class"] for each in summary.ensembles.values()}))
    remedy = "If the classes are skewed, sweep with class_balanced=true"
    remedy += " and use --metric balanced_accuracy" * (summary.metric.name == ACCURACY)
    return [
        *(
            f"{', '.join(labels)}: no better than always answering the sources' commonest class "
            f"({commonest}) for {where}. {remedy}."
            for where, labels in idle.items()
            if where
        ),
        *(f"{', '.join(labels)}: never predicts {x}." for x, labels in blind.items() if x),
    ]


def _some(classes: list[str]) -> str:
    return ", ".join(classes) if len(classes) <= _MOST_CLASSES_NAMED else f"{len(classes)} classes"


def _undefined(summary: Summary) -> Iterator[str]:
    metric, rows = summary.metric, summary.candidates
    rows = rows[rows[LACK_COLUMN] == ""]
    texts = rows["undefined"].unique()
    if sources := sorted({name for x in texts for name in json.loads(x).get(metric.name, [])}):
        yield (
            f"{metric.label} is undefined on a validation split of {', '.join(sources)}, as "
            f"{metric.why_undefined}; the other sources choose. stratify=true may mend that."
        )
    blank = [
        target
        for target, pool in summary.pools.items()
        if target != NO_TARGET and all(map(math.isnan, summary.judge.accuracies(pool)))
    ]
    if blank and metric.why_undefined:
        yield f"{metric.label} is left blank for {', '.join(blank)}, as {metric.why_undefined}."


def _adaptation(summary: Summary) -> Iterator[str]:
    if not any(each.combines and each.name == ADAPTED for each in summary.criteria):
        return
    for target, figures in summary.ensembles.items():
        if reason := figures.get("declined"):
            yield f"Nothing is adapted to {target}, as its {reason}: the figure is the ensemble's."


def _missing(summary: Summary) -> Iterator[str]:
    lacks = Counter(summary.candidates[LACK_COLUMN].fillna(NOT_STORED))
    has_some = lacks.pop("", 0)
    for reason, count in sorted(lacks.items()):
        yield (
            f"No predictions for {counted(count, 'candidate')}, as {reason}. They join no "
            "ensemble, and have no estimate and no metric but accuracy."
        )
    wanted = [row for row in summary.measured if row.criterion.combines]
    absent = (
        [x for x, cell in wanted[0].cells.items() if cell.n_members and x not in summary.ensembles]
        if wanted
        else []
    )
    if has_some and absent:
        yield (
            f"No ensemble for {', '.join(map(place, absent))}: the table has no figures for these "
            "members, and their predictions are not at hand. Report on the sweeps' own folders."
        )
