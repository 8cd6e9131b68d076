"""Ways to pair domains."""

import torch
from torch import Tensor


def cyclic_pairs(n_domains: int) -> list[tuple[int, int]]:
    """The domains in a random order, each with the next."""
    order = torch.randperm(n_domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))


def mean_over_pairs(inner_products: Tensor) -> Tensor:
    """The mean squared distance between two of n points, from their n × n inner products."""
    n = len(inner_products)
    # Not trace(), whose backward reads its gradient on the host, and so waits for a GPU.
    return 2 * (n * inner_products.diagonal().sum() - inner_products.sum()) / max(n * (n - 1), 1)
