"""A scikit-learn estimator, fitted and kept as an ONNX graph, which needs no pickle."""

import zlib
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algorithms.estimators import ESTIMATORS, Problem
from benchmark.backbones.runtime import runner
from benchmark.common.errors import UserError, reason_of
from benchmark.common.labels import LEAST_PROBABILITY, is_number
from benchmark.training.weights import Arrays

OPSETS = {"": 18, "ai.onnx.ml": 3}
STAND_IN = "shiftbed"  # the domain of the node that holds a graph's place in torch's export
_ROWS_TO_COMPARE, _TOLERANCE = 200, 0.01


def built(maker: Any, problem: Problem, seed: int = 0, settings: Mapping[str, Any] = {}) -> Any:
    """From one of ours, or a user's class, function or unfitted estimator."""
    from sklearn.base import clone

    if maker in ESTIMATORS.values():
        estimator = maker(problem)
    else:
        estimator = maker() if callable(maker) else clone(maker)
    known = estimator.get_params()
    seeds = {name: seed for name in known if name.endswith("random_state") and known[name] is None}
    return estimator.set_params(**{**seeds, **settings})


def outputs_of(estimator: Any, x: np.ndarray, n_outputs: int) -> np.ndarray:
    """A number, or the probability of each class, also of those that it never saw."""
    if is_number(n_outputs):
        return estimator.predict(x).reshape(-1, 1)
    probabilities = np.zeros((len(x), n_outputs), np.float32)
    probabilities[:, estimator.classes_] = estimator.predict_proba(x)
    return probabilities


def as_graph(estimator: Any, x: np.ndarray, n_outputs: int) -> Arrays:
    """Checked against the estimator on some of `x`."""
    from skl2onnx import to_onnx

    _register_lightgbm()
    some, options = x[:_ROWS_TO_COMPARE], None if is_number(n_outputs) else {"zipmap": False}
    graph = to_onnx(estimator, some, options=options, target_opset=OPSETS).SerializeToString()
    classes = np.arange(1) if is_number(n_outputs) else estimator.classes_
    expected = outputs_of(estimator, some, n_outputs)[:, classes]
    if not (gap := np.abs(runner(graph)(some) - expected).mean()) <= _TOLERANCE:
        raise UserError(f"Its ONNX form gives answers that differ by {gap:.2g} on average")
    return {"graph": np.frombuffer(graph, np.uint8), "classes": classes}


@cache
def _register_lightgbm() -> None:
    from lightgbm import LGBMClassifier, LGBMRegressor
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
    from skl2onnx import update_registered_converter
    from skl2onnx.common import shape_calculator as shapes

    register = partial(update_registered_converter, convert_fct=convert_lightgbm)
    options = {"nocl": [True, False], "zipmap": [True, False]}
    of_classes = shapes.calculate_linear_classifier_output_shapes
    register(LGBMClassifier, "LightGbmLGBMClassifier", of_classes, options=options)
    of_numbers = shapes.calculate_linear_regressor_output_shapes
    register(LGBMRegressor, "LightGbmLGBMRegressor", of_numbers, options={"split": None})


def check_saveable(name: str, make: Any, width: int, n_outputs: int, **fitting: Any) -> None:
    """On 60 made-up rows. `make` takes a problem."""
    x = np.random.default_rng(0).normal(size=(60, width)).astype(np.float32)
    labels, count = np.arange(len(x)) % 2, min(n_outputs, 2)
    try:
        estimator = make(Problem(len(x), width, count))
        if hasattr(estimator, "predict_proba") == is_number(count):
            raise UserError(
                f"it is no {'regressor' if count == 1 else 'classifier with predict_proba'}"
            )
        as_graph(estimator.fit(x, labels, **fitting), x, count)
    except Exception as error:  # An estimator can be any code.
        raise UserError(
            f"{name} can't be fitted and saved without pickle ({reason_of(error)}). Check its "
            "settings, or name an estimator that skl2onnx converts."
        ) from None


class Graph(nn.Module):
    """It has no features."""

    placement: Tensor

    def __init__(self, weights: Arrays, n_outputs: int) -> None:
        super().__init__()
        self.weights, self.key = weights, zlib.crc32(weights["graph"].data)
        self._run = runner(weights["graph"].tobytes())
        self.register_buffer("placement", torch.eye(n_outputs)[weights["classes"].tolist()])

    def predict(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            about: dict[str, Any] = {
                "dtype": x.dtype,
                "shape": (x.shape[0], len(self.placement)),
                "version": 1,
            }
            found = torch.onnx.ops.symbolic(f"{STAND_IN}::Graph", (x,), {"key": self.key}, **about)
        else:
            found = torch.from_numpy(self._run(x.cpu().numpy())).float().to(x.device)
        if is_number(self.placement.shape[1]):
            return found
        return (found @ self.placement.to(x.device)).clamp(min=LEAST_PROBABILITY).log()

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[:, :0], self.predict(x)
