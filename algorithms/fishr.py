"""Fishr (Rame et al. 2022).

Risk + w · the mean of (v − v's mean over domains)², where a domain's v is the variance over its
samples of the head's gradients, as a moving average divided by 1 − ema. w is 0 until step
`penalty_anneal_iters`, then λ.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Loss, Switch, Task, risk
from algorithms.hyperparameters import hyper, log_uniform, uniform


def gradient_variances(features: Tensor, logits: Tensor, y: Tensor) -> Tensor:
    """Return each domain's variance of the head's per-sample gradients.

    The shape is [domain, class, feature + 1], with the bias last. The divisor is the batch size. A
    sample's gradient is the outer product of its error and its input, so the variance can be
    computed without forming any per-sample gradient.
    """
    errors = (logits.softmax(-1) - nn.functional.one_hot(y, logits.shape[-1])).mT
    inputs = nn.functional.pad(features, (0, 1), value=1.0)
    batch_size = y.shape[1]
    return errors.square() @ inputs.square() / batch_size - (errors @ inputs / batch_size).square()


class Fishr(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default and the random search's distribution, here from 10¹ to 10⁴.
        lambda_: float = hyper(1000.0, log_uniform(1, 4))
        # With unit="steps", the value is rescaled for a shorter or longer run.
        penalty_anneal_iters: int = hyper(1500, uniform(0, 5000), unit="steps")
        ema: float = hyper(0.95, uniform(0.9, 0.99), high=0.9999)  # the moving average's decay

    # The moving average of `gradient_variances`, already divided by 1 − ema.
    variances: Tensor

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        shape = (task.n_domains, task.n_classes, task.n_features + 1)
        self.register_buffer("variances", torch.zeros(shape))

    @property
    def switch(self) -> Switch:
        """The step at which the penalty's weight changes, and the weight before and after it."""
        return Switch(self.hp.penalty_anneal_iters, 0.0, self.hp.lambda_)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        features = self.domain_features(x)
        weight = self.switch.weight(step)
        logits = self.classify(features)
        with torch.set_grad_enabled(weight > 0 and torch.is_grad_enabled()):
            variances = self.hp.ema * self.variances + gradient_variances(features, logits, y)
            penalty = (variances - variances.mean(0)).square().mean()
        self.variances = variances.detach()
        return risk(logits, y) + weight * penalty, {"penalty": penalty}
