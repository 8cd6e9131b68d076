"""A stored candidate's activations at another layer than its features.

The *featurizer* is the model's backbone. Its *stages* are up to four consecutive parts, and its
*stem* is what comes before them. A `Stage` holds the module at the `end` of such a part.
"""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from algorithms.maps import Stage
from benchmark.common.errors import UserError, join_first_few
from benchmark.store.files import read_arrays
from benchmark.store.runs import Candidate, RunFolder
from benchmark.training.evaluation import concatenate_fields
from benchmark.training.network import NetworkLearner
from benchmark.training.weights import load_weights


class _LayerFeatures(nn.Module):
    """A model whose features are a layer's activations, averaged over positions or tokens."""

    def __init__(self, model: Any, layer: str) -> None:
        super().__init__()
        self.model = model
        featurizer = model.featurizer
        # These layers have names that are the same in every backbone.
        named = {f"stage{number}": each for number, each in enumerate(featurizer.stages, 1)}
        if featurizer.stem:
            named["stem"] = featurizer.stem[0]
        named["logits"] = Stage(model.head)
        modules = {name: Stage(each) for name, each in featurizer.network.named_modules() if name}
        known = modules | named
        if layer not in known:
            raise UserError(
                f"This network has no layer '{layer}'. Choose from {', '.join(named)}, or name one "
                f"of its modules, such as {join_first_few(reversed(modules), 3)}."
            )
        self.stage = known[layer]

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        activations = []

        def record(_module: nn.Module, _inputs: Any, output: Any) -> None:
            maps = (output if isinstance(output, Tensor) else output[0]).float()
            maps = maps.movedim(-1, 1) if maps.ndim == 3 or self.stage.channels_last else maps
            activations.append(maps.reshape(*maps.shape[:2], -1).mean(2))

        with self.stage.end.register_forward_hook(record):
            logits = self.model.predict(x)
        if not activations:
            raise UserError("That layer takes no part in predicting. Name another.")
        return activations[-1], logits


def load_with_layer_features(
    learner: NetworkLearner, folder: RunFolder, name: str, layer: str
) -> Candidate:
    """Load a stored candidate, and return it with the activations at `layer` as its features."""
    load_weights(learner.model, read_arrays(folder.weights_path(name)))
    evaluator = replace(learner.evaluator, model=_LayerFeatures(learner.model, layer))
    sources = [evaluator.evaluate(each, is_source=True).snapshot for each in learner.sources]
    names = learner.dataset.short_names
    target = None
    if learner.config.target in names:
        target = evaluator.evaluate(names.index(learner.config.target), is_source=False).snapshot
    # `head` returns the final linear layer's weight and bias.
    return Candidate(name, concatenate_fields(sources), target, learner.head()[0])
