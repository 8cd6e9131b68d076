"""Sharpness-aware minimisation (Foret et al. 2021).

The step is on the risk's gradient at θ + ρ · g/‖g‖, where g is its gradient at θ.
"""

import torch
from torch import Tensor

from algorithms import Algorithm, Terms, hyper, risk


class SAM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        sam_rho: float = hyper(0.05)

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        loss = self.differentiated_risk(x, y)
        slopes = {each: each.grad for each in self.parameters() if each.grad is not None}
        with torch.no_grad():
            origin = [each.clone() for each in slopes]
            length = torch.stack([slope.norm() for slope in slopes.values()]).norm()
            scale = self.hp.sam_rho / (length + 1e-12)
            for parameter, slope in slopes.items():
                parameter.addcmul_(slope, scale)
        nearby = self.differentiated_risk(x, y)
        with torch.no_grad():
            for parameter, value in zip(slopes, origin, strict=True):
                parameter.copy_(value)
        self.optimizers[0].step()
        return {"loss": loss, "sharpness": nearby - loss}

    def differentiated_risk(self, x: Tensor, y: Tensor) -> Tensor:
        self.zero_grad()
        loss = risk(self.domain_logits(x), y)
        loss.backward()
        return loss.detach()
