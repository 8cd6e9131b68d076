"""Build scikit-learn estimators, and store fitted ones as ONNX graphs, which need no pickle."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from algorithms.estimators import ESTIMATORS, ProblemSize
from benchmark.backbones.runtime import onnx_runner
from benchmark.common.errors import UserError, describe_error
from benchmark.common.labels import is_number

Arrays = Mapping[str, np.ndarray]
KIND = "estimator"  # the `kind` of the learner that fits estimators
OPSETS = {"": 18, "ai.onnx.ml": 3}
_ROWS_TO_COMPARE, _TOLERANCE = 200, 0.01


def build_estimator(
    maker: Any, problem: ProblemSize, seed: int = 0, settings: Mapping[str, Any] = {}
) -> Any:
    """Build a seeded estimator from a built-in maker, or a user's class, function or estimator."""
    from sklearn.base import clone

    if maker in ESTIMATORS.values():
        estimator = maker(problem)
    else:
        estimator = maker() if callable(maker) else clone(maker)
    known = estimator.get_params()
    seeds = {name: seed for name in known if name.endswith("random_state") and known[name] is None}
    return estimator.set_params(**{**seeds, **settings})


def predict_outputs(estimator: Any, x: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return predicted numbers [row, 1], or probabilities with 0 for any class never seen."""
    if is_number(n_outputs):
        return estimator.predict(x).reshape(-1, 1)
    probabilities = np.zeros((len(x), n_outputs), np.float32)
    probabilities[:, estimator.classes_] = estimator.predict_proba(x)
    return probabilities


def convert_to_onnx(estimator: Any, x: np.ndarray, n_outputs: int) -> Arrays:
    """Convert a fitted estimator to ONNX, and check that both agree on the first rows of `x`."""
    from skl2onnx import to_onnx

    _register_lightgbm()
    sample, options = x[:_ROWS_TO_COMPARE], None if is_number(n_outputs) else {"zipmap": False}
    graph = to_onnx(estimator, sample, options=options, target_opset=OPSETS).SerializeToString()
    classes = np.arange(1) if is_number(n_outputs) else estimator.classes_
    expected = predict_outputs(estimator, sample, n_outputs)[:, classes]
    if not (gap := np.abs(onnx_runner(graph)(sample) - expected).mean()) <= _TOLERANCE:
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
    classifier_shapes = shapes.calculate_linear_classifier_output_shapes
    register(LGBMClassifier, "LightGbmLGBMClassifier", classifier_shapes, options=options)
    regressor_shapes = shapes.calculate_linear_regressor_output_shapes
    register(LGBMRegressor, "LightGbmLGBMRegressor", regressor_shapes, options={"split": None})


def check_saveable(name: str, make: Any, width: int, n_outputs: int, **fitting: Any) -> None:
    """Check on 60 random rows that an estimator can be fitted and converted to ONNX.

    `make` takes a `ProblemSize` and returns the estimator.
    """
    x = np.random.default_rng(0).normal(size=(60, width)).astype(np.float32)
    labels, count = np.arange(len(x)) % 2, min(n_outputs, 2)
    try:
        estimator = make(ProblemSize(len(x), width, count))
        if hasattr(estimator, "predict_proba") == is_number(count):
            raise UserError(
                f"it is no {'regressor' if count == 1 else 'classifier with predict_proba'}"
            )
        convert_to_onnx(estimator.fit(x, labels, **fitting), x, count)
    except Exception as error:  # An estimator can be any code.
        raise UserError(
            f"{name} can't be fitted and saved without pickle ({describe_error(error)}). Check its "
            "settings, or name an estimator that skl2onnx converts."
        ) from None
