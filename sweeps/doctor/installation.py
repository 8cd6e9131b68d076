"""The libraries, the device and its driver."""

import platform
from collections.abc import Iterator
from importlib import import_module

from benchmark.common.errors import UserError
from benchmark.common.machine import usable_cores
from sweeps.doctor.finding import Finding

_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "numpy", "numba", "pandas", "hydra")


def versions() -> Iterator[Finding]:
    """By importing, which also shows a torchvision that was built for another torch."""
    found = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            found[library] = str(import_module(library).__version__)
        except Exception as error:
            yield Finding.of_error(library, error)
    detail = ", ".join(f"{name} {version}" for name, version in found.items())
    yield Finding("versions", "ok", detail, figures=found)


def device(wanted: str) -> Iterator[Finding]:
    import torch

    from benchmark.devices import device_name, find_device
    from benchmark.drivers import nvidia_cards, why_no_cuda

    try:
        chosen = find_device(wanted)
    except UserError as error:
        yield Finding("device", "failed", str(error), "Leave out --device.")
        return
    figures = {"device": chosen, "name": device_name(chosen), "cores": usable_cores()}
    detail = f"{chosen}: {figures['name']}"
    if is_cuda := chosen.startswith("cuda"):
        memory, count = torch.cuda.mem_get_info(chosen)[1], torch.cuda.device_count()
        figures |= {"gpus": count, "memory_bytes": memory}
        detail += f", {memory / 1e9:.0f} GB, {count} visible"
    yield Finding("device", "ok", f"{detail}; {usable_cores()} cores", figures=figures)

    driver = next((card.driver for card in nvidia_cards()), None)
    figures = {"driver": driver, "cuda": torch.version.cuda}
    try:
        find_device("cuda")
    except UserError:
        why = why_no_cuda()
        yield Finding("driver", "failed" if why.remedy else "ok", why.cause, why.remedy, figures)
    else:
        detail = f"{driver or 'of unknown version'}, with torch for CUDA {torch.version.cuda}"
        yield Finding("driver", "ok", detail + "; not in use" * (not is_cuda), figures=figures)
