"""Features as points: V on the sources, V on all domains, and I."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from benchmark.common.errors import UserError
from benchmark.store.analysis import I_STEPS, V_STEPS, FeatureCounts

# Scores are stored as float32, and one that sits on a threshold must not fall off it.
ROUNDING = 1e-6
PAPER_DELTAS = (0.0, 0.15, 0.30, 0.45)


@dataclass(frozen=True, eq=False)
class FeatureCloud:
    """Arrays with one entry for each feature. `v_all` depends on the unseen domains."""

    v_avail: np.ndarray
    v_all: np.ndarray
    informativeness: np.ndarray
    # What each V would be with no shift at all; unknown once the samples are gone.
    noise_avail: np.ndarray | None = None
    noise_all: np.ndarray | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (given := getattr(self, field.name)) is None:
                continue
            values = np.asarray(given, dtype=np.float64)
            if values.ndim != 1 or values.shape != np.shape(self.v_avail):
                raise UserError(f"{field.name} must hold one number for each feature.")
            if not ((values >= 0) & (values <= 1)).all():
                raise UserError(f"Every value of {field.name} must lie between 0 and 1.")
            object.__setattr__(self, field.name, values)

    def __len__(self) -> int:
        return len(self.v_avail)

    def informative(self, delta: float) -> np.ndarray:
        """Which features have I ≥ δ."""
        if not 0 <= delta <= 1:
            raise UserError(f"delta must lie between 0 and 1, not {delta}.")
        return self.informativeness >= delta - ROUNDING


def joined(clouds: Sequence[FeatureCloud]) -> FeatureCloud:
    """One cloud with the features of all, in order."""
    columns = ([getattr(cloud, field.name) for cloud in clouds] for field in fields(FeatureCloud))
    return FeatureCloud(
        *(
            None if any(part is None for part in parts) else np.concatenate([[], *parts])  # type: ignore[arg-type]
            for parts in columns
        )
    )


def count_features(cloud: FeatureCloud, counts: np.ndarray | None = None) -> np.ndarray:
    """Counts on the store's grid, which are added to `counts` if that is given.

    V(E_all) is rounded up and the others down, so a curve over the rounded points is over the
    true ones.
    """
    if counts is None:
        counts = np.zeros((V_STEPS + 1, V_STEPS + 1, I_STEPS + 1), np.int64)
    steps = (
        np.floor((cloud.v_avail + ROUNDING) * V_STEPS),
        np.ceil((cloud.v_all - ROUNDING) * V_STEPS),
        np.floor((cloud.informativeness + ROUNDING) * I_STEPS),
    )
    np.add.at(counts, tuple(each.astype(np.intp) for each in steps), 1)
    return counts


def rounded_cloud(counted: FeatureCounts) -> FeatureCloud:
    """The counted features again, each at its place on the grid."""
    boxes = np.nonzero(counted.counts)
    x, y, i = (np.repeat(steps, counted.counts[boxes]) for steps in boxes)
    return FeatureCloud(x / V_STEPS, y / V_STEPS, i / I_STEPS)


def occupied(counted: FeatureCounts, delta: float) -> tuple[FeatureCloud, np.ndarray]:
    """A point for each (V, V) square with features of I ≥ δ, at their mean I; and their counts."""
    first = int(np.ceil((delta - ROUNDING) * I_STEPS))
    counts = counted.counts[:, :, first:]
    totals = counts.sum(axis=2)
    x, y = np.nonzero(totals)
    middles = np.minimum((np.arange(first, I_STEPS + 1) + 0.5) / I_STEPS, 1)
    mean = np.minimum(counts[x, y] @ middles / totals[x, y], 1)
    return FeatureCloud(x / V_STEPS, y / V_STEPS, mean), totals[x, y]
