"""A table's rows, or embeddings from a file, for an MLP."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.backbones import Backbone, build_backbone
from benchmark.common.errors import UserError
from benchmark.data.dataset import Dataset
from benchmark.data.rows import Column
from benchmark.inputs.kind import Demands, InputKind, Inputs, Stored

_ROWS_TO_FIT = 100_000
_MOST_CATEGORIES = 100  # of one column; rarer ones count as unknown
_MOST_DEVIATIONS = 10


def fitted_encoding(values: np.ndarray, columns: Sequence[Column]) -> dict[str, list[Any]]:
    """What `RowEncoder` takes, from training rows. A column that is constant there gets no say."""
    found: dict[str, list[Any]] = {
        key: [] for key in ("numbers", "fill", "mean", "gain", "places", "codes")
    }
    kinds = [column.categories is None for column in columns for _ in range(column.width)]
    for place, (is_number, cells) in enumerate(
        zip(kinds, np.ascontiguousarray(values.T), strict=True)
    ):
        known = cells[~np.isnan(cells)].astype(np.float64)
        if is_number:
            fill = float(np.median(known)) if len(known) else 0.0
            filled = np.nan_to_num(cells.astype(np.float64), nan=fill)
            # Of the known cells, since filling in would shrink a mostly empty column's spread.
            gain = 1 / known.std() if np.ptp(filled) else 0.0
            for key, value in (
                ("numbers", place),
                ("fill", fill),
                ("mean", filled.mean()),
                ("gain", gain),
            ):
                found[key].append(value)
        else:
            codes, counts = np.unique(known, return_counts=True)
            commonest = np.sort(codes[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]])
            found["places"] += [place] * len(commonest)
            found["codes"] += commonest.tolist()
    return found


class RowEncoder(nn.Module):
    """Numbers are filled in with the median and standardised. A category is one-hot, and an empty
    or unknown one all zeros.
    """

    numbers: Tensor
    fill: Tensor
    mean: Tensor
    gain: Tensor
    places: Tensor
    codes: Tensor

    def __init__(self, encoding: Mapping[str, Sequence[Any]]) -> None:
        super().__init__()
        for name, values in encoding.items():
            kind = torch.int64 if name in ("numbers", "places") else torch.float32
            self.register_buffer(name, torch.tensor(values, dtype=kind), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        numbers = rows.index_select(1, self.numbers)
        numbers = (torch.where(numbers.isnan(), self.fill, numbers) - self.mean) * self.gain
        flags = (rows.index_select(1, self.places) == self.codes).float()
        return torch.cat([numbers.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), flags], 1)


class _Rows(Inputs):
    columns: Sequence[Column]

    def fit(self, training_rows: np.ndarray) -> None:
        rows = training_rows[:: len(training_rows) // _ROWS_TO_FIT + 1]
        encoding = fitted_encoding(self.gather(rows).cpu().numpy(), self.columns)
        self._encoder = RowEncoder(encoding).to(self.device)
        self.recorded = {"columns": list(map(asdict, self.columns)), "encoding": encoding}

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._encoder.numbers) + len(self._encoder.places),)

    def plain(self, rows: np.ndarray) -> Tensor:
        return self._encoder(self.gather(rows))


class Rows(InputKind):
    name = "rows"

    def open(self, dataset: Dataset, cache_dir: Path, device: str) -> Inputs:
        assert dataset.values is not None
        inputs = _Rows(dataset.values, device)
        inputs.columns = dataset.columns
        return inputs

    def prepare(self, dataset: Dataset, cache_dir: Path, device: str) -> None:
        self.demands(dataset, cache_dir)

    def demands(self, dataset: Dataset, cache_dir: Path) -> Demands:
        widths = (
            min(len(x.categories or ()), _MOST_CATEGORIES) or x.width for x in dataset.columns
        )
        shape = (sum(widths),)
        return Demands(self.backbone(shape), shape, 0)

    def backbone(self, input_shape: Sequence[int]) -> Backbone:
        return build_backbone("mlp", self.protocol.weights, input_shape, self.protocol.hidden)

    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        if weights_file is not None:
            raise UserError("This run needs no file of frozen weights. Leave out --weights.")
        return {"columns": config["columns"], "encoding": config["encoding"]}, {}

    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        return RowEncoder(description["preprocessing"]["encoding"])

    def restore(self, description: Stored, tensor_names: Iterable[str]) -> Backbone:
        return build_backbone(
            "mlp", "random", description["task"]["input_shape"], self.protocol.hidden
        )
