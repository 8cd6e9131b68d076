"""ERM++ (Teterwak et al. 2023).

Only the head trains up to step `linear_steps`, and then the whole network does. The model is the
uniform mean of that network's weights from `sma_start_iter` on. As in DomainBed's training script,
the learning rate is not reduced on a plateau, and the validation data is never trained on.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms.base import Algorithm, Task, Terms, risk
from algorithms.hyperparameters import hyper, log_uniform


def _tensors_to_average(*modules: nn.Module) -> list[Tensor]:
    """Return the floating-point parameters and buffers, which are the tensors to average."""
    tensors = [x for module in modules for x in (*module.parameters(), *module.buffers())]
    return [each for each in tensors if each.is_floating_point()]


class ERMPlusPlus(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # The learning rate while only the head trains. A preset scales a hyperparameter whose
        # `unit` is "rate" to suit its network, and one in "steps" to suit its length.
        linear_lr: float = hyper(5e-5, log_uniform(-5, -3.5), unit="rate")
        linear_steps: int = hyper(500, unit="steps")
        # The step at which the simple moving average (SMA) of the weights starts.
        sma_start_iter: int = hyper(600, unit="steps", low=1)

    # These attributes are left out of a candidate's stored weights.
    training_only = ("learner",)

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        # `learner` is the network that trains. `featurizer` and `head` hold its running average.
        self.learner = nn.Sequential(featurizer, self.head)
        self.featurizer = copy.deepcopy(featurizer).requires_grad_(False)
        self.head = copy.deepcopy(self.head).requires_grad_(False)

    def make_optimizers(self) -> list[Optimizer]:
        head_optimizer = self.adam(self.learner[1].parameters(), lr=self.hp.linear_lr)
        return [head_optimizer, self.adam(self.learner.parameters())]

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one gradient step, and update the average. `x` is [domain, batch, ...]."""
        (featurizer, head) = self.learner
        x = x.flatten(0, 1)
        trains_featurizer = step > self.hp.linear_steps
        with torch.set_grad_enabled(trains_featurizer):
            features = featurizer(x)
        loss = risk(head(features), y)  # the mean loss over all domains
        head_optimizer, full_optimizer = self.optimizers
        self.descend(loss, full_optimizer if trains_featurizer else head_optimizer)
        with torch.no_grad():
            # This is DomainBed's count, which starts the average slightly early.
            n_averaged = max(step + 3 - self.hp.sma_start_iter, 1)
            averages = _tensors_to_average(self.featurizer, self.head)
            torch._foreach_lerp_(averages, _tensors_to_average(featurizer, head), 1 / n_averaged)
            # `freeze_bn`, which all algorithms share, keeps batch norm's pretrained statistics.
            if not self._common_hyperparameters.freeze_bn:
                self.featurizer(x)  # Update the averaged network's batch-norm statistics.
        return {"loss": loss}
