"""Mixup between domains (Zhang et al. 2018; Yan et al. 2020).

Each domain is paired with the next in a random cycle. One l ~ Beta(α, α) for each pair mixes
the inputs and the two cross-entropies. With a frozen backbone the inputs are embeddings.
"""

import torch
from torch import Tensor

from algorithms.base import Algorithm, Loss, risk
from algorithms.hyperparameters import hyper, log_uniform
from algorithms.pairing import cyclic_pairs


def draw_mixing_weights(alpha: float, count: int) -> list[float]:
    """Draw `count` mixing weights from Beta(α, α)."""
    if alpha == 0:  # The limit of Beta(α, α) mixes nothing.
        return [1.0] * count
    alphas = torch.full((count, 2), alpha, dtype=torch.float64)
    return torch.distributions.Dirichlet(alphas, validate_args=False).sample()[:, 0].tolist()


class Mixup(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # α is 0.2 by default. A random search draws it from 10^-1 to 10^1.
        mixup_alpha: float = hyper(0.2, log_uniform(-1, 1))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the mixtures' mean loss, and no terms to log. `x` is [domain, batch, ...]."""
        pairs = list(zip(cyclic_pairs(len(x)), self.draw_pair_weights(len(x)), strict=True))

        def mix(values: Tensor) -> Tensor:
            return torch.stack([values[j].lerp(values[i], weight) for (i, j), weight in pairs])

        if y.is_floating_point():  # For regression, `risk` is the mean squared error.
            return risk(self.domain_logits(mix(x)), mix(y)), {}
        labels = torch.nn.functional.one_hot(y, self.task.n_classes).to(x.dtype)
        log_probabilities = self.domain_logits(mix(x)).log_softmax(-1)
        return -(mix(labels) * log_probabilities).sum(-1).mean(), {}

    def draw_pair_weights(self, count: int) -> list[float]:
        """Draw a mixing weight for each pair of domains."""
        return draw_mixing_weights(self.hp.mixup_alpha, count)
