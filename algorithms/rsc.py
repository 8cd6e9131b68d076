"""Representation self-challenging (Huang et al. 2020).

The risk after zeroing the `f_drop` share of features on which the true logit's gradient is
greatest, in the `b_drop` share of samples whose true-class probability that lowers most. Shares
are rounded to whole counts. As in DomainBed, the features are pooled, so no mask is spatial.
"""

import torch
from torch import Tensor

from algorithms.base import Algorithm, Loss, risk
from algorithms.hyperparameters import hyper, uniform


def _is_in_top(fraction: float, values: Tensor) -> Tensor:
    """Return a mask of the largest `fraction` of the values along the last dimension."""
    top = values.topk(round(fraction * values.shape[-1]), sorted=False).indices
    return torch.zeros_like(values).scatter_(-1, top, 1.0).bool()


class RSC(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # The share of the features to zero. `hyper` takes a default and a search range.
        rsc_f_drop_factor: float = hyper(1 / 3, uniform(0, 0.5), high=1)
        # The share of the batch's samples in which they are zeroed.
        rsc_b_drop_factor: float = hyper(1 / 3, uniform(0, 0.5), high=1)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the risk, or mean loss, and no terms to log. `x` is [domain, batch, ...]."""
        features = self.features(x.flatten(0, 1))
        y = y.flatten()
        with torch.no_grad():
            # The head is linear, so a logit's gradient is its row of weights.
            is_masked = _is_in_top(self.hp.rsc_f_drop_factor, self.head.weight)[y]
            before = self.classify(features).softmax(1)
            after = self.classify(features.masked_fill(is_masked, 0)).softmax(1)
            probability_drops = (before - after).gather(1, y[:, None])[:, 0]
            is_masked &= _is_in_top(self.hp.rsc_b_drop_factor, probability_drops)[:, None]
        return risk(self.classify(features.masked_fill(is_masked, 0)), y), {}
