"""The conditional contrastive adversarial domain bottleneck (Ruan et al. 2022).

It is CAD (see `cad.py`), but each sample is contrasted only with samples of its own class.
"""

from torch import Tensor

from algorithms.cad import CAD


class CondCAD(CAD):
    def contrast_masks(
        self, is_other: Tensor, same_class: Tensor, domain_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        return same_class, domain_mask & same_class
