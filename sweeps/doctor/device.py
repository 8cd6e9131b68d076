"""Check the device and its driver."""

from collections.abc import Iterator

import torch

from benchmark.common.errors import UserError
from benchmark.common.machine import usable_cores
from benchmark.devices import device_name, find_device
from benchmark.drivers import diagnose_cuda, nvidia_gpus
from sweeps.doctor.checks import CheckResult


def check_device(wanted: str) -> Iterator[CheckResult]:
    """Report the device that would be used, and the state of the CUDA driver.

    `wanted` is the value of --device, such as "auto" or "cuda". A result holds the check's name,
    its state, a line of detail, any remedy, and `figures`, which are the raw values behind it.
    """
    try:
        chosen = find_device(wanted)
    except UserError as error:
        yield CheckResult("device", "failed", str(error), "Leave out --device.")
        return
    figures = {"device": chosen, "name": device_name(chosen), "cores": usable_cores()}
    detail = f"{chosen}: {figures['name']}"
    if is_cuda := chosen.startswith("cuda"):
        total_bytes, n_gpus = torch.cuda.mem_get_info(chosen)[1], torch.cuda.device_count()
        figures |= {"gpus": n_gpus, "memory_bytes": total_bytes}
        detail += f", {total_bytes / 1e9:.0f} GB, {n_gpus} visible"
    yield CheckResult("device", "ok", f"{detail}; {usable_cores()} cores", figures=figures)

    driver = next((gpu.driver for gpu in nvidia_gpus()), None)
    figures = {"driver": driver, "cuda": torch.version.cuda}
    try:
        find_device("cuda")
    except UserError:
        # There is no remedy if the machine has no GPU to use, and that is no failure.
        cuda_problem = diagnose_cuda()
        yield CheckResult(
            "driver",
            "failed" if cuda_problem.remedy else "ok",
            cuda_problem.cause,
            cuda_problem.remedy,
            figures,
        )
    else:
        detail = f"{driver or 'of unknown version'}, with torch for CUDA {torch.version.cuda}"
        yield CheckResult(
            "driver", "ok", detail + ("" if is_cuda else "; not in use"), figures=figures
        )
