"""NVIDIA GPUs as their driver reports them, and why PyTorch may be unable to use one."""

import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass

import torch

from benchmark.common.machine import output_of

_MINIMUM_DRIVERS = {13: 580, 12: 525, 11: 450}  # the driver's major version, by CUDA's
# PyTorch's builds: their CUDA, the compute capabilities that they cover, and the pip requirement
# for the releases that have them.
_BUILDS = (
    ("13.0", range(75, 130), "torch"),
    ("12.6", range(50, 100), "torch<2.15"),
    ("12.8", range(100, 130), "torch<2.12"),
    ("11.8", range(37, 100), "torch<2.8"),
)
_USUAL_CAPABILITY = 80  # assumed when the driver does not report one


@dataclass(frozen=True)
class NvidiaGpu:
    name: str
    driver: str
    capability: int | None = None  # the compute capability, as 75 for 7.5


@dataclass(frozen=True)
class CudaProblem:
    """The reason why CUDA can't be used, and what to do about it."""

    cause: str
    remedy: str = ""  # empty where there is no card to use

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


def _query(fields: str) -> list[list[str]]:
    """Return these fields from nvidia-smi, as one row for each GPU."""
    lines = output_of("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader").splitlines()
    return [[cell.strip() for cell in line.split(",")] for line in lines]


def nvidia_gpus() -> list[NvidiaGpu]:
    # Old drivers refuse a query that has compute_cap.
    rows = _query("name,driver_version,compute_cap") or _query("name,driver_version")
    gpus = []
    for row in rows:
        if len(row) > 1 and re.match(r"\d+\.", row[1]):
            digits = re.sub(r"\D", "", row[2]) if len(row) > 2 else ""
            gpus.append(NvidiaGpu(row[0], row[1], int(digits or 0) or None))
    return gpus


def is_exclusive_mode() -> bool:
    """Return whether any GPU is in exclusive-process mode."""
    return ["Exclusive_Process"] in _query("compute_mode")


def lacks_kernels() -> bool:
    """Return whether this build of torch has no code for the GPU.

    torch still reports such a GPU as available, and fails only at the first step.
    """
    with suppress(RuntimeError, ValueError):
        built_capabilities = [
            int(each) for each in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))
        ]
        oldest = min(built_capabilities)
        major, minor = torch.cuda.get_device_capability()
        # PTX is portable code, which the driver can compile for a newer GPU.
        has_ptx = "compute_" in str(torch.cuda.get_arch_list())
        return 10 * major + minor < oldest or (
            major > max(built_capabilities) // 10 and not has_ptx
        )
    return False


def diagnose_cuda() -> CudaProblem:
    """Diagnose why torch can't use CUDA here."""
    # If this is set although a GPU is there and torch suits it, it is taken to hide the GPU.
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not (gpus := nvidia_gpus()):
        return _diagnose_no_listed_gpu()
    gpu = gpus[0]
    cuda_version = torch.version.cuda
    driver = int(gpu.driver.partition(".")[0])
    build = f"torch {torch.__version__}"
    reinstall = _reinstall_advice(driver, gpu.capability)
    if not cuda_version:
        return CudaProblem(
            f"There is an {gpu.name}, but {build} was built without CUDA.", reinstall
        )
    if driver < (least := _minimum_driver(cuda_version)):
        cause = f"The {gpu.name} has driver {gpu.driver}, and {build} needs {least} or later."
        return CudaProblem(cause, reinstall)
    if torch.cuda.is_available():
        return CudaProblem(f"{build} has no code for the {gpu.name}.", reinstall)
    if hidden is not None:
        return CudaProblem(f"CUDA_VISIBLE_DEVICES='{hidden}' hides the {gpu.name}.", "Unset it.")
    remedy = "Reboot after a change of driver; start a container with --gpus all."
    return CudaProblem(f"CUDA does not start on the {gpu.name}: {_start_error()}.", remedy)


def _diagnose_no_listed_gpu() -> CudaProblem:
    """Diagnose the case in which nvidia-smi lists no GPU."""
    if found := re.search(r"too old \(found version (\d+)", _start_error()):
        # The message gives CUDA 11.4 as 11040.
        major = int(found[1]) // 1000
        cause = f"The NVIDIA driver is for CUDA {major}, too old for torch {torch.__version__}."
        return CudaProblem(cause, _reinstall_advice(_MINIMUM_DRIVERS.get(major, 0), None))
    return CudaProblem("No NVIDIA card was found: nvidia-smi is missing, or lists none.")


def _start_error() -> str:
    """Try to initialise CUDA, and return the first line of the error."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return "it gives no reason"


def _minimum_driver(cuda: str) -> int:
    return _MINIMUM_DRIVERS.get(int(cuda.partition(".")[0]), max(_MINIMUM_DRIVERS.values()))


def _reinstall_advice(driver: int, capability: int | None) -> str:
    """Return advice on which build of torch suits this driver and compute capability."""
    for cuda, covered, releases in _BUILDS:
        if driver >= _minimum_driver(cuda) and (capability or _USUAL_CAPABILITY) in covered:
            index = f"https://download.pytorch.org/whl/cu{cuda.replace('.', '')}"
            pip = [sys.executable, "-m", "pip", "install", "--force-reinstall"]
            command = shlex.join([*pip, releases, "torchvision", "--index-url", index])
            return f"Install the build for CUDA {cuda}: {command}"
    return "No build of PyTorch 2.6 or later suits both. Update the driver, or use another card."
