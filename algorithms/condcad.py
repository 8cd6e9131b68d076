"""The conditional contrastive adversarial domain bottleneck (Ruan et al. 2022).

It is CAD (see `cad.py`), but each sample is contrasted only with samples of its own class.
"""

from torch import Tensor

from algorithms.cad import CAD


class CondCAD(CAD):
    def contrast_masks(
        self, is_other: Tensor, same_class: Tensor, domain_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return masks [sample, sample] of the pairs in the softmax's denominator and numerator.

        `is_other` marks the pairs of distinct samples, and `same_class` those of them that share a
        class. `domain_mask` marks the pairs from different domains, or from the same one if the
        hyperparameter `is_flipped` is false.
        """
        return same_class, domain_mask & same_class
