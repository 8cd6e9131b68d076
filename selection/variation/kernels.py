"""The compiled loops: moments, binned densities and the distances between them.

Indices are cast to unsigned in the inner loops. Numba would otherwise test each one for
wrapping round, and the loops would not vectorise.

`values` is [features, samples], sorted by cell: cell c runs from `starts[c]` to `starts[c + 1]`. A
*node* is a point of the even grid on which a density is computed. A *tap* is one weight of the
Gaussian `kernel`, which reaches `radius` nodes to each side. `densities` is flat, and a `row` is
the index at which one cell's density starts in it.
"""

import numpy as np
from numpy import uint64

from benchmark.common.compiling import jit, jit_inline

STRIDE = 32  # Densities start and end on multiples of this, so vector loops leave no remainder.
TAPS_AT_ONCE = 16  # As many weights as stay in registers. Kernels are padded to a multiple.


@jit
def standard_deviations(
    values: np.ndarray, starts: np.ndarray, magnitude: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` [2, features] with the within-cell and the padded standard deviations.

    The first is about each cell's own mean. The second, which the paper's estimator uses, is the
    mean of the cells' deviations once each is padded with zeros to the largest cell's size.
    `magnitude` is each feature's largest absolute value.
    """
    n_cells = len(starts) - 1
    largest_size = 1
    for cell in range(n_cells):
        largest_size = max(largest_size, starts[cell + 1] - starts[cell])
    for feature in range(len(values)):
        scale = 1.0 / magnitude[feature]  # It keeps squares from overflowing or vanishing.
        within = padded = 0.0
        for cell in range(n_cells):
            size = starts[cell + 1] - starts[cell]
            # Measured from one of its own samples, a constant cell has a spread of exactly 0.
            shift = values[feature, starts[cell]]
            total = squares = 0.0
            for sample in range(uint64(starts[cell]), uint64(starts[cell + 1])):
                deviation = (values[feature, sample] - shift) * scale
                total += deviation
                squares += deviation * deviation
            squares = max(squares - total * total / size, 0.0)
            mean = shift * scale + total / size
            within += squares
            squares += mean * mean * (size * (largest_size - size) / largest_size)
            padded += np.sqrt(squares / max(largest_size - 1, 1))
        out[0, feature] = np.sqrt(within / starts[n_cells]) * magnitude[feature]
        out[1, feature] = padded / n_cells * magnitude[feature]


@jit_inline
def _convolve(
    binned: np.ndarray, kernel: np.ndarray, begin: int, end: int, out: np.ndarray, row: int
) -> None:
    """Smooth `binned` with the kernel, into the nodes `begin` to `end` of one row of `out`."""
    for node in range(uint64(row + begin), uint64(row + end)):
        out[node] = 0.0
    for group in range(len(kernel) // TAPS_AT_ONCE):
        first_tap = uint64(group * TAPS_AT_ONCE)
        for node in range(uint64(begin), uint64(end)):
            total = np.float32(0.0)
            for tap in range(TAPS_AT_ONCE):
                total += kernel[first_tap + uint64(tap)] * binned[node + first_tap + uint64(tap)]
            out[uint64(row) + node] += total


@jit_inline
def _overlap(densities: np.ndarray, row: int, other_row: int, begin: int, end: int) -> float:
    """Return the sum of the pointwise minimum of two densities, from node `begin` to `end`."""
    total = np.float32(0.0)
    for node in range(uint64(begin), uint64(end)):
        one, other = densities[uint64(row) + node], densities[uint64(other_row) + node]
        total += one if one < other else other
    return total  # type: ignore[return-value]


@jit
def total_variations(
    values: np.ndarray,
    starts: np.ndarray,
    grids: np.ndarray,
    kernel: np.ndarray,
    radius: int,
    window: int,
    pairs: np.ndarray,
    densities: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` [features, pairs] with the distance between each pair of cells.

    `grids` has a row for each feature, with the fields of `DensityGrids`: its origin, its nodes per
    unit, its largest value's position, and the nodes of room below and above its values within the
    limits of integration. `window` nodes are smoothed at once, and `densities` is scratch space for
    that many in each cell. The total variation is TV(p, q) = (∫p + ∫q) / 2 - ∫min(p, q), and the
    last term needs only the nodes where both are positive.
    """
    n_cells = len(starts) - 1
    mass = np.empty(n_cells, np.float32)
    begins, ends = np.empty(n_cells, np.int64), np.empty(n_cells, np.int64)
    # Node n of a window is smoothed from bins n + 1 to n + len(kernel). Bin 0 takes the
    # other share of a sample that lies just before bin 1.
    weights = np.zeros(window + len(kernel) + 2, np.float64)
    binned = np.zeros(window + len(kernel) + 2, np.float32)

    for feature in range(len(values)):
        origin, scale, span = grids[feature, 0], grids[feature, 1], grids[feature, 2]
        # The smallest value sits on node `radius`, which leaves room for its tail.
        lower, upper = radius - grids[feature, 3], radius + span + grids[feature, 4]
        n_nodes = (int(span) + 2 * radius + 1 + STRIDE) // STRIDE * STRIDE
        for pair in range(len(pairs)):
            out[feature, pair] = 0.0

        for first_node in range(0, n_nodes, window):
            width = min(window, n_nodes - first_node)
            offset, n_bins = 2 * radius + 1 - first_node, width + 2 * radius + 1
            for cell in range(n_cells):
                lowest, highest = n_bins, -1
                for sample in range(uint64(starts[cell]), uint64(starts[cell + 1])):
                    position = (values[feature, sample] - origin) * scale
                    node_below = int(position)
                    index = node_below + offset
                    if uint64(index) < uint64(n_bins):
                        share = position - node_below
                        weights[uint64(index)] += 1.0 - share
                        weights[uint64(index + 1)] += share
                        lowest, highest = min(lowest, index), max(highest, index)
                if highest < 0:
                    begins[cell], ends[cell], mass[cell] = 0, 0, 0.0
                    continue

                per_sample = 1.0 / (starts[cell + 1] - starts[cell])
                for bin_index in range(uint64(max(lowest, 1)), uint64(highest + 2)):
                    binned[bin_index - uint64(1)] = weights[bin_index] * per_sample
                begin = max(lowest - 2 * radius - 1, 0) // STRIDE * STRIDE
                end = min((highest + STRIDE) // STRIDE * STRIDE, width)
                row = cell * width
                _convolve(binned, kernel, begin, end, densities, row)
                for bin_index in range(uint64(max(lowest - 1, 0)), uint64(highest + 2)):
                    weights[bin_index], binned[bin_index] = 0.0, 0.0

                # A node stands for half a spacing on each side; keep the part within the limits.
                start, stop = lower - first_node, upper - first_node
                for node in range(begin, min(end, int(start + 1.5))):
                    densities[row + node] *= min(max(node + 0.5 - start, 0.0), 1.0)
                for node in range(max(begin, int(stop - 0.5)), end):
                    densities[row + node] *= min(max(stop - node + 0.5, 0.0), 1.0)
                begins[cell], ends[cell] = begin, end
                mass[cell] = _overlap(densities, row, row, begin, end)

            for pair in range(len(pairs)):
                one, other = uint64(pairs[pair, 0]), uint64(pairs[pair, 1])
                shared = _overlap(
                    densities,
                    pairs[pair, 0] * width,
                    pairs[pair, 1] * width,
                    max(begins[one], begins[other]),
                    min(ends[one], ends[other]),
                )
                out[feature, pair] += np.float32(0.5) * (mass[one] + mass[other]) - shared


@jit
def mean_of_minima(distances: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return each row's mean, over groups of columns, of the group's minimum; 0 without groups.

    Group g has the columns from `bounds[g]` to `bounds[g + 1]`.
    """
    means = np.zeros(len(distances))
    n_groups = len(bounds) - 1
    for feature in range(len(distances)):
        total = 0.0
        for group in range(n_groups):
            least = distances[feature, uint64(bounds[group])]
            for pair in range(uint64(bounds[group] + 1), uint64(bounds[group + 1])):
                distance = distances[feature, pair]
                least = distance if distance < least else least
            total += least
        means[feature] = total / max(n_groups, 1)
    return means
