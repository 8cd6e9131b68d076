"""Transfer risk minimisation (Xu and Jaakkola 2021).

The loss is the risk until step `iters`. Then each domain has its own head, which takes 30 steps of
gradient descent on each batch. The penalty is that head's risk on the other domains, weighted as in
GroupDRO, minus `cos_lambda` · (that risk's gradient)ᵀ H⁻¹ (its own domain's risk's gradient), where
H is the Hessian of its own domain's risk.

A *risk* is a mean loss, and a *head* is a linear classifier on the features.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Loss, Task, risk
from algorithms.hyperparameters import hyper, log_uniform

# Each domain's own head takes this many steps on each batch, at this learning rate.
_HEAD_STEPS = 30
_HEAD_LR = 0.1
# The Neumann series has this many terms.
_NEUMANN_TERMS = 10
# The series counts as diverged once an entry is larger than this.
_DIVERGENCE_LIMIT = 10


def _inverse_hessian_times(grads: Tensor, features: Tensor, probabilities: Tensor) -> Tensor:
    """Return each domain's inverse Hessian times its gradient, by the Neumann series.

    The series stops for a domain once one of its entries has diverged.
    """
    total = term = grads
    is_active = grads.new_ones(len(grads), 1, 1, dtype=torch.bool)
    for _ in range(_NEUMANN_TERMS):
        probability_changes = probabilities * (features @ term.mT)
        probability_changes = probability_changes - probabilities * probability_changes.sum(
            -1, keepdim=True
        )
        term = (term - probability_changes.mT @ features / features.shape[1]) * is_active
        total = total + term
        is_active = is_active & (total.abs().amax((1, 2), keepdim=True) <= _DIVERGENCE_LIMIT)
    return total


class TRM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default and a random search's distribution, here of powers of 10.
        cos_lambda: float = hyper(1e-4, log_uniform(-5, 0))
        # A preset scales a value whose unit is "steps" to suit the length of its runs.
        iters: int = hyper(200, log_uniform(0, 4), unit="steps")
        # This is the step size of the multiplicative update of `emphasis`.
        groupdro_eta: float = hyper(0.01, log_uniform(-3, -1))

    own_heads: Tensor  # [domain, class, feature + 1], with the bias last
    emphasis: Tensor  # [head, domain]: the weight of each other domain in a head's penalty

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        heads = torch.empty(task.n_domains, task.n_classes, task.n_features + 1)
        bound = task.n_features**-0.5  # This is how nn.Linear is initialised.
        self.register_buffer("own_heads", heads.uniform_(-bound, bound))
        self.register_buffer("emphasis", 1 - torch.eye(task.n_domains))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss on a [domain, batch, ...] batch, and the terms to log."""
        features = self.domain_features(x)
        loss = risk(self.classify(features), y)
        if step < self.hp.iters:
            return loss, {}
        labels = nn.functional.one_hot(y, self.task.n_classes).to(features.dtype)
        features_with_ones = nn.functional.pad(features, (0, 1), value=1.0)
        batch_size = y.shape[1]
        with torch.no_grad():
            for _ in range(_HEAD_STEPS):
                errors = (features_with_ones @ self.own_heads.mT).softmax(-1) - labels
                self.own_heads.baddbmm_(errors.mT, features_with_ones, alpha=-_HEAD_LR / batch_size)
        # [head, domain, batch, class]
        log_probabilities = torch.einsum(
            "hcf,dbf->hdbc", self.own_heads, features_with_ones
        ).log_softmax(-1)
        emphasis = nn.functional.normalize(self.emphasis, p=1)
        transfer_risks = -(log_probabilities * labels).sum(-1).mean(-1)
        own_probabilities = log_probabilities.diagonal().movedim(-1, 0).exp()
        with torch.no_grad():
            self.emphasis = emphasis * (self.hp.groupdro_eta * emphasis * transfer_risks).exp()
            errors = (log_probabilities.exp() - labels) * emphasis[..., None, None]
            grads = torch.einsum("hdbc,dbf->hcf", errors, features) / batch_size
            inverse_hessian_grads = _inverse_hessian_times(grads, features, own_probabilities)
        alignment = (
            inverse_hessian_grads * ((own_probabilities - labels).mT @ features)
        ).sum() / batch_size
        penalty = ((self.emphasis * transfer_risks).sum() - self.hp.cos_lambda * alignment) / len(x)
        return loss + penalty, {"penalty": penalty}
