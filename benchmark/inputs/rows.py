"""A table's rows, or embeddings from a file, for an MLP."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor, nn

from benchmark.backbones import Backbone, build_backbone
from benchmark.common.cells import index_of, is_id_name, plain_column
from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.data.dataset import Dataset
from benchmark.data.features import common_categories
from benchmark.data.names import ColumnNames, check_width, column_key
from benchmark.data.rows import Column, as_matrix, from_frame, row_hashes, texts, typed
from benchmark.data.table_folders import read_tables, table_files
from benchmark.inputs.samples import Demands, OnUnreadable, Samples, Stored

_ROWS_TO_FIT = 100_000
_MOST_CATEGORIES = 100  # of one column; rarer ones count as unknown
_MOST_DEVIATIONS = 10
_TOTALS = re.compile(r"(?i)(grand )?totals?:?|sum:?")


def fitted_encoding(
    values: np.ndarray, columns: Sequence[Column], people: np.ndarray, fewest: int
) -> dict[str, list[Any]]:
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
            commonest = sorted(
                common_categories(cells, people, fewest).nlargest(_MOST_CATEGORIES).index
            )
            found["places"] += [place] * len(commonest)
            found["codes"] += map(float, commonest)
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


class Rows(Samples):
    """The items are float32 [row, value]."""

    kind, noun, id_heading = "rows", "row", "row"
    _people: np.ndarray
    _fewest: int

    @property
    def _columns(self) -> list[Column]:
        return [Column(**each) for each in self.preprocessing["columns"]]

    @property
    def _width(self) -> int:
        return sum(column.width for column in self._columns)

    def of(self, dataset: Dataset) -> Self:
        if dataset.values is None:
            raise UserError(
                f"{dataset.name} holds images. Set preset=probe, or leave the preset out."
            )
        columns = list(map(asdict, dataset.columns))
        return replace(self, preprocessing={"columns": columns}, items=dataset.values)

    def read(self, path: Path, names: ColumnNames) -> Self:
        if not table_files(path):
            raise UserError(f"{path} is no table, and this model was trained on one. Give a table.")
        wanted = {column_key(column.name) for column in self._columns}
        by_category = {column_key(column.name) for column in self._columns if column.categories}
        numeric = {column_key(x.name) for x in self._columns if x.categories is None and not x.time}

        def lacking(header: list[str]) -> list[str]:
            check_width(header)
            return sorted(wanted - {*map(column_key, header)})

        try:
            table = read_tables(path, names, lacking, gaps=True).cells
            values = as_matrix(typed(table, lambda x: column_key(x) in numeric), self._columns)
            if (
                len(table) > 1
                and _TOTALS.fullmatch(str(table[0][-1]))
                and column_key(table.column_names[0]) not in by_category
            ):
                raise UserError(f"Its last row, '{table[0][-1]}', is no sample. Remove that line.")
            if np.isnan(values).all():
                raise UserError("It has no rows with a value that the model knows. Add some.")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        found = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if (part := names.part_of(name)) == "label" or column_key(name) in by_category:
                found[part or name] = _as_text(column)
        ids = _id_columns(table, wanted, names)
        return replace(self, items=values, name=path.name, cells=found, id_columns=ids)

    def given(self, inputs: Any) -> Self:
        if isinstance(inputs, str | os.PathLike):
            return self.read(Path(inputs), ColumnNames())
        if isinstance(inputs, pd.DataFrame):
            return replace(self, items=as_matrix(from_frame(inputs), self._columns))
        if np.ndim(inputs) != 2 or np.shape(inputs)[1] != self._width:
            raise UserError(
                f"Give a DataFrame, a file, or an array of the shape [rows, {self._width}]."
            )
        return replace(self, items=np.asarray(inputs, np.float32))

    def unlike(self, config: Stored, environment: Stored) -> str:
        names = [column.name for column in self._columns]
        is_alike = [column_key(x["name"]) for x in config["columns"]] == list(
            map(column_key, names)
        )
        return "" if is_alike else f"columns {digest(names, 8)}"

    def ids(self) -> Sequence[int]:
        return range(1, len(self) + 1)

    def hashes(self, cache_dir: Path) -> np.ndarray:
        return row_hashes(self.items)

    def arrays(self, order: list[int], on_unreadable: OnUnreadable | None) -> Iterator[tuple]:
        is_blank = np.isnan(self.items).all(1)  # Nothing is known of it, so it gets no answer.
        return ((row, self.items[row]) for row in order if not is_blank[row])

    def noise(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).choice([0, 1, 2, np.nan], (count, self._width)).astype("f4")

    def demands(self, dataset: Dataset, cache_dir: Path) -> Demands:
        widths = (
            min(len(x.categories or ()), _MOST_CATEGORIES) or x.width for x in dataset.columns
        )
        shape = (sum(widths),)
        return Demands(self.backbone(shape), shape)

    def load(self, dataset: Dataset, cache_dir: Path, device: str) -> Self:
        own = self.of(dataset)
        own._people = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
        own._fewest = dataset.min_count
        return own._hold(own.items, device)

    def fit(self, training_rows: np.ndarray) -> None:
        rows = training_rows[:: len(training_rows) // _ROWS_TO_FIT + 1]
        encoding = fitted_encoding(
            self.items[rows], self._columns, self._people[rows], self._fewest
        )
        self._encode = RowEncoder(encoding).to(self.device)
        self.shape = (len(encoding["numbers"]) + len(encoding["places"]),)
        self.recorded = {**self.preprocessing, "encoding": encoding}

    def backbone(self, input_shape: Sequence[int]) -> Backbone:
        return build_backbone("mlp", self.protocol.weights, input_shape, self.protocol.hidden)

    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        return {"columns": config["columns"], "encoding": config["encoding"]}, {}

    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        return RowEncoder(description["preprocessing"]["encoding"])


def _as_text(column: pa.ChunkedArray) -> list[str]:
    distinct, codes = texts(plain_column(column))
    return np.array(distinct, dtype=object)[codes].tolist()


def _id_columns(table: pa.Table, features: set[str], names: ColumnNames) -> dict[str, list[str]]:
    """Those named as ids. Without any, the first other column that tells the rows apart."""
    others = {
        name: column
        for name, column in zip(table.column_names, table.columns, strict=True)
        if column_key(name) not in features
        and names.part_of(name) not in ("label", "domain")
        and not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type))
    }
    index = index_of(table)
    named = (x for x in others if is_id_name(x) or x in index or names.part_of(x) == "group")
    if found := {name: cells for name in named if any(cells := _as_text(others[name]))}:
        return found
    for name, column in others.items():
        filled = list(filter(None, cells := _as_text(column)))
        if len(set(filled)) == len(filled) > len(cells) / 2:
            return {name: cells}
    return {}
