"""Where a network's stages end, whichever library built it."""

from torch import nn

from algorithms.maps import Stage

_MOST = 4
_STACKS = ("stages", "layers", "layer", "blocks", "block")


def find_stages(network: nn.Module) -> list[Stage]:
    """At most four. An MLP has none."""
    ends = _ends(network)
    if len(ends) > _MOST + 1:  # A plain stack of blocks, such as a ViT's, is cut in quarters.
        ends = [ends[len(ends) * (part + 1) // _MOST - 1] for part in range(_MOST)]
    channels_last = str(getattr(network, "output_fmt", "")).endswith("NHWC")
    return [Stage(end, channels_last) for end in ends[-_MOST:]]  # A fifth is the stem.


def _ends(network: nn.Module) -> list[nn.Module]:
    modules = dict(network.named_modules())
    named = [each["module"] for each in getattr(network, "feature_info", [])]  # by timm
    named = named or [f"layer{number}" for number in range(1, _MOST + 1)]  # by torchvision
    if found := [modules[name] for name in named if name and name in modules]:
        return found
    for name, module in modules.items():
        if name.rpartition(".")[2] in _STACKS and isinstance(module, nn.ModuleList | nn.Sequential):
            return list(module)
    layers = list(network.children())
    has_maps = any(isinstance(layer, nn.Conv2d) for layer in layers)
    return [layer for layer in layers if has_maps and isinstance(layer, nn.ReLU)]
