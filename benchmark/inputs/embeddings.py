"""Feed a frozen backbone's embeddings to a small network, which is called a probe."""

from functools import cache

import torch

from benchmark.backbones.backbone import Backbone
from benchmark.backbones.catalogue import build_backbone
from benchmark.data.cache import open_array
from benchmark.inputs.embedding_cache import cache_embeddings, embedding_path, frozen_backbone
from benchmark.inputs.feed import Feed, LoadedInputs, ResourceNeeds
from benchmark.inputs.pixels import bytes_to_decode, pooling_difference
from benchmark.inputs.samples import Stored


class EmbeddingFeed(Feed):
    """A feed of images as the cached embeddings of a frozen backbone."""

    kind = "embeddings"

    def load(self, device: str) -> LoadedInputs:
        embeddings = cache_embeddings(self.dataset, self.protocol, self.cache_dir, device)
        return LoadedInputs(embeddings.vectors, device, embeddings.weights_id)

    def fetch_weights(self) -> None:
        """Download the backbone's weights, unless the embeddings are already cached."""
        if self.resource_needs().n_to_encode:
            frozen_backbone(self.protocol.backbone, self.protocol.weights, self.protocol.image_size)

    def prepare(self, device: str) -> None:
        cache_embeddings(self.dataset, self.protocol, self.cache_dir, device)
        torch.cuda.empty_cache()

    def dummy_frozen_network(self) -> Backbone:
        """Return a network as large as the frozen backbone, with random weights."""
        shape = (3, self.protocol.image_size, self.protocol.image_size)
        return build_backbone(self.protocol.backbone, "random", shape, self.protocol.hidden)

    def resource_needs(self) -> ResourceNeeds:
        """Return the probe, its input's shape, the bytes still to cache and the images to embed."""
        protocol, dataset = self.protocol, self.dataset
        vectors = open_array(embedding_path(dataset, protocol, self.cache_dir))
        if vectors is not None:
            shape = vectors.shape[1:]
            return ResourceNeeds(self.build_backbone(protocol, shape), shape)
        width = _feature_width(protocol.backbone, protocol.image_size, tuple(protocol.hidden))
        image_bytes = bytes_to_decode(dataset, protocol.image_size, self.cache_dir)
        # The float32 embeddings are on disk twice for a moment: in pieces, and whole.
        embedding_bytes = 2 * 4 * len(dataset) * width
        backbone = self.build_backbone(protocol, (width,))
        return ResourceNeeds(backbone, (width,), image_bytes + embedding_bytes, len(dataset))

    def difference_from_stored(self, config: Stored, environment: Stored) -> str:
        """Return "pooling" if a stored run pooled the backbone's tokens in another way, or else "".

        The arguments are the content of that run's config.json and environment.json.
        """
        return pooling_difference(self.protocol, config, environment)


@cache
def _feature_width(name: str, size: int, hidden: tuple[int, ...]) -> int:
    """Return the number of features of the named backbone. `hidden` has an MLP's layer widths."""
    return build_backbone(name, "random", (3, size, size), hidden).n_features
