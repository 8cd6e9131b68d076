"""Training curves: each algorithm's accuracy and loss terms by step."""

import math
from functools import partial

import pandas as pd

from selection.curves import ACCURACIES, training_curves
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import AlgorithmTable
from selection.report.blocks import Axes, Figure, Panel
from selection.report.figures.style import COLOURS, line_style, shorten

_TITLES = {"val_acc": "On validation", "target_acc": "On the target"}
_MOST_TERMS = 4


def training_figure(evaluation: Evaluation, table: AlgorithmTable) -> Figure | None:
    """Return the mean training curves of the picked runs of the baseline and best algorithms."""
    rows, sign = evaluation.table.pickable, evaluation.metric.sign
    ranked = sorted(
        table.rows, key=lambda row: -sign * row.overall.mean if row.overall else math.inf
    )
    by_interest = [*(x for x in ranked if x.label == table.baseline), *ranked]
    chosen = list(dict.fromkeys(row.algorithm for row in by_interest))[: len(COLOURS)]
    # Whatever the report's metric, runs log plain accuracy. So `val_acc` and `target_acc` are
    # replaced by `val_accuracy` and `target_accuracy`.
    rows = rows.assign(**{x: rows[f"{x}uracy"] for x in _TITLES if f"{x}uracy" in rows})
    if evaluation.table.study.reported_split == "train" and "target_acc" not in rows:
        rows = rows.assign(target_acc=rows["target_train_acc"])
    means = {}
    for row in (row for row in table.rows if row.algorithm in chosen):
        curves = training_curves(rows[rows["run"].isin(row.runs)])
        means[row.label] = curves.groupby(["term", "step"])["value"].mean()
    steps = pd.concat(means).reset_index().groupby("term")["step"].agg(["nunique", "size"])
    terms = steps[steps["nunique"] > 1].sort_values("size", ascending=False, kind="stable").index
    if not evaluation.table.study.label_type.has_classes:  # Runs of format 3 made up accuracies.
        terms = terms.drop(list(ACCURACIES), errors="ignore")
    losses = [term for term in terms if term not in ACCURACIES]
    styles = {name: line_style(at) for at, name in enumerate(means)}

    def draw(term: str, axes: Axes) -> None:
        for name, curves in means.items():
            if term in curves:
                curve = curves[term] * (100 if term in _TITLES else 1)
                axes.plot(curve, lw=1.3, marker="o", ms=3 * (len(curve) < 12), **styles[name])
        low, high = axes.dataLim.intervaly
        if term not in _TITLES and 0 < 30 * low < high:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        axes.set(xlabel="step", ylabel="accuracy (%)" if term in _TITLES else "")

    panels = [
        Panel(_TITLES.get(term, shorten(term, 28)), partial(draw, term), height=2.1)
        for term in [*(x for x in _TITLES if x in terms), *losses[:_MOST_TERMS]]
    ]
    caption = f"The mean over the runs that {table.method.label} picks for each seed and target."
    if losses:
        caption += " Loss terms are of one training batch, and each algorithm defines its own."
    if len(losses) > _MOST_TERMS:
        caption += f" {_MOST_TERMS} of the {len(losses)} terms are drawn."
    if len(chosen) < len(ranked):
        caption += f" Of {len(ranked)} algorithms, these are the baseline and the best."
    legend = [(shorten(name, 24), style) for name, style in styles.items()]
    return Figure("training", "Training curves", caption, panels, legend) if panels else None
