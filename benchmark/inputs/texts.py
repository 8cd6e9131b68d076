"""A table with free text, which a frozen encoder embeds, or whose words are counted."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common.console import warn
from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.config import Protocol
from benchmark.data.cache import cached_array
from benchmark.data.dataset import Dataset
from benchmark.data.names import ColumnNames
from benchmark.data.rows import Column, prose
from benchmark.inputs.encoding import EMBEDDING, WORDS
from benchmark.inputs.rows import Rows
from benchmark.inputs.samples import Stored

if TYPE_CHECKING:
    from torch import Tensor

    from benchmark.backbones.text import TextEncoder

TFIDF = "tfidf"
ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_OF_ENGLISH = {"the", "and", "of", "to", "it", "this", "that", "with", "for", "you", "not", "are"}
_ENGLISH_SHARE, _TEXTS_TO_JUDGE, _FEW_TEXTS = 0.03, 1000, 20
# A word, an emoji or a mark; or one sign of a script that has no spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u9fff]{2,}|[^\w\s,.'-]")
_MOST_WORDS, _MOST_CELLS = 4000, 2**28
_LETTERS_SHOWN, _USUAL_WIDTH = 400, 384


def with_encoder(protocol: Protocol, dataset: Dataset) -> Protocol:
    """For a table with free text, if it names none."""
    is_wanted = dataset.texts and protocol.tabular and protocol.backbone == "mlp"
    return replace(protocol, backbone=_default_encoder(dataset)) if is_wanted else protocol


def _default_encoder(dataset: Dataset) -> str:
    """The English one is the better, where every site writes English."""
    for domain in range(len(dataset.domains)):
        rows = dataset.rows_of(domain)
        rows = rows[:: len(rows) // _TEXTS_TO_JUDGE + 1]
        words = [x for texts in dataset.texts.values() for at in rows for x in _words(texts[at])]
        is_judged = len(rows) >= min(_FEW_TEXTS, len(dataset) / len(dataset.domains))
        if is_judged and sum(x in _OF_ENGLISH for x in words) < _ENGLISH_SHARE * len(words):
            return MULTILINGUAL
    return ENGLISH


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _vocabulary(texts: Sequence[str], dataset: Dataset) -> list[str]:
    """The commonest words. One that few people use could tell who they are."""
    people = range(len(texts)) if dataset.groups is None else dataset.groups.tolist()
    uses = {(x, person) for text, person in zip(texts, people, strict=True) for x in _words(text)}
    counts = Counter(word for word, _ in uses)
    common = sorted((-count, word) for word, count in counts.items() if count >= dataset.min_count)
    return sorted(word for _, word in common[: min(_MOST_WORDS, _MOST_CELLS // len(texts))]) or [""]


@dataclass(eq=False)
class Texts(Rows):
    """Its vectors are a table's values, and then each column of text in each form."""

    kind = "texts"

    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    counts_words: bool = False  # also beside an encoder
    # Copies share it, so that the encoder is built once.
    _built: dict[str, TextEncoder] = field(default_factory=dict)

    @property
    def _encoder(self) -> TextEncoder:
        from benchmark.backbones.text import TextEncoder

        if not self._built:
            about = self.preprocessing.get(EMBEDDING, {})
            self._built[""] = (
                TextEncoder.restored(about, self.tensors)
                if self.tensors
                else TextEncoder.fetched(self.protocol.backbone, about.get("revision", "main"))
            )
        return self._built[""]

    def of(self, dataset: Dataset) -> Self:
        if not dataset.texts:
            raise UserError(
                f"{dataset.name} has no column of free text for {self.protocol.backbone} to read. "
                "Name one with columns.text=[NAME], or leave the backbone out."
            )
        return replace(super().of(dataset), texts=dataset.texts)

    def ready(self, dataset: Dataset, cache_dir: Path | None, device: str) -> Self:
        own, forms = self.of(dataset), dict[str, Any]()
        if has_encoder := self.protocol.backbone != TFIDF:
            forms[EMBEDDING] = self._encoder.about
        if self.counts_words or not has_encoder:
            forms[WORDS] = {name: _vocabulary(x, dataset) for name, x in dataset.texts.items()}
        own = replace(own, preprocessing={**own.preprocessing, **forms})
        if has_encoder:
            from benchmark.backbones.catalogue import folder_key

            recipe = [dataset.fingerprint, forms[EMBEDDING], folder_key(self.protocol.backbone)]
            path = cache_dir and cache_dir / "embeddings" / f"{digest(recipe)}.npy"
            own._embeddings = (
                cached_array(path, lambda file: np.save(file, own._embedded(device, dataset)))
                if path
                else own._embedded(device, dataset)
            )
        return own

    def _embedded(self, device: str = "cpu", dataset: Dataset | None = None) -> np.ndarray:
        """No batch spans two domains, so not even rounding carries the target into a source."""
        ends = np.cumsum(np.bincount(dataset.domain_ids)).tolist() if dataset else [len(self)]
        spans = list(map(slice, [0, *ends], ends))
        columns = ([self._encoder(x[span], device) for span in spans] for x in self.texts.values())
        return np.hstack(list(map(np.concatenate, columns)))

    _embeddings = cached_property(_embedded)

    def of_table(self, table: pa.Table, names: ColumnNames) -> Self:
        return replace(super().of_table(table, names), texts=prose(table, self.columns))

    def given(self, inputs: Any) -> Self:
        if isinstance(inputs, list | tuple | pd.Series | np.ndarray):
            if len(self.columns) > 1 or np.ndim(inputs) != 1:
                raise UserError("Give a DataFrame or a file; or, if text is all it takes, a list.")
            inputs = pd.DataFrame({self.columns[0].name: list(inputs)})
        return super().given(inputs)

    @property
    def text_forms(self) -> list[str]:
        return [form for form in (EMBEDDING, WORDS) if form in self.preprocessing]

    @property
    def vector_columns(self) -> list[Column]:
        about, words = self.preprocessing.get(EMBEDDING, {}), self.preprocessing.get(WORDS, {})
        embedded = [x.name for x in self.columns if x.text and about]
        return [
            *self.columns,
            *(
                Column(x, width=about["architecture"]["hidden_size"], text=EMBEDDING)
                for x in embedded
            ),
            *(Column(name, width=len(each), text=WORDS) for name, each in words.items()),
        ]

    def vectors(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        parts = [
            self.items[rows],
            *([self._embeddings[rows]] if EMBEDDING in self.text_forms else []),
        ]
        for name, words in self.preprocessing.get(WORDS, {}).items():
            places = {word: place for place, word in enumerate(words)}
            counts = np.zeros((len(rows), len(words)), np.float32)
            for own, row in zip(counts, rows.tolist(), strict=True):
                np.add.at(own, [places[x] for x in _words(self.texts[name][row]) if x in places], 1)
            np.log1p(counts, out=counts)
            parts.append(counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1e-6))
        return np.hstack(parts)

    @property
    def warnings(self) -> list[str]:
        if EMBEDDING not in self.preprocessing:
            return []
        most = self.preprocessing[EMBEDDING]["most_tokens"]
        return [
            f"{count:,} of the {len(self):,} texts in '{name}' are cut at {most} tokens."
            for name, texts in self.texts.items()
            if (count := self._encoder.n_cut(texts))
        ]

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        text = " | ".join(texts[row] for texts in dataset.texts.values())
        return (text[:_LETTERS_SHOWN] + "…" * (len(text) > _LETTERS_SHOWN)).encode()

    @property
    def rough_width(self) -> int:
        each = _MOST_WORDS // 2 if self.protocol.backbone == TFIDF else _USUAL_WIDTH
        return super().rough_width + each * len(self.texts)

    def fetch_weights(self, dataset: Dataset, cache_dir: Path) -> None:
        if self.protocol.backbone != TFIDF:
            self._encoder  # noqa: B018

    def prepare(self, dataset: Dataset, cache_dir: Path, device: str) -> None:
        for warning in self.ready(dataset, cache_dir, device).warnings:
            warn(warning)

    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        forms = {form: config[form] for form in (EMBEDDING, WORDS) if form in config}
        return {**super().export(config, environment, weights_file)[0], **forms}, {}

    def reader(self) -> Mapping[str, np.ndarray]:
        return self._encoder.tensors() if EMBEDDING in self.preprocessing else {}
