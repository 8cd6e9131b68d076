"""Ways to pair domains."""

import torch


def cyclic_pairs(n_domains: int) -> list[tuple[int, int]]:
    """The domains in a random order, each with the next."""
    order = torch.randperm(n_domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))
