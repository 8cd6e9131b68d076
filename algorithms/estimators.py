"""scikit-learn and LightGBM models for tables and embeddings, configured by the data's size.

Each function returns an unfitted estimator. Its name is what users write in `algorithms=[...]`.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ProblemSize:
    """The size of the training data, from which an estimator's settings are chosen."""

    n_rows: int = 1000
    width: int = 10  # the number of features
    n_outputs: int = 2  # one for each class, or 1 for regression

    @property
    def is_regression(self) -> bool:
        return self.n_outputs == 1


def linear(problem: ProblemSize) -> Any:
    """Return a logistic or ridge regression."""
    from sklearn.linear_model import LogisticRegression, Ridge

    return Ridge() if problem.is_regression else LogisticRegression(max_iter=200)


def shrunk(problem: ProblemSize) -> Any:
    """Return a linear model with 100 times the L2 penalty."""
    return linear(problem).set_params(**{"alpha": 100} if problem.is_regression else {"C": 0.01})


def boosted(problem: ProblemSize) -> Any:
    """Return LightGBM's gradient-boosted trees, with more and larger trees for more rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    size_settings: dict[str, Any] = {
        "n_estimators": _round_and_clip(100, problem.n_rows / 50, 400),
        "num_leaves": _round_and_clip(12, problem.n_rows / 400, 63),
        "min_child_samples": _round_and_clip(2, problem.n_rows / 20, 20),
        "max_bin": 63,
        "colsample_bytree": min(1, 60 / problem.width),
    }
    runtime_settings: dict[str, Any] = {"n_jobs": 1, "verbose": -1, "force_col_wise": True}
    if problem.is_regression:
        size_settings |= {
            "n_estimators": 3 * size_settings["n_estimators"],
            "num_leaves": 2 * size_settings["num_leaves"],
        }
        return LGBMRegressor(
            objective="huber", alpha=0.3, learning_rate=0.08, **size_settings, **runtime_settings
        )
    # Random split thresholds overfit less to any one domain.
    return LGBMClassifier(learning_rate=0.06, extra_trees=True, **size_settings, **runtime_settings)


def forest(problem: ProblemSize) -> Any:
    """Return extremely randomised trees.

    No leaf holds a single row, and the number of leaves is capped so that the saved model does not
    keep growing with the table.
    """
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    model_class = ExtraTreesRegressor if problem.is_regression else ExtraTreesClassifier
    subsampling = {"bootstrap": True, "max_samples": 50_000} if problem.n_rows > 50_000 else {}
    leaves = _round_and_clip(16, 20_000 / problem.n_outputs, 1500)
    return model_class(min_samples_leaf=3, max_leaf_nodes=leaves, **subsampling)


def mlp(problem: ProblemSize) -> Any:
    """Return a neural network with one hidden layer."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    model_class = MLPRegressor if problem.is_regression else MLPClassifier
    is_large = problem.n_rows > 20_000
    return model_class(
        hidden_layer_sizes=(64,),
        alpha=0.1 if problem.is_regression or is_large else 1,
        batch_size=min(problem.n_rows, 512 if is_large else 128),
        learning_rate_init=3e-3,
        max_iter=_round_and_clip(
            3, 600_000 / problem.n_rows, _round_and_clip(30, 30_000 / problem.n_rows, 200)
        ),
    )


def _round_and_clip(minimum: int, value: float, maximum: int) -> int:
    return min(max(minimum, round(value)), maximum)


# The fastest come first, because a time limit drops estimators from the end.
ESTIMATORS = {each.__name__: each for each in (linear, shrunk, boosted, forest, mlp)}
