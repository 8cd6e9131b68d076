"""Causal invariant representation learning (Chevalley et al. 2022), with MMD's distance."""

import torch
from torch import Tensor

from algorithms.causirl_coral import CausIRL_CORAL
from algorithms.mmd import kernel_matrix


class CausIRL_MMD(CausIRL_CORAL):
    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        kernel = kernel_matrix(torch.cat([first, second]))
        n = len(first)
        return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()
