"""Grouping samples into (domain, class) cells, and listing the cells to compare."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from benchmark.common.errors import UserError
from selection.variation.inputs import LabelCodes


class SkippedCell(NamedTuple):
    """A cell with too few samples to take part."""

    domain: Any
    label: Any
    size: int


@dataclass(frozen=True)
class Cells:
    """The usable cells, ordered by domain and then by class."""

    rows: np.ndarray  # Cell c is rows[starts[c]:starts[c + 1]] of the features.
    starts: np.ndarray
    domain: np.ndarray  # each cell's domain, as an index into the domains' names
    label: np.ndarray  # each cell's class, likewise
    skipped: tuple[SkippedCell, ...]
    skipped_rows: np.ndarray  # the samples of the skipped cells

    def __len__(self) -> int:
        return len(self.domain)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def shuffle_domains(self, random: np.random.RandomState) -> "Cells":
        """Return the cells with each class's samples reassigned at random among the domains."""
        label_of_row = np.repeat(self.label, self.sizes)
        rows = self.rows.copy()
        for label in np.unique(self.label):
            in_class = label_of_row == label
            rows[in_class] = random.permutation(rows[in_class])
        return replace(self, rows=rows)


def group_into_cells(
    labels: LabelCodes, domains: LabelCodes, min_size: int, mask: np.ndarray | None = None
) -> Cells:
    """Group the samples in `mask` (all by default), and check that variation is defined.

    `labels` and `domains` each have the distinct `names`, and each sample's index into them as
    `codes`.
    """
    n_classes = len(labels.names)
    keys = domains.codes * n_classes + labels.codes
    # NumPy sorts integers of up to 16 bits in linear time.
    rows = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    if mask is not None:
        rows = rows[mask[rows]]
    cell_starts = np.flatnonzero(np.diff(keys[rows], prepend=-1))
    sizes = np.diff(cell_starts, append=len(rows))
    domain, label = np.divmod(keys[rows[cell_starts]], n_classes)
    usable = sizes >= min_size

    usable_domains = [domains.names[code] for code in np.unique(domain[usable])]
    rule = f"at least {min_size} samples (min_cell_size)"
    if len(usable_domains) < 2:
        raise UserError(
            f"variation needs at least two source domains that have a class with {rule}; "
            f"found {usable_domains or 'none'}"
        )
    if np.bincount(label[usable]).max() < 2:
        raise UserError(f"no class has {rule} in two source domains, so none can be compared")

    row_is_usable = np.repeat(usable, sizes)
    return Cells(
        rows=rows[row_is_usable],
        starts=np.concatenate([[0], np.cumsum(sizes[usable])]),
        domain=domain[usable],
        label=label[usable],
        skipped=tuple(
            SkippedCell(domains.names[domain[cell]], labels.names[label[cell]], int(sizes[cell]))
            for cell in np.flatnonzero(~usable)
        ),
        skipped_rows=rows[~row_is_usable],
    )


def domain_pairs(cells: Cells) -> np.ndarray:
    """Return the pairs of cells [pairs, 2] that share a class, which variation compares."""
    return _pairs_sharing(cells.label)


def class_pairs(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of cells [pairs, 2] that share a domain, and the bounds [groups + 1].

    The pairs are sorted so that each group of consecutive pairs compares the same two classes.
    Group g is `pairs[bounds[g]:bounds[g + 1]]`.
    """
    pairs = _pairs_sharing(cells.domain)
    keys = cells.label[pairs[:, 0]] * (cells.label.max() + 1) + cells.label[pairs[:, 1]]
    order = np.argsort(keys, kind="stable")
    return pairs[order], np.flatnonzero(np.diff(keys[order], prepend=-1, append=-2))


def _pairs_sharing(keys: np.ndarray) -> np.ndarray:
    """Return every (a, b) with a < b and keys[a] == keys[b]."""
    order = np.argsort(keys, kind="stable")
    ranks = np.arange(len(keys))
    n_later_partners = np.searchsorted(keys[order], keys[order], side="right") - ranks - 1
    first = np.repeat(ranks, n_later_partners)
    steps = (
        np.arange(len(first))
        - np.repeat(np.cumsum(n_later_partners) - n_later_partners, n_later_partners)
        + 1
    )
    return np.stack([order[first], order[first + steps]], axis=1).astype(np.int32)
