"""A sweep of one run on a CSV of 100 columns, from an empty cache, at two sizes."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.bench.harness import whole

_ROWS_AT_ONCE = 50_000


def _part(random, sites):
    numbers = random.normal(size=(90, _ROWS_AT_ONCE)).round(3)
    columns = {
        f"x{n}": pa.array(x, mask=random.random(len(x)) < 0.05) for n, x in enumerate(numbers)
    }
    columns |= {f"c{n}": random.choice(["low", "mid", "high"], _ROWS_AT_ONCE) for n in range(10)}
    columns["label"] = numbers[:5].sum(0) + random.normal(size=_ROWS_AT_ONCE) > 0
    return pa.table({**columns, "domain": random.choice(list(sites), _ROWS_AT_ONCE)})


def write(path, n_rows, sites="abcd", seed=0):
    random = np.random.default_rng(seed)
    with pyarrow.csv.CSVWriter(path, _part(random, sites).schema) as writer:
        for start in range(0, n_rows, _ROWS_AT_ONCE):
            writer.write(_part(random, sites)[: n_rows - start])
    return path


def whole_command(path):
    one = ["algorithms=ERM", "hparams.weight_decay=0", "seeds=0", "targets=d", "device=cpu"]
    places = [f"dataset={path}", f"out={path}.runs", f"cache_dir={path}.cache"]
    return whole("shiftbed", "sweep", *one, *places)


def growth(place):
    yield [
        "A table's rows",
        "Load, train and report",
        "Time over the first's",
        "Peak memory, all processes",
    ]
    sides = []
    for n_rows in (100_000, 1_000_000):
        write(path := place.scratch / f"{n_rows}.csv", n_rows)
        sides.append(side := whole_command(path))
        figures = (f"{side.seconds:.0f} s", f"{side.seconds / sides[0].seconds:.1f}×")
        yield [f"{n_rows:,}", *figures, f"{side.peak_bytes / 1e9:.1f} GB"]
