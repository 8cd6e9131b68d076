"""The Gaussian problem as an experiment: each estimate beside its closed form.

The label is y = ±1, and there are two features. z ~ N(y, 1) is invariant. η ~ N(a·y, 1) has a = 1 ±
ε in the two sources, and a = 1 ± kε in the two unseen domains. `err` is the generalisation gap: the
0–1 loss in the worst of all domains, minus that in the worst source. `v_sup` is the greatest V
along any direction. A *cloud* holds each feature's `v_avail`, `v_all` and I.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError
from selection.theory.cloud import concatenate_clouds, smooth_expansion, tight_expansion
from selection.theory.directions import variation_sup
from selection.theory.gaussian import GaussianProblem
from selection.theory.learnability import Learnability, check_learnability, generalisation_gap
from selection.theory.samples import Observations, feature_cloud

EPSILONS = (0.025, 0.05, 0.1, 0.15, 0.2)
DELTA = 0.3  # An expansion function need cover only the features whose I reaches this.
CELL_SIZES = (20, 1_000_000)  # the least and the most that are allowed
_SCORES = ("v_avail", "v_all", "informativeness")


@dataclass(frozen=True, eq=False)
class ExperimentResults:
    """The results of `run_experiment`."""

    rows: pd.DataFrame  # for each ε, the quantities of η as NAME and NAME_exact
    errors: dict[str, float]  # each quantity's largest absolute error, over ε and both features
    slope: float  # of measured err against s(V), through the origin
    r_squared: float  # of that line
    lower_bound: float  # the least exact err / s(V)
    # These check the problems above, and one whose η is alike in the sources but reversed outside.
    learnable: Learnability
    unlearnable: Learnability
    unlearnable_err: float


def run_experiment(cell_size: int = 50_000, k: float = 3.0, seed: int = 0) -> ExperimentResults:
    """Sample Gaussian problems, and compare each estimated quantity with its exact value."""
    if not CELL_SIZES[0] <= cell_size <= CELL_SIZES[1]:
        raise UserError(
            f"A cell takes {CELL_SIZES[0]} to {CELL_SIZES[1]:,} samples, not {cell_size:,}."
        )
    problems = [GaussianProblem.learnable(epsilon, k) for epsilon in EPSILONS]
    seeds = np.random.SeedSequence(seed).generate_state(len(problems) + 1).tolist()
    clouds = []
    v_sups = []
    gaps = []
    for problem, each in zip(problems, seeds, strict=False):
        samples = problem.sample(cell_size, each)
        clouds.append(feature_cloud(*samples, problem.unseen_domains))
        v_sups.append(variation_sup(*samples.without(problem.unseen_domains)).value)
        gaps.append(_measured_gap(problem, samples))
    pooled = concatenate_clouds(clouds)
    variation = pooled.v_avail[1::2]  # η's, in each problem
    # Each entry is a pair (measured, exact). A score has a column for z and one for η.
    compared: dict[str, tuple[Any, Any]] = {
        name: ([getattr(each, name) for each in clouds], [getattr(each, name) for each in problems])
        for name in _SCORES
    }
    compared["v_sup"] = v_sups, [problem.v_sup for problem in problems]
    compared["s"] = tight_expansion(pooled, DELTA)(variation), problems[0].expansion(variation)
    compared["err"] = gaps, [problem.gap for problem in problems]

    rows = pd.DataFrame({"epsilon": EPSILONS})
    errors = {}
    for name, measured_and_exact in compared.items():
        measured, exact = np.reshape(measured_and_exact, (2, len(problems), -1))
        rows[name] = measured[:, -1]
        rows[f"{name}_exact"] = exact[:, -1]
        errors[name] = float(np.abs(measured - exact).max())
    v_grid = np.linspace(0, rows["v_avail"].max(), 200)
    smooth = smooth_expansion(pooled, DELTA)(v_grid)
    errors["smooth s"] = float(np.abs(smooth - problems[0].expansion(v_grid)).max())

    slope = float(rows["s"] @ rows["err"] / (rows["s"] @ rows["s"]))
    unlearnable = GaussianProblem.unlearnable()
    samples = unlearnable.sample(cell_size, seeds[-1])
    return ExperimentResults(
        rows=rows,
        errors=errors,
        slope=slope,
        r_squared=_r_squared(rows["err"].to_numpy(), slope * rows["s"].to_numpy()),
        lower_bound=min(problem.gap / float(problem.v_all[1]) for problem in problems),
        learnable=check_learnability(pooled, lambda v: k * v, DELTA, tolerance=0.03),
        unlearnable=check_learnability(
            feature_cloud(*samples, unlearnable.unseen_domains), delta=DELTA
        ),
        unlearnable_err=_measured_gap(unlearnable, samples),
    )


def _measured_gap(problem: GaussianProblem, samples: Observations) -> float:
    """Fit the minimax classifier on half of the sources' samples, and test it on the rest.

    That is the linear classifier whose loss in the worst source is least.
    """
    fitting = samples.rows(np.s_[::2])
    testing = samples.rows(np.s_[1::2])
    sources = range(len(problem.sources))
    signed = fitting.features * fitting.labels[:, None]
    weights = min((signed[fitting.domains == e].mean(axis=0) for e in sources), key=np.linalg.norm)
    is_wrong = testing.features @ weights * testing.labels <= 0
    losses = (
        {e: is_wrong[testing.domains == e].mean() for e in part}
        for part in (sources, problem.unseen_domains)
    )
    return generalisation_gap(*losses)


def _r_squared(values: np.ndarray, fitted: np.ndarray) -> float:
    spread = ((values - values.mean()) ** 2).sum()
    return float(1 - ((values - fitted) ** 2).sum() / spread) if spread else float("nan")
