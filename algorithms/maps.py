"""Reading and changing the feature maps between a backbone's stages."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Task
from algorithms.common import AlgorithmError

Change = Callable[[int, Tensor], Tensor]
_MOST_STAGES = 4
_STACKS = ("stages", "layers", "layer", "blocks", "block")
_STEMS = ("maxpool", "stem", "pos_drop", "patch_embed", "embeddings", "embedder")


@dataclass(frozen=True)
class Stage:
    """A featurizer lists its own in `stages`."""

    end: nn.Module  # whose output is the feature map
    channels_last: bool = False  # Tokens always have them last.


@contextmanager
def feature_maps(
    featurizer: nn.Module, change: Change | None = None, *, with_stem: bool = False
) -> Iterator[list[Tensor]]:
    """In the block, each pass adds its stages' maps to the list, as [sample, channel, ...].

    The network goes on with `change(stage, map)` in place of each. `with_stem` puts the map of
    the layers before the first stage in front, if the backbone has such.
    """
    stages, maps = getattr(featurizer, "stages", []), []
    if not stages:
        raise AlgorithmError(
            "Feature maps need images and a convolutional or transformer backbone that is trained "
            "end to end; a probe, a table and an MLP have none. For images, set preset=small or "
            "preset=paper; or leave the algorithm out."
        )
    stages = [*getattr(featurizer, "stem", []), *stages] if with_stem else stages

    def tap(index: int, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        given = output if isinstance(output, Tensor) else output[0]
        channels = -1 if given.ndim == 3 or stages[index].channels_last else 1
        # Out of bf16, like every loss and penalty.
        shown = given.movedim(channels, 1).to(torch.promote_types(given.dtype, torch.float32))
        maps.append(shown)
        is_cast = shown.dtype != given.dtype
        with torch.autocast(given.device.type, enabled=False) if is_cast else nullcontext():
            changed = change(index, shown) if change else shown
        # A copy, since the next layer may work in place.
        changed = changed.movedim(1, channels).to(given.dtype, copy=True)
        return changed if isinstance(output, Tensor) else (changed, *output[1:])

    with ExitStack() as stack:
        # A compiled network would pass over hooks that it was not traced with.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for index, stage in enumerate(stages):
            stack.enter_context(stage.end.register_forward_hook(partial(tap, index)))
        yield maps


def stage_widths(featurizer: nn.Module, task: Task, *, with_stem: bool = False) -> list[int]:
    """The number of channels of each stage's map."""
    trial = copy.deepcopy(featurizer).eval()
    with feature_maps(trial, with_stem=with_stem) as maps, torch.no_grad():
        trial(next(trial.parameters()).new_zeros(1, *task.input_shape))
    if len(maps) != len(trial.stages) + with_stem * len(getattr(trial, "stem", [])):  # type: ignore[arg-type]
        raise AlgorithmError(
            "This backbone's stages don't each give one feature map. Use another, such as a ResNet."
        )
    return [each.shape[1] for each in maps]


def find_stages(network: nn.Module) -> list[Stage]:
    """At most four: a plain stack of blocks, such as a ViT's, is cut in quarters."""
    if len(ends := find_blocks(network)) > _MOST_STAGES:
        ends = [ends[len(ends) * (part + 1) // _MOST_STAGES - 1] for part in range(_MOST_STAGES)]
    return _as_stages(network, ends)


def find_blocks(network: nn.Module) -> list[nn.Module]:
    """A transformer's blocks, or a convolutional network's stages. An MLP has none."""
    ends = _ends(network)
    return ends[1:] if len(ends) == _MOST_STAGES + 1 else ends  # A fifth is the stem.


def find_stem(network: nn.Module) -> list[Stage]:
    """One, or none. It ends with a ResNet's pooling, or with a transformer's embedding."""
    children = dict(getattr(network, "model", network).named_children())
    return _as_stages(network, [children[name] for name in _STEMS if name in children][:1])


def _as_stages(network: nn.Module, ends: list[nn.Module]) -> list[Stage]:
    channels_last = str(getattr(network, "output_fmt", "")).endswith("NHWC")
    return [Stage(end, channels_last) for end in ends]


def _ends(network: nn.Module) -> list[nn.Module]:
    modules = dict(network.named_modules())
    named = [each["module"] for each in getattr(network, "feature_info", [])]  # by timm
    named = named or [f"layer{number}" for number in range(1, _MOST_STAGES + 1)]  # by torchvision
    if found := [modules[name] for name in named if name and name in modules]:
        return found
    for name, module in modules.items():
        if name.rpartition(".")[2] in _STACKS and isinstance(module, nn.ModuleList | nn.Sequential):
            return list(module)
    layers = list(network.children())
    has_maps = any(isinstance(layer, nn.Conv2d) for layer in layers)
    return [layer for layer in layers if has_maps and isinstance(layer, nn.ReLU)]
