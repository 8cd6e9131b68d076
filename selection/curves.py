"""Training curves, as a tidy table."""

import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.store.candidates import FOLDER_COLUMN
from benchmark.store.runs import RunFolder
from benchmark.store.studies import find_tables, study_folder_of

# A run logs accuracy for classes, and the mean absolute error for a number.
SCORE_TERMS = ("train_acc", "val_acc", "target_acc", "train_mae", "val_mae", "target_mae")
# These describe a run. `averaging` is how it averages its weights, and `draw` is the index of its
# hyperparameters in a random search.
_RUN_COLUMNS = [
    *("study", "dataset", "backbone", "run"),
    *("algorithm", "hparams", "averaging", "draw", "seed", "target"),
]


def training_curves(runs: str | os.PathLike | pd.DataFrame) -> pd.DataFrame:
    """Return a table with a row for each run, `step` and `term`, and its `value`.

    `runs` is a sweep's folder, or some rows of `sweeps.run`'s table. The terms are the algorithm's
    losses and the accuracies, as fractions, or for a numeric label the mean absolute errors. A
    table stored without its runs has no losses.
    """
    rows = runs if isinstance(runs, pd.DataFrame) else _candidates_in(runs)
    if rows.empty:
        return pd.DataFrame(columns=[*_RUN_COLUMNS, "step", "term", "value"])
    rows = rows[rows["held_out"] == ""]  # This drops the runs that leave out a second domain.
    run_columns = [name for name in _RUN_COLUMNS if name in rows]
    run_keys = [name for name in ("study", "run") if name in rows]
    one_row_per_run = rows.drop_duplicates(run_keys)
    logged = pd.DataFrame(
        [
            (*(run[name] for name in run_columns), *point)
            for run in one_row_per_run.to_dict("records")
            for point in _logged_losses(run.get(FOLDER_COLUMN))
        ],
        columns=[*run_columns, "step", "term", "value"],
    )
    score_columns = [name for name in SCORE_TERMS if name in rows]
    scores = rows.melt([*run_columns, "step"], score_columns, "term").dropna(subset="value")
    curves = pd.concat([logged, scores] if len(logged) else [scores])
    order = [*run_keys, "term", "step"]
    return curves.drop_duplicates(order).sort_values(order, ignore_index=True)


def _logged_losses(folder: Any) -> Iterator[tuple[int, str, float]]:
    """Yield (step, term, value) for each loss that a run logged, if its folder exists."""
    if not isinstance(folder, str):
        return
    try:
        points = RunFolder(user_path(folder)).read("metrics").get("losses", [])
    except FileNotFoundError:
        return
    for point in points:
        yield from ((point["step"], term, x) for term, x in point.items() if term != "step")


def _candidates_in(place: str | os.PathLike) -> pd.DataFrame:
    """Return the candidates of all studies in a folder, as one table.

    Where a study's runs are at hand, FOLDER_COLUMN has the path of each row's run.
    """
    if not (tables := find_tables(user_path(os.fspath(place)))):
        raise UserError(f"{place} holds no sweep. Give the folder that a sweep wrote to (its out).")
    frames = []
    for table in tables:
        study = table.study
        rows = table.rows.assign(study=study.name, dataset=study.dataset, backbone=study.backbone)
        frames.append(folder.with_run_folders(rows) if (folder := study_folder_of(table)) else rows)
    return pd.concat([each for each in frames if len(each)] or frames, ignore_index=True)
