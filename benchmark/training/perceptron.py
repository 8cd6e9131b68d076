"""A perceptron's update on a CPU without autograd, which takes as long as its arithmetic.

It works in the algorithm's own weights, and a checkpoint suits either way.
"""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algorithms import Algorithm
from algorithms.mixup import Mixup
from algorithms.pairing import cyclic_pairs
from benchmark.common.compiling import compiled
from benchmark.training.slopes import SLOPES, Pass

_MOMENTS = ("exp_avg", "exp_avg_sq")
_BETA1, _BETA2, _EPS = 0.9, 0.999, 1e-8  # torch's


class ClosedFormSteps:
    """It takes the same draws from torch's generator as the algorithm does."""

    def __init__(self, model: Algorithm) -> None:
        self.model, self._slopes_of = model, SLOPES[type(model)]
        layers = [each for each in model.modules() if isinstance(each, nn.Linear)]
        self._layers = [(x.weight.detach().numpy(), x.bias.detach().numpy()) for x in layers]
        self._gradients = [tuple(map(np.empty_like, layer)) for layer in self._layers]
        self._states = {
            each: {**{name: torch.zeros_like(each) for name in _MOMENTS}, "step": torch.zeros(())}
            for layer in layers
            for each in (layer.weight, layer.bias)
        }
        self._for_adam = [
            [gradient.ravel(), *(x.detach().view(-1).numpy() for x in (parameter, *state.values()))]
            for gradient, (parameter, state) in zip(
                chain(*self._gradients), self._states.items(), strict=True
            )
        ]

    def give_state(self) -> None:
        """To the algorithm's optimiser. Only a checkpoint makes one, as that takes seconds."""
        self.model.optimizers[0].state.update(self._states)

    def take_state(self) -> None:
        for parameter, state in self.model.optimizers[0].state.items():
            for name, value in state.items():
                self._states[parameter][name].copy_(value)

    @np.errstate(all="ignore")  # The run tells of a loss that is not finite.
    def __call__(self, x: Tensor, y: Tensor, step: int) -> dict[str, Any]:
        model, (*hidden, head) = self.model, self._layers
        if model.switch and step == model.switch.step:
            torch._foreach_zero_([x for state in self._states.values() for x in state.values()])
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
        for arrays in self._for_adam:
            _adam(*arrays, model.hp.lr, model.hp.weight_decay)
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
) -> None:
    count[0] += 1
    # Both corrections go into these, which leaves one root and one division for each weight.
    root = np.sqrt(1 - _BETA2 ** count[0])
    pace, floor = np.float32(rate * root / (1 - _BETA1 ** count[0])), np.float32(_EPS * root)
    decay, share1, share2 = np.float32(weight_decay), np.float32(1 - _BETA1), np.float32(1 - _BETA2)
    kept2 = np.float32(_BETA2)
    for at in range(len(weights)):
        slope = gradient[at] + decay * weights[at]
        mean = means[at] + share1 * (slope - means[at])
        square = kept2 * squares[at] + share2 * slope * slope
        means[at], squares[at] = mean, square
        weights[at] -= pace * mean / (np.sqrt(square) + floor)
