"""Pool a Hugging Face model's output into one vector for each image."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

# Runs in the first storage format took the first token of a model without pooling of its own. This
# suffix on `weights_id`, which names a backbone's initial weights, records another way of pooling.
REPOOLED = "+repooled"
_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")


class PooledModel(nn.Module):
    """A wrapper that returns one vector for each image from a Hugging Face model.

    It uses the model's own pooling if there is any, otherwise its class token, and otherwise the
    mean over its tokens or its feature map. `may_average` is false for a stored head that was
    trained on the first token.
    """

    def __init__(self, model: Any, may_average: bool = True) -> None:
        super().__init__()
        self.model = model
        self.weights_id_suffix = ""  # It is known only after the first call.
        accepted = inspect.signature(model.forward).parameters
        self.options = {name: True for name in ["interpolate_pos_encoding"] if name in accepted}
        has_token = any(name.endswith(_CLASS_TOKENS) for name, _ in model.named_parameters())
        self.takes_first_token = has_token or not may_average
        # ViT-MAE hides and shuffles patches, even in evaluation.
        self.masks_patches = model.config.model_type == "vit_mae"
        if self.masks_patches:
            model.config.mask_ratio = 0.0
            self.weights_id_suffix = REPOOLED

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self.options)
        if self.masks_patches:
            n_patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            order = torch.arange(n_patches, device=images.device, dtype=torch.float32)
            # ViT-MAE sorts its patches by this "noise", so rising values keep their order.
            options["noise"] = order.expand(images.shape[0], -1)
        output = self.model(pixel_values=images, **options)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = getattr(output, "last_hidden_state", None)
        if states is None or states.ndim not in (3, 4):
            return output  # The check at loading time rejects this output.
        if states.ndim == 3 and self.takes_first_token:
            return states[:, 0]
        self.weights_id_suffix = REPOOLED
        if states.ndim == 3:
            return states.mean(1)
        is_channels_first = states.shape[2] == states.shape[3]  # Images are square.
        return states.mean((2, 3) if is_channels_first else (1, 2))
