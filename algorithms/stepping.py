"""An optimiser's step, with less Python around it."""

import torch
from torch.optim import Adam, Optimizer

_PLAIN = {"fused": True, "amsgrad": False, "maximize": False, "decoupled_weight_decay": False}


def take_step(optimizer: Optimizer) -> None:
    """The same as `optimizer.step()`, whose checks cost as much as a small network's update."""
    group = optimizer.param_groups[0]
    parameters = group["params"]
    states = [optimizer.state.get(parameter) for parameter in parameters]
    slopes = [parameter.grad for parameter in parameters]
    if not (_is_plain_adam(optimizer) and all(states) and all(s is not None for s in slopes)):
        optimizer.step()
        return
    counts, means, squares = (
        [state[name] for state in states if state] for name in ("step", "exp_avg", "exp_avg_sq")
    )
    with torch.no_grad():
        torch._foreach_add_(counts, 1)
        torch._fused_adam_(
            *(parameters, slopes, means, squares, [], counts),
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )


def _is_plain_adam(optimizer: Optimizer) -> bool:
    group = optimizer.param_groups[0]
    return (
        type(optimizer) is Adam
        and len(optimizer.param_groups) == 1
        and _PLAIN.items() <= group.items()
        and all(each.is_cpu and each.dtype is torch.float32 for each in group["params"])
        and "step" not in vars(optimizer)  # A scheduler wraps it.
        and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
    )
