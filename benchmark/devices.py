"""Find a device, and move data onto it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from benchmark.common.errors import UserError
from benchmark.common.machine import has_cpu_flag, processor_name
from benchmark.drivers import diagnose_cuda, lacks_kernels

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def find_device(wanted: str = "auto") -> str:
    """Turn `auto` into `cuda`, `mps` or `cpu`, and check that a named device is there."""
    present = {
        # `lacks_kernels` is true if this build of torch has no code for the GPU.
        "cuda": torch.cuda.is_available() and not lacks_kernels(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        return next(kind for kind, is_present in present.items() if is_present)
    kind, colon, index = wanted.partition(":")
    if kind not in present or (colon and (kind != "cuda" or not index.isdigit())):
        raise UserError(f"Unknown device '{wanted}'. Choose auto, cpu, mps, cuda or cuda:N.")
    if not present[kind] or (index and int(index) >= torch.cuda.device_count()):
        why = f"\n{diagnose_cuda()}" if kind == "cuda" and not present[kind] else ""
        raise UserError(
            f"PyTorch finds no {wanted} device here. Use device=auto or device=cpu.{why}"
        )
    return wanted


def device_name(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return processor_name() if device == "cpu" else f"{processor_name()} ({device})"


def has_bf16(device: str) -> bool:
    """Return whether the device has native bf16. Emulated bf16 is slower than fp32."""
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and has_cpu_flag("avx512_bf16")


@contextmanager
def without_tf32(precision: str = "fp32") -> Iterator[None]:
    """Turn TF32 off inside the block, if the precision is fp32.

    By default, recent GPUs run fp32 convolutions in TF32, which has the 10-bit mantissa of fp16.
    """
    switches: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul]
    with ExitStack() as restore_on_exit:
        for switch in switches if precision == "fp32" else ():
            with suppress(RuntimeError):  # The caller has chosen, by torch's newer switches.
                if switch.allow_tf32:
                    switch.allow_tf32 = False
                    restore_on_exit.callback(setattr, switch, "allow_tf32", True)
        yield


def to_device(array: np.ndarray, device: torch.device | str) -> Tensor:
    """Copy an array to the device.

    On CUDA it goes through pinned memory, since a plain copy would wait for all queued work.
    """
    tensor = torch.from_numpy(array)
    if device == "cpu":
        return tensor
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def seed_generators(seed: int, device: str) -> None:
    """Seed torch's random generators: only the CPU's, if that is the device."""
    if device == "cpu":
        torch.default_generator.manual_seed(seed)  # torch.manual_seed costs more than a probe step.
    else:
        torch.manual_seed(seed)


def map_in_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item], device: str
) -> Iterator[_Result]:
    """Yield `work(item)` for each item in order, in parallel threads if the device is a CPU.

    There are as many threads as torch uses. Each takes its own items, so none waits for another.
    """
    if device != "cpu":
        yield from map(work, items)
        return
    threads = torch.get_num_threads()
    # The threads are named "batches", and each limits torch to one thread as it starts.
    pool = ThreadPoolExecutor(threads, "batches", torch.set_num_threads, (1,))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
