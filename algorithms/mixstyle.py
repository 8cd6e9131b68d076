"""MixStyle (Zhou et al. 2021).

After each stage but the last, with probability p, a sample's feature map gets a mixture of its own
per-channel mean and standard deviation and those of a sample from another domain. The weight of its
own is drawn from Beta(α, α). No gradient flows through the means and deviations.

A *stage* is one of the backbone's main parts, such as a ResNet's `layer1`. The *featurizer* is the
backbone without its classifier.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms import Algorithm, Loss, Task, feature_maps, hyper, risk, stage_widths

_EPSILON = 1e-6


class MixStyle(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # These are p and α. `hyper` takes the default, and the limits `low` and `high`.
        mixstyle_p: float = hyper(0.5, high=1)
        mixstyle_alpha: float = hyper(0.1, low=0.001)

    # This rules out frozen backbones, whose inner layers don't run in training.
    needs_feature_maps = True

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        self.n_mixed_stages = max(len(stage_widths(featurizer, task)) - 1, 1)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the mean loss on a [domain, batch, ...] batch, and no further terms to log."""
        # Inside this block, `mix_styles` replaces each stage's output.
        with feature_maps(self.featurizer, self.mix_styles):
            return risk(self.domain_logits(x), y), {}

    def mix_styles(self, stage: int, maps: Tensor) -> Tensor:
        """Return a stage's feature maps, with their channel statistics mixed with probability p."""
        if stage >= self.n_mixed_stages or torch.rand(1).tolist()[0] >= self.hp.mixstyle_p:
            return maps
        spatial_dims = tuple(range(2, maps.ndim))
        variance, mean = torch.var_mean(maps.detach(), spatial_dims, correction=0, keepdim=True)
        deviation = (variance + _EPSILON).sqrt()
        partners, weights = (x.to(maps.device, non_blocking=True) for x in self.draw(len(maps)))
        weights = weights.to(maps.dtype).view(-1, *[1] * (maps.ndim - 1))
        new_mean, new_deviation = (
            statistic[partners].lerp(statistic, weights) for statistic in (mean, deviation)
        )
        return (maps - mean) * (new_deviation / deviation) + new_mean

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw each sample's partner, and the mixing weight of the sample's own statistics.

        The partner comes from another domain, unless there is only one domain.
        """
        samples_per_domain = count // self.task.n_domains
        next_domain_start = (torch.arange(count) // samples_per_domain + 1) * samples_per_domain
        partners = (
            next_domain_start + torch.randint(count - samples_per_domain or count, (count,))
        ) % count
        alpha = torch.full((count,), self.hp.mixstyle_alpha, dtype=torch.float64)
        weights = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        return partners, weights.float()
