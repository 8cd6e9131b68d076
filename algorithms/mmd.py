"""Maximum mean discrepancy between domains (Li, Pan, Wang and Kot 2018).

Risk + γ · the mean over pairs of domains of the features' biased squared MMD, with the kernel
Σ exp(−c‖u − v‖²) over c = 10⁻³, 10⁻², …, 10³. As in DomainBed, there is no autoencoder.

The *risk* is the mean loss on the labels. The base class `CORAL` adds `penalty` to it, weighted by
the hyperparameter `mmd_gamma`, which is γ.
"""

import torch
from torch import Tensor

from algorithms.coral import CORAL
from algorithms.pairing import mean_over_pairs

# Terms below e⁻⁴⁰ are negligible, and underflow is slow on a CPU.
_MIN_EXPONENT = -40


def kernel_matrix(samples: Tensor, lowest_power: int = -3) -> Tensor:
    """Return the kernel between all pairs of rows, with c from 10^`lowest_power` up to 10³."""
    # The narrow kernels magnify rounding. Centring lessens it, and norms read off the
    # diagonal put each sample at a distance of exactly 0 from itself.
    samples = samples - samples.detach().mean(0)
    products = samples @ samples.T
    norms = products.diagonal()
    distances = (norms[:, None] + norms - 2 * products).clamp_min(0)
    exponents = torch.arange(lowest_power, 4, dtype=samples.dtype, device=samples.device)
    scales = (10**exponents)[:, None, None]
    return (-scales * distances).clamp_min(_MIN_EXPONENT).exp().sum(0)


class MMD(CORAL):
    def penalty(self, features: Tensor) -> Tensor:
        """Return the mean squared MMD between the domains of features [domain, batch, feature]."""
        domains, batch, _ = features.shape
        kernel = kernel_matrix(features.flatten(0, 1))
        # This turns the inner products of the domains' mean embeddings into a mean squared
        # distance.
        return mean_over_pairs(kernel.view(domains, batch, domains, batch).mean((1, 3)))
