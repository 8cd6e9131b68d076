"""Deep CORAL (Sun and Saenko 2016).

Risk + γ · the mean over pairs of domains of ‖Δ mean‖²/d + ‖Δ covariance‖²/d² on the features.
As in DomainBed, and unlike the paper, the means are matched too. The *risk* is the mean loss
over the domains, and d is the number of features.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, risk
from algorithms.hyperparameters import hyper, log_uniform
from algorithms.pairing import mean_over_pairs


class CORAL(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # This is γ, under DomainBed's name. Its default is 1, and it is searched from 10⁻¹ to 10¹.
        mmd_gamma: float = hyper(1.0, log_uniform(-1, 1))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        features = self.domain_features(x)
        penalty = self.penalty(features)
        return risk(self.classify(features), y) + self.hp.mmd_gamma * penalty, {"penalty": penalty}

    def penalty(self, features: Tensor) -> Tensor:
        """Return the term that γ multiplies, from features [domain, batch, width].

        A domain's *scatter* is its covariance times (batch − 1). `mean_over_pairs` turns a matrix
        of inner products between domains into their mean squared distance.
        """
        domains, batch, width = features.shape
        means = features.mean(1)
        centred = features - means[:, None]
        if domains * batch < width:
            # Covariances' inner products follow from the samples', with no width × width matrix.
            samples = centred.flatten(0, 1)
            squares = (samples @ samples.T).square().view(domains, batch, domains, batch)
            scatter_products = squares.sum((1, 3))
        else:
            scatters = (centred.mT @ centred).flatten(1)
            scatters = scatters - scatters.mean(0)
            scatter_products = scatters @ scatters.T
        centred_means = means - means.mean(0)
        return mean_over_pairs(
            centred_means @ centred_means.T / width + scatter_products / ((batch - 1) * width) ** 2
        )
