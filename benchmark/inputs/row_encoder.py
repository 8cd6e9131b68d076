"""A table's encoding as a module, for a network to train on and for export."""

import torch
from torch import Tensor, nn

from benchmark.inputs.encoding import MOST_DEVIATIONS, Encoding


class RowEncoder(nn.Module):
    """What `encoding.encoded` does."""

    numbers: Tensor
    fill: Tensor
    mean: Tensor
    gain: Tensor
    bend: Tensor
    places: Tensor
    codes: Tensor

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.bends = any(encoding.get("bend", ()))
        for name, values in encoding.items():
            kind = torch.int64 if name in ("numbers", "places") else torch.float32
            self.register_buffer(name, torch.tensor(values, dtype=kind), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        parts = []
        if len(self.numbers):
            numbers = rows.index_select(1, self.numbers)
            if self.bends:
                numbers = torch.where(self.bend > 0, (numbers * self.bend).asinh(), numbers)
            numbers = (torch.where(numbers.isnan(), self.fill, numbers) - self.mean) * self.gain
            parts.append(numbers.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS))
        if len(self.places) or not parts:
            parts.append((rows.index_select(1, self.places) == self.codes).float())
        return torch.cat(parts, 1)
