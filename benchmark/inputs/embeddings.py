"""A frozen backbone's embeddings, for a small network on top: a probe."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from benchmark.backbones import Backbone, build_backbone, weights_key
from benchmark.backbones.catalogue import empty_backbone, name_without_path
from benchmark.backbones.dino import empty_dino
from benchmark.backbones.renaming import state_dict_to_store
from benchmark.common.errors import UserError
from benchmark.data.cache import open_array
from benchmark.data.dataset import Dataset
from benchmark.inputs.embedder import Embedder
from benchmark.inputs.embedding_cache import cache_embeddings, embedding_path, frozen_backbone
from benchmark.inputs.images import Images
from benchmark.inputs.pixels import bytes_to_decode
from benchmark.inputs.samples import ResourceNeeds, Stored


class Embeddings(Images):
    """Images as the cached embeddings of a frozen backbone."""

    kind = "embeddings"

    @property
    def _recipe(self) -> tuple[str, str, int]:
        """The backbone's name, its weights and the image size."""
        return self.protocol.backbone, self.protocol.weights, self.protocol.image_size

    @property
    def needs_weights_file(self) -> bool:
        return self.protocol.weights not in ("pretrained", "random")

    def load(self, dataset: Dataset, cache_dir: Path, device: str) -> Self:
        cache = cache_embeddings(dataset, self.protocol, cache_dir, device)
        return self._hold(cache.vectors, device, cache.weights_id)

    def fetch_weights(self, dataset: Dataset, cache_dir: Path) -> None:
        if self.resource_needs(dataset, cache_dir).n_to_encode:
            frozen_backbone(*self._recipe)

    def prepare(self, dataset: Dataset, cache_dir: Path, device: str) -> None:
        cache_embeddings(dataset, self.protocol, cache_dir, device)
        torch.cuda.empty_cache()

    def dummy_frozen_network(self) -> Backbone:
        name, _, size = self._recipe
        return build_backbone(name, "random", (3, size, size), self.protocol.hidden)

    def resource_needs(self, dataset: Dataset, cache_dir: Path) -> ResourceNeeds:
        if (vectors := open_array(embedding_path(dataset, self.protocol, cache_dir))) is not None:
            return ResourceNeeds(self.backbone(vectors.shape[1:]), vectors.shape[1:])
        shape = (_width(self.protocol.backbone, self.protocol.image_size, *self.protocol.hidden),)
        in_pieces_then_whole = 2 * 4 * len(dataset) * shape[0]
        caches = (
            bytes_to_decode(dataset, self.protocol.image_size, cache_dir) + in_pieces_then_whole
        )
        return ResourceNeeds(self.backbone(shape), shape, caches, len(dataset))

    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        (name, key, size), recorded = self._recipe, environment["weights_id"]
        if self.needs_weights_file:
            _check_weights_file(key, weights_file)
        if key == "pretrained":
            backbone = build_backbone(name, key, (3, size, size), recorded_id=recorded)
        else:
            backbone = frozen_backbone(name, str(weights_file or key), size)
        # A run records the bare name where it knew no more.
        if recorded.replace(name, name_without_path(name)) not in (
            backbone.weights_id,
            name_without_path(name),
        ):
            raise UserError(
                f"This probe was trained on the weights {recorded}, but '{name}' now gives "
                f"{backbone.weights_id}. Export with the library versions in the run's "
                "environment.json."
            )
        trained_with = environment["versions"]["torch"]
        if key == "random" and torch.__version__.split("+")[0] not in trained_with:
            warnings.warn(
                f"The backbone's random weights were drawn by torch {trained_with}, and this "
                "version may draw others. Check the exported model's accuracy.",
                stacklevel=2,
            )
        normalisation = {"mean": backbone.mean, "std": backbone.std}
        tensors = state_dict_to_store(backbone.network, backbone.network.state_dict())
        return self._preprocessing(config, "RGB", normalisation), tensors

    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        (name, _, size), preprocessing = self._recipe, description["preprocessing"]
        architecture = description["architecture"]
        if dino := empty_dino(architecture, tensor_names):
            base = Backbone(dino, architecture["hidden_size"], name)
        else:
            base = empty_backbone(name, architecture, (3, size, size), (), tensor_names)
        backbone = replace(base, mean=preprocessing["mean"], std=preprocessing["std"])
        return Embedder(backbone, self.protocol.embedding_precision)


@cache
def _width(name: str, size: int, *hidden: int) -> int:
    """Return the number of features of the named backbone."""
    return build_backbone(name, "random", (3, size, size), hidden).n_features


def _check_weights_file(key: str, file: Path | None) -> None:
    if file is None:
        raise UserError(
            "This probe's backbone came from a file, and a run keeps no paths. "
            "Name the file with --weights FILE."
        )
    if weights_key(str(file)) != key:
        raise UserError(
            f"{file} is not the file that this probe was trained on, which has {key}. "
            "Name that one with --weights."
        )
