"""Conditional CAD (Ruan et al. 2022): each sample is contrasted only with its own class."""

from torch import Tensor

from algorithms.cad import CAD


class CondCAD(CAD):
    def contrast_masks(
        self, others: Tensor, classmates: Tensor, watched: Tensor
    ) -> tuple[Tensor, Tensor]:
        return classmates, watched & classmates
