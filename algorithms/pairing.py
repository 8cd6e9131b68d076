"""Ways to pair a batch's source domains, by their indices, for algorithms that compare two."""

from itertools import cycle

import torch
from torch import Tensor


def cyclic_pairs(n_domains: int) -> list[tuple[int, int]]:
    """Shuffle the domains, and pair each with the next in a cycle."""
    order = torch.randperm(n_domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))


def split_pairs(n_domains: int, n_second: int) -> list[tuple[int, int]]:
    """Split the domains at random, and pair each in the first group with one in the second.

    The second group has `n_second` domains, but never all of them, and they are used in turn.
    """
    order = torch.randperm(n_domains).tolist()
    n_first = max(n_domains - n_second, 1)
    return list(zip(order[:n_first], cycle(order[n_first:] or order)))


def mean_over_pairs(inner_products: Tensor) -> Tensor:
    """Return the mean squared distance between pairs of points, from their inner-product matrix."""
    n = len(inner_products)
    # Avoid trace(), whose backward reads its gradient on the host, and so waits for a GPU.
    return 2 * (n * inner_products.diagonal().sum() - inner_products.sum()) / max(n * (n - 1), 1)
