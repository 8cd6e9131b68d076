"""Class-conditional DANN (Li, Tian et al. 2018).

This is DANN, the domain-adversarial network, with a learned class embedding added to the domain
discriminator's input, and its loss weighted so that the batch's classes count equally. As in
DomainBed, one discriminator serves all classes, where the paper has one for each.
"""

from typing import Any

from torch import Tensor, nn

from algorithms.base import Task
from algorithms.dann import DANN


class CDANN(DANN):
    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        """Take the backbone, the problem's sizes and the hyperparameters."""
        super().__init__(featurizer, task, hp)
        self.class_embeddings = nn.Embedding(task.n_classes, task.n_features)

    def discriminator_input(self, features: Tensor, y: Tensor) -> Tensor:
        return features + self.class_embeddings(y)

    def reduce_losses(self, losses: Tensor, y: Tensor) -> Tensor:
        """Average the discriminator's losses [domain, batch] in each class, then over classes."""
        counts = nn.functional.one_hot(y, self.task.n_classes).sum((0, 1))
        return (losses / counts[y]).sum() / (counts > 0).sum()
