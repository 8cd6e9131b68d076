"""A perceptron's update on a CPU without autograd, which takes as long as its arithmetic.

It works in the algorithm's own weights and optimiser state, so a checkpoint suits either way.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algorithms import Algorithm
from algorithms.mixup import Mixup
from algorithms.pairing import cyclic_pairs
from benchmark.common.compiling import compiled
from benchmark.training.slopes import SLOPES, Pass


class ClosedFormSteps:
    """It takes the same draws from torch's generator as the algorithm does."""

    def __init__(self, model: Algorithm) -> None:
        self.model, self._slopes_of = model, SLOPES[type(model)]
        layers = [each for each in model.modules() if isinstance(each, nn.Linear)]
        self._layers = [(x.weight.detach().numpy(), x.bias.detach().numpy()) for x in layers]
        self._parameters = [each for layer in layers for each in (layer.weight, layer.bias)]
        self._gradients = [tuple(map(np.empty_like, layer)) for layer in self._layers]
        self._for_adam: list[list[np.ndarray]] = []

    @np.errstate(all="ignore")  # The run tells of a loss that is not finite.
    def __call__(self, x: Tensor, y: Tensor, step: int) -> dict[str, Any]:
        model, (*hidden, head) = self.model, self._layers
        if model.switch and step == model.switch.step:
            model.restart_optimizers()
            self._for_adam = []
        labels = np.equal(y.numpy()[..., None], np.arange(len(head[1]))).astype(np.float32)
        inputs, mixing = [x.numpy().reshape(y.numel(), -1)], self._mixing(len(y))
        for index, (weight, bias) in enumerate(hidden):
            sums = inputs[-1] @ weight.T
            if mixing is not None and not index:  # It is linear, so its narrower outputs may mix.
                sums, labels = _mixed(mixing, sums), _mixed(mixing, labels)
            sums += bias
            inputs.append(np.maximum(sums, 0, out=sums))
        if dropout := model.hp.resnet_dropout:
            inputs[-1] *= nn.functional.dropout(torch.ones(sums.shape), dropout).numpy()
        logits = (sums @ head[0].T + head[1]).reshape(labels.shape)
        found = self._slopes_of(model, Pass(sums.reshape(*y.shape, -1), logits, labels), step)

        slopes = found.of_logits.reshape(len(sums), -1)
        for index in reversed(range(len(inputs))):
            of_weight, of_bias = self._gradients[index]
            slopes.sum(0, out=of_bias)
            if mixing is not None and not index:
                slopes = _mixed(mixing.T, slopes)
            np.matmul(slopes.T, inputs[index], out=of_weight)
            if index:
                slopes = slopes @ self._layers[index][0]
                if index == len(hidden):
                    slopes = (slopes.reshape(*y.shape, -1) + found.of_features) / (1 - dropout)
                slopes = slopes.reshape(inputs[index].shape) * (inputs[index] > 0)
        self._descend()
        return {"loss": found.loss, **found.terms}

    def _mixing(self, n_domains: int) -> np.ndarray | None:
        """[mixed domain, domain]"""
        if not isinstance(self.model, Mixup):
            return None
        mixing, pairs = np.zeros((n_domains, n_domains), np.float32), cyclic_pairs(n_domains)
        for row, (one, other), share in zip(
            mixing, pairs, self.model.shares(n_domains), strict=True
        ):
            row[one] += share
            row[other] += 1 - share
        return mixing

    def _descend(self) -> None:
        (optimizer,) = self.model.optimizers
        if not self._for_adam:  # Only now, since a resumed run loads its state first.
            gradients = (each for layer in self._gradients for each in layer)
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                moments = {x: torch.zeros_like(parameter) for x in ("exp_avg", "exp_avg_sq")}
                state = optimizer.state[parameter] or {"step": torch.zeros(()), **moments}
                optimizer.state[parameter] = state
                own = (parameter, *(state[name] for name in (*moments, "step")))
                self._for_adam.append(
                    [gradient.ravel(), *(x.detach().view(-1).numpy() for x in own)]
                )
        (group,) = optimizer.param_groups
        for arrays in self._for_adam:
            _adam(*arrays, group["lr"], group["weight_decay"], *group["betas"], group["eps"])


def _mixed(mixing: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (mixing @ values.reshape(len(mixing), -1)).reshape(values.shape)


@compiled
def _adam(
    gradient: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    count: np.ndarray,
    rate: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    count[0] += 1
    # Both corrections go into these, which leaves one root and one division for each weight.
    root = np.sqrt(1 - beta2 ** count[0])
    pace, floor = np.float32(rate * root / (1 - beta1 ** count[0])), np.float32(eps * root)
    decay, share1, share2 = np.float32(weight_decay), np.float32(1 - beta1), np.float32(1 - beta2)
    kept2 = np.float32(beta2)
    for at in range(len(weights)):
        slope = gradient[at] + decay * weights[at]
        mean = means[at] + share1 * (slope - means[at])
        square = kept2 * squares[at] + share2 * slope * slope
        means[at], squares[at] = mean, square
        weights[at] -= pace * mean / (np.sqrt(square) + floor)
