"""Optimisers and learning-rate schedules by name, and gradient clipping."""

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

from algorithms.gradients import trainable_parameters

OPTIMIZERS: dict[str, Any] = {"adam": Adam, "adamw": AdamW, "sgd": SGD}
# Each maps the completed fraction of the steps after the warm-up to a learning-rate multiplier.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}
_ADAM_ONLY_SETTINGS = ("betas", "eps", "amsgrad")


def make_optimizer(
    name: str, parameters: Iterable[Any], momentum: float, settings: dict[str, Any]
) -> Optimizer:
    """Build the named optimiser. SGD takes `momentum`, and ignores settings that only Adam has."""
    if OPTIMIZERS[name] is SGD:
        kept = {key: value for key, value in settings.items() if key not in _ADAM_ONLY_SETTINGS}
        return SGD(parameters, **{"momentum": momentum, **kept})
    return OPTIMIZERS[name](parameters, fused=True, **settings)


def parameter_groups_with_lr(
    parameters: Iterable[Any], chosen: Iterable[Any], lr: float
) -> list[dict]:
    """Return parameter groups in which the `chosen` parameters have the learning rate `lr`.

    `parameters` may be parameters or parameter groups.
    """
    given, chosen_set = list(parameters), set(chosen)
    groups = []
    for group in given if isinstance(given[0], dict) else [{"params": given}]:
        in_group = list(group["params"])
        groups.append(group | {"params": [p for p in in_group if p not in chosen_set]})
        groups.append(group | {"params": [p for p in in_group if p in chosen_set], "lr": lr})
    return [group for group in groups if group["params"]]


def lr_multiplier(schedule: str, warmup: float, step: int, n_steps: int) -> float:
    """Return the learning-rate multiplier at a step: a linear warm-up, and then the schedule.

    `warmup` is the fraction of the `n_steps` steps that the warm-up takes.
    """
    warmup_steps = round(warmup * n_steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return SCHEDULES[schedule]((step - warmup_steps) / max(n_steps - warmup_steps, 1))


@contextmanager
def scale_lr_and_clip_gradients(lr_factor: float, max_norm: float) -> Iterator[None]:
    """Make every optimiser in the block clip its gradients and scale its learning rates.

    A `max_norm` of 0 turns clipping off. The hooks are global, so that they reach optimisers
    created inside the block, as when an algorithm restarts them because its penalty's weight
    changes. Each optimiser's rates are restored after its step, so a checkpoint holds nothing of
    the schedule.
    """
    if lr_factor == 1 and not max_norm:
        yield
        return
    unscaled_rates: list[list[float]] = []  # A stack, since one optimiser may wrap another.

    def before_step(optimizer: Optimizer, *_: Any) -> None:
        unscaled_rates.append([group["lr"] for group in optimizer.param_groups])
        if len(unscaled_rates) == 1:
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * lr_factor
            if max_norm:
                nn.utils.clip_grad_norm_(trainable_parameters(optimizer), max_norm)

    def after_step(optimizer: Optimizer, *_: Any) -> None:
        for group, lr in zip(optimizer.param_groups, unscaled_rates.pop(), strict=True):
            group["lr"] = lr

    with (
        register_optimizer_step_pre_hook(before_step),
        register_optimizer_step_post_hook(after_step),
    ):
        yield
