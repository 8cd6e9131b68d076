"""How long runs will take here, from a moment's trial of a network of their size."""

import time
from collections.abc import Sequence

import torch
from torch import nn

_TRIAL_VALUES = 2**20  # in one batch: about seven images
# Outside the network: drawing batches and the optimiser; then storing and scoring.
_SECONDS_PER_STEP, _SECONDS_PER_RUN = 0.001, 0.3
# A backward pass costs twice a forward one.
_TRAINING_COST = 3


def seconds_per_sample(network: nn.Module, shape: Sequence[int], device: str) -> float:
    """Of a forward pass, on all the cores that torch uses."""
    values = _TRIAL_VALUES * (8 if device.startswith("cuda") else 1)  # Fewer leave a GPU idle.
    count = min(max(values // torch.Size(shape).numel(), 1), 96)
    batch, network, seconds = (
        torch.zeros(count, *shape, device=device),
        network.to(device).eval(),
        [],
    )
    with torch.no_grad():
        for _ in range(3):
            start = time.perf_counter()
            network(batch).cpu()
            seconds.append(time.perf_counter() - start)
    return min(seconds) / count


def seconds_per_run(pace: float, steps: int, batch: int, n_evaluated: int, at_once: int) -> float:
    """`pace` is the seconds per sample, and `at_once` how many runs share the machine."""
    overhead = _SECONDS_PER_RUN + _SECONDS_PER_STEP * steps
    return pace * (_TRAINING_COST * steps * batch + n_evaluated) + overhead / at_once
