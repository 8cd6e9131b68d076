"""Inter-environmental gradient alignment (Koyama and Yamaguchi 2020).

Risk + λ · the sum over domains of the squared distance from their risk's gradient to the mean one.
"""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from algorithms.base import Algorithm, Loss, risk
from algorithms.gradients import parameters_of
from algorithms.hyperparameters import hyper, log_uniform


class IGA(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        penalty: float = hyper(1000.0, log_uniform(1, 5))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        # Neither compiled networks nor fused attention have second derivatives.
        with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH):
            by_domain = [risk(self.predict(x[e]), y[e]) for e in range(len(x))]
        parameters = parameters_of(*self.optimizers)
        slopes = [
            torch.autograd.grad(each, parameters, create_graph=True, allow_unused=True)
            for each in by_domain
        ]
        penalty = x.new_zeros(())
        for of_parameter in zip(*slopes, strict=True):
            if of_parameter[0] is not None:
                stacked = torch.stack(of_parameter)
                # The distances sum to zero, so nothing would flow through the mean.
                penalty = penalty + (stacked - stacked.detach().mean(0)).square().sum()
        return torch.stack(by_domain).mean() + self.hp.penalty * penalty, {"penalty": penalty}
