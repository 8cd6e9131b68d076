"""Read and change the feature maps between a backbone's stages.

A *stage* is one of at most four stretches of blocks, such as a ResNet's `layer1`. The *stem* is the
layers before the first. A *featurizer* is the network that maps inputs to features.
"""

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

# Given a stage's index and its feature map, it returns the map that the network continues with.
MapTransform = Callable[[int, Tensor], Tensor]
_MAX_STAGES = 4
# Libraries give these names to a network's list of blocks.
_BLOCK_LIST_NAMES = ("stages", "layers", "layer", "blocks", "block")
# Libraries give these names to the last layer before the first block.
_STEM_NAMES = ("maxpool", "stem", "pos_drop", "patch_embed", "embeddings", "embedder")


@dataclass(frozen=True)
class Stage:
    """One stage of a backbone. A featurizer lists its stages in its attribute `stages`."""

    end: nn.Module  # the module whose output is the stage's feature map
    channels_last: bool = False  # Token sequences are always treated as channels-last.


@contextmanager
def feature_maps(
    featurizer: nn.Module, change: MapTransform | None = None, *, with_stem: bool = False
) -> Iterator[list[Tensor]]:
    """Yield a list to which each forward pass appends its stages' maps, as [sample, channel, ...].

    If `change` is given, the network continues with `change(stage, map)` in place of each map.
    `with_stem` also records, first, the map of the layers before the first stage, if there are any.
    """
    stages = getattr(featurizer, "stages", [])
    maps = []
    if not stages:
        raise AlgorithmError(
            "Feature maps need images and a convolutional or transformer backbone that is trained "
            "end to end; a probe, a table and an MLP have none. For images, set preset=small or "
            "preset=paper; or leave the algorithm out."
        )
    stages = [*getattr(featurizer, "stem", []), *stages] if with_stem else stages

    def record_and_change(index: int, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        raw_map = output if isinstance(output, Tensor) else output[0]
        channel_axis = -1 if raw_map.ndim == 3 or stages[index].channels_last else 1
        # Use at least float32 and not bf16, as every loss and penalty does.
        feature_map = raw_map.movedim(channel_axis, 1).to(
            torch.promote_types(raw_map.dtype, torch.float32)
        )
        maps.append(feature_map)
        is_cast = feature_map.dtype != raw_map.dtype
        with torch.autocast(raw_map.device.type, enabled=False) if is_cast else nullcontext():
            changed = change(index, feature_map) if change else feature_map
        # Copy it, since the next layer may work in place.
        changed = changed.movedim(1, channel_axis).to(raw_map.dtype, copy=True)
        return changed if isinstance(output, Tensor) else (changed, *output[1:])

    with ExitStack() as stack:
        # A compiled network would skip hooks that it was not traced with.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for index, stage in enumerate(stages):
            stack.enter_context(stage.end.register_forward_hook(partial(record_and_change, index)))
        yield maps


def stage_widths(featurizer: nn.Module, task: Task, *, with_stem: bool = False) -> list[int]:
    """Return the number of channels in each stage's feature map.

    Of `task`, the learning problem's sizes, only the shape of one input is used.
    """
    network_copy = copy.deepcopy(featurizer).eval()
    with feature_maps(network_copy, with_stem=with_stem) as maps, torch.no_grad():
        network_copy(next(network_copy.parameters()).new_zeros(1, *task.input_shape))
    n_expected = len(network_copy.stages)  # type: ignore[arg-type]
    if with_stem:
        n_expected += len(getattr(network_copy, "stem", []))
    if len(maps) != n_expected:
        raise AlgorithmError(
            "This backbone's stages don't each give one feature map. Use another, such as a ResNet."
        )
    return [each.shape[1] for each in maps]


def find_stages(network: nn.Module) -> list[Stage]:
    """Return at most four stages. A longer stack of blocks, as in a ViT, is cut into quarters."""
    if len(ends := find_blocks(network)) > _MAX_STAGES:
        ends = [ends[len(ends) * (part + 1) // _MAX_STAGES - 1] for part in range(_MAX_STAGES)]
    return _as_stages(network, ends)


def find_blocks(network: nn.Module) -> list[nn.Module]:
    """Return a transformer's blocks or a convolutional network's stages. An MLP has none."""
    ends = _block_output_modules(network)
    return ends[1:] if len(ends) == _MAX_STAGES + 1 else ends  # Of five, the first is the stem.


def find_stem(network: nn.Module) -> list[Stage]:
    """Return the stem as a list of one stage, or an empty list if there is none.

    The stem ends with a ResNet's pooling layer or a transformer's embedding.
    """
    # Our wrapper around a Hugging Face network keeps it in `model`.
    children = dict(getattr(network, "model", network).named_children())
    return _as_stages(network, [children[name] for name in _STEM_NAMES if name in children][:1])


def _as_stages(network: nn.Module, ends: list[nn.Module]) -> list[Stage]:
    # timm states the layout of its maps in `output_fmt`.
    channels_last = str(getattr(network, "output_fmt", "")).endswith("NHWC")
    return [Stage(end, channels_last) for end in ends]


def _block_output_modules(network: nn.Module) -> list[nn.Module]:
    """Return the modules that end the network's blocks, going by common naming conventions."""
    modules = dict(network.named_modules())
    names = [each["module"] for each in getattr(network, "feature_info", [])]  # by timm
    names = names or [f"layer{number}" for number in range(1, _MAX_STAGES + 1)]  # by torchvision
    if named_ends := [modules[name] for name in names if name and name in modules]:
        return named_ends
    for name, module in modules.items():
        if name.rpartition(".")[2] in _BLOCK_LIST_NAMES and isinstance(
            module, nn.ModuleList | nn.Sequential
        ):
            return list(module)
    layers = list(network.children())
    has_maps = any(isinstance(layer, nn.Conv2d) for layer in layers)
    return [layer for layer in layers if has_maps and isinstance(layer, nn.ReLU)]
