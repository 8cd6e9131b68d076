"""A table with free text, which a frozen encoder embeds, or whose words are counted."""

from __future__ import annotations

import re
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
from benchmark.common.languages import ENGLISH as ENGLISH_CODE
from benchmark.common.languages import language_shares
from benchmark.config import Protocol
from benchmark.data.cache import cached_array
from benchmark.data.dataset import Dataset
from benchmark.data.names import ColumnNames
from benchmark.data.tables.columns import Column, text_columns
from benchmark.inputs.samples import Samples, Stored
from benchmark.inputs.tables.encoding import EMBEDDING, WORDS
from benchmark.inputs.tables.rows import Rows

if TYPE_CHECKING:
    from torch import Tensor

    from benchmark.backbones.text import TextEncoder

TFIDF = "tfidf"
ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The languages that the publishers of the multilingual encoder list, by the identifier's codes.
_MULTILINGUAL_LANGUAGES = """ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja
    ka ko ku lt lv mk mn mr ms my nb nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh"""
_FEW_TEXTS = 20
# A word, an emoji or a mark; or one sign of a script that has no spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u9fff]{2,}|[^\w\s,.'-]")
_MOST_BUCKETS, _MOST_CELLS = 4096, 2**28
_LETTERS_SHOWN, _USUAL_WIDTH = 400, 384


def with_encoder(protocol: Protocol, dataset: Dataset, new_site: Samples | None = None) -> Protocol:
    """Return the protocol with a default encoder, if a table has free text and it names none.

    The English encoder is the better one, so it serves unless some site writes another language.
    """
    if not (dataset.texts and protocol.tabular and protocol.backbone == "mlp"):
        return protocol
    languages = {code for codes in training_languages(dataset).values() for code in codes}
    if isinstance(new_site, Texts):
        languages.update(*new_site.languages.values())
    return replace(protocol, backbone=ENGLISH if languages <= {ENGLISH_CODE} else MULTILINGUAL)


def training_languages(dataset: Dataset, sites: Sequence[int] = ()) -> dict[str, list[str]]:
    """Return the languages of each column of text at these sites, by default at all."""
    parts = [dataset.rows_of(site) for site in sites or range(len(dataset.domains))]
    parts = [rows for rows in parts if len(rows) >= _FEW_TEXTS] or [np.concatenate(parts)]
    return {
        name: sorted({x for rows in parts for x in language_shares([texts[at] for at in rows])})
        for name, texts in dataset.texts.items()
    }


def pretraining_languages(backbone: str) -> list[str]:
    """Return the languages that an encoder is known to read, whatever the labelled texts are in."""
    if "multilingual" in backbone.lower():
        return _MULTILINGUAL_LANGUAGES.split()
    return [ENGLISH_CODE] if backbone == ENGLISH else []


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _count_words(texts: Sequence[str], buckets: int | Sequence[str]) -> np.ndarray:
    """Return float32 [text, bucket]: the logarithms of the words' counts, at unit length.

    Words are hashed into so many buckets, so that no model stores one. A model of format 3 has a
    list of words in place of that number.
    """
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    if isinstance(buckets, int):
        vectorizer = HashingVectorizer(
            analyzer=_words, n_features=buckets, alternate_sign=False, norm=None, dtype=np.float32
        )
    else:
        vectorizer = CountVectorizer(analyzer=_words, vocabulary=buckets, dtype=np.float32)
    counts = np.log1p(vectorizer.transform(texts).toarray())
    return counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1e-6)


@dataclass(eq=False)
class Texts(Rows):
    """Holds a table with free text. A vector is a row's values, and then each text in each form."""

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
                TextEncoder.from_stored(about, self.tensors)
                if self.tensors
                else TextEncoder.from_pretrained(
                    self.protocol.backbone, about.get("revision", "main")
                )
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
            forms[WORDS] = dict.fromkeys(dataset.texts, min(_MOST_BUCKETS, _MOST_CELLS // len(own)))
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
        """Return the embeddings of all the texts.

        No batch spans two domains, so that not even rounding carries the target into a source.
        """
        ends = np.cumsum(np.bincount(dataset.domain_ids)).tolist() if dataset else [len(self)]
        spans = list(map(slice, [0, *ends], ends))
        columns = ([self._encoder(x[span], device) for span in spans] for x in self.texts.values())
        return np.hstack(list(map(np.concatenate, columns)))

    _embeddings = cached_property(_embedded)

    def of_table(self, table: pa.Table, names: ColumnNames) -> Self:
        return replace(super().of_table(table, names), texts=text_columns(table, self.columns))

    @cached_property
    def languages(self) -> dict[str, dict[str, float]]:
        return {name: language_shares(texts) for name, texts in self.texts.items()}

    def difference_from_stored(self, config: Stored, environment: Stored) -> str:
        has_vocabulary = any(isinstance(each, list) for each in config.get(WORDS, {}).values())
        return super().difference_from_stored(config, environment) + (
            "hashed words" if has_vocabulary else ""
        )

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
            *(
                Column(
                    name, width=buckets if isinstance(buckets, int) else len(buckets), text=WORDS
                )
                for name, buckets in words.items()
            ),
        ]

    def vectors(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        parts = [
            self.items[rows],
            *([self._embeddings[rows]] if EMBEDDING in self.text_forms else []),
        ]
        for name, buckets in self.preprocessing.get(WORDS, {}).items():
            parts.append(_count_words([self.texts[name][row] for row in rows.tolist()], buckets))
        return np.hstack(parts)

    @property
    def warnings(self) -> list[str]:
        if EMBEDDING not in self.preprocessing:
            return []
        most = self.preprocessing[EMBEDDING]["most_tokens"]
        return [
            f"{count:,} of the {len(self):,} texts in '{name}' are cut at {most} tokens."
            for name, texts in self.texts.items()
            if (count := self._encoder.count_truncated(texts))
        ]

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        text = " | ".join(texts[row] for texts in dataset.texts.values())
        return (text[:_LETTERS_SHOWN] + "…" * (len(text) > _LETTERS_SHOWN)).encode()

    @property
    def rough_width(self) -> int:
        each = _MOST_BUCKETS if self.protocol.backbone == TFIDF else _USUAL_WIDTH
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
