"""Optimisers and schedules by name, and the clipping of gradients."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from algorithms.gradients import parameters_of

OPTIMIZERS: dict[str, Any] = {"adam": Adam, "adamw": AdamW, "sgd": SGD}
# The share of the full rate, from the share of the steps after the warm-up that are done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
_ADAMS_OWN = ("betas", "eps", "amsgrad")


def make_optimizer(
    name: str, parameters: Iterable[Any], momentum: float, settings: dict[str, Any]
) -> Optimizer:
    if OPTIMIZERS[name] is SGD:
        kept = {key: value for key, value in settings.items() if key not in _ADAMS_OWN}
        return SGD(parameters, **{"momentum": momentum, **kept})
    return OPTIMIZERS[name](parameters, fused=True, **settings)


def with_own_rate(parameters: Iterable[Any], chosen: Iterable[Any], rate: float) -> list[dict]:
    """The parameters or their groups, with the chosen ones in groups of their own."""
    given, apart = list(parameters), set(chosen)
    groups = []
    for group in given if isinstance(given[0], dict) else [{"params": given}]:
        own = list(group["params"])
        groups.append(group | {"params": [x for x in own if x not in apart]})
        groups.append(group | {"params": [x for x in own if x in apart], "lr": rate})
    return [group for group in groups if group["params"]]


def rate_share(schedule: str, warmup: float, step: int, n_steps: int) -> float:
    rising = round(warmup * n_steps)
    if step < rising:
        return (step + 1) / rising
    return SCHEDULES[schedule]((step - rising) / max(n_steps - rising, 1))


@contextmanager
def steered(share: float, greatest_norm: float) -> Iterator[None]:
    """In the block, any optimiser clips its gradients, and steps at this share of its rates.

    The hooks are global, to reach optimisers that are made on the way, as at a switch. Between
    steps each keeps its full rates, so a checkpoint holds nothing of the schedule.
    """
    if share == 1 and not greatest_norm:
        yield
        return
    full_rates: list[list[float]] = []  # A stack, since one optimiser may wrap another.

    def before(optimizer: Optimizer, *_: Any) -> None:
        full_rates.append([group["lr"] for group in optimizer.param_groups])
        if len(full_rates) == 1:
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * share
            if greatest_norm:
                nn.utils.clip_grad_norm_(parameters_of(optimizer), greatest_norm)

    def after(optimizer: Optimizer, *_: Any) -> None:
        for group, rate in zip(optimizer.param_groups, full_rates.pop(), strict=True):
            group["lr"] = rate

    with register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(after):
        yield
