"""Ways to pair domains."""

from itertools import cycle

import torch
from torch import Tensor


def cyclic_pairs(n_domains: int) -> list[tuple[int, int]]:
    """The domains in a random order, each with the next."""
    order = torch.randperm(n_domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))


def split_pairs(n_domains: int, n_second: int) -> list[tuple[int, int]]:
    """A random `n_second` of the domains, but never all, take turns to partner the others."""
    order = torch.randperm(n_domains).tolist()
    n_first = max(n_domains - n_second, 1)
    return list(zip(order[:n_first], cycle(order[n_first:] or order)))


def mean_over_pairs(inner_products: Tensor) -> Tensor:
    """The mean squared distance between two of n points, from their n × n inner products."""
    n = len(inner_products)
    # Not trace(), whose backward reads its gradient on the host, and so waits for a GPU.
    return 2 * (n * inner_products.diagonal().sum() - inner_products.sum()) / max(n * (n - 1), 1)
