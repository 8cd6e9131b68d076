"""A problem with closed forms: an invariant feature z, and a feature η that drifts.

`ndtr` is the standard normal distribution function, and `ndtri` its inverse.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from benchmark.common.errors import UserError
from selection.theory.learnability import generalisation_gap
from selection.theory.samples import Observations


def _total_variation(between_means: Any) -> Any:
    """Return the total variation between two normal distributions of variance 1."""
    return 2 * ndtr(np.abs(between_means) / 2) - 1


@dataclass(frozen=True)
class GaussianProblem:
    """y = ±1, z ~ N(r·y, 1) and η ~ N(a·y, 1). Each domain has its own a.

    Domains are numbered from 0, the sources first.
    """

    r: float  # how strongly z depends on the label
    sources: tuple[float, ...]  # each source's a
    unseen: tuple[float, ...]  # each unseen domain's a

    @classmethod
    def learnable(
        cls, epsilon: float, k: float = 3.0, m: float = 1.0, r: float = 1.0
    ) -> "GaussianProblem":
        """Build a problem with a = m ± ε in the sources, and m ± kε in the unseen domains.

        It is *learnable* because an expansion function bounds `v_all` by `v_avail`.
        """
        if not (0 <= epsilon < m < math.inf and 1 < k < math.inf):
            raise UserError(
                f"The problem needs 0 ≤ epsilon < m and k > 1, not epsilon={epsilon}, m={m}, k={k}."
            )
        return cls(r, (m - epsilon, m + epsilon), (m - k * epsilon, m + k * epsilon))

    @classmethod
    def unlearnable(cls, m: float = 1.0, r: float = 1.0) -> "GaussianProblem":
        """Build a problem where η is the same in both sources and reversed in the unseen domain."""
        return cls(r, (m, m), (-m,))

    @property
    def unseen_domains(self) -> list[int]:
        """The numbers of the unseen domains."""
        return list(range(len(self.sources), len(self.sources) + len(self.unseen)))

    def sample(self, cell_size: int, seed: int = 0) -> Observations:
        """Draw features [z, η], labels and domains, with `cell_size` samples in each cell."""
        a = np.array([*self.sources, *self.unseen])
        domains = np.repeat(np.arange(len(a)), 2 * cell_size)
        labels = np.tile(np.repeat([-1, 1], cell_size), len(a))
        means = np.stack([self.r * labels, a[domains] * labels], axis=1)
        return Observations(np.random.default_rng(seed).normal(means), labels, domains)

    @property
    def v_avail(self) -> np.ndarray:
        """The exact V of [z, η] over the sources."""
        return _total_variation([0, np.ptp(self.sources)])

    @property
    def v_all(self) -> np.ndarray:
        """The exact V of [z, η] over all domains."""
        return _total_variation([0, np.ptp([*self.sources, *self.unseen])])

    @property
    def informativeness(self) -> np.ndarray:
        """The exact I of [z, η], in the source where the classes are closest."""
        return _total_variation([2 * self.r, 2 * np.abs(self.sources).min()])

    @property
    def v_sup(self) -> float:
        """The exact V^sup, the greatest V over the sources along any direction of the features.

        It is η's variation, because only η shifts.
        """
        return float(self.v_avail[1])

    def expansion(self, variation: Any) -> np.ndarray:
        """Evaluate the tight s over all problems whose unseen domains spread k times as far.

        `variation` is a V over the sources, and the result is the greatest V over all domains. k is
        this problem's own ratio of the range of a over all domains to that over the sources.
        """
        if not np.ptp(self.sources):
            raise UserError("The sources are alike, so they fix no expansion function.")
        k = np.ptp([*self.sources, *self.unseen]) / np.ptp(self.sources)
        return _total_variation(2 * k * ndtri((1 + np.asarray(variation)) / 2))

    @property
    def gap(self) -> float:
        """The gap err(f) in 0–1 loss, for the linear classifier that is minimax on the sources.

        err(f) is the loss in the worst of all domains, minus that in the worst source.
        """
        weights = np.array([self.r, min(self.sources)])
        weights /= np.linalg.norm(weights)
        source_losses, unseen_losses = (
            {a: float(ndtr(-weights @ [self.r, a])) for a in part}
            for part in (self.sources, self.unseen)
        )
        return generalisation_gap(source_losses, unseen_losses)
