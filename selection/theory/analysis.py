"""The theoretical analysis of pooled features and individual models, as tables and text.

- A *cloud* holds each feature's `v_avail`, `v_all` and I. A `FeaturePool` joins many models'
  clouds, and its `origins` say where each feature came from.
- A *witness* is an informative feature whose V is within noise on the sources, yet large with the
  unseen domain. It rules out every expansion function.
- V^sup is the greatest V, and I^inf the least I, along any direction in feature space. A *floor* is
  the same figure with the cells shuffled, which leaves only noise.
- A *rate* says how a bound on the generalisation gap scales, without its constant.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.console import say
from benchmark.common.errors import UserError
from selection.theory.cloud import PAPER_DELTAS, FeatureCloud, concatenate_clouds, tight_expansion
from selection.theory.directions import informativeness_inf, variation_sup
from selection.theory.explaining import Explanation, explain_variation
from selection.theory.learnability import (
    check_learnability,
    general_rate,
    generalisation_gap,
    linear_rate,
    noise_limit,
)
from selection.theory.models import ModelFeatures
from selection.theory.pooling import FeaturePool
from selection.theory.samples import feature_cloud, source_only_clouds

_TABULATED_V_AVAIL = (0.1, 0.2, 0.3, 0.5)
_MAX_VIOLATIONS_SHOWN = 10
VACUOUS = "vacuous"  # It stands in for the rate of a bound that says nothing.
_SEARCH_COLUMNS = ["d", "v_sup", "v_sup_floor", "i_inf", "i_inf_floor"]  # d counts the features.
_DIRECTIONS_TEXT = (
    "V^sup and I^inf on the sources, searched on half of the samples and measured on the rest. "
    "A floor is the same figure with the cells shuffled."
)


@dataclass(frozen=True)
class AnalysisSettings:
    """The user's settings for an analysis."""

    delta: float  # Only the features whose I reaches this count as informative.
    slope: float | None  # If it is set, the features above s(x) = slope · x are listed.
    quantile: float | None  # the share of the features that s must cover; None for all
    alpha: float  # the rate at which the general bound assumes densities to decay
    estimator: str
    sources_only: bool  # Ignore the target, and let each source in turn play the unseen domain.
    min_cell_size: int = 5
    explains: bool = False  # whether to explain the first model's variation, for the figures


@dataclass(frozen=True, eq=False)
class FindingsSection:
    """One section of the findings: a paragraph and its table."""

    text: str
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass(eq=False)
class Findings:
    """The results of `analyse`."""

    title: str
    uses_target: bool = False  # whether `v_all` includes a real target
    parts: dict[str, FindingsSection] = field(default_factory=dict)  # by their keys in JSON
    pool: FeaturePool | None = None
    explanation: Explanation | None = None


def analyse(
    title: str,
    models: Iterable[ModelFeatures],
    pool: FeaturePool | None,
    settings: AnalysisSettings,
    uses_target: bool,
) -> Findings:
    """Analyse the models one at a time, so that only one model's features are in memory.

    If `pool` is None, it is built from the models' own features.
    """
    clouds = []
    feature_origins = []
    witness_rows = []
    extremes = []
    explanation = None
    for model in models:
        if settings.explains and explanation is None:
            explanation = explain_variation(
                model, settings.delta, settings.estimator, settings.min_cell_size
            )
        for unseen, cloud in _feature_clouds(model, settings).items():
            clouds.append(cloud)
            feature_origins += [
                (model.name, unseen, model.feature_name(index)) for index in range(len(cloud))
            ]
            witness_rows.append(_witness_row(model, unseen, cloud, settings.delta))
        if row := _extremes_row(model, settings.min_cell_size):
            extremes.append(row)
    if pool is None and clouds:
        origins = pd.DataFrame(feature_origins, columns=["model", "unseen", "feature"])
        pool = FeaturePool(concatenate_clouds(clouds), origins, origins["model"].nunique())

    parts = {}
    if pool:
        parts["expansion"] = _expansion_section(pool, settings, uses_target)
    if pool and settings.slope is not None:
        parts["breaking"] = _violations_section(pool, settings.slope, settings.delta)
    if witness_rows:
        parts["existence"] = _existence_section(pd.DataFrame(witness_rows), settings.delta)
    if extremes:
        parts["directions"] = FindingsSection(
            _DIRECTIONS_TEXT, pd.DataFrame(extremes)[["model", *_SEARCH_COLUMNS]]
        )
    if extremes and pool:
        parts["rates"] = _rates_section(pd.DataFrame(extremes), pool, settings)
    return Findings(title, uses_target, parts, pool, explanation)


def _feature_clouds(model: ModelFeatures, settings: AnalysisSettings) -> dict[str, FeatureCloud]:
    """Return a model's cloud on its unseen domains or, if it has none, on each held-out source."""
    options: dict[str, Any] = {
        "estimator": settings.estimator,
        "min_cell_size": settings.min_cell_size,
    }
    if model.unseen:
        cloud = feature_cloud(*model.samples, model.unseen, **options)
        return {", ".join(map(str, model.unseen)): cloud}
    if len(model.samples.domain_names) == 2:
        say(
            f"note: {model.name} has two sources; it takes three for one to play the unseen domain."
        )
        return {}
    clouds = source_only_clouds(*model.samples, **options)
    return {str(name): cloud for name, cloud in clouds.items()}


def _expansion_section(
    pool: FeaturePool, settings: AnalysisSettings, uses_target: bool
) -> FindingsSection:
    """Tabulate the tightest expansion function for each informativeness threshold."""
    rows = []
    for delta in sorted({*PAPER_DELTAS, settings.delta}):
        s = tight_expansion(pool.cloud, delta, settings.quantile or 1)
        variation = pool.cloud.v_avail[pool.cloud.informative(delta)]
        least = variation.min(initial=np.inf)
        values = {f"s({x})": float(s(x)) if x >= least else np.nan for x in _TABULATED_V_AVAIL}
        rows.append({"delta": delta, "features": len(variation), **values})
    share = f"{100 * settings.quantile:g}% of " if settings.quantile else ""
    text = (
        f"The tightest expansion function s over {share}the features with I ≥ delta, from "
        f"{pool.n_candidates:,} model{('' if pool.n_candidates == 1 else 's')} "
        f"({settings.estimator} "
        "estimator). s(x) is blank where no feature varies as little as x."
    )
    if not uses_target:
        text += " Each source in turn plays the unseen domain."
    return FindingsSection(text, pd.DataFrame(rows))


def _violations_section(pool: FeaturePool, slope: float, delta: float) -> FindingsSection:
    """List the informative features that lie furthest above s(x) = slope · x."""
    # Witnesses are reported separately.
    cloud = replace(pool.cloud, noise_avail=None, noise_all=None)
    result = check_learnability(cloud, lambda variation: slope * variation, delta)
    # `breaking` has the indices of the features above the line, the furthest first.
    worst = result.breaking[:_MAX_VIOLATIONS_SHOWN]
    scores = {name: getattr(cloud, name)[worst] for name in ("v_avail", "v_all", "informativeness")}
    text = (
        f"s(x) = {slope:g}·x lies under {len(result.breaking):,} of the {result.n_informative:,} "
        f"features with I ≥ {delta:g}." + (" The worst:" if len(worst) else "")
    )
    return FindingsSection(text, pool.origins.iloc[worst].assign(**scores))


def _witness_row(
    model: ModelFeatures, unseen: str, cloud: FeatureCloud, delta: float
) -> dict[str, Any]:
    """Return a table row that counts and names a model's witnesses on one unseen domain."""
    result = check_learnability(cloud, delta=delta)
    return {
        "model": model.name,
        "unseen": unseen,
        "informative": result.n_informative,
        "witnesses": len(result.witnesses),
        "worst": ", ".join(map(model.feature_name, result.witnesses[:3])),
    }


def _existence_section(verdicts: pd.DataFrame, delta: float) -> FindingsSection:
    """Report whether any witness rules out every expansion function."""
    flagged = int((verdicts["witnesses"] > 0).sum())
    text = (
        f"A witness is a feature with I ≥ {delta:g} whose V is within noise on the sources, yet "
        "large with the unseen domain. "
    )
    if flagged:
        text += (
            f"No expansion function exists, to within noise, in {flagged} of {len(verdicts)} "
            "cases. A class that only one source has can make a witness: V can't see it there."
        )
    else:
        text += "There is none, so nothing rules out an expansion function."
    return FindingsSection(text, verdicts)


def _extremes_row(model: ModelFeatures, min_cell_size: int) -> dict[str, Any]:
    """Return a row with a model's V^sup, I^inf and losses, or {} if the search is impossible."""
    row: dict[str, Any] = {"model": model.name, "d": model.samples.features.shape[1]}
    searches: dict[str, Callable[..., Any]] = {"v_sup": variation_sup, "i_inf": informativeness_inf}
    sources = model.sources
    try:
        for name, search in searches.items():
            extreme = search(*sources, min_cell_size=min_cell_size)
            row |= {name: extreme.value, f"{name}_floor": extreme.noise_floor}
    except UserError as error:
        say(f"note: no V^sup for {model.name}. {error}")
        return {}
    if model.source_loss is not None and model.target_loss is not None:
        gap = generalisation_gap({"worst": model.source_loss}, {"target": model.target_loss})
        row |= {"loss_avail": model.source_loss, "loss_all": model.source_loss + gap, "err": gap}
    return row


def _rates_section(
    rows: pd.DataFrame, pool: FeaturePool, settings: AnalysisSettings
) -> FindingsSection:
    """Return each model's rates, or the word VACUOUS where its I^inf is within noise of 0."""
    is_vacuous = rows["i_inf"] <= noise_limit(rows["i_inf_floor"])
    rates: list[tuple[float | str, float | str]] = []
    for position, model in enumerate(rows.to_dict("records")):
        if is_vacuous.iloc[position]:
            rates.append((VACUOUS, VACUOUS))
            continue
        s = tight_expansion(pool.cloud, model["i_inf"], settings.quantile or 1)
        v_sup = model["v_sup"]
        rates.append((linear_rate(s, v_sup), general_rate(s, v_sup, settings.alpha, model["d"])))
    rows = rows.drop(columns=_SEARCH_COLUMNS)
    rows["linear_rate"], rows["general_rate"] = zip(*rates, strict=True)
    text = (
        f"The upper bounds' rates, with s at δ = I^inf and α = {settings.alpha:g}. Their constants "
        "are unknown, so they are not guarantees."
    )
    if is_vacuous.any():
        text += (
            f" The bounds are vacuous for {is_vacuous.sum()} of {len(rows)} models. They assume "
            "that every direction in feature space tells the classes apart, and I^inf is within "
            "noise of 0."
        )
    if "err" in rows:
        text += " Losses are 0–1, on the worst domain; err is the measured gap."
    return FindingsSection(text, rows)
