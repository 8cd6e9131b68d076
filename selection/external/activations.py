"""Extracting one layer's output as a vector for each sample, without changing the model."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from benchmark.common.errors import UserError

# It maps a layer's output to [samples, features].
Pooling = Callable[[Any], Tensor]
_CHANNELS_FIRST = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
_CHANNELS_LAST = (nn.Linear, nn.LayerNorm, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)


class LayerRecorder:
    """Runs a model, and captures one layer's output with a forward hook.

    `name` is what messages call the model, and `layer` is a name from `named_modules()`. Without
    `pool`, the output is averaged over every axis but the samples and the channels.
    """

    def __init__(self, name: str, model: nn.Module, layer: str, pool: Pooling | None) -> None:
        if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise UserError(
                f"The model '{name}' must be a plain torch.nn.Module, not {type(model).__name__}."
            )
        self.name = name
        self._layer_name = layer
        self._pool = pool
        self._model = _unwrap(model)
        self._layer = self._find_layer(model, layer)
        self._widths: list[tuple[int, int]] = []  # (axis, size) of the channels, layer by layer
        self._outputs: list[Tensor] = []

    def _find_layer(self, wrapped: nn.Module, name: str) -> nn.Module:
        layers = dict(self._model.named_modules(remove_duplicate=False))
        known = {**dict(wrapped.named_modules(remove_duplicate=False)), **layers}
        if name in known:
            return known[name]
        if close := difflib.get_close_matches(str(name), layers, n=1):
            hint = f"Did you mean '{close[0]}'?"
        else:
            children = ", ".join(dict(self._model.named_children())) or "none"
            hint = f"Its top layers are: {children}. model.named_modules() lists all."
        raise UserError(f"The model '{self.name}' has no layer {name!r}. {hint}")

    def output(self, x: Any) -> Any:
        """Return the model's output, computed in evaluation mode on the model's own device."""
        tensors = list(chain(self._model.parameters(), self._model.buffers()))
        float_tensor = next((each for each in tensors if each.is_floating_point()), torch.empty(0))
        with _evaluation_mode(self._model):
            x = _copy_input(x, float_tensor)
            return self._model(**x) if isinstance(x, dict) else self._model(x)

    def features_and_output(self, x: Any, n_samples: int) -> tuple[Tensor, Any]:
        """Return the layer's features [samples, features] and the model's output, from one pass."""
        self._widths = []
        self._outputs = []
        with ExitStack() as hooks:
            for module in self._model.modules():
                if isinstance(module, _CHANNELS_FIRST + _CHANNELS_LAST):
                    hooks.enter_context(module.register_forward_hook(self._record_width))
            hooks.enter_context(self._layer.register_forward_hook(self._record_output))
            output = self.output(x)
        place = f"The layer '{self._layer_name}' of the model '{self.name}'"
        if len(self._outputs) != 1:
            raise UserError(
                f"{place} runs {len(self._outputs)} times in one pass. Name one that runs once, "
                "such as the block around it."
            )
        (features,) = self._outputs
        if features.ndim != 2 or len(features) != n_samples:
            raise UserError(
                f"{place} gives the shape {tuple(features.shape)} for {n_samples} samples. Pass "
                "pool=, a function from the layer's output to [samples, features]."
            )
        return features, output

    def _record_width(self, module: nn.Module, inputs: Any, output: Any) -> None:
        """Record a layer's channel axis and its size. This is a forward hook."""
        axis = 1 if isinstance(module, _CHANNELS_FIRST) else -1
        if (tensor := first_tensor(output)) is not None and tensor.ndim > 1:
            self._widths.append((axis, tensor.shape[axis]))

    def _record_output(self, module: nn.Module, inputs: Any, output: Any) -> None:
        """Pool the layer's output to [samples, features] and store it. This is a forward hook."""
        tensor = self._pool(output) if self._pool else first_tensor(output)
        if not isinstance(tensor, Tensor):
            raise UserError(
                f"The layer '{self._layer_name}' of the model '{self.name}' gives no tensor. Pass "
                "pool=, a function from its output to a tensor [samples, features]."
            )
        tensor = tensor.float()
        if tensor.ndim > 2 and not self._pool:
            tensor = tensor.movedim(self._channel_axis(tensor), 1).flatten(2).mean(2)
        # Copy it, because an in-place activation may follow.
        self._outputs.append(tensor.to("cpu", copy=True))

    def _channel_axis(self, tensor: Tensor) -> int:
        """Infer the channel axis from the layers that have run so far.

        The shape alone can't tell a Conv1d's [sample, channel, position] from a sequence of tokens.
        """
        for axis, width in reversed(self._widths):
            for possible_axis in (axis, -axis):
                if tensor.shape[possible_axis] == width:
                    return possible_axis
        return -1 if tensor.ndim == 3 else 1


def first_tensor(output: Any) -> Tensor | None:
    """Return the main tensor in a layer's output, or None if there is none.

    Recurrent, attention and Hugging Face layers put their main result first, or under "logits".
    """
    if isinstance(output, Mapping):
        output = [output["logits"]] if "logits" in output else list(output.values())
    if isinstance(output, tuple | list):
        return first_tensor(output[0]) if output else None
    return output if isinstance(output, Tensor) else None


def _unwrap(model: nn.Module) -> nn.Module:
    """Return the plain module inside any parallel or compiled wrappers.

    Hooks fire once for each replica of a parallel model, and may not fire in a compiled one.
    """
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrap(model.module)
    # torch.compile keeps the original module in `_orig_mod`.
    return _unwrap(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


@contextmanager
def _evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Run the block in evaluation mode without gradients, and restore the modes afterwards."""
    # Save each layer's mode, as a model in training may hold frozen layers in evaluation mode.
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _copy_input(x: Any, like: Tensor) -> Any:
    """Copy an input to the device and float dtype of `like`, so that a model can't alter it."""
    if isinstance(x, Mapping):
        return {key: _copy_input(value, like) for key, value in x.items()}
    if isinstance(x, Tensor):
        return x.to(like.device, like.dtype if x.is_floating_point() else x.dtype, copy=True)
    return x
