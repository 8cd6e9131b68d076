"""ERM with an information bottleneck (Ahuja et al. 2021).

Risk + w · the mean over domains and features of a feature's variance, which stands in for its
entropy. w is 0 until step `ib_penalty_anneal_iters`, then λ, which is `ib_lambda`. The
risk is the mean prediction loss over all domains.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risk
from algorithms.hyperparameters import hyper, log_uniform


class IB_ERM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default, and the random search: here from 10⁻¹ to 10⁵.
        ib_lambda: float = hyper(100.0, log_uniform(-1, 5))
        # A value in "steps" is scaled to the length of the run.
        ib_penalty_anneal_iters: int = hyper(500, log_uniform(0, 4), unit="steps")

    @property
    def switch(self) -> Switch:
        """The step at which w changes and the optimiser is reset, with w before and after."""
        return Switch(self.hp.ib_penalty_anneal_iters, 0.0, self.hp.ib_lambda)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        features = self.domain_features(x)  # [domain, batch, feature]
        penalty = features.var(1).mean()
        total = risk(self.classify(features), y) + self.switch.weight(step) * penalty
        return total, {"penalty": penalty}
