"""From an export's folder to a model, built as training built it."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from algorithms import ALGORITHMS, AlgorithmError, Task, find_algorithm
from algorithms.registry import source_digest
from benchmark.common.errors import UserError
from benchmark.config import RunConfig
from benchmark.devices import find_device
from benchmark.export import folder
from benchmark.export.model import ExportedModel
from benchmark.inputs import kind_of
from benchmark.inputs.preprocessing import Preprocessing
from benchmark.training.model import build_algorithm


def load_model(path: Path, device: str, import_algorithm: bool) -> ExportedModel:
    device, description = find_device(device), folder.read_description(path)
    try:
        # Building draws first weights, which must not move the caller's random stream.
        with torch.random.fork_rng(devices=[]):
            return _build(path, description, device, import_algorithm)
    except AlgorithmError as error:
        raise UserError(str(error)) from None
    except (KeyError, TypeError) as error:
        raise folder.damaged(path / folder.DESCRIPTION) from error


def _build(
    path: Path, description: dict[str, Any], device: str, import_algorithm: bool
) -> ExportedModel:
    config = RunConfig.from_dict(description["config"])
    _check_algorithm(config, import_algorithm)
    trained_on = description["provenance"]["environment"]["device"]
    if trained_on.partition(":")[0] != device.partition(":")[0]:
        # Another kind of device rounds differently anyway, and may be slow in bf16.
        config = replace(config, protocol=replace(config.protocol, precision="fp32"))
    protocol, preprocessing = config.protocol, Preprocessing(**description["preprocessing"])
    task = Task(**{**description["task"], "input_shape": tuple(description["task"]["input_shape"])})
    if len(description["classes"]) != task.n_classes:
        raise folder.damaged(path / folder.DESCRIPTION)
    trained, frozen = (
        folder.read_weights(path, name, description) if name in description["sha256"] else {}
        for name in (folder.TRAINED, folder.FROZEN)
    )
    encoder, backbone = kind_of(protocol).restore(description, trained, frozen)
    _fill(getattr(encoder, "network", encoder), frozen, path / folder.FROZEN)
    algorithm = build_algorithm(config, backbone, task, device).eval()
    _fill(algorithm, trained, path / folder.TRAINED)
    parts = (preprocessing, encoder.to(device), algorithm)
    return ExportedModel(description, *parts, protocol.eval_batch_size, device)


def _check_algorithm(config: RunConfig, import_algorithm: bool) -> None:
    name = config.algorithm
    if name in ALGORITHMS:
        return
    if "." not in name and ":" not in name:
        raise UserError(f"This shiftbed has no algorithm '{name}'. Upgrade it to load this model.")
    if not import_algorithm:
        raise UserError(
            f"This model needs the algorithm '{name}', and importing that runs its code. If you "
            "trust it, pass --import-algorithm (in Python, import_algorithm=True)."
        )
    if source_digest(find_algorithm(name)) != config.source_digest:
        warnings.warn(
            f"The source of '{name}' has changed since training, so predictions may differ.",
            stacklevel=5,
        )


def _fill(module: nn.Module, arrays: folder.Arrays, file: Path) -> None:
    # A run stores tensors alone, and no other extra state.
    state = module.state_dict()
    needed = {name: tuple(value.shape) for name, value in state.items() if torch.is_tensor(value)}
    found = {name: array.shape for name, array in arrays.items()}
    if misfits := sorted(dict(needed.items() ^ found.items())):
        raise UserError(
            f"{file} does not fit the network as it is built here: {len(misfits)} tensor(s) "
            f"differ, such as {misfits[0]}. Use the versions that {folder.DESCRIPTION} lists."
        )
    module.load_state_dict({**state, **{key: torch.tensor(arrays[key]) for key in arrays}})
