"""A labelled, multi-domain set of images, wherever it came from."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmark.common.files import digest
from benchmark.data.cards import Card
from benchmark.data.screening import digest_files

if TYPE_CHECKING:
    from benchmark.data.rows import Column

MOST_SUBGROUPS = 100


@dataclass(frozen=True)
class Sample:
    """One image file. `key` orders the samples of a cell, the same way in every layout."""

    domain: str
    label: str
    key: str
    path: str
    group: str | None = None
    extra: Mapping[str, str] = field(
        default_factory=dict, compare=False
    )  # a manifest's other cells


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples are stored domain after domain. Either `paths` or `pixels` holds the images."""

    name: str
    domains: tuple[str, ...]
    short_names: tuple[str, ...]
    classes: tuple[str, ...]
    labels: np.ndarray
    domain_ids: np.ndarray
    images_digest: str
    paths: tuple[str, ...] = ()
    pixels: np.ndarray | None = None  # uint8 [sample, height, width, channel]
    groups: np.ndarray | None = None  # for each sample, a hash of its group's name
    warnings: tuple[str, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)  # unreadable files, and why
    # A manifest's other columns of few values, numbered. They measure, and change no training.
    subgroups: Mapping[str, np.ndarray] = field(default_factory=dict)
    values: np.ndarray | None = None  # of a table, in place of images: float32 [sample, value]
    columns: tuple["Column", ...] = ()
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        columns = [self.labels, self.domain_ids] + ([] if self.groups is None else [self.groups])
        layout = hashlib.sha256(np.stack(columns).astype("<i8").tobytes()).hexdigest()
        content = [self.images_digest, layout, self.domains, self.classes]
        object.__setattr__(self, "fingerprint", digest(content))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def noun(self) -> str:
        return "image" if self.values is None else "row"

    def rows_of(self, domain: int) -> np.ndarray:
        return np.flatnonzero(self.domain_ids == domain)

    def counts(self) -> dict[str, dict[str, int]]:
        table = np.zeros((len(self.domains), len(self.classes)), dtype=int)
        np.add.at(table, (self.domain_ids, self.labels), 1)
        return {
            domain: dict(zip(self.classes, row, strict=True))
            for domain, row in zip(self.domains, table.tolist(), strict=True)
        }


def initials(domains: Sequence[str]) -> tuple[str, ...]:
    """Column heads for domains: their initials where those tell them apart, else their names."""
    letters = tuple(domain[:1].upper() for domain in domains)
    distinct = len(set(letters)) == len(letters) and all(map(str.isalpha, letters))
    return letters if distinct else tuple(domains)


def from_samples(
    name: str,
    samples: Sequence[Sample],
    cache_dir: Path,
    domains: Sequence[str] | None = None,
    short_names: Sequence[str] | None = None,
    warnings: Sequence[str] = (),
    skipped: Mapping[str, str] | None = None,
) -> Dataset:
    """Number domains and classes, and put the samples in DomainBed's order."""
    domains = tuple(domains or sorted({sample.domain for sample in samples}))
    classes = tuple(sorted({sample.label for sample in samples}))
    domain_id = {domain: index for index, domain in enumerate(domains)}
    class_id = {label: index for index, label in enumerate(classes)}
    ordered = sorted(samples, key=lambda s: (domain_id[s.domain], class_id[s.label], s.key, s.path))
    paths = tuple(sample.path for sample in ordered)
    return Dataset(
        name=name,
        domains=domains,
        short_names=tuple(short_names or initials(domains)),
        classes=classes,
        labels=np.array([class_id[sample.label] for sample in ordered]),
        domain_ids=np.array([domain_id[sample.domain] for sample in ordered]),
        images_digest=digest_files(paths, cache_dir),
        paths=paths,
        groups=_hash_groups(ordered),
        warnings=tuple(warnings),
        skipped=skipped or {},
        subgroups={
            column: codes
            for column in ordered[0].extra
            if 1
            <= (codes := group_codes([x.extra[column] for x in ordered])).max()
            < MOST_SUBGROUPS
        },
    )


def group_codes(cells: Sequence[str]) -> np.ndarray:
    """Numbers from 0 for the values, in any letter case; -1 for an empty cell."""
    _, codes = np.unique(["", *(cell.casefold() for cell in cells)], return_inverse=True)
    return (codes[1:] - 1).astype(np.int32)


def _hash_groups(samples: Sequence[Sample]) -> np.ndarray | None:
    """Hashes, because a count would move with other domains. No group means a group of one."""
    if not any(sample.group for sample in samples):
        return None
    seen: Counter[str] = Counter()
    hashes = []
    for sample in samples:
        seen[sample.domain] += 1
        hashes.append(int(digest(sample.group or [sample.domain, seen[sample.domain]], 15), 16))
    return np.array(hashes, dtype=np.int64)


def from_pixels(
    name: str,
    domains: Sequence[str],
    short_names: Sequence[str],
    classes: Sequence[str],
    parts: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Dataset:
    """A data set held in memory, from one (pixels, labels) pair for each domain."""
    pixels = np.ascontiguousarray(np.concatenate([images for images, _ in parts]))
    return Dataset(
        name=name,
        domains=tuple(domains),
        short_names=tuple(short_names),
        classes=tuple(classes),
        labels=np.concatenate([labels for _, labels in parts]).astype(np.int64),
        domain_ids=np.repeat(np.arange(len(parts)), [len(labels) for _, labels in parts]),
        images_digest=digest([hashlib.sha256(pixels.data).hexdigest(), pixels.shape], 32),
        pixels=pixels,
    )


def from_card(card: Card, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> Dataset:
    names, shorts = [each.name for each in card.domains], [each.short for each in card.domains]
    return from_pixels(card.name, names, shorts, card.classes, parts)
