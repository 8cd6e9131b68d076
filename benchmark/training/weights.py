"""Store and load a network's tensors. A run does not store frozen, pretrained ones.

A *recipe* is a hyperparameter that trains only a part of a backbone: `frozen_stages`,
`frozen_blocks` or `lora_rank`. A tensor's *stored name* is its key in the state dict, except that a
Hugging Face model's tensors take the names that its checkpoints use.
"""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from algorithms import Algorithm
from benchmark.backbones.renaming import state_dict_to_store, to_module_names
from benchmark.common.errors import UserError
from benchmark.training.model import Featurizer

Arrays = Mapping[str, np.ndarray]
# This key of the stored arrays holds a checksum of the frozen tensors that were left out.
UNTRAINED = "untrained"


def untrained_names(algorithm: nn.Module) -> set[str]:
    """Return the names of the backbone's parameters that a recipe froze and that stay frozen."""
    frozen = {
        name
        for name, parameter in algorithm.named_parameters(remove_duplicate=False)
        if not parameter.requires_grad
    }
    return frozen & {
        f"{prefix}.network.{name}"
        for prefix, each in algorithm.named_modules(remove_duplicate=False)
        if isinstance(each, Featurizer)
        for name in each.untrained
    }


def checksum(algorithm: Algorithm) -> np.ndarray:
    """Return a checksum of the frozen tensors that ignores their names and order."""
    # `candidate_state` is the part of the state dict that prediction needs.
    state = algorithm.candidate_state()
    frozen = state_dict_to_store(
        algorithm, {x: state[x] for x in untrained_names(algorithm) & state.keys()}
    )
    return np.array([sum(zlib.crc32(x.cpu().contiguous().numpy().data) for x in frozen.values())])


def stored_weights(algorithm: Algorithm, without: set[str] | None = None) -> dict[str, np.ndarray]:
    """Return a candidate's tensors as arrays under their stored names, except `without`."""
    state = {
        key: tensor
        for key, tensor in algorithm.candidate_state().items()
        if key not in (without or ())
    }
    return {
        name: each.cpu().numpy() for name, each in state_dict_to_store(algorithm, state).items()
    }


def load_weights(module: nn.Module, arrays: Arrays) -> None:
    """Load stored arrays into a module, and refuse any that don't fit.

    If the arrays leave out frozen tensors, the module must already have its pretrained weights.
    """
    state: dict[str, Tensor] = module.state_dict()
    # `training_only` names the attributes that prediction never reads. Version 2 of the storage
    # format may hold their tensors.
    ignored = (UNTRAINED, *getattr(module, "training_only", ()))
    if isinstance(module, Algorithm) and UNTRAINED in arrays:
        if checksum(module) != arrays[UNTRAINED]:
            raise UserError(
                "The pretrained weights are no longer those that this run kept frozen. Restore "
                "those that its environment.json names."
            )
        arrays = {**stored_weights(module), **arrays}
    expected_state = module.candidate_state() if isinstance(module, Algorithm) else state
    needed_shapes = {
        name: tuple(value.shape) for name, value in expected_state.items() if torch.is_tensor(value)
    }
    tensors = to_module_names(
        module, {x: torch.tensor(arrays[x]) for x in arrays if x.partition(".")[0] not in ignored}
    )
    given_shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if mismatched := sorted(dict(needed_shapes.items() ^ given_shapes.items())):
        raise UserError(
            f"The weights don't fit the network as it is built here: {len(mismatched)} tensor(s) "
            f"differ, such as {mismatched[0]}. Use the versions that model.json lists."
        )
    module.load_state_dict({**state, **tensors})
