"""Backbones from torchvision, timm and Hugging Face, each imported only when it is asked for."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmark.backbones.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone
from benchmark.backbones.frozen_norm import fold_batch_norm
from benchmark.common.errors import UserError, suggest


@contextmanager
def _obtaining(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises many unrelated types.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(
            f"The weights of '{name}' can't be had ({reason}). Check the name and the network, "
            "give a local file with weights=FILE, or name another backbone."
        ) from None


def _output_width(network: nn.Module, size: int) -> int:
    with torch.no_grad():
        return int(network.eval()(torch.zeros(1, 3, size, size)).shape[1])


def from_torchvision(name: str, size: int, pretrained: bool) -> Backbone:
    from torchvision import models

    resnets = [model for model in models.list_models(models) if "resne" in model]
    if name not in resnets:
        raise UserError(f"torchvision has no ResNet '{name}'. {suggest(name, resnets)}")
    weights = "IMAGENET1K_V1" if pretrained else None
    with _obtaining(f"torchvision/{name}"):
        network = models.get_model(name, weights=weights)
    width, network.fc = network.fc.in_features, nn.Identity()
    fold_batch_norm(network)
    return Backbone(network, width, f"torchvision/{name}:{weights}", IMAGENET_MEAN, IMAGENET_STD)


def from_timm(name: str, size: int, pretrained: bool) -> Backbone:
    import timm

    if ":" not in name and not timm.is_model(name):
        close = suggest(name, timm.list_models())
        raise UserError(
            f"Unknown backbone '{name}'. Use a timm name, torchvision/NAME, a Hugging Face "
            f"OWNER/NAME, mlp or cnn. {close if close.startswith('Did') else ''}".strip()
        )
    with _obtaining(name):
        defaults = timm.get_pretrained_cfg(name) if ":" not in name else None
        sizing: dict[str, Any] = (
            {"img_size": size} if defaults and defaults.fixed_input_size else {}
        )
        network = timm.create_model(name, pretrained=pretrained, num_classes=0, **sizing)
    return _timm_backbone(network, name, size)


def timm_architecture(name: str) -> dict[str, Any]:
    """What timm reads from the hub or a folder, for a name such as hf-hub:OWNER/NAME."""
    from timm.models import _hub, parse_model_name

    source, place = parse_model_name(name)
    with _obtaining(name):
        read = _hub.load_model_config_from_hf if source == "hf-hub" else None
        config, model, arguments = (read or _hub.load_model_config_from_path)(place)
    return {"model": model, "config": config, "arguments": arguments}


def from_timm_architecture(name: str, architecture: dict[str, Any], size: int) -> Backbone:
    import timm

    arguments = {**architecture["arguments"], "num_classes": 0}
    arguments.update(pretrained=False, checkpoint_path=None, pretrained_cfg=architecture["config"])
    return _timm_backbone(timm.create_model(architecture["model"], **arguments), name, size)


def _timm_backbone(network: Any, name: str, size: int) -> Backbone:
    import timm

    if type(network) is timm.models.ResNet:
        fold_batch_norm(network)
    config = network.pretrained_cfg
    weights_id = config.get("hf_hub_id") or config.get("url") or name
    width = _output_width(network, size)
    return Backbone(network, width, weights_id, tuple(config["mean"]), tuple(config["std"]))


class _Pooled(nn.Module):
    """One vector for each image, from a Hugging Face model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.options)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        return output.last_hidden_state[:, 0]


def _transformers(name: str) -> Any:
    try:
        import transformers
    except ImportError:
        raise UserError(
            f"The backbone '{name}' needs the transformers package: pip install transformers"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_hugging_face(name: str, size: int, pretrained: bool, revision: str = "main") -> Backbone:
    transformers = _transformers(name)
    from transformers.image_processing_base import ImageProcessingMixin

    with _obtaining(name):
        config_path = Path(transformers.utils.cached_file(name, "config.json", revision=revision))
        if pretrained:
            model, loading = transformers.AutoModel.from_pretrained(
                name,
                revision=revision,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
            missing = list(loading["missing_keys"])
        else:
            config = transformers.AutoConfig.from_pretrained(name, revision=revision)
            model, missing = transformers.AutoModel.from_config(config), []
        if lacking := [key for key in missing if not key.startswith("pooler.")]:
            raise ValueError(f"its checkpoint lacks {lacking[0]}")
    if missing:
        model.pooler = None  # A classifier's checkpoint has none, and it would be left random.
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values":
        raise UserError(f"'{name}' does not take images. Name a vision model as the backbone.")
    try:
        processing, _ = ImageProcessingMixin.get_image_processor_dict(name, revision=revision)
    except OSError:
        processing = {}
    network = _Pooled(model)
    # The hub's cache keeps each commit's files in snapshots/COMMIT.
    is_from_hub = config_path.parent.parent.name == "snapshots" and not Path(name).is_dir()
    return Backbone(
        network,
        _output_width(network, size),
        f"{name}@{config_path.parent.name}" if is_from_hub else name,
        tuple(processing.get("image_mean", IMAGENET_MEAN)),
        tuple(processing.get("image_std", IMAGENET_STD)),
    )


def hugging_face_architecture(name: str, revision: str = "main") -> dict[str, Any]:
    transformers = _transformers(name)
    with _obtaining(name):
        config = transformers.AutoConfig.from_pretrained(name, revision=revision)
    return json.loads(config.to_json_string(use_diff=False))


def from_hugging_face_architecture(
    name: str, architecture: dict[str, Any], size: int, has_pooler: bool
) -> Backbone:
    transformers = _transformers(name)
    config = transformers.AutoConfig.for_model(**architecture)
    model = transformers.AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)
    pooler = getattr(model, "pooler", None)
    if pooler is not None and pooler.state_dict() and not has_pooler:
        model.pooler = None
    network = _Pooled(getattr(model, "vision_model", model))
    return Backbone(network, _output_width(network, size), name)
