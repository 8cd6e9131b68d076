"""Read a site's table from a file, a DataFrame or an array, into the columns that a model knows."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common.cells import is_id_name, pandas_index_columns, plain_column
from benchmark.common.errors import UserError
from benchmark.data.names import ColumnNames, check_width, column_key
from benchmark.data.tables.columns import (
    as_matrix,
    as_text,
    cast_numeric_columns,
    from_frame,
    text_columns,
)
from benchmark.data.tables.folders import read_tables, table_files
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.encoding import EMBEDDING
from benchmark.inputs.tables.rows import Rows
from benchmark.inputs.tables.texts import Texts
from sweeps.deploy.inputs.reader import IndexedBatch, OnUnreadable, SiteReader

_TOTALS = re.compile(r"(?i)(grand )?totals?:?|sum:?")


class TableReader(SiteReader):
    """A reader of tables, whose batches are float32 [batch, value]."""

    template: Rows

    def read_path(self, path: Path, names: ColumnNames) -> Rows:
        if not table_files(path):
            raise UserError(
                f"{path} is not a table, and this model was trained on one. Give a table."
            )
        feature_keys = {column_key(column.name) for column in self.template.columns}

        def missing_columns(header: list[str]) -> list[str]:
            check_width(header)
            return sorted(feature_keys - set(map(column_key, header)))

        try:
            table = read_tables(
                path, names, missing_columns, keep_empty_rows=True, numeric=self._is_numeric
            ).cells
            site = self._read_arrow_table(table, names)
            self._check_no_total(table, site.filled_rows)
            if not site.has_values.any():
                raise UserError("It has no rows with a value that the model knows. Add some.")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        return replace(site, name=path.name, id_columns=_id_columns(table, feature_keys, names))

    def read_objects(self, inputs: Any) -> Rows:
        if isinstance(inputs, str | os.PathLike):
            return self.read_path(Path(inputs), ColumnNames())
        if isinstance(inputs, pd.DataFrame):
            return self._read_arrow_table(from_frame(inputs), ColumnNames())
        width = sum(column.width for column in self.template.columns)
        if np.ndim(inputs) != 2 or np.shape(inputs)[1] != width:
            raise UserError(f"Give a DataFrame, a file, or an array of the shape [rows, {width}].")
        return replace(self.template, items=np.asarray(inputs, np.float32))

    def _read_arrow_table(self, table: pa.Table, names: ColumnNames) -> Rows:
        """Return the rows of an Arrow table, with its labels if it has any."""
        unseen: dict[str, Counter[str]] = {}
        typed_table = cast_numeric_columns(table, self._is_numeric)
        values = as_matrix(typed_table, self.template.columns, unseen_categories=unseen)
        cells = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if names.role_of(name) == "label":
                cells["label"] = as_text(plain_column(column))
                break
        site = replace(self.template, items=values, cells=cells, unseen_categories=unseen)
        site.empty_rows = _empty_rows(table, np.flatnonzero(~site.has_values))
        return site

    @cached_property
    def _numeric_keys(self) -> set[str]:
        """The numeric columns' keys, except those that are shared by codes such as 007."""
        columns = self.template.columns
        other_keys = {column_key(column.name) for column in columns if not column.is_numeric}
        return {column_key(column.name) for column in columns} - other_keys

    def _is_numeric(self, name: str) -> bool:
        return column_key(name) in self._numeric_keys

    def _check_no_total(self, table: pa.Table, filled_rows: np.ndarray) -> None:
        """Refuse a last row that begins with "Total", unless such a cell could be a value."""
        keys_with_words = {
            column_key(column.name)
            for column in self.template.columns
            if column.categories or column.text
        }
        if len(filled_rows) > 1 and column_key(table.column_names[0]) not in keys_with_words:
            cell = table[0][int(filled_rows[-1])]
            if _TOTALS.fullmatch(str(cell)):
                raise UserError(f"Its last row, '{cell}', is not a sample. Remove that line.")

    def batches(
        self, site: Samples, order: np.ndarray, on_unreadable: OnUnreadable | None
    ) -> Iterator[IndexedBatch]:
        assert isinstance(site, Rows)
        size = self.template.protocol.eval_batch_size
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            rows = rows[site.has_values[rows]]
            if len(rows):
                yield rows, site.vectors(rows)

    def random_batch(self, count: int) -> np.ndarray:
        shape = (count, sum(column.width for column in self.template.vector_columns))
        return np.random.default_rng(0).choice([0, 1, 2, np.nan], shape).astype(np.float32)


class TextReader(TableReader):
    """A reader of tables with free text. If text is the only column, it also takes a list."""

    template: Texts

    def read_objects(self, inputs: Any) -> Rows:
        if isinstance(inputs, list | tuple | pd.Series | np.ndarray):
            columns = self.template.columns
            if len(columns) > 1 or np.ndim(inputs) != 1:
                raise UserError("Give a DataFrame or a file; or, if text is all it takes, a list.")
            inputs = pd.DataFrame({columns[0].name: list(inputs)})
        return super().read_objects(inputs)

    def _read_arrow_table(self, table: pa.Table, names: ColumnNames) -> Texts:
        site = super()._read_arrow_table(table, names)
        assert isinstance(site, Texts)
        site.texts = text_columns(table, self.template.columns)
        return site

    def check_onnx_possible(self) -> None:
        raise UserError(
            "An ONNX file can't tokenise text. Leave out --onnx, and use shiftbed predict."
        )

    def tensors_to_store(self) -> Mapping[str, np.ndarray]:
        if EMBEDDING not in self.template.preprocessing:
            return {}
        return self.template.load_encoder().tensors()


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
    id_columns = {}
    for name, column in others.items():
        if is_id_name(name) or name in index or names.role_of(name) == "group":
            cells = as_text(plain_column(column))
            if any(cells):
                id_columns[name] = cells
    if id_columns:
        return id_columns
    for name, column in others.items():
        cells = as_text(plain_column(column))
        filled = [cell for cell in cells if cell]
        if len(set(filled)) == len(filled) > len(cells) / 2:
            return {name: cells}
    return {}
