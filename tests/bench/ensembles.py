"""What predictions, ensembles and adaptation add to a sweep, and how their memory grows."""

import tracemalloc
from dataclasses import replace

import numpy as np

from benchmark.common.machine import usable_cores
from benchmark.store.runs import RunFolder
from benchmark.store.studies import find_studies
from selection.evaluation import with_all_scores
from selection.predictions.columns import with_prediction_columns
from selection.predictions.ensembles import EnsemblePredictions
from selection.predictions.reading import StoredCandidate, store_adapted
from tests.bench.first_run import probe_runs
from tests.bench.harness import timed


def _copy(member, folder, times=1):
    """Stores a candidate's predictions again, as a worker does, with its target repeated."""

    def repeated(part):
        return type(part)(*(np.concatenate([column] * times) for column in vars(part).values()))

    candidate = member.folder.read_candidate(member.name)
    candidate = replace(candidate, target=repeated(candidate.target))
    parts = {"validation": member.read("validation"), "target": repeated(member.read("target"))}
    folder.write("config", member.folder.read("config"))

    def store():
        for part, predictions in parts.items():
            folder.write_predictions(member.name, part, predictions)
        store_adapted(folder, candidate)

    return store


def _peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def added_seconds(study, scratch):
    """In the workers, which share the cores; and afterwards, in one process."""
    from threadpoolctl import threadpool_limits

    stored = study.path / "candidates.parquet"
    aside = stored.rename(scratch / "aside.parquet")  # It holds the answers.
    afterwards, table = timed(with_all_scores, study.table())
    aside.rename(stored)
    members, folder = (
        list(map(StoredCandidate.of, table.rows.itertuples())),
        RunFolder(scratch / "runs/x"),
    )
    with threadpool_limits(1):
        in_workers = 10 * sum(timed(_copy(member, folder))[0] for member in members[::10])
    return in_workers / usable_cores() + afterwards


def peak_bytes(study, scratch, times):
    """Of adapting one member, and of combining a seed's 40, on the largest target."""
    rows = with_prediction_columns(study.table()).rows.query("target == 'S' and seed == 0")
    copies, adapting = [], 0
    for member in map(StoredCandidate.of, rows.itertuples()):
        folder = RunFolder(scratch / f"x{times}" / "runs" / member.folder.name)
        adapting = _peak_bytes(_copy(member, folder, times))
        copies.append(StoredCandidate(folder, member.name))
    return adapting, _peak_bytes(
        lambda: EnsemblePredictions(dict.fromkeys(copies, 1), study.study(), "S")
    )


def costs(place):
    seconds = probe_runs(place).seconds
    (study,) = find_studies(place.scratch / "runs" / "out")
    yield from lines(study, seconds, place.scratch)


def lines(study, whole, scratch):
    added = added_seconds(study, scratch)
    yield ["The 400-run `probe` sweep", "Without", "With", "Ratio"]
    times = (f"{whole - added:.0f} s", f"{whole:.0f} s", f"{whole / (whole - added):.2f}×")
    yield ["Time, without and with ensembles, adaptation and metrics", *times]
    peaks = zip(*(peak_bytes(study, scratch, times) for times in (1, 10)), strict=True)
    for work, (small, large) in zip(("Adapting", "Combining"), peaks, strict=True):
        sizes = (f"{small / 1e6:.1f} MB", f"{large / 1e6:.1f} MB", f"{large / small:.1f}×")
        yield [f"{work}: memory, without and with ten times the target", *sizes]
