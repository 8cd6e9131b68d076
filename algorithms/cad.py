"""The contrastive adversarial domain bottleneck (Ruan et al. 2022).

Each sample picks another by a softmax over their features' inner products at a temperature T. The
loss is risk + λ · T/0.07 · the mean of −log P(the pick is of another domain), or, unless
`is_flipped`, of log P(it is of its own). Samples that are alone in their class don't count.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Loss, Task, risk
from algorithms.hyperparameters import hyper, one_of
from algorithms.networks import build_mlp

# The penalty is scaled by the ratio of the temperature to this one.
_BASE_TEMPERATURE = 0.07
# With `is_project`, an MLP first projects the features to this width.
_PROJECTED_WIDTH = 128


def _log_sum_over(mask: Tensor, logits: Tensor) -> Tensor:
    """Return each row's logsumexp over the entries where `mask` is true."""
    # The fill value is finite, so that an empty row has no NaN in its gradient.
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min / 4).logsumexp(1)


class CAD(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # This is λ. `hyper` takes a default, and the values that a random search draws from.
        lmbda: float = hyper(0.1, one_of(1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2))
        temperature: float = hyper(0.1, one_of(0.05, 0.1), low=1e-4)
        is_normalized: bool = False  # Scale the embeddings to length 1 before comparing them.
        is_project: bool = False  # Compare an MLP's projections, and not the features themselves.
        is_flipped: bool = True  # Raise P(another domain), instead of lowering P(the same domain).

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        widths = (task.n_features, task.n_features, _PROJECTED_WIDTH)
        self.projection = build_mlp(*widths) if self.hp.is_project else nn.Identity()

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the risk, or mean loss, plus the weighted penalty. `x` is [domain, batch, ...]."""
        features = self.features(x.flatten(0, 1))
        hp = self.hp
        embeddings = self.projection(features)
        embeddings = nn.functional.normalize(embeddings) if hp.is_normalized else embeddings
        index = torch.arange(y.numel(), device=y.device)
        labels = y.flatten()
        is_other = index != index[:, None]
        domains = index // y.shape[1]
        similarities = embeddings @ embeddings.T / hp.temperature * is_other
        same_class = (labels == labels[:, None]) & is_other
        same_domain = domains == domains[:, None]
        domain_mask = ~same_domain if hp.is_flipped else same_domain
        denominator_mask, numerator_mask = self.contrast_masks(is_other, same_class, domain_mask)
        is_counted = numerator_mask.any(1) & same_class.any(1)
        log_probabilities = (
            _log_sum_over(numerator_mask, similarities)
            - _log_sum_over(denominator_mask, similarities)
        ) * is_counted
        scale = (-1 if hp.is_flipped else 1) * hp.temperature / _BASE_TEMPERATURE
        penalty = scale * log_probabilities.sum() / is_counted.sum().clamp_min(1)
        return risk(self.classify(features), y) + hp.lmbda * penalty, {"penalty": penalty}

    def contrast_masks(
        self, is_other: Tensor, same_class: Tensor, domain_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return masks of the pairs in the softmax's denominator and in its numerator.

        Each mask is [sample, sample]. `is_other` excludes a sample's pair with itself, and
        `domain_mask` marks the pairs whose probability the penalty measures.
        """
        return is_other, domain_mask
