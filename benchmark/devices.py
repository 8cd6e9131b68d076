"""Finding a device, and getting data onto it."""

import numpy as np
import torch
from torch import Tensor

from benchmark.common.errors import UserError
from benchmark.common.machine import processor_name


def find_device(wanted: str = "auto") -> str:
    """Turn `auto` into `cuda`, `mps` or `cpu`, and check that a named device is there."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        return next(kind for kind, there in present.items() if there)
    kind, _, index = wanted.partition(":")
    if kind not in present or (index and (kind != "cuda" or not index.isdigit())):
        raise UserError(f"Unknown device '{wanted}'. Choose auto, cpu, mps, cuda or cuda:N.")
    if not present[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise UserError(f"PyTorch finds no {wanted} device here. Use device=auto or device=cpu.")
    return wanted


def device_name(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return processor_name() if device == "cpu" else f"{processor_name()} ({device})"


def send(array: np.ndarray, device: torch.device | str) -> Tensor:
    """Through pinned memory on CUDA, where a plain copy would wait for all queued work."""
    tensor = torch.from_numpy(array)
    if device == "cpu":
        return tensor
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def seed_generators(seed: int, device: str) -> None:
    if device == "cpu":
        torch.default_generator.manual_seed(seed)  # torch.manual_seed costs more than a probe step.
    else:
        torch.manual_seed(seed)
