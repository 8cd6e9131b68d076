"""A copy of a network's first weights, which costs no disk."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from algorithms.errors import AlgorithmError


class FrozenCopy(nn.Module):
    """Make it in `__init__`. It is never trained, averaged or stored: a resumed run copies anew."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        # In a tuple, which hides it from parameters(), state_dict() and train().
        self._hidden = (copy.deepcopy(network).requires_grad_(False).eval(),)

    @property
    def stages(self) -> Any:
        return self._hidden[0].stages

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            raise AlgorithmError(
                "A FrozenCopy is not stored, so an export could not predict with it. Use it in "
                "training alone, and leave its mode be; for prediction, keep a copy.deepcopy."
            )
        with torch.no_grad():
            return self._hidden[0](x)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """It follows its owner to another device or type."""
        self._hidden[0]._apply(fn, recurse)
        return self
