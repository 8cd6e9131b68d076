"""Inter-environmental gradient alignment (Koyama and Yamaguchi 2020).

Risk + λ · the sum over domains of the squared distance from their risk's gradient to the mean one.

A domain's *risk* is its mean loss, and λ is the hyperparameter `penalty`.
"""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from algorithms.base import Algorithm, Loss, risk
from algorithms.gradients import trainable_parameters
from algorithms.hyperparameters import hyper, log_uniform


class IGA(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes a default and a search range. `log_uniform` takes exponents of 10.
        penalty: float = hyper(1000.0, log_uniform(1, 5))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss of inputs [domain, batch, ...], and the terms to log."""
        # Neither compiled networks nor fused attention have second derivatives.
        with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH):
            domain_risks = [risk(self.predict(x[domain]), y[domain]) for domain in range(len(x))]
        parameters = trainable_parameters(*self.optimizers)
        grads = [
            torch.autograd.grad(domain_risk, parameters, create_graph=True, allow_unused=True)
            for domain_risk in domain_risks
        ]
        penalty = x.new_zeros(())
        for parameter_grads in zip(*grads, strict=True):
            if parameter_grads[0] is not None:
                stacked = torch.stack(parameter_grads)
                # The deviations sum to zero, so no gradient would flow through the mean.
                penalty = penalty + (stacked - stacked.detach().mean(0)).square().sum()
        return torch.stack(domain_risks).mean() + self.hp.penalty * penalty, {"penalty": penalty}
