"""The checks that need no GPU: libraries, device, driver, disk, weights and data."""

import platform
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from benchmark.common.errors import UserError, describe_error
from benchmark.common.files import nearest_existing
from benchmark.common.machine import free_bytes, usable_cores

REINSTALL = "Install shiftbed again, in a fresh virtual environment."
_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "numpy", "numba", "pandas", "hydra")
_PAPER_BYTES, _LEAST_BYTES = 110e9, 10e9
_LEAN = "keep_weights=false keep_snapshots=false"
_HUB_BACKBONES = (
    "timm/resnet50.tv_in1k",
    "timm/resnet50.a1_in1k",
    "timm/resnet18.a1_in1k",
    "facebook/dinov2-small",
)
_ELSEWHERE = "Where there is a network, sweep with prepare_only=true, and bring"


@dataclass(frozen=True)
class CheckResult:
    """The result of one check, with a remedy if something is wrong."""

    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
    figures: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_error(cls, check: str, error: Exception) -> "CheckResult":
        remedy = REINSTALL
        if "out of memory" in str(error):
            remedy = "End what else uses the GPU, or sweep with a lower hparams.batch_size."
        return cls(check, "failed", describe_error(error), remedy)


def check_versions() -> Iterator[CheckResult]:
    """Import each library and report its version.

    Importing also reveals a torchvision that was built for another version of torch.
    """
    installed = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            installed[library] = str(import_module(library).__version__)
        except Exception as error:
            yield CheckResult.of_error(library, error)
    detail = ", ".join(f"{name} {version}" for name, version in installed.items())
    yield CheckResult("versions", "ok", detail, figures=installed)


def check_device(wanted: str) -> Iterator[CheckResult]:
    """Report the device that would be used, and the state of the CUDA driver."""
    import torch

    from benchmark.devices import device_name, find_device
    from benchmark.drivers import nvidia_gpus, why_no_cuda

    try:
        chosen = find_device(wanted)
    except UserError as error:
        yield CheckResult("device", "failed", str(error), "Leave out --device.")
        return
    figures = {"device": chosen, "name": device_name(chosen), "cores": usable_cores()}
    detail = f"{chosen}: {figures['name']}"
    if is_cuda := chosen.startswith("cuda"):
        memory, count = torch.cuda.mem_get_info(chosen)[1], torch.cuda.device_count()
        figures |= {"gpus": count, "memory_bytes": memory}
        detail += f", {memory / 1e9:.0f} GB, {count} visible"
    yield CheckResult("device", "ok", f"{detail}; {usable_cores()} cores", figures=figures)

    driver = next((card.driver for card in nvidia_gpus()), None)
    figures = {"driver": driver, "cuda": torch.version.cuda}
    try:
        find_device("cuda")
    except UserError:
        why = why_no_cuda()
        yield CheckResult(
            "driver", "failed" if why.remedy else "ok", why.cause, why.remedy, figures
        )
    else:
        detail = f"{driver or 'of unknown version'}, with torch for CUDA {torch.version.cuda}"
        yield CheckResult(
            "driver", "ok", detail + ("" if is_cuda else "; not in use"), figures=figures
        )


def check_disks(out: Path, data_dir: Path, cache_dir: Path, device: str) -> Iterator[CheckResult]:
    """Report whether each folder can be written, and whether it has enough free space."""
    for key, path in {"out": out, "data_dir": data_dir, "cache_dir": cache_dir}.items():
        name, remedy = f"disk {key}", f"Free some space, or set {key}= to another place."
        free = free_bytes(path)
        detail, figures = f"{free / 1e9:.0f} GB free in {path.absolute()}", {"free_bytes": free}
        try:
            tempfile.TemporaryFile(dir=nearest_existing(path)).close()
        except OSError as error:
            detail = f"{path.absolute()} can't be written: {error.strerror}."
            remedy, is_data = f"Set {key}= to another place.", key == "data_dir"
            yield CheckResult(name, "warning" if is_data else "failed", detail, remedy, figures)
            continue
        if key == "out" and device.startswith("cuda") and free < _PAPER_BYTES:
            detail += f"; preset=paper takes {_PAPER_BYTES / 1e9:.0f} GB or more for each data set"
            yield CheckResult(name, "warning", detail, f"{remedy} Or set {_LEAN}.", figures)
        elif free < _LEAST_BYTES:
            yield CheckResult(name, "warning", detail, remedy, figures)
        else:
            yield CheckResult(name, "ok", detail, figures=figures)


def check_weights_and_data(data_dir: Path, cache_dir: Path) -> Iterator[CheckResult]:
    """Report whether the usual weights and public data sets are cached or can be downloaded."""
    from huggingface_hub import hf_hub_url, try_to_load_from_cache

    from benchmark.data.cards import all_cards
    from benchmark.data.download import first_url
    from benchmark.data.obtaining import is_available_offline

    downloads = []
    for name in _HUB_BACKBONES:
        is_here = isinstance(try_to_load_from_cache(name, "model.safetensors"), str)
        remedy = f"{_ELSEWHERE} Hugging Face's cache ($HF_HOME); or set weights=FILE."
        downloads.append(
            (f"weights {name}", is_here, [hf_hub_url(name, "model.safetensors")], remedy)
        )
    for card in all_cards().values():
        if urls := [first_url(source) for source in card.sources]:
            is_here = is_available_offline(card, data_dir, cache_dir)
            remedy = f"`shiftbed data {card.name}` says where to put a copy; or give --data-dir."
            downloads.append((f"data {card.name}", is_here, urls, remedy))
    with ThreadPoolExecutor(len(downloads)) as pool:
        yield from pool.map(lambda each: _check_download(*each), downloads)


def _check_download(name: str, is_here: bool, urls: Sequence[str], remedy: str) -> CheckResult:
    """Report whether a download is on this machine, or else whether one of its URLs answers."""
    from benchmark.data.download import why_unreachable

    if is_here:
        return CheckResult(name, "ok", "on this machine")
    failures = []
    for url in urls:
        if not (reason := why_unreachable(url)):
            return CheckResult(name, "ok", f"not here yet, and {url} answers")
        failures.append(f"{url}: {reason}")
    return CheckResult(name, "warning", f"not here, and no source answers ({failures[0]})", remedy)
