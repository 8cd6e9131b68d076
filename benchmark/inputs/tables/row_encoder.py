"""A table's encoding as a module, for a network to train on and for export."""

import torch
from torch import Tensor, nn

from benchmark.inputs.tables.encoding import MOST_DEVIATIONS, Encoding, coded_numbers


class RowEncoder(nn.Module):
    """Does in torch what `encoding.encode` does in NumPy."""

    numbers: Tensor
    fill: Tensor
    mean: Tensor
    gain: Tensor
    bend: Tensor
    places: Tensor
    codes: Tensor
    empties: Tensor | None  # [flag, number]: 1 where the flag marks the number as missing

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.bends = any(encoding.get("bend", ()))
        for name, values in encoding.items():
            kind = torch.int64 if name in ("numbers", "places") else torch.float32
            self.register_buffer(name, torch.tensor(values, dtype=kind), persistent=False)
        empties = None
        if pairs := coded_numbers(encoding):
            empties = torch.zeros(len(self.places), len(self.numbers))
            empties[tuple(zip(*pairs, strict=True))] = 1
        self.register_buffer("empties", empties, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        parts = []
        if len(self.places) or not len(self.numbers):
            parts.append((rows.index_select(1, self.places) == self.codes).float())
        if len(self.numbers):
            numbers = rows.index_select(1, self.numbers)
            is_missing = numbers.isnan()
            if self.empties is not None:
                is_missing = is_missing | (parts[0] @ self.empties > 0)
            if self.bends:
                numbers = torch.where(self.bend > 0, (numbers * self.bend).asinh(), numbers)
            numbers = (torch.where(is_missing, self.fill, numbers) - self.mean) * self.gain
            parts.insert(0, numbers.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS))
        return torch.cat(parts, 1)
