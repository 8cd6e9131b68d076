"""Draw each step's training samples. They depend on (seed, draw, step), so no state is saved.

A run's `draw` is the index of its hyperparameters in a random search.
"""

from dataclasses import dataclass

import numpy as np

# Drawing many steps in one go is quicker than between updates, which flush the processor's cache.
_STEPS_AT_ONCE = 128


@dataclass(frozen=True)
class Batch:
    torch_seed: int  # for dropout and the algorithm's own draws
    rows: np.ndarray  # [source, batch]: indices into the data set
    random: np.random.Generator  # for augmentation


class BatchSampler:
    """A sampler that draws an equal batch from each source, with replacement.

    Size 0 means a full batch, as large as the smallest source. Given `labels`, each class that a
    source has is drawn from it equally often.
    """

    def __init__(
        self,
        pools: list[np.ndarray],
        size: int,
        seed: int,
        draw: int,
        labels: np.ndarray | None = None,
    ) -> None:
        self.pools = pools  # each source's training rows
        self.size = size
        self.key = [seed, draw]  # With the step, it seeds that step's generator.
        self._upcoming: dict[int, Batch] = {}
        self._cumulative_weights = [
            np.cumsum(1 / np.bincount(labels[pool])[labels[pool]])
            for pool in pools
            if labels is not None
        ]

    def at(self, step: int) -> Batch:
        """Return a step's batch, drawing the next steps' batches in advance."""
        if step not in self._upcoming:
            steps = range(step, step + (_STEPS_AT_ONCE if self.size else 1))
            self._upcoming = {each: self.draw(each) for each in steps}
        return self._upcoming.pop(step)

    def draw(self, step: int) -> Batch:
        random = np.random.default_rng([*self.key, step])
        pools = self.pools
        torch_seed = int(random.integers(2**62))
        if self._cumulative_weights:
            size = self.size or min(map(len, pools))
            rows = [
                pool[weights.searchsorted(random.uniform(0, weights[-1], size))]
                for pool, weights in zip(pools, self._cumulative_weights, strict=True)
            ]
        elif self.size:
            rows = [pool[random.integers(len(pool), size=self.size)] for pool in pools]
        else:
            rows = [random.permutation(pool)[: min(map(len, pools))] for pool in pools]
        return Batch(torch_seed, np.array(rows), random)
