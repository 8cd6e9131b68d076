"""The torch backend: the same estimate as the CPU's, computed on the tensor's own device.

It uses neither matrix products nor cuDNN, so TF32 and autocast can't cost it precision.

Each cell's samples are binned on a grid, whose points are *nodes*, and smoothed with `KERNEL`, a
Gaussian of half-width `RADIUS` nodes. Samples that lie `GAP` nodes apart share no node. At most
`WINDOW` nodes are smoothed at once. The *limits* bound the integral of a distance between
densities.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from selection.variation.cells import Cells
from selection.variation.cpu import Collect
from selection.variation.grid import GAP, KERNEL, RADIUS, WINDOW, DensityGrids, Moments

_ELEMENTS = 2**23  # The size limit of a temporary tensor; about ten are alive at once.
# With binning weights rounded to this, float64 sums are exact in whatever order a GPU adds them.
_SHARE_STEP = 2.0**-20


class DeviceBackend:
    """The backend for one matrix of features, [samples, features]."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix
        self._dtype = torch.float32 if matrix.device.type == "mps" else torch.float64

    def moments(self, rows: np.ndarray, starts: np.ndarray) -> Moments:
        """Return each feature's range and spreads. Cell c is `rows[starts[c]:starts[c + 1]]`.

        `within_std` is the deviation about each cell's own mean. `padded_std` is the mean of the
        cells' deviations, once each cell is padded with zeros to the largest's size.
        """
        sizes = self._floats(np.diff(starts))
        largest = int(np.diff(starts).max())
        indices = self._indices(rows)
        bounds = self._indices(starts)
        cell_of = self._cell_of_sample(starts)

        def cell_sums(terms: Tensor) -> Tensor:
            return pad(terms.cumsum(1), (1, 0))[:, bounds].diff(dim=1)

        parts = []
        for block in self._matrix.split(max(1, _ELEMENTS // len(rows)), dim=1):
            values = block[indices].T.to(self._dtype).contiguous()
            low, high = values.amin(1), values.amax(1)
            magnitude = torch.maximum(-low, high).clamp(min=torch.finfo(self._dtype).tiny)[:, None]
            # Measured from one of its own samples, a constant cell has a spread of exactly 0.
            first_of_cell = values[:, bounds[:-1]]
            deviations = (values - first_of_cell[:, cell_of]) / magnitude
            offsets = cell_sums(deviations) / sizes
            squares = cell_sums((deviations - offsets[:, cell_of]).square()).clamp(min=0)
            means = first_of_cell / magnitude + offsets
            padded_squares = squares + means.square() * sizes * (largest - sizes) / largest
            within_std = (squares.sum(1) / len(rows)).sqrt() * magnitude[:, 0]
            padded_std = (padded_squares / max(largest - 1, 1)).sqrt().mean(1) * magnitude[:, 0]
            parts.append(torch.stack([low, high, within_std, padded_std]))
        return Moments(*torch.cat(parts, dim=1).cpu().double().numpy())

    def compare(
        self, cells: Cells, grids: DensityGrids, pairs: np.ndarray, collect: Collect
    ) -> None:
        """Measure the total variation between the two cells of each of `pairs`, [pairs, 2].

        `collect` receives each block's feature indices and distances [features, pairs]. A grid's
        `span` is its length in nodes.
        """
        rows = self._indices(cells.rows)
        cell_of = self._cell_of_sample(cells.starts)
        sizes = self._floats(cells.sizes)
        pair_indices = self._indices(pairs)
        # A block shares one grid length, so features of like length go together, longest first.
        waiting = np.argsort(-grids.span, kind="stable")
        while len(waiting):
            nodes = int(min(grids.span[waiting[0]], WINDOW)) + 2 * GAP
            count = max(1, _ELEMENTS // max(len(rows), len(pairs), len(cells) * nodes))
            block = waiting[:count]
            waiting = waiting[count:]
            values = self._matrix[:, self._indices(block)][rows].T.to(self._dtype)
            block_grids = DensityGrids(*(field[block] for field in grids))
            distances = torch.zeros(len(block), len(pairs), dtype=torch.float32, device=rows.device)
            for densities in self._densities(values, block_grids, cell_of, sizes):
                _add_distances(densities, pair_indices, distances)
            collect(block, distances.cpu().numpy())

    def _densities(
        self, values: Tensor, grids: DensityGrids, cell_of: Tensor, sizes: Tensor
    ) -> Iterator[Tensor]:
        """Yield the mass [features, cells, nodes] within the limits, for each window of nodes."""
        # `scale` is in nodes per unit. The room is the nodes between the values and each limit.
        origin, scale, _, room_below, room_above = (self._floats(field)[:, None] for field in grids)
        positions = (values - origin) * scale
        if grids.is_wide.any():  # Such a grid is too long for one window.
            wide = self._indices(np.flatnonzero(grids.is_wide))
            positions[wide] = _close_gaps(values[wide], scale[wide])
        span = positions.amax(1, keepdim=True)
        node_below = positions.floor()
        upper_share = ((positions - node_below) / _SHARE_STEP).round() * _SHARE_STEP
        # The smallest value sits on node RADIUS, which leaves room for its tail.
        node_of = node_below.long() + RADIUS
        lower, upper = RADIUS - room_below, RADIUS + span + room_above
        nodes = int(span.max()) + GAP

        for first_node in range(0, nodes, WINDOW):
            width = min(WINDOW, nodes - first_node)
            bins = width + 2 * RADIUS + 2  # The first and last take samples out of reach.
            binned = values.new_zeros(len(values), len(sizes) * bins)
            for step, weight in enumerate([1 - upper_share, upper_share]):
                index = (node_of + (step + RADIUS + 1 - first_node)).clamp(0, bins - 1)
                binned.scatter_add_(1, index + cell_of * bins, weight)
            binned = (binned.view(len(values), len(sizes), bins) / sizes[:, None]).float()
            densities = binned.new_zeros(len(values), len(sizes), width)
            for tap, tap_weight in enumerate(KERNEL.tolist(), start=1):
                densities.add_(binned[..., tap : tap + width], alpha=tap_weight)
            # A node stands for half a spacing on each side; keep the part within the limits.
            node = self._floats(np.arange(first_node, first_node + width))
            inside = (node + 0.5 - lower).clamp(0, 1) * (upper - node + 0.5).clamp(0, 1)
            yield densities * inside[:, None].float()

    def _cell_of_sample(self, starts: np.ndarray) -> Tensor:
        return self._indices(np.repeat(np.arange(len(starts) - 1), np.diff(starts)))

    def _indices(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.int64, device=self._matrix.device)

    def _floats(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=self._dtype, device=self._matrix.device)


def _close_gaps(values: Tensor, scale: Tensor) -> Tensor:
    """Return the values' positions in nodes, with every empty stretch cut down to GAP.

    This is `grid.close_gaps` for a block of features.
    """
    ordered, order = values.sort(dim=1)
    steps = ordered.diff(dim=1, prepend=ordered[:, :1])
    steps = torch.where(steps > 0, (steps * scale).clamp(max=GAP), 0.0)
    return torch.empty_like(ordered).scatter_(1, order, steps.cumsum(1))


def _add_distances(densities: Tensor, pairs: Tensor, distances: Tensor) -> None:
    """Add one window's total variation between each pair of cells to `distances`."""
    features, _, nodes = densities.shape
    count = max(1, _ELEMENTS // (features * nodes))
    for first in range(0, len(pairs), count):
        one, other = pairs[first : first + count].T
        difference = densities[:, one].sub_(densities[:, other])
        distances[:, first : first + count] += 0.5 * difference.abs_().sum(2)
