"""Convert tensor names between a transformers checkpoint and the installed version's model.

transformers renames tensors between versions, but can always read its checkpoints' names. So we
store those, and its own loader converts them to the installed version's names.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from benchmark.backbones.pooling import PooledModel

StateDict = Mapping[str, Tensor]


def _hugging_face_submodules(
    module: nn.Module, state: StateDict
) -> Iterator[tuple[str, Any, dict[str, Tensor]]]:
    """Yield (prefix, model, its tensors) for each Hugging Face model inside the module."""
    for name, child in module.named_modules():
        if isinstance(child, PooledModel):  # It is our wrapper around a Hugging Face model.
            prefix = f"{name}.model.".lstrip(".")
            tensors = {
                key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)
            }
            yield prefix, child.model, tensors


def _replace_tensors(state: StateDict, prefix: str, tensors: StateDict) -> dict[str, Tensor]:
    """Return the state dict with the tensors under `prefix` replaced by `tensors`."""
    others = {key: x for key, x in state.items() if not key.startswith(prefix)}
    return others | {prefix + key: x for key, x in tensors.items()}


def state_dict_to_store(module: nn.Module, state: StateDict) -> StateDict:
    """Return a module's state dict with checkpoint names for its Hugging Face models."""
    for prefix, model, tensors in _hugging_face_submodules(module, state):
        state = _replace_tensors(state, prefix, to_checkpoint_names(model, tensors))
    return state


def to_checkpoint_names(model: Any, state: StateDict) -> StateDict:
    """Return a Hugging Face model's state dict under its checkpoint's names."""
    with suppress(ImportError):  # Before version 5, a checkpoint's names are the model's.
        from transformers.core_model_loading import revert_weight_conversion

        return revert_weight_conversion(model, state)
    return state


def to_module_names(module: nn.Module, state: StateDict) -> StateDict:
    """Convert a stored state dict back to the names that the module has in memory."""
    for prefix, model, tensors in _hugging_face_submodules(module, state):
        # The loader does not know LoRA adapters, so names are first matched by the tensors' memory.
        name_by_address = {x.data_ptr(): key for key, x in model.state_dict().items()}
        stored = state_dict_to_store(
            module, {prefix + key: x for key, x in model.state_dict().items()}
        )
        module_names = {
            key.removeprefix(prefix): name_by_address.get(x.data_ptr()) for key, x in stored.items()
        }
        if tensors.keys() == module_names.keys() and set(module_names.values()) == set(
            name_by_address.values()
        ):
            tensors = {str(module_names[key]): x for key, x in tensors.items()}
        state = _replace_tensors(state, prefix, from_checkpoint_names(model, tensors))
    return state


def from_checkpoint_names(model: Any, checkpoint: StateDict) -> StateDict:
    """Return the checkpoint's tensors under the model's own names.

    The checkpoint is returned unchanged if it lacks any of the model's tensors.
    """
    needed = model.state_dict()
    if needed.keys() <= checkpoint.keys() or not hasattr(model, "from_pretrained"):
        return checkpoint
    with suppress(RuntimeError, ValueError):  # A shape differs, which the caller reports.
        reloaded, report = type(model).from_pretrained(
            None, config=model.config, state_dict=dict(checkpoint), output_loading_info=True
        )
        if needed.keys().isdisjoint(report["missing_keys"]):
            return {key: x for key, x in reloaded.state_dict().items() if key in needed}
    return checkpoint
