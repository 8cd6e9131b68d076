"""`python -m tests.bench.coral RUNS_DIR`: how CORAL's weight γ changes V, and the features.

It takes the last checkpoints of ERM's and CORAL's runs, and needs their snapshots.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.store.studies import find_tables
from selection import measure, noise_floor
from selection.predictions.columns import with_prediction_columns
from selection.predictions.reading import StoredCandidate
from tests.bench.harness import print_table


def figures(row):
    sources = StoredCandidate.of(row).folder.read_candidate(row.candidate).sources
    x, labels, domains = (each[~sources.is_validation] for each in list(vars(sources).values())[:3])
    live = x[:, np.ptp(x, axis=0) > 0].astype(np.float32)
    # With each feature at unit spread, none can hide under the bandwidth that they share.
    scaled = (live / live.std(0), labels, domains, "paper")
    return {
        "γ": json.loads(row.hparams).get("mmd_gamma", 0),
        "V": row.v_mean,
        "Dead": row.dead_share,
        "V of the live": row.v_live,
        "… at unit spread": measure(*scaled).variation.mean(),
        "… its noise floor": noise_floor(*scaled).mean(),
        "Spread of the live": np.median(live.std(0)),
        "Head V": row.v_head,
        "On target": row.target_acc,
    }


def lines(place):
    (table,) = find_tables(Path(place))
    rows = with_prediction_columns(table).rows.query("is_last and algorithm in ('ERM', 'CORAL')")
    means = pd.DataFrame(map(figures, rows.itertuples())).groupby("γ").mean()
    yield ["γ", *means.columns]
    for gamma, row in means.iterrows():
        yield [f"{gamma:g}", *(f"{each:.3f}" for each in row)]


if __name__ == "__main__":
    print_table(lines(sys.argv[1]))
