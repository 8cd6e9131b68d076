"""The result of a check, and the checks of libraries and disks, which need no library."""

import platform
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from benchmark.common.errors import describe_error
from benchmark.common.files import nearest_existing
from benchmark.common.machine import free_bytes

REINSTALL = "Install shiftbed again, in a fresh virtual environment."
_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "numpy", "numba", "pandas", "hydra")
# These are the disk space that preset=paper takes for one data set, and the least for any folder.
_PAPER_PRESET_BYTES, _MIN_FREE_BYTES = 110e9, 10e9
_SPACE_SAVING_SETTINGS = "keep_weights=false keep_snapshots=false"


@dataclass(frozen=True)
class CheckResult:
    """The result of one check, with a remedy if something is wrong."""

    check: str  # the check's name
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
    figures: dict[str, Any] = field(default_factory=dict)  # the measured values, for --json

    @classmethod
    def of_error(cls, check: str, error: Exception) -> "CheckResult":
        remedy = REINSTALL
        if "out of memory" in str(error):
            remedy = (
                "Stop other programs that use the GPU, or sweep with a lower hparams.batch_size."
            )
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


def check_disks(out: Path, data_dir: Path, cache_dir: Path, device: str) -> Iterator[CheckResult]:
    """Report whether each folder can be written, and whether it has enough free space.

    `out` is the folder that sweeps write their runs to.
    """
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
        if key == "out" and device.startswith("cuda") and free < _PAPER_PRESET_BYTES:
            detail += (
                f"; preset=paper takes {_PAPER_PRESET_BYTES / 1e9:.0f} GB or more for each data set"
            )
            yield CheckResult(
                name, "warning", detail, f"{remedy} Or set {_SPACE_SAVING_SETTINGS}.", figures
            )
        elif free < _MIN_FREE_BYTES:
            yield CheckResult(name, "warning", detail, remedy, figures)
        else:
            yield CheckResult(name, "ok", detail, figures=figures)
