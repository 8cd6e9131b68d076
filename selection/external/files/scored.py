"""One file's measurement, and the doubts that it or a set of files raises."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmark.common.errors import UserError
from selection.external.files.reading import read_samples
from selection.external.files.samples import Names, listed
from selection.variation import Measurement, measure


@dataclass(frozen=True, eq=False)
class ScoredFile:
    """It keeps no features, so that any number of files fit in memory."""

    name: str
    measurement: Measurement
    feature_names: list[str] | None
    cell_sizes: Counter[tuple[str, str]]  # by (domain, label)
    ids: frozenset[str] | None
    notes: list[str]

    @property
    def domains(self) -> list[str]:
        return sorted({domain for domain, _ in self.cell_sizes})

    @property
    def classes(self) -> list[str]:
        return sorted({label for _, label in self.cell_sizes})


def score_file(path: Path, names: Names, estimator: str, min_cell_size: int) -> ScoredFile:
    try:
        samples = read_samples(path, names)
        features = samples.features
        if samples.feature_names:  # So that a message names the column.
            features = pd.DataFrame(features, columns=samples.feature_names, copy=False)
        labels, domains = samples.labels, samples.domains
        measurement = measure(features, labels, domains, estimator, min_cell_size=min_cell_size)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    sizes = Counter(zip(map(str, domains.tolist()), map(str, labels.tolist()), strict=True))
    ids = None if samples.ids is None else frozenset(samples.ids.tolist())
    scored = ScoredFile(str(path), measurement, samples.feature_names, sizes, ids, samples.notes)
    scored.notes.extend(_look_alikes(scored.domains) + _look_alikes(scored.classes))
    return scored


def _look_alikes(names: list[str]) -> list[str]:
    groups = defaultdict(list)
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        groups[plain.removesuffix(".0").rstrip(".")].append(name)
    return [
        f"{listed(group)} count as different. If they are the same, spell them alike."
        for group in groups.values()
        if len(group) > 1
    ]


def different_samples(files: Sequence[ScoredFile]) -> list[str]:
    first = files[0]
    others = [each.name for each in files[1:] if not _same_samples(first, each)]
    if not others:
        return []
    return [
        f"{first.name} holds other samples than {', '.join(others)}. V rises as cells shrink and "
        "depends on the domains, so compare models on the same samples."
    ]


def _same_samples(one: ScoredFile, other: ScoredFile) -> bool:
    if one.ids is not None and other.ids is not None and one.ids != other.ids:
        return False
    # One file may number the classes and domains that another names.
    if _is_numbered(one) != _is_numbered(other):
        return sorted(one.cell_sizes.values()) == sorted(other.cell_sizes.values())
    return one.cell_sizes == other.cell_sizes


def _is_numbered(file: ScoredFile) -> list[bool]:
    return [all(map(str.isdigit, names)) for names in (file.domains, file.classes)]
