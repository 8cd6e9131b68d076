"""Learners for tables and embeddings, from scikit-learn and LightGBM, sized to their problem."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Problem:
    n_rows: int = 1000
    width: int = 10
    n_outputs: int = 2  # one for each class, or one for a number

    @property
    def is_regression(self) -> bool:
        return self.n_outputs == 1


def linear(problem: Problem) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    return Ridge() if problem.is_regression else LogisticRegression(max_iter=200)


def shrunk(problem: Problem) -> Any:
    """A linear model with a hundred times the penalty."""
    return linear(problem).set_params(**{"alpha": 100} if problem.is_regression else {"C": 0.01})


def boosted(problem: Problem) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    size: dict[str, Any] = {
        "n_estimators": _within(100, problem.n_rows / 50, 400),
        "num_leaves": _within(12, problem.n_rows / 400, 63),
        "min_child_samples": _within(2, problem.n_rows / 20, 20),
        "max_bin": 63,
        "colsample_bytree": min(1, 60 / problem.width),
    }
    quiet: dict[str, Any] = {"n_jobs": 1, "verbose": -1, "force_col_wise": True}
    if problem.is_regression:
        size |= {"n_estimators": 3 * size["n_estimators"], "num_leaves": 2 * size["num_leaves"]}
        return LGBMRegressor(objective="huber", alpha=0.3, learning_rate=0.08, **size, **quiet)
    # Thresholds drawn at random follow one site's peculiarities less.
    return LGBMClassifier(learning_rate=0.06, extra_trees=True, **size, **quiet)


def forest(problem: Problem) -> Any:
    """Extra trees. No leaf is one row's, and a large table makes no larger a file."""
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    kind = ExtraTreesRegressor if problem.is_regression else ExtraTreesClassifier
    drawn = {"bootstrap": True, "max_samples": 50_000} if problem.n_rows > 50_000 else {}
    leaves = _within(16, 20_000 / problem.n_outputs, 1500)
    return kind(min_samples_leaf=3, max_leaf_nodes=leaves, **drawn)


def mlp(problem: Problem) -> Any:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    kind = MLPRegressor if problem.is_regression else MLPClassifier
    is_large = problem.n_rows > 20_000
    return kind(
        hidden_layer_sizes=(64,),
        alpha=0.1 if problem.is_regression or is_large else 1,
        batch_size=min(problem.n_rows, 512 if is_large else 128),
        learning_rate_init=3e-3,
        max_iter=_within(3, 600_000 / problem.n_rows, _within(30, 30_000 / problem.n_rows, 200)),
    )


def _within(least: int, value: float, most: int) -> int:
    return min(max(least, round(value)), most)


# The quickest first, since a time limit drops the last.
ESTIMATORS = {each.__name__: each for each in (linear, shrunk, boosted, forest, mlp)}
