"""Causal invariant representation learning (Chevalley et al. 2022), with MMD's distance.

MMD is the maximum mean discrepancy. The base class cuts a batch into two random mixtures of the
domains, and penalises the `distance` between their features.
"""

import torch
from torch import Tensor

from algorithms.causirl_coral import CausIRL_CORAL
from algorithms.mmd import kernel_matrix


class CausIRL_MMD(CausIRL_CORAL):
    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the squared MMD between two sets of features, with a sum of Gaussian kernels."""
        kernel = kernel_matrix(torch.cat([first, second]))
        n = len(first)
        return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()
