"""The target never reaches a choice."""

import numpy as np
import pandas as pd
import pytest

from selection.criteria import CRITERIA, Pool, choose
from selection.criteria.pool import without_target
from selection.methods import PLAIN_ENSEMBLE
from selection.predictions.columns import with_prediction_columns
from tests.sweeping import TINY, sweep_here, write_images

PROBE = ["preset=probe", "backbone=cnn", "weights=random", "hidden=16"]


def swept(out, data, settings):
    sweep = sweep_here(out, *TINY, *settings, f"dataset={data}", "targets=[b]")
    rows = with_prediction_columns(sweep.folder.table()).rows.drop(columns="folder")
    per_feature = [
        values
        for run, candidate in zip(rows.run, rows.candidate, strict=True)
        for name, values in sorted(
            sweep.folder.run(run).read_per_feature(sweep.context.scoring_key, candidate).items()
        )
        if not name.startswith("target_")
    ]
    # The end of a run's name is the data's fingerprint.
    return rows.assign(run=rows.run.str.rpartition("-")[0]), np.concatenate(per_feature)


@pytest.mark.parametrize(
    "settings",
    [[], [*PROBE, "algorithms=[ERM,Mixup]"], ["augment=true", "averaging=swad", "algorithms=ERM"]],
    ids=["end to end", "probe", "augmented and averaged"],
)
def test_another_target_moves_no_score_and_no_choice(tmp_path, settings):
    data = write_images(tmp_path / "data")
    before, features_before = swept(tmp_path / "before", data, settings)
    # Other images, more of them, and the labels the other way round. It lies between the sources.
    write_images(data, domains=("b",), classes=("y", "x"), count=19, seed=1)
    after, features_after = swept(tmp_path / "after", data, settings)

    assert (before.target_loss != after.target_loss).all()
    pd.testing.assert_frame_equal(without_target(before), without_target(after), check_exact=True)
    np.testing.assert_array_equal(features_before, features_after)
    for criterion in (
        x for x in CRITERIA.values() if set(x.columns) <= set(without_target(before))
    ):
        assert choose(before, criterion).position == choose(after, criterion).position
    members = [Pool.of(rows).choose(PLAIN_ENSEMBLE, None).ranking for rows in (before, after)]
    np.testing.assert_array_equal(*members)
