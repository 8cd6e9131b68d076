"""A table's encoding as a module, for a network to train on and for export."""

import torch
from torch import Tensor, nn

from benchmark.inputs.tables.encoding import MAX_DEVIATIONS, Encoding, missing_value_flags


class RowEncoder(nn.Module):
    """Standardises rows' numbers and one-hot encodes categories, as `encoding.encode` does."""

    # The buffers are named after an encoding's stored keys. These have an entry for each number.
    numbers: Tensor  # its position in a row
    fill: Tensor  # the value that replaces a missing one
    mean: Tensor
    gain: Tensor  # the inverse of its standard deviation
    bend: Tensor  # the b of a first step asinh(b · x), which reduces skew; 0 for none
    # These have an entry for each one-hot flag, of a category or of a code for a missing number.
    places: Tensor  # the position in a row that it tests
    codes: Tensor  # the value that sets it to 1
    missing_flags: Tensor | None  # [flag, number]: 1 where the flag marks the number as missing

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.reduces_skew = any(encoding.get("bend", ()))
        for name, values in encoding.items():
            dtype = torch.int64 if name in ("numbers", "places") else torch.float32
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)
        missing_flags = None
        if pairs := missing_value_flags(encoding):
            missing_flags = torch.zeros(len(self.places), len(self.numbers))
            missing_flags[tuple(zip(*pairs, strict=True))] = 1
        self.register_buffer("missing_flags", missing_flags, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        parts = []
        if len(self.places) or not len(self.numbers):
            parts.append((rows.index_select(1, self.places) == self.codes).float())
        if len(self.numbers):
            numbers = rows.index_select(1, self.numbers)
            is_missing = numbers.isnan()
            if self.missing_flags is not None:
                is_missing = is_missing | (parts[0] @ self.missing_flags > 0)
            if self.reduces_skew:
                numbers = torch.where(self.bend > 0, (numbers * self.bend).asinh(), numbers)
            numbers = (torch.where(is_missing, self.fill, numbers) - self.mean) * self.gain
            parts.insert(0, numbers.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS))
        return torch.cat(parts, 1)
