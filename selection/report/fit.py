"""Runs that fail to fit their sources, and so say little about their algorithm."""

import pandas as pd

from benchmark.store.candidates import CandidateTable
from selection.pools import pickable

MARGIN = 0.1


def underfit_runs(table: CandidateTable) -> pd.DataFrame:
    """By run: its `algorithm`, and its best accuracy on the sources' `train` and `val` splits.

    A run must trail on both splits: on validation alone it may have overfitted, and on training
    alone it may be the others that have.
    """
    rows = pickable(table)
    if "train_acc" not in rows:
        return pd.DataFrame(columns=["algorithm", "train", "val"])
    rows = rows[~rows["run"].isin([absence.run for absence in table.absences])]
    peers = ["target", *rows.columns.intersection(["study"])]
    runs = rows.groupby("run").agg(
        **{name: (name, "first") for name in ("algorithm", *peers)},
        train=("train_acc", "max"),
        val=("val_accuracy" if "val_accuracy" in rows else "val_acc", "max"),
    )
    best = runs.groupby(peers)[["train", "val"]].transform("max")
    fails = (runs[["train", "val"]] < best - MARGIN).all(axis=1)
    if classes := table.study.classes:
        fails |= runs["train"] < 1 / len(classes) + MARGIN
    return runs.loc[fails, ["algorithm", "train", "val"]]
