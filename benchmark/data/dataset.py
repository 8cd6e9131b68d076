"""A labelled, multi-domain set of samples, wherever it came from.

A *group* is a set of related samples, such as one patient's, that a split keeps together. Groups
are *stated* if the user's table has a column for them, and are otherwise detected. *Subgroups* are
the values of other columns, such as sex, by which results can be broken down.

A *manifest* is a table that lists image files. For images of over 8 bits, a `Range` gives the
values that stand for black and white, `Ranges` has one for each type of value, and a `ValueRange`
gives the values that one image holds. *Copies* are samples with identical content.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmark.common.files import digest
from benchmark.common.label_types import ClassLabel, LabelType, NumericLabel
from benchmark.common.numeric_labels import quantile_bins
from benchmark.data.cards import DatasetCard
from benchmark.data.groups import (
    detected_group_note,
    encode_column,
    find_id_columns,
    merge_groups_and_copies,
)
from benchmark.data.images import CUT_OFF, MORE_FRAMES
from benchmark.data.names import NO_COLUMN, ColumnNames, append_example_paths, short_path
from benchmark.data.ranges import (
    Range,
    Ranges,
    ValueRange,
    check_value_ranges,
    fit_pixel_ranges,
    is_range_implied_by_file,
    stated_ranges,
)
from benchmark.data.screening import FileFacts, survey_files

if TYPE_CHECKING:
    from benchmark.data.tables.columns import Column

# A column with more distinct values than this is not used for subgroups.
MAX_SUBGROUPS = 100
_DEFECT_WARNINGS = {
    CUT_OFF: "JPEG(s) are cut off, and are used with the lost part grey or blurred. Replace or "
    "remove them.",
    MORE_FRAMES: "file(s) have several frames or pages, and only the first is used. Save the "
    "frames that matter as files of their own.",
}


@dataclass(frozen=True)
class Sample:
    """One image file. `key` orders a domain's samples of a class, the same in every layout."""

    domain: str
    label: str
    key: str
    path: str
    group: str | None = None
    # These are the cells of a manifest's other columns, by the columns' names.
    extra: Mapping[str, str] = field(default_factory=dict, compare=False)
    is_validation: bool = False  # in a set that has an official split
    numeric_label: float | None = None  # If it is set, `label` is the name of the label's column.


@dataclass(frozen=True, eq=False)
class Dataset:
    """A labelled data set, stored domain after domain in `paths`, `pixels` or `values`."""

    name: str
    domains: tuple[str, ...]
    short_names: tuple[str, ...]  # of the domains, for tables and the `targets` setting
    classes: tuple[str, ...]  # For regression, it holds only the name of the label.
    labels: np.ndarray  # each sample's index in `classes`
    domain_ids: np.ndarray  # each sample's index in `domains`
    images_digest: str  # a hash of all the inputs, even those of a table
    paths: tuple[str, ...] = ()
    pixels: np.ndarray | None = None  # uint8 [sample, height, width, channel]
    groups: np.ndarray | None = None  # for each sample, a number that its group shares
    are_groups_stated: bool = True  # If so, that number is a hash of its name, in every domain.
    is_public: bool = False  # whether it is a known data set, with a card in `datasets/`
    is_validation: np.ndarray | None = None  # by the official split, if there is one
    min_count: int = 1  # the rows that a table's category needs, for a model to keep it
    warnings: tuple[str, ...] = ()  # Lines after the first may name files, so reports omit them.
    skipped: Mapping[str, str] = field(default_factory=dict)  # files not read, and why
    # A manifest's other columns that have few values, as codes. Only evaluation uses them.
    subgroups: Mapping[str, np.ndarray] = field(default_factory=dict)
    values: np.ndarray | None = None  # of a table, in place of images: float32 [sample, value]
    columns: tuple["Column", ...] = ()  # the table's columns that `values` holds
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by a table's column
    numeric_labels: np.ndarray | None = None  # for regression; `labels` are then all 0
    domains_are_periods: bool = False  # If so, they are periods of time, the earliest first.
    row_numbers: np.ndarray | None = None  # in a table's file
    hashes: np.ndarray | None = None  # of each sample's content; None for `pixels`
    ranges: Mapping[int, Ranges] = field(default_factory=dict)  # by domain, for images over 8 bits
    fingerprint: str = field(init=False)  # a hash of the inputs, labels, domains and groups

    def __post_init__(self) -> None:
        columns = [self.labels, self.domain_ids] + ([] if self.groups is None else [self.groups])
        columns += [] if self.is_validation is None else [self.is_validation]
        layout = hashlib.sha256(np.stack(columns).astype("<i8").tobytes()).hexdigest()
        content = [self.images_digest, layout, self.domains, self.classes]
        if self.numeric_labels is not None:
            content.append(hashlib.sha256(self.numeric_labels.tobytes()).hexdigest())
        object.__setattr__(self, "fingerprint", digest(content))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def noun(self) -> str:
        """The word that messages use for one sample."""
        return "image" if self.values is None else "row"

    @property
    def identity(self) -> dict[str, object]:
        """The fields that a run and a saved model record about the data set."""
        names = ("name", "fingerprint", "domains", "short_names", "classes")
        return {name: getattr(self, name) for name in names}

    @property
    def label_type(self) -> LabelType:
        label_class = ClassLabel if self.numeric_labels is None else NumericLabel
        return label_class(self.classes)

    @property
    def y_true(self) -> np.ndarray:
        """The value to predict for each sample: its class index, or its numeric label."""
        return self.labels if self.numeric_labels is None else self.numeric_labels

    def rows_of(self, domain: int) -> np.ndarray:
        """Return the indices of one domain's samples."""
        return np.flatnonzero(self.domain_ids == domain)

    def content_hashes(self) -> np.ndarray:
        """Return a hash of each sample's content, so that identical samples share a number."""
        if self.hashes is not None:
            return self.hashes
        assert self.pixels is not None
        return _digests_to_integers(
            hashlib.sha256(each.tobytes()).hexdigest() for each in self.pixels
        )

    def name_of(self, row: int) -> str:
        """Return a short name for a sample, for use in messages."""
        if self.paths:
            return short_path(self.paths[row])
        if self.row_numbers is not None:
            return f"row {self.row_numbers[row]}"
        return f"{self.domains[self.domain_ids[row]]}, sample {row}"

    def ranges_of(self, domains: Iterable[int]) -> Ranges:
        """Return the pixel ranges that these domains agree on, for a model trained on them."""
        distinct = {pair for domain in domains for pair in self.ranges.get(domain, {}).items()}
        n_ranges = Counter(name for name, _ in distinct)
        return {name: limits for name, limits in sorted(distinct) if n_ranges[name] == 1}

    def counts(self) -> dict[str, dict[str, int]]:
        """Return the number of samples of each class in each domain."""
        table = np.zeros((len(self.domains), len(self.classes)), dtype=int)
        np.add.at(table, (self.domain_ids, self.labels), 1)
        return {
            domain: dict(zip(self.classes, row, strict=True))
            for domain, row in zip(self.domains, table.tolist(), strict=True)
        }


def short_domain_names(domains: Sequence[str]) -> tuple[str, ...]:
    """Return the domains' initials as short names, or their full names if those are ambiguous."""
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
    pixel_range: Range = (),
    names: ColumnNames | None = None,
) -> Dataset:
    """Build a data set from image files, in DomainBed's order of samples.

    `names` holds the user's `columns.*` settings. With it, copies and related samples are grouped.
    Without it, a public set keeps DomainBed's split.
    """
    domains = tuple(domains or sorted({sample.domain for sample in samples}))
    classes = tuple(sorted({sample.label for sample in samples}))
    domain_id = {domain: index for index, domain in enumerate(domains)}
    class_id = {label: index for index, label in enumerate(classes)}
    ordered = sorted(samples, key=lambda s: (domain_id[s.domain], class_id[s.label], s.key, s.path))
    paths = tuple(sample.path for sample in ordered)
    files = survey_files(paths, cache_dir)
    high_bit_depth: dict[str, dict[str, ValueRange]] = {}
    for sample, each in zip(ordered, files, strict=True):
        if each.value_range:
            high_bit_depth.setdefault(sample.domain, {})[sample.path] = each.value_range
    # Fit each domain alone, so that the test domain can't affect a training domain's pixels.
    ranges = {
        domain: stated_ranges(pixel_range) or fit_pixel_ranges(list(value_ranges.values()))
        for domain, value_ranges in high_bit_depth.items()
    }
    images_digest = digest([each.digest for each in files], 32)
    if not all(
        is_range_implied_by_file(each, ranges[domain])
        for domain in high_bit_depth
        for each in high_bit_depth[domain].values()
    ):
        images_digest = digest([images_digest, [ranges.get(x.domain) for x in ordered]], 32)
    warnings = [
        *warnings,
        *_warn_of_partial_reads(paths, files),
        *check_value_ranges(high_bit_depth, ranges, bool(pixel_range)),
    ]
    if pixel_range and not high_bit_depth:
        warnings.append("pixel_range changes nothing, as no image has more than 8 bits.")
    labels = np.array([class_id[sample.label] for sample in ordered])
    domain_ids = np.array([domain_id[sample.domain] for sample in ordered])
    numeric_labels = (
        None if ordered[0].numeric_label is None else np.array([x.numeric_label for x in ordered])
    )
    groups = stated_groups = _hash_groups(ordered)
    hashes = file_hashes(files)
    # The setting columns.group=none turns grouping off.
    if names and names.group != NO_COLUMN:
        strata = labels if numeric_labels is None else quantile_bins(numeric_labels, numeric_labels)
        groups, notes = _find_groups(ordered, names, stated_groups, strata, domain_ids, hashes)
        warnings += notes
    is_validation = np.array([sample.is_validation for sample in ordered])
    subgroups = {}
    for column in ordered[0].extra:
        codes = group_codes([sample.extra[column] for sample in ordered])
        if 1 <= codes.max() < MAX_SUBGROUPS:
            subgroups[column] = codes
    return Dataset(
        name=name,
        domains=domains,
        short_names=tuple(short_names or short_domain_names(domains)),
        classes=classes,
        labels=labels,
        domain_ids=domain_ids,
        images_digest=images_digest,
        paths=paths,
        numeric_labels=numeric_labels,
        is_validation=is_validation if is_validation.any() else None,
        groups=groups,
        are_groups_stated=stated_groups is not None,
        warnings=tuple(warnings),
        skipped=skipped or {},
        hashes=hashes,
        ranges={domain_id[domain]: each for domain, each in ranges.items()},
        subgroups=subgroups,
    )


def _find_groups(
    samples: Sequence[Sample],
    names: ColumnNames,
    stated_groups: np.ndarray | None,
    labels: np.ndarray,
    domain_ids: np.ndarray,
    copies: np.ndarray,
) -> tuple[np.ndarray | None, list[str]]:
    """Return each sample's group, and a note that names the id column if one was detected.

    `copies` has a hash of each sample's content, which identical samples share.
    """
    columns = {}
    if stated_groups is None:
        for name in samples[0].extra:
            # A column that the user lists in columns.keep is never taken for an id.
            if names.keeps(name):
                continue
            cells = [sample.extra[name] for sample in samples]
            if column := encode_column(cells, np.arange(len(samples))):
                columns[name] = column
    detected = find_id_columns(columns, labels, domain_ids, copies)[:1]
    groups = merge_groups_and_copies(
        stated_groups, columns[detected[0]] if detected else None, domain_ids, copies
    )
    return groups, list(map(detected_group_note, detected))


def file_hashes(files: Sequence[FileFacts]) -> np.ndarray:
    """Return an integer hash of each file's content. Each unreadable file gets its own."""
    return _digests_to_integers(each.digest or digest(row) for row, each in enumerate(files))


def _digests_to_integers(digests: Iterable[str]) -> np.ndarray:
    # 15 hexadecimal digits fit in an int64.
    return np.fromiter((int(each[:15], 16) for each in digests), np.int64)


def _warn_of_partial_reads(paths: Sequence[str], files: Sequence[FileFacts]) -> list[str]:
    """Return warnings of files that are read only in part: cut off, or with several frames."""
    return [
        append_example_paths(f"{len(affected):,} {message}", affected)
        for defect, message in _DEFECT_WARNINGS.items()
        if (affected := [path for path, x in zip(paths, files, strict=True) if x.defect == defect])
    ]


def group_codes(cells: Sequence[str]) -> np.ndarray:
    """Number the distinct values from 0, ignoring letter case. An empty cell gets -1."""
    _, codes = np.unique(["", *(cell.casefold() for cell in cells)], return_inverse=True)
    return (codes[1:] - 1).astype(np.int32)


def _hash_groups(samples: Sequence[Sample]) -> np.ndarray | None:
    """Return a hash of each sample's stated group, or None if no sample has one.

    Consecutive numbers would change with the other domains. A sample without a group forms a group
    of its own.
    """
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
    """Build a data set in memory from one (pixels, labels) pair for each domain."""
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


def from_card(card: DatasetCard, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> Dataset:
    """Build a data set in memory, with the names of domains and classes from its card."""
    names = [each.name for each in card.domains]
    shorts = [each.short for each in card.domains]
    return from_pixels(card.name, names, shorts, card.classes, parts)
