"""A table's rows, or embeddings from a file, for an MLP."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark import backbones
from benchmark.common.cells import is_id_name, pandas_index_columns, plain_column
from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.data.dataset import Dataset
from benchmark.data.names import ColumnNames, check_width, column_key
from benchmark.data.tables.categories import CommonValueRule
from benchmark.data.tables.columns import (
    Column,
    as_matrix,
    as_text,
    cast_numeric_columns,
    from_frame,
    row_hashes,
)
from benchmark.data.tables.folders import read_tables, table_files
from benchmark.inputs.samples import Batch, OnUnreadable, ResourceNeeds, Samples, Stored
from benchmark.inputs.tables.encoding import (
    EMBEDDING,
    MOST_CATEGORIES,
    Encoding,
    encode,
    encoded_width,
    fit_encoding,
    refit_within_site,
    subsample_for_fitting,
)

if TYPE_CHECKING:
    from torch import Tensor, nn

_TOTALS = re.compile(r"(?i)(grand )?totals?:?|sum:?")
_ROWS_IN_A_SAMPLE = 2000


@dataclass(eq=False)
class Rows(Samples):
    """Holds a table's rows as float32 [row, value] items."""

    kind, noun, id_heading = "rows", "row", "row"
    _dataset: Dataset = field(init=False, repr=False)

    # By column of categories: the rows of each that the model does not know.
    unseen_categories: Mapping[str, Counter[str]] = field(default_factory=dict)
    empty_rows: Sequence[int] = ()  # Spreadsheets often save many below a table.

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(**each) for each in self.preprocessing["columns"]]

    @cached_property
    def _numeric(self) -> set[str]:
        """Return the numeric columns' keys, except those shared by codes such as 007."""
        others = {column_key(x.name) for x in self.columns if not x.is_numeric}
        return {column_key(x.name) for x in self.columns} - others

    def _is_numeric(self, name: str) -> bool:
        return column_key(name) in self._numeric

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
        wanted = {column_key(column.name) for column in self.columns}

        def lacking(header: list[str]) -> list[str]:
            check_width(header)
            return sorted(wanted - {*map(column_key, header)})

        try:
            table = read_tables(
                path, names, lacking, keep_empty_rows=True, numeric=self._is_numeric
            ).cells
            site = self.of_table(table, names)
            self._check_no_total(table, site.filled_rows)
            if not site.has_values.any():
                raise UserError("It has no rows with a value that the model knows. Add some.")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        return replace(site, name=path.name, id_columns=_id_columns(table, wanted, names))

    def _check_no_total(self, table: pa.Table, filled_rows: np.ndarray) -> None:
        """Refuse a last row that begins with "Total", unless such a cell could be a value."""
        with_words = (column_key(x.name) for x in self.columns if x.categories or x.text)
        if len(filled_rows) > 1 and column_key(table.column_names[0]) not in with_words:
            cell = table[0][int(filled_rows[-1])]
            if _TOTALS.fullmatch(str(cell)):
                raise UserError(f"Its last row, '{cell}', is no sample. Remove that line.")

    @cached_property
    def has_values(self) -> np.ndarray:
        """Whether each row has a value that the model knows. Any other row gets no answer."""
        found, start = np.zeros(len(self), bool), 0
        for column in self.columns:
            cells = self.items[:, start : start + column.width]
            found |= (cells != 0 if column.text else ~np.isnan(cells)).any(1)
            start += column.width
            if found.all():
                break
        return found

    @property
    def filled_rows(self) -> np.ndarray:
        """The rows that are not empty, even if the model knows none of their values."""
        return np.delete(np.arange(len(self)), list(self.empty_rows))

    def of_table(self, table: pa.Table, names: ColumnNames) -> Self:
        """Return the rows of an Arrow table, with its labels if it has any."""
        unknown: dict[str, Counter[str]] = {}
        values = as_matrix(
            cast_numeric_columns(table, self._is_numeric), self.columns, unseen_categories=unknown
        )
        labels = (
            table[at] for at, x in enumerate(table.column_names) if names.role_of(x) == "label"
        )
        found = dict(zip(["label"], (as_text(plain_column(x)) for x in labels), strict=False))
        site = replace(self, items=values, cells=found, unseen_categories=unknown)
        site.empty_rows = _empty_rows(table, np.flatnonzero(~site.has_values))
        return site

    def given(self, inputs: Any) -> Self:
        names = ColumnNames()
        if isinstance(inputs, str | os.PathLike):
            return self.read(Path(inputs), names)
        if isinstance(inputs, pd.DataFrame):
            return self.of_table(from_frame(inputs), names)
        width = sum(column.width for column in self.columns)
        if np.ndim(inputs) != 2 or np.shape(inputs)[1] != width:
            raise UserError(f"Give a DataFrame, a file, or an array of the shape [rows, {width}].")
        return replace(self, items=np.asarray(inputs, np.float32))

    def groups(self, column: str) -> np.ndarray:
        places = places_by_name(self.columns)[column]
        return np.nan_to_num(self.items[:, places[0]], nan=-1).astype(np.int32)

    def difference_from_stored(self, config: Stored, environment: Stored) -> str:
        names = [column.name for column in self.columns]
        is_alike = [column_key(x["name"]) for x in config["columns"]] == list(
            map(column_key, names)
        )
        return "" if is_alike else f"columns {digest(names, 8)}"

    def ids(self) -> Sequence[int]:
        return range(1, len(self) + 1)

    def hashes(self, cache_dir: Path) -> np.ndarray:
        return row_hashes(self.items)

    def batches(self, order: np.ndarray, on_unreadable: OnUnreadable | None) -> Iterator[Batch]:
        size = self.protocol.eval_batch_size
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            if len(rows := rows[self.has_values[rows]]):
                yield rows, self.vectors(rows)

    @property
    def vector_columns(self) -> list[Column]:
        return self.columns

    @property
    def text_forms(self) -> list[str]:
        """The forms in which text is read. A blend tries each, and a network reads the first."""
        return [""]

    def vectors(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return these rows as the input of an encoding."""
        return self.items[rows]

    def sample_of_vectors(self) -> np.ndarray:
        """Return the vectors of some rows that have a value, drawn at random."""
        rows = np.flatnonzero(self.has_values)
        size = min(len(rows), _ROWS_IN_A_SAMPLE)
        return self.vectors(np.sort(np.random.default_rng(0).choice(rows, size, replace=False)))

    def measurement_weights(self, importances: Sequence[float] = ()) -> np.ndarray:
        """Return a weight for each place in a vector: its column's share, if it holds measurements.

        Categories, dates and counts of words get 0. By default, columns are equally important.
        """
        names = (column.name for column in self.columns)
        importance_of = dict(zip(names, importances, strict=False))
        parts = [
            np.full(x.width, importance_of.get(x.name, 1) / x.width)
            * (x.is_numeric or x.text == EMBEDDING)
            for x in self.vector_columns
        ]
        return np.concatenate(parts)

    @property
    def languages(self) -> dict[str, dict[str, float]]:
        """The share of each language, in each column of text."""
        return {}

    def ready(self, dataset: Dataset, cache_dir: Path | None, device: str) -> Self:
        """Return a data set's rows, able to give `vectors`. Without a cache it writes nothing."""
        return self.of(dataset)

    def encoding(
        self, dataset: Dataset, rows: np.ndarray, text: str, may_bend: bool = False
    ) -> Encoding:
        """Return an encoding that is fitted to these rows of the data set."""
        rows = subsample_for_fitting(rows)
        people = rows if dataset.groups is None else dataset.groups[rows]
        rule = CommonValueRule(people, dataset.domain_ids[rows], dataset.min_count)
        return fit_encoding(self.vectors(rows), self.vector_columns, rule, text, may_bend)

    def noise(self, count: int) -> np.ndarray:
        shape = (count, sum(column.width for column in self.vector_columns))
        return np.random.default_rng(0).choice([0, 1, 2, np.nan], shape).astype("f4")

    @property
    def rough_width(self) -> int:
        """The approximate width of an encoded row, before any encoding is fitted."""
        return sum(min(len(x.categories or ()), MOST_CATEGORIES) or x.width for x in self.columns)

    def resource_needs(self, dataset: Dataset, cache_dir: Path) -> ResourceNeeds:
        return ResourceNeeds(self.backbone(shape := (self.rough_width,)), shape)

    def load(self, dataset: Dataset, cache_dir: Path, device: str) -> Self:
        own = self.ready(dataset, cache_dir, device)
        own._dataset = dataset
        return own._hold(own.vectors(), device)

    def fit(self, training_rows: np.ndarray) -> None:
        import torch

        from benchmark.inputs.tables.row_encoder import RowEncoder

        encoding = self.encoding(self._dataset, training_rows, self.text_forms[0])
        self._encode = RowEncoder(encoding).to(self.device)
        self.shape = (encoded_width(encoding),)
        self.recorded = {**self.preprocessing, "encoding": encoding}
        if self.protocol.view == "site":
            store = np.empty((len(self), *self.shape), np.float32)
            for rows in map(self._dataset.rows_of, range(len(self._dataset.domains))):
                known = own if len(own := np.intersect1d(rows, training_rows)) else rows
                at_site = refit_within_site(encoding, self.vectors(subsample_for_fitting(known)))
                store[rows] = encode(at_site, self.vectors(rows))
            self.store, self._encode = torch.from_numpy(store), lambda batch: batch

    def backbone(self, input_shape: Sequence[int]) -> backbones.Backbone:
        return backbones.build_backbone(
            "mlp", self.protocol.weights, input_shape, self.protocol.hidden
        )

    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        return {"columns": config["columns"], "encoding": config["encoding"]}, {}

    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        from benchmark.inputs.tables.row_encoder import RowEncoder

        return RowEncoder(description["preprocessing"]["encoding"])


def places_by_name(columns: Sequence[Column]) -> dict[str, list[int]]:
    """Return the positions that each column takes in a row, by the column's name."""
    found: dict[str, list[int]] = {}
    for place, name in enumerate(x.name for x in columns for _ in range(x.width)):
        found.setdefault(name, []).append(place)
    return found


def _empty_rows(table: pa.Table, among: np.ndarray) -> list[int]:
    """Return those of these rows that have nothing in any cell."""
    if not len(among):
        return []
    cells = table.take(among).to_pandas(ignore_metadata=True)
    return among[(cells.isna() | cells.isin([""])).all(axis=1)].tolist()


def _id_columns(table: pa.Table, features: set[str], names: ColumnNames) -> dict[str, list[str]]:
    """Return the columns that are named as ids, or else the first that tells the rows apart."""
    others = {
        name: column
        for name, column in zip(table.column_names, table.columns, strict=True)
        if column_key(name) not in features
        and names.role_of(name) not in ("label", "domain")
        and not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type))
    }
    index = pandas_index_columns(table)
    named = (x for x in others if is_id_name(x) or x in index or names.role_of(x) == "group")
    if found := {
        name: cells for name in named if any(cells := as_text(plain_column(others[name])))
    }:
        return found
    for name, column in others.items():
        filled = list(filter(None, cells := as_text(plain_column(column))))
        if len(set(filled)) == len(filled) > len(cells) / 2:
            return {name: cells}
    return {}
