"""Sharpness-aware minimisation (Foret et al. 2021).

The update uses the risk's gradient at θ + ρ · g/‖g‖, where g is its gradient at θ. The *risk* is
the mean loss over all domains.
"""

import torch
from torch import Tensor

from algorithms import Algorithm, Terms, hyper, risk


class SAM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        sam_rho: float = hyper(0.05)  # ρ, with its default; no search changes it

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one step on `x` [domain, batch, ...], and return the named scalars to log."""
        loss = self.backpropagate_risk(x, y)
        grads = {p: p.grad for p in self.parameters() if p.grad is not None}
        with torch.no_grad():
            initial_weights = [p.clone() for p in grads]
            grad_norm = torch.stack([grad.norm() for grad in grads.values()]).norm()
            scale = self.hp.sam_rho / (grad_norm + 1e-12)
            for parameter, grad in grads.items():
                parameter.addcmul_(grad, scale)
        perturbed_loss = self.backpropagate_risk(x, y)
        with torch.no_grad():
            for parameter, value in zip(grads, initial_weights, strict=True):
                parameter.copy_(value)
        self.optimizers[0].step()
        return {"loss": loss, "sharpness": perturbed_loss - loss}

    def backpropagate_risk(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute the risk's gradients into `.grad`, and return the detached risk."""
        self.zero_grad()
        loss = risk(self.domain_logits(x), y)
        loss.backward()
        return loss.detach()
