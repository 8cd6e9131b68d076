"""Causal invariant representation learning (Chevalley et al. 2022), with CORAL's distance.

Each domain's batch is cut at a random place, which gives two random mixtures of the domains. The
loss is risk + γ · the distance between their features, or the risk alone if one has under two rows.
"""

import torch
from torch import Tensor

from algorithms.coral import CORAL


def _covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(0)
    return centred.T @ centred / (len(rows) - 1)


class CausIRL_CORAL(CORAL):
    def penalty(self, features: Tensor) -> Tensor:
        """Return the distance between two random mixtures of features [domain, batch, feature].

        `CORAL.loss` adds it to the risk (the mean loss), weighted by γ, which is `mmd_gamma`.
        """
        n_domains, batch_size, _ = features.shape
        cuts = list(zip(features, torch.randint(batch_size, (n_domains,)).tolist(), strict=True))
        first = torch.cat([rows[:cut] for rows, cut in cuts])
        second = torch.cat([rows[cut:] for rows, cut in cuts])
        if min(len(first), len(second)) < 2:
            return features.new_zeros(())
        return self.distance(first, second)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        mean_distance = (first.mean(0) - second.mean(0)).square().mean()
        return mean_distance + (_covariance(first) - _covariance(second)).square().mean()
