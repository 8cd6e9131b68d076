"""Group distributionally robust optimisation (Sagawa et al. 2020), with domains as groups.

The loss is Σ q·risk. Each step first multiplies a domain's q by exp(η · its risk) and normalises.

A domain's *risk* is its mean loss, q is its weight, and η is `groupdro_eta`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Loss, Task, risks
from algorithms.hyperparameters import hyper, log_uniform


class GroupDRO(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes a default and a search range. `log_uniform` takes exponents of 10.
        groupdro_eta: float = hyper(0.01, log_uniform(-3, -1))

    log_q: Tensor  # The weights are kept as logarithms, so that a large risk can't overflow.

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        """Take the backbone, the problem's sizes and the hyperparameters."""
        super().__init__(featurizer, task, hp)
        self.register_buffer("log_q", torch.zeros(task.n_domains))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss of inputs [domain, batch, ...], and no further terms to log."""
        domain_risks = risks(self.domain_logits(x), y)
        self.log_q = (self.log_q + self.hp.groupdro_eta * domain_risks.detach()).log_softmax(0)
        return self.log_q.exp() @ domain_risks, {}
