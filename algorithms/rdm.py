"""Risk distribution matching (Nguyen et al. 2024).

The loss is the risk until step `rdm_penalty_anneal_iters`. Then, with a new optimiser at `rdm_lr`,
it adds λ · the squared MMD between the per-sample losses in the worst domain and in all domains,
and `variance_weight` · the sum of both sets' variances.

The *risk* is the mean loss, λ is `rdm_lambda`, and MMD is the maximum mean discrepancy.
"""

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Loss, Switch
from algorithms.hyperparameters import MNIST_BATCH, hyper, one_of, uniform
from algorithms.mmd import kernel_matrix

# These are DomainBed's defaults and search ranges for the data sets on which they differ.
# A key lists data sets, separated by spaces. `MNIST_BATCH` has the entry for the MNIST sets.
_BATCH_SIZE_BY_DATASET = {**MNIST_BATCH, "DomainNet TerraIncognita": (40, uniform(30, 60))}
_LAMBDA_BY_DATASET = {
    "DomainNet": (0.5, uniform(0.1, 1)),
    "PACS TerraIncognita": (5.0, uniform(1, 10)),
}
_ANNEAL_ITERS_BY_DATASET = {"DomainNet": (2400, uniform(1500, 3000))}
_VARIANCE_WEIGHT_BY_DATASET = {"DomainNet OfficeHome TerraIncognita": (0.0, one_of(0.0))}


class RDM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default and a random search's distribution. A preset scales the values
        # whose unit is "steps" or "rate" to suit its runs.
        batch_size: int = hyper(88, uniform(70, 100), datasets=_BATCH_SIZE_BY_DATASET)
        rdm_lambda: float = hyper(5.0, uniform(0.1, 10), datasets=_LAMBDA_BY_DATASET)
        rdm_penalty_anneal_iters: int = hyper(
            1500, uniform(800, 2700), unit="steps", datasets=_ANNEAL_ITERS_BY_DATASET
        )
        variance_weight: float = hyper(
            0.004, uniform(0.001, 0.007), datasets=_VARIANCE_WEIGHT_BY_DATASET
        )
        rdm_lr: float = hyper(1.5e-5, uniform(8e-6, 2e-5), unit="rate")

    @property
    def switch(self) -> Switch:
        """The step at which the penalty begins, and the base class calls `restart_optimizers`."""
        return Switch(self.hp.rdm_penalty_anneal_iters)

    def restart_optimizers(self) -> None:
        self.optimizers = [self.adam(self.parameters(), lr=self.hp.rdm_lr)]

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss on a [domain, batch, ...] batch, and the terms to log."""
        logits = self.predict(x.flatten(0, 1))
        losses = nn.functional.cross_entropy(logits, y.flatten(), reduction="none").view(y.shape)
        if step < self.switch.step:
            return losses.mean(), {}
        worst = losses.mean(1).argmax(0, keepdim=True)
        # The worst domain's distribution minus the overall one, as weights on the samples.
        weights = torch.zeros_like(losses).index_fill_(0, worst, 1 / y.shape[1]) - 1 / y.numel()
        # This sums the Gaussian kernels exp(−c · distance²) for c = 10⁻⁴, 10⁻³, ..., 10³.
        kernel = kernel_matrix(losses.view(-1, 1), lowest_power=-4)
        penalty = weights.flatten() @ kernel @ weights.flatten()
        variance = losses.var() + losses.index_select(0, worst).var()
        total = losses.mean() + self.hp.rdm_lambda * penalty + self.hp.variance_weight * variance
        return total, {"penalty": penalty, "variance": variance}
