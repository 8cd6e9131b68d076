"""The usual algorithms' losses with their gradients in closed form, for a perceptron's quick step.

Each algorithm's own `loss` is the definition, and the tests hold these to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from algorithms.coral import CORAL
from algorithms.erm import ERM
from algorithms.groupdro import GroupDRO
from algorithms.hyperparameters import Hyperparameters, common_settings
from algorithms.irm import IRM
from algorithms.mixup import Mixup
from algorithms.registry import find_object
from benchmark.backbones.backbone import Perceptron
from benchmark.config import RunConfig
from benchmark.data.dataset import Dataset

_KNOWN_SETTINGS = ("lr", "weight_decay", "batch_size", "resnet_dropout", "holdout_fraction")
_MOST_ROWS = 512  # in a step. With more, autograd's own time is a small share.


class Pass:
    """Arrays are [domain, batch, ...]. `labels` are one-hot, or mixed."""

    def __init__(self, features: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> None:
        self.features, self.labels = features, labels
        self.logits = logits - logits.max(-1, keepdims=True)
        odds = np.exp(self.logits)
        totals = odds.sum(-1, keepdims=True)
        self.probabilities, batch = odds / totals, logits.shape[1]
        self.risks = (labels * (np.log(totals) - self.logits)).sum((1, 2)) / batch
        self.risk_slopes = (self.probabilities - labels) / batch


@dataclass
class Slopes:
    loss: Any
    of_logits: np.ndarray
    of_features: np.ndarray | float = 0.0  # beside what comes through the logits
    terms: dict[str, Any] = field(default_factory=dict)


def _mean_risk(model: Any, seen: Pass, step: int) -> Slopes:
    return Slopes(seen.risks.sum() / len(seen.risks), seen.risk_slopes / len(seen.risks))


def _groupdro(model: GroupDRO, seen: Pass, step: int) -> Slopes:
    log_q = model.log_q.numpy()
    log_q += model.hp.groupdro_eta * seen.risks
    log_q -= np.logaddexp.reduce(log_q)
    q = np.exp(log_q)
    return Slopes(q @ seen.risks, q[:, None, None] * seen.risk_slopes)


def _irm(model: IRM, seen: Pass, step: int) -> Slopes:
    risk, weight = _mean_risk(model, seen, step), model.switch.weight(step)
    errors = seen.probabilities - seen.labels
    at_scale = (errors * seen.logits).sum(-1, keepdims=True)
    even, odd = (at_scale[:, first::2].mean(1, keepdims=True) for first in (0, 1))
    expected = (seen.probabilities * seen.logits).sum(-1, keepdims=True)
    slopes = errors + seen.probabilities * (seen.logits - expected)
    for half, other in ((slopes[:, ::2], odd), (slopes[:, 1::2], even)):
        half *= weight * other / (len(half) * half.shape[1])
    penalty = (even * odd).mean()
    return Slopes(risk.loss + weight * penalty, risk.of_logits + slopes, terms={"penalty": penalty})


def _coral(model: CORAL, seen: Pass, step: int) -> Slopes:
    """The mean squared distance between D points is 2 / (D - 1) times their scatter."""
    risk, gamma = _mean_risk(model, seen, step), model.hp.mmd_gamma
    domains, batch, width = seen.features.shape
    means = seen.features.sum(1, keepdims=True) / batch
    centred, offsets = (seen.features - means).reshape(-1, width), means - means.sum(0) / domains
    # Times the samples, this gives each domain's samples times its covariance less the mean one.
    products = (centred @ centred.T).reshape(domains, batch, domains, batch)
    products *= np.eye(domains, dtype=np.float32)[:, None, :, None] - 1 / domains
    pulls = products.reshape(len(centred), -1) @ centred
    of_means, of_covariances = 2 / max(domains - 1, 1) / width, 1 / ((batch - 1) ** 2 * width)
    penalty = of_means * (np.vdot(offsets, offsets) + of_covariances * np.vdot(pulls, centred))
    pulls *= 4 * gamma * of_means * of_covariances
    slopes = pulls.reshape(seen.features.shape) + 2 * gamma * of_means / batch * offsets
    return Slopes(risk.loss + gamma * penalty, risk.of_logits, slopes, {"penalty": penalty})


# By the very class, since a subclass may have another loss.
SLOPES: dict[type, Callable[[Any, Pass, int], Slopes]] = {
    ERM: _mean_risk,
    Mixup: _mean_risk,
    GroupDRO: _groupdro,
    IRM: _irm,
    CORAL: _coral,
}


def has_closed_form(config: RunConfig, network: nn.Module, dataset: Dataset, device: str) -> bool:
    rule = find_object(config.algorithm)
    if not any(rule is each for each in SLOPES) or type(network) is not Perceptron:
        return False
    hp, usual = common_settings(rule.Hyperparameters.from_dict(config.hparams)), Hyperparameters()
    return (
        (device, config.protocol.precision) == ("cpu", "fp32")
        and dataset.quantities is None
        and 0 < hp.batch_size * len(config.sources(dataset.short_names)) <= _MOST_ROWS
        and replace(hp, **{name: getattr(usual, name) for name in _KNOWN_SETTINGS}) == usual
    )
