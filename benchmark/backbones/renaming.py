"""transformers renames tensors between its versions, and always reads its checkpoints' names.

So those are what we store, and its own loader turns them into the names of the day.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from benchmark.backbones.pooling import Pooled

State = Mapping[str, Tensor]


def _parts(module: nn.Module, state: State) -> Iterator[tuple[str, Any, dict[str, Tensor]]]:
    """The prefix of each Hugging Face model in the module, the model, and its tensors."""
    for name, each in module.named_modules():
        if isinstance(each, Pooled):
            prefix = f"{name}.model.".lstrip(".")
            own = {
                key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)
            }
            yield prefix, each.model, own


def _replaced(state: State, prefix: str, own: State) -> dict[str, Tensor]:
    others = {key: x for key, x in state.items() if not key.startswith(prefix)}
    return others | {prefix + key: x for key, x in own.items()}


def as_stored(module: nn.Module, state: State) -> State:
    for prefix, model, own in _parts(module, state):
        state = _replaced(state, prefix, as_checkpoint(model, own))
    return state


def as_checkpoint(model: Any, state: State) -> State:
    with suppress(ImportError):  # Before version 5, a checkpoint's names are the model's.
        from transformers.core_model_loading import revert_weight_conversion

        return revert_weight_conversion(model, state)
    return state


def as_built(module: nn.Module, state: State) -> State:
    for prefix, model, own in _parts(module, state):
        # Adapters are unknown to the loader, and go by the layers that they are named after.
        built = {x.data_ptr(): key for key, x in model.state_dict().items()}
        stored = as_stored(module, {prefix + key: x for key, x in model.state_dict().items()})
        names = {key.removeprefix(prefix): built.get(x.data_ptr()) for key, x in stored.items()}
        if own.keys() == names.keys() and set(names.values()) == set(built.values()):
            own = {str(names[key]): x for key, x in own.items()}
        state = _replaced(state, prefix, loaded(model, own))
    return state


def loaded(model: Any, checkpoint: State) -> State:
    """Under the model's names. Unchanged, if the checkpoint lacks any of the model's tensors."""
    needed = model.state_dict()
    if needed.keys() <= checkpoint.keys() or not hasattr(model, "from_pretrained"):
        return checkpoint
    with suppress(RuntimeError, ValueError):  # A shape differs, which the caller will say.
        twin, report = type(model).from_pretrained(
            None, config=model.config, state_dict=dict(checkpoint), output_loading_info=True
        )
        if needed.keys().isdisjoint(report["missing_keys"]):
            return {key: x for key, x in twin.state_dict().items() if key in needed}
    return checkpoint
