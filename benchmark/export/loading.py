"""From an export's folder to a model, built as training built it."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from algorithms import ALGORITHMS, Algorithm, AlgorithmError, Task, find_algorithm
from algorithms.registry import source_digest
from benchmark.common.errors import UserError
from benchmark.config import RunConfig
from benchmark.devices import device_name, find_device, has_bf16
from benchmark.export import folder
from benchmark.export.folder import Export
from benchmark.export.model import ExportedModel
from benchmark.export.network import Member, Network
from benchmark.inputs import kind_of
from benchmark.training.model import build_algorithm


def load_model(path: Path, device: str, import_algorithm: bool) -> ExportedModel:
    try:
        return build_model(folder.read_export(path), device, import_algorithm)
    except (KeyError, TypeError) as error:
        raise folder.damaged(path / folder.DESCRIPTION) from error


def build_model(export: Export, device: str, import_algorithm: bool) -> ExportedModel:
    device = find_device(device)
    if not all(_suits_bf16(each["provenance"]["environment"], device) for each in export.members):
        export = export.in_fp32()
    encoders: dict[str, nn.Module] = {}
    try:
        # Building draws first weights, which must not move the caller's random stream.
        with torch.random.fork_rng(devices=[]):
            members = [
                _member(export, each, encoders, device, import_algorithm) for each in export.members
            ]
    except AlgorithmError as error:
        raise UserError(str(error)) from None
    network = Network(list(encoders.values()), members).to(device).eval()
    batch_size = export.members[0]["config"]["protocol"]["eval_batch_size"]
    return ExportedModel(export.description, network, batch_size, device)


def _suits_bf16(trained: dict[str, Any], device: str) -> bool:
    """Another kind of device rounds differently anyway, and emulated bf16 is slow."""
    is_alike = trained["device"].partition(":")[0] == device.partition(":")[0]
    return is_alike and (has_bf16(device) or trained["hardware"] == device_name(device))


def _member(
    export: Export,
    description: dict[str, Any],
    encoders: dict[str, nn.Module],
    device: str,
    import_algorithm: bool,
) -> Member:
    """Adds its encoder to `encoders`, unless an earlier member has."""
    config = RunConfig.from_dict(description["config"])
    _check_algorithm(config, import_algorithm)
    task = Task(**{**description["task"], "input_shape": tuple(description["task"]["input_shape"])})
    if len(export.description["classes"]) != task.n_classes:
        raise KeyError("classes")
    kind, prefix, shared = (
        kind_of(config.protocol),
        description.get("prefix", ""),
        description.get("encoder", ""),
    )
    if shared not in encoders:
        frozen = export.tensors(folder.FROZEN, shared)
        encoder = encoders[shared] = kind.encoder(description, frozen)
        _fill(getattr(encoder, "network", encoder), frozen, folder.FROZEN)
    trained = export.tensors(folder.TRAINED, prefix)
    algorithm = build_algorithm(config, kind.restore(description, trained), task, device)
    _fill(algorithm, trained, folder.TRAINED)
    member = Member(algorithm, list(encoders).index(shared))
    if about := export.description.get("adapted"):
        head = export.tensors(folder.ADAPTED, prefix)
        member.adapt(torch.tensor(head["weight"]), torch.tensor(head["bias"]), about["own_share"])
    return member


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
            stacklevel=6,
        )


def _fill(module: nn.Module, arrays: folder.Arrays, file: str) -> None:
    state = module.state_dict()
    stored = module.candidate_state() if isinstance(module, Algorithm) else state
    needed = {name: tuple(value.shape) for name, value in stored.items() if torch.is_tensor(value)}
    found = {name: array.shape for name, array in arrays.items()}
    if misfits := sorted(dict(needed.items() ^ found.items())):
        raise UserError(
            f"{file} does not fit the network as it is built here: {len(misfits)} tensor(s) "
            f"differ, such as {misfits[0]}. Use the versions that {folder.DESCRIPTION} lists."
        )
    module.load_state_dict({**state, **{key: torch.tensor(arrays[key]) for key in arrays}})
