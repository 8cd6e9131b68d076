"""A labelled, multi-domain set of images, wherever it came from."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmark.store.files import digest, file_digest, write_bytes


@dataclass(frozen=True)
class Sample:
    """One image file. `key` orders the samples of a cell, the same way in every layout."""

    domain: str
    label: str
    key: str
    path: str
    group: str | None = None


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
    groups: np.ndarray | None = None  # one integer for each sample
    warnings: tuple[str, ...] = ()
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        columns = [self.labels, self.domain_ids] + ([] if self.groups is None else [self.groups])
        layout = hashlib.sha256(np.stack(columns).astype("<i8").tobytes()).hexdigest()
        content = [self.images_digest, layout, self.domains, self.classes]
        object.__setattr__(self, "fingerprint", digest(content))

    def __len__(self) -> int:
        return len(self.labels)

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


def digest_files(paths: Sequence[str], cache_dir: Path) -> str:
    """A hash of the files' contents, remembered for as long as no file is touched."""
    stamps = [
        (path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for path, stat in zip(paths, map(os.stat, paths), strict=True)
    ]
    memo = cache_dir / "digests" / digest(stamps, 32)
    if memo.exists() and len(known := memo.read_text()) == 32:
        return known
    content = digest([file_digest(path) for path in paths], 32)
    write_bytes(memo, content.encode())
    return content


def from_samples(
    name: str,
    samples: Sequence[Sample],
    cache_dir: Path,
    domains: Sequence[str] | None = None,
    short_names: Sequence[str] | None = None,
    warnings: Sequence[str] = (),
) -> Dataset:
    """Number domains and classes, and put the samples in DomainBed's order."""
    domains = tuple(domains or sorted({sample.domain for sample in samples}))
    classes = tuple(sorted({sample.label for sample in samples}))
    domain_id = {domain: index for index, domain in enumerate(domains)}
    class_id = {label: index for index, label in enumerate(classes)}
    ordered = sorted(samples, key=lambda s: (domain_id[s.domain], class_id[s.label], s.key))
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
        groups=_number_groups(ordered),
        warnings=tuple(warnings),
    )


def _number_groups(samples: Sequence[Sample]) -> np.ndarray | None:
    """A sample without a group is a group of its own."""
    if not any(sample.group for sample in samples):
        return None
    numbers: dict[str | int, int] = {}
    return np.array(
        [numbers.setdefault(s.group or row, len(numbers)) for row, s in enumerate(samples)]
    )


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
