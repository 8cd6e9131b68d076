"""The models on which the paper's bounds are checked, and their features from snapshots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.store.analysis import snapshot_folder
from benchmark.store.candidates import CandidateTable
from benchmark.store.runs import Snapshot
from selection.theory.pooling import sample_rows
from selection.theory.samples import Observations


@dataclass(frozen=True, eq=False)
class ModelFeatures:
    """One model's features on all domains, and its losses if they are known."""

    name: str
    samples: Observations  # the (features, labels, domains) of every domain's samples
    unseen: list[Any]  # the domains that are not sources; empty if there is no target
    feature_names: list[str] | None = None
    # 0–1 losses: of the worst source's validation split, and of the target.
    source_loss: float | None = None
    target_loss: float | None = None

    @property
    def sources(self) -> Observations:
        """The samples of the source domains alone."""
        return self.samples.without(self.unseen) if self.unseen else self.samples

    def feature_name(self, feature: int) -> str:
        return self.feature_names[feature] if self.feature_names else str(feature)


def named_candidates(table: CandidateTable, wanted: Sequence[str]) -> list[tuple[str, str]]:
    """Return (run, candidate) for each RUN or RUN/CANDIDATE that the table has.

    RUN alone means that run's last candidate. Only `selectable_rows` count, which leave out soups
    and runs that held out a second domain.
    """
    rows = table.selectable_rows
    if rows.empty:
        return []
    pairs = []
    for run, _, candidate in (each.partition("/") for each in wanted):
        matching = rows[(rows["run"] == run) & ((rows["candidate"] == candidate) | (not candidate))]
        pairs += [(run, name) for name in matching.sort_values("step")["candidate"].tail(1)]
    return pairs


def sampled_candidates(table: CandidateTable, limit: int) -> list[tuple[str, str]]:
    """Return (run, candidate) for a fixed sample of up to `limit` candidates with snapshots."""
    rows = table.selectable_rows
    if rows.empty or not limit:
        return []
    # A scikit-learn estimator has no features to examine.
    rows = rows[rows["n_features"] != 0] if "n_features" in rows else rows
    pairs = zip(rows["run"], rows["candidate"], strict=True)
    kept = sample_rows(rows[[bool(snapshot_folder(table, *pair)) for pair in pairs]], limit)
    return list(zip(kept["run"], kept["candidate"], strict=True))


def load_models(
    table: CandidateTable, chosen: Sequence[tuple[str, str]], with_target: bool
) -> Iterator[ModelFeatures]:
    """Load the `chosen` (run, candidate) pairs one at a time, and print the progress."""
    for index, (run, candidate) in enumerate(chosen, 1):
        model = load_model(table, run, candidate, with_target=with_target)
        say(f"Examining {model.name} ({index} of {len(chosen)})")
        yield model


def load_model(
    table: CandidateTable, run: str, candidate: str, *, with_target: bool = True
) -> ModelFeatures:
    """Load a candidate's features on the training splits, which scoring also uses.

    *Scoring* is the step of a sweep that measures V and I. Without `with_target`, the target's
    features and loss are left out.
    """
    if not table.study.label_type.has_classes:
        raise UserError("The paper's bounds are about classes. Give a classification study.")
    if (folder := snapshot_folder(table, run, candidate)) is None:
        raise UserError(
            f"The snapshot of {run}/{candidate} is gone. Choose another candidate, or "
            "delete the run's folder and sweep again with keep_snapshots=true."
        )
    snapshots = folder.read_candidate(candidate)
    study = table.study
    row = table.rows[(table.rows["run"] == run) & (table.rows["candidate"] == candidate)].iloc[0]

    def training_samples(snapshot: Snapshot) -> Observations:
        classes = np.array(study.classes or range(snapshot.labels.max() + 1), dtype=object)
        domains = np.array(study.domains, dtype=object)[snapshot.domains]
        samples = Observations(snapshot.features, classes[snapshot.labels], domains)
        return samples.rows(~snapshot.is_validation)

    name = f"{run}/{candidate}"
    sources = training_samples(snapshots.sources)
    source_loss = 1 - float(row["worst_val_acc"])
    if (
        not with_target
        or snapshots.target is None
        or not np.isfinite(snapshots.target.features).all()
    ):
        return ModelFeatures(name, sources, [], source_loss=source_loss)
    target = training_samples(snapshots.target)
    all_domains = Observations(*map(np.concatenate, zip(sources, target, strict=True)))
    target_loss = 1 - float(row["target_acc"])
    return ModelFeatures(name, all_domains, target.domain_names, None, source_loss, target_loss)
