"""A fitted model: one candidate or several with weights, perhaps adapted to a site.

torch is imported late, since a blend of estimators needs none.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from algorithms import AlgorithmError
from benchmark.backbones.runtime import runner
from benchmark.common.errors import UserError
from benchmark.common.labels import is_number
from benchmark.common.machine import usable_cores
from benchmark.config import RunConfig
from benchmark.estimators.graphs import KIND
from benchmark.export.blend import Blend, Part
from benchmark.export.folder import ADAPTED, FROZEN, READER, TRAINED, Weights, write_folder
from benchmark.inputs import samples_of
from benchmark.inputs.encoding import Encoding, some_of, within_site
from benchmark.inputs.rows import Rows
from benchmark.inputs.samples import OnUnreadable, Samples

if TYPE_CHECKING:
    from torch import Tensor, nn

    from benchmark.export.network import Member, Network

Head = tuple[np.ndarray, np.ndarray]
_CLUSTERS = "clusters/"
_VALUES_AT_ONCE = 2**21
_MANY_ROWS = 50_000  # Fewer don't repay loading the kernel for trees.


@dataclass(frozen=True, eq=False)
class Model:
    """An ensemble's description has its `members`' descriptions, and each says by which `prefix`
    and `encoder` its tensors' names begin. A single model is its own only member.
    """

    description: dict[str, Any]
    weights: Weights
    device: str = "cpu"
    may_import: bool = True  # a user's own algorithm
    pixel_range: Sequence[float] = ()  # of deep images, in place of the one in training

    def __getstate__(self) -> dict[str, Any]:
        """Without what is built from the rest, some of which can't be copied."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def classes(self) -> list[str]:
        return self.description["classes"]

    @property
    def recorded(self) -> dict[str, dict[str, float]]:
        """A single run's accuracies and losses on each domain, by its short name."""
        return self.description["recorded"]

    @property
    def provenance(self) -> dict[str, Any]:
        return self.description["provenance"]

    @property
    def members(self) -> list[dict[str, Any]]:
        return self.description.get("members", [self.description])

    @property
    def is_blend(self) -> bool:
        """Of estimators alone, on a table. It runs on the CPU."""
        return isinstance(self.samples, Rows) and all(
            x.get("learner") == KIND for x in self.members
        )

    @property
    def is_adapted(self) -> bool:
        """Whether it was fitted to the unlabelled inputs of one site."""
        return "adapted" in self.description or any(map(_has_site_view, self.members))

    @cached_property
    def samples(self) -> Samples:
        """None yet, of the kind that it takes."""
        samples = replace(_samples_of(self.members[0]), tensors=self.weights.get(READER, {}))
        samples.protocol.pixel_range = [*(self.pixel_range or samples.protocol.pixel_range)]
        return samples

    def predict(self, images: Any, *, shuffle: bool = True) -> Any:
        """The most probable class of each PIL image or file, or of each row of a table, in a list;
        or an array of numbers.

        A row with no value that the model knows gets "", or NaN.
        """
        outputs = self.probabilities(images, shuffle=shuffle)
        if is_number(len(self.classes)):
            return outputs[:, 0]
        answers = np.where(np.isnan(outputs[:, 0]), -1, outputs.argmax(1))
        return np.array([*self.classes, ""], object)[answers].tolist()

    def probabilities(
        self, images: Any, *, shuffle: bool = True, on_unreadable: OnUnreadable | None = None
    ) -> np.ndarray:
        """[image, class], in the order given; or, of a number, [image, 1].

        Batches are formed in a fixed shuffled order, because MTL and ARM look at the whole batch
        and never saw one that was sorted by class. An unreadable file is an error, unless
        `on_unreadable(file, reason)` is given; then its row is NaN.
        """
        return self.outputs(self.samples.given(images), shuffle, on_unreadable)

    def outputs(
        self,
        site: Samples,
        shuffle: bool = True,
        on_unreadable: OnUnreadable | None = None,
        on_features: Callable[[np.ndarray, np.ndarray], None] | None = None,
    ) -> np.ndarray:
        """`on_features` is told each batch's places, and the first member's features."""
        if self.is_blend and isinstance(site, Rows) and not on_features:
            return self._blended(site)
        import torch

        from benchmark.devices import without_tf32

        result = np.full((len(site), len(self.classes)), np.nan)
        with torch.no_grad(), without_tf32():
            feed = self.module.feeder(site)
            for rows, batch in self._batches(site, shuffle, on_unreadable):
                fed = feed(batch)
                told = on_features and partial(on_features, rows)
                result[rows] = self.module.mixed(batch, fed, True, told).numpy()
        return result

    def _blended(self, site: Rows) -> np.ndarray:
        """Each core takes its own batches."""
        if not len(site):
            return np.empty((0, len(self.classes)))
        width = site.vectors(slice(1)).shape[1]  # Texts are embedded now, once and with every core.
        blend = self.blend.in_bulk if len(site) >= _MANY_ROWS else self.blend
        result = np.empty((len(site), len(self.classes)))

        def answer(start: int) -> None:
            rows = slice(start, start + size)
            result[rows] = blend(site.vectors(rows))

        size = max(_VALUES_AT_ONCE // max(width, blend.width, len(self.classes)), 1)
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(answer, range(0, len(site), size)))
        result[~site.has_values] = np.nan
        return result

    def outputs_of_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the outputs for a table's rows, given as `Rows.vectors` gives them."""
        if self.is_blend:
            return self.blend(vectors)
        import torch

        with torch.no_grad():
            return self.module(torch.tensor(vectors, device=self.device)).cpu().numpy()

    def views(self, site: Samples) -> tuple[list[int], list[tuple[np.ndarray, np.ndarray]]]:
        """The places of the readable inputs, and each member's features and own logits there."""
        import torch

        from benchmark.devices import without_tf32

        places: list[int] = []
        parts: list[list[tuple[Tensor, Tensor]]] = [[] for _ in self.members]
        with torch.no_grad(), without_tf32():
            feed = self.module.feeder(site)
            for rows, batch in self._batches(site, True, lambda *_: None):
                places += rows.tolist()
                for found, (member, x) in zip(parts, feed(batch), strict=True):
                    features, logits = member.fitted.features_and_logits(x)
                    found.append((features.cpu(), logits.cpu()))
        views = []
        while parts and places:  # Each member's batches are freed as they are joined.
            features, logits = map(torch.cat, zip(*parts.pop(0), strict=True))
            views.append((features.numpy(), logits.numpy()))
        return places, views

    def _batches(
        self, samples: Samples, shuffle: bool, on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        import torch

        count = len(samples)
        order = np.random.RandomState(0).permutation(count) if shuffle else np.arange(count)
        for rows, batch in samples.batches(order, on_unreadable):
            yield rows, torch.from_numpy(batch).to(self.device)

    def within(self, site: Samples | None) -> Model:
        """With the site's own means and deviations, for members that have view=site."""
        if not any(map(_has_site_view, self.members)):
            return self
        if not isinstance(site, Rows):
            raise UserError("view=site standardises numbers within a site. Add --site PATH.")
        model = replace(self, description=copy.deepcopy(self.description))
        values = site.vectors(some_of(np.flatnonzero(site.has_values)))
        for member in filter(_has_site_view, model.members):
            own = member["preprocessing"]
            own["encoding"] = within_site(own["encoding"], values)
        return model

    def with_clusters(self, encoding: Encoding, head: Head) -> Model:
        """The head reads a table's rows in this encoding."""
        arrays = {f"{_CLUSTERS}weight": head[0], f"{_CLUSTERS}bias": head[1]}
        description = {**self.description, "clusters": encoding}
        return replace(self, description=description, weights={**self.weights, ADAPTED: arrays})

    def adapted(self, heads: Sequence[Head | None], about: Mapping[str, Any]) -> Model:
        """With a (weight, bias) for each member that has features. `about` has `own_share`."""
        arrays = {
            member["prefix"] + name: array
            for member, head in zip(self.members, heads, strict=True)
            for name, array in zip(("weight", "bias"), head or (), strict=False)
        }
        description = {**self.description, "adapted": about}
        return replace(self, description=description, weights={**self.weights, ADAPTED: arrays})

    def in_fp32(self) -> Model:
        model = replace(self, description=copy.deepcopy(self.description))
        for protocol in (member["config"]["protocol"] for member in model.members):
            protocol["precision"] = "fp32"
            protocol.pop("embedding_precision", None)
        return model

    def save(self, path: Path, extras: Mapping[str, bytes] | None = None) -> None:
        write_folder(path, self.description, self.weights, extras or {})

    @cached_property
    def blend(self) -> Blend:
        parts, encodings = [], {}
        for member, share in zip(self.members, self._shares, strict=True):
            trained, encoder = self._trained(member), member.get("encoder", "")
            encodings[encoder] = member["preprocessing"]["encoding"]
            graph, unit = trained["graph"].tobytes(), member.get("unit", ())
            parts.append(Part(graph, runner(graph), trained["classes"], encoder, share, unit))
        encoding = self.description.get("clusters")
        clusters = (encoding, *self._head(_CLUSTERS)) if encoding else None
        return Blend(encodings, parts, len(self.classes), clusters, *self._calibration)

    @property
    def _calibration(self) -> tuple[float, Sequence[float]]:
        """The inverse temperature of its probabilities, and the bounds of its number."""
        return self.description.get("sharpness", 1), self.description.get("bounds", ())

    @property
    def _shares(self) -> list[float]:
        return [each.get("share", 1 / len(self.members)) for each in self.members]

    @cached_property
    def module(self) -> Network:
        """A plain `nn.Module`, from a batch of what `samples.batches` gives to probabilities."""
        import torch
        from torch import nn

        from benchmark.export.network import Network, linear_layer
        from benchmark.inputs.row_encoder import RowEncoder

        trained_on = (each["provenance"]["environment"] for each in self.members)
        model = self if all(_suits_bf16(x, self.device) for x in trained_on) else self.in_fp32()
        encoders: dict[str, nn.Module] = {}
        try:
            # Building draws first weights, which must not move the caller's random stream.
            with torch.random.fork_rng(devices=[]):
                members = [self._member(each, encoders) for each in model.members]
        except AlgorithmError as error:
            raise UserError(str(error)) from None
        clusters = None
        if encoding := self.description.get("clusters"):
            clusters = nn.Sequential(RowEncoder(encoding), linear_layer(*self._head(_CLUSTERS)))
        network = Network(
            list(encoders.values()), members, self._shares, clusters, *self._calibration
        )
        return network.to(self.device).eval()

    def _member(self, description: dict[str, Any], encoders: dict[str, nn.Module]) -> Member:
        """Adds its encoder to `encoders`, unless an earlier member has."""
        from benchmark.export.network import Member
        from benchmark.training import LEARNERS
        from benchmark.training.weights import load_weights

        trained = self._trained(description)
        samples, prefix = _samples_of(description), description.get("prefix", "")
        if (shared := description.get("encoder", "")) not in encoders:
            frozen = self._tensors(FROZEN, shared)
            encoder = encoders[shared] = samples.encoder(description, frozen)
            load_weights(getattr(encoder, "network", encoder), frozen)
        restore = LEARNERS[description.get("learner", "network")].restore
        fitted = restore(description, samples, trained, self.device, self.may_import)
        member = Member(fitted, list(encoders).index(shared), description.get("unit", ()))
        if f"{prefix}weight" in self.weights.get(ADAPTED, {}):
            member.adapt(*self._head(prefix), self.description["adapted"]["own_share"])
        return member

    def _trained(self, member: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if len(self.classes) != member["task"]["n_classes"]:
            raise KeyError("classes")
        return self._tensors(TRAINED, member.get("prefix", ""))

    def _head(self, prefix: str) -> Head:
        return self.weights[ADAPTED][f"{prefix}weight"], self.weights[ADAPTED][f"{prefix}bias"]

    def _tensors(self, file: str, prefix: str) -> dict[str, np.ndarray]:
        arrays = self.weights.get(file, {}).items()
        return {name.removeprefix(prefix): each for name, each in arrays if name.startswith(prefix)}


def _samples_of(member: Mapping[str, Any]) -> Samples:
    protocol = RunConfig.from_dict(member["config"]).protocol
    return replace(samples_of(protocol), preprocessing=member["preprocessing"])


def _has_site_view(member: Mapping[str, Any]) -> bool:
    return member["config"]["protocol"].get("view") == "site"


def _suits_bf16(trained: dict[str, Any], device: str) -> bool:
    """Another kind of device rounds differently anyway, and emulated bf16 is slow."""
    from benchmark.devices import device_name, has_bf16

    is_alike = trained["device"].partition(":")[0] == device.partition(":")[0]
    return is_alike and (has_bf16(device) or trained["hardware"] == device_name(device))
