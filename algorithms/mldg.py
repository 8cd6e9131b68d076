"""Meta-learning for domain generalisation (Li, Yang, Song and Hospedales 2018).

Each domain i is paired with the next, j, in a random cycle; or `n_meta_test` random domains serve
as j for the others. The step is on the sum over pairs, divided by the number of domains, of
∇risk_i(θ) + β · ∇risk_j(θ after a fresh optimiser's step on risk_i). As in DomainBed, and unlike
the paper, it is first order: no gradient flows through the inner step.
"""

import torch
from torch import Tensor

from algorithms.base import Algorithm, Terms, risk
from algorithms.gradients import (
    Gradients,
    accumulate,
    clone_tensors,
    gradients,
    step_with_gradients,
    trainable_parameters,
)
from algorithms.hyperparameters import hyper, log_uniform, one_of
from algorithms.pairing import cyclic_pairs, split_pairs

_ADAM_EPSILON = 1e-8


class MLDG(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        mldg_beta: float = hyper(1.0, log_uniform(-1, 1))  # β, searched from 10⁻¹ to 10¹
        n_meta_test: int = hyper(0, one_of(1, 2))  # 0 pairs the domains in a cycle.

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one step on `x` [domain, batch, ...], and return the named scalars to log."""
        (optimizer,) = self.optimizers
        parameters = trainable_parameters(optimizer)
        initial_weights = clone_tensors(parameters)
        pair_losses = []
        grad_sums: Gradients = {}
        n_meta_test = self.hp.n_meta_test
        for i, j in split_pairs(len(x), n_meta_test) if n_meta_test else cyclic_pairs(len(x)):
            meta_train_loss = risk(self.predict(x[i]), y[i])
            grads = gradients(meta_train_loss, parameters)
            self.inner_step(grads)
            meta_test_loss = self.hp.mldg_beta * risk(self.predict(x[j]), y[j])
            accumulate(grad_sums, grads)
            accumulate(grad_sums, gradients(meta_test_loss, parameters))
            with torch.no_grad():
                torch._foreach_copy_(parameters, initial_weights)
                pair_losses.append(meta_train_loss + meta_test_loss)
        torch._foreach_div_(list(grad_sums.values()), len(x))
        step_with_gradients(grad_sums, optimizer)
        return {"loss": torch.stack(pair_losses).mean()}

    @torch.no_grad()
    def inner_step(self, grads: Gradients) -> None:
        """Update the parameters in place, as the first step of a new optimiser would."""
        common = self._common_hyperparameters
        is_constant = common.lr_schedule == "constant" and not common.lr_warmup
        if common.optimizer != "adam" or common.grad_clip or not is_constant:
            # `self.adam` builds whichever optimiser the hyperparameters name, here a new one.
            copied_grads = dict(zip(grads, clone_tensors(grads.values()), strict=True))
            step_with_gradients(copied_grads, self.adam(grads))
            return
        # With no history, Adam moves by lr · g / (|g| + ε), so there is no need to build one.
        parameters = list(grads)
        directions = tuple(grads.values())
        if self.hp.weight_decay:
            directions = torch._foreach_add(directions, parameters, alpha=self.hp.weight_decay)
        denominators = torch._foreach_abs(directions)
        torch._foreach_add_(denominators, _ADAM_EPSILON)
        torch._foreach_addcdiv_(parameters, directions, denominators, -self.hp.lr)
