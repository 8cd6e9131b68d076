"""One model's samples, from a sweep's snapshots."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.store.analysis import run_folder
from benchmark.store.candidates import CandidateTable
from benchmark.store.runs import Snapshot
from selection.theory.samples import Samples


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    samples: Samples  # of all domains
    unseen: list[Any]  # the domains that are not sources; empty if there is no target
    feature_names: list[str] | None = None
    # 0–1 losses: of the worst source's validation split, and of the target.
    source_loss: float | None = None
    target_loss: float | None = None

    @property
    def sources(self) -> Samples:
        return self.samples.without(self.unseen) if self.unseen else self.samples

    def feature_name(self, feature: int) -> str:
        return self.feature_names[feature] if self.feature_names else str(feature)


def has_snapshot(table: CandidateTable, run: str, candidate: str) -> bool:
    folder = run_folder(table, run)
    return folder is not None and folder.has_snapshot(candidate)


def load_model(
    table: CandidateTable, run: str, candidate: str, *, with_target: bool = True
) -> Model | None:
    """The training splits, as in scoring. None if the snapshot is gone."""
    folder = run_folder(table, run)
    if folder is None or not folder.has_snapshot(candidate):
        return None
    stored, study = folder.read_candidate(candidate), table.study
    row = table.rows[(table.rows["run"] == run) & (table.rows["candidate"] == candidate)].iloc[0]

    def named(snapshot: Snapshot) -> Samples:
        classes = np.array(study.classes or range(snapshot.labels.max() + 1), dtype=object)
        domains = np.array(study.domains, dtype=object)[snapshot.domains]
        samples = Samples(snapshot.features, classes[snapshot.labels], domains)
        return samples.rows(~snapshot.is_validation)

    name, sources = f"{run}/{candidate}", named(stored.sources)
    source_loss = 1 - float(row["worst_val_acc"])
    if not with_target or stored.target is None or not np.isfinite(stored.target.features).all():
        return Model(name, sources, [], source_loss=source_loss)
    target = named(stored.target)
    everything = Samples(*map(np.concatenate, zip(sources, target, strict=True)))
    target_loss = 1 - float(row["target_acc"])
    return Model(name, everything, target.domain_names, None, source_loss, target_loss)
