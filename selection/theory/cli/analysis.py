"""The analysis that `sweep` and `file` share: a pool of features, and some models' samples."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.store.analysis import FeatureCounts
from selection.figures.expansion import DEFAULT_QUANTILE, expansion_plate
from selection.figures.explanation import density_plate, heat_map_plate
from selection.figures.rates import rates_plate
from selection.theory.bounds import general_rate, generalisation_gap, linear_rate
from selection.theory.cli.findings import Findings, Part
from selection.theory.cloud import PAPER_DELTAS, FeatureCloud, count_features, joined
from selection.theory.directions import informativeness_inf, variation_sup
from selection.theory.expansion import tight_expansion
from selection.theory.explaining import explain
from selection.theory.learnability import check_learnability
from selection.theory.measuring import feature_cloud, source_only_clouds
from selection.theory.models import Model

_PLACES = (0.1, 0.2, 0.3, 0.5)
_MOST_NAMED = 10


@dataclass(frozen=True)
class Options:
    delta: float
    slope: float | None
    quantile: float | None
    alpha: float
    estimator: str
    min_cell_size: int
    draws: bool


@dataclass(frozen=True, eq=False)
class Pool:
    cloud: FeatureCloud
    origins: pd.DataFrame  # names each feature
    n_candidates: int


def analyse(
    title: str, models: Iterable[Model], pool: Pool | None, options: Options, uses_target: bool
) -> Findings:
    """Without a `pool`, the models' own features make it. Models are held one at a time."""
    findings = Findings(title, uses_target)
    pools, verdicts, extremes = [], [], []
    for model in models:
        if options.draws and not findings.plates:
            explanation = explain(model, options.delta, options.estimator, options.min_cell_size)
            findings.plates += [
                density_plate(model, explanation, options.delta),
                heat_map_plate(explanation),
            ]
        for unseen, cloud in _clouds(model, options).items():
            names = [model.feature_name(at) for at in range(len(cloud))]
            origins = pd.DataFrame({"model": model.name, "unseen": unseen, "feature": names})
            pools.append(Pool(cloud, origins, 1))
            verdicts.append(_verdict(model, unseen, cloud, options.delta))
        extremes.append(_extremes(model, options.min_cell_size))
    if pool is None and pools:
        origins = pd.concat([each.origins for each in pools], ignore_index=True)
        pool = Pool(joined([each.cloud for each in pools]), origins, origins["model"].nunique())

    if pool is not None:
        findings.parts.append(_expansion(pool, options, uses_target))
        if options.slope is not None:
            findings.parts.append(_breaking(pool, options.slope, options.delta))
        counts = count_features(pool.cloud)
        counted = FeatureCounts(counts, title, options.estimator, pool.n_candidates)
        quantile = options.quantile or DEFAULT_QUANTILE
        findings.plates.append(expansion_plate(counted, quantile, sources_only=not uses_target))
    if verdicts:
        findings.parts.append(_existence(pd.DataFrame(verdicts), options.delta))
    if not (searched := pd.DataFrame(extremes).dropna(subset="v_sup" if extremes else None)).empty:
        _add_bounds(findings, searched, pool, options)
    return findings


def _clouds(model: Model, options: Options) -> dict[str, FeatureCloud]:
    settings: dict[str, Any] = {
        "estimator": options.estimator,
        "min_cell_size": options.min_cell_size,
    }
    if model.unseen:
        cloud = feature_cloud(*model.samples, model.unseen, **settings)
        return {", ".join(map(str, model.unseen)): cloud}
    if len(model.samples.domain_names) == 2:
        say(
            f"note: {model.name} has two sources; it takes three for one to play the unseen domain."
        )
        return {}
    clouds = source_only_clouds(*model.samples, **settings)
    return {str(name): cloud for name, cloud in clouds.items()}


def _expansion(pool: Pool, options: Options, uses_target: bool) -> Part:
    rows = []
    for delta in sorted({*PAPER_DELTAS, options.delta}):
        s = tight_expansion(pool.cloud, delta, options.quantile or 1)
        variation = pool.cloud.v_avail[pool.cloud.informative(delta)]
        least = variation.min(initial=np.inf)
        values = {f"s({x})": float(s(x)) if x >= least else np.nan for x in _PLACES}
        rows.append({"delta": delta, "features": len(variation), **values})
    share = f"{100 * options.quantile:g}% of " if options.quantile else ""
    text = (
        f"The tightest expansion function s over {share}the features with I ≥ delta, from "
        f"{pool.n_candidates:,} model{'s' * (pool.n_candidates != 1)} ({options.estimator} "
        "estimator). s(x) is blank where no feature varies as little as x."
    )
    if not uses_target:
        text += " Each source in turn plays the unseen domain."
    return Part("expansion", text, pd.DataFrame(rows))


def _breaking(pool: Pool, slope: float, delta: float) -> Part:
    cloud = replace(pool.cloud, noise_avail=None, noise_all=None)  # `_existence` weighs the noise.
    found = check_learnability(cloud, lambda variation: slope * variation, delta)
    worst = found.breaking[:_MOST_NAMED]
    scores = {name: getattr(cloud, name)[worst] for name in ("v_avail", "v_all", "informativeness")}
    text = (
        f"s(x) = {slope:g}·x lies under {len(found.breaking):,} of the {found.n_informative:,} "
        f"features with I ≥ {delta:g}." + " The worst:" * bool(len(worst))
    )
    return Part("breaking", text, pool.origins.iloc[worst].assign(**scores))


def _verdict(model: Model, unseen: str, cloud: FeatureCloud, delta: float) -> dict[str, Any]:
    found = check_learnability(cloud, delta=delta)
    return {
        "model": model.name,
        "unseen": unseen,
        "informative": found.n_informative,
        "witnesses": len(found.witnesses),
        "worst": ", ".join(map(model.feature_name, found.witnesses[:3])),
    }


def _existence(verdicts: pd.DataFrame, delta: float) -> Part:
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
    return Part("existence", text, verdicts)


def _extremes(model: Model, min_cell_size: int) -> dict[str, Any]:
    row: dict[str, Any] = {"model": model.name, "d": model.samples.features.shape[1]}
    searches: dict[str, Callable[..., Any]] = {"v_sup": variation_sup, "i_inf": informativeness_inf}
    sources = model.sources
    try:
        for name, search in searches.items():
            found = search(*sources, min_cell_size=min_cell_size)
            row |= {name: found.value, f"{name}_floor": found.noise_floor}
    except UserError as error:
        say(f"note: no V^sup for {model.name}. {error}")
        return {"v_sup": np.nan}
    if model.source_loss is not None and model.target_loss is not None:
        gap = generalisation_gap({"worst": model.source_loss}, {"target": model.target_loss})
        row |= {"loss_avail": model.source_loss, "loss_all": model.source_loss + gap, "err": gap}
    return row


def _add_bounds(
    findings: Findings, rows: pd.DataFrame, pool: Pool | None, options: Options
) -> None:
    rows = rows.astype({"d": int})
    text = (
        "V^sup and I^inf on the sources, searched on half of the samples and measured on the rest. "
        "A floor is the same figure with the cells shuffled."
    )
    columns = ["model", "d", "v_sup", "v_sup_floor", "i_inf", "i_inf_floor"]
    findings.parts.append(Part("directions", text, rows[columns]))
    if pool is None:
        return
    rates = []
    for v_sup, i_inf, d in zip(rows["v_sup"], rows["i_inf"], rows["d"], strict=True):
        s = tight_expansion(pool.cloud, i_inf, options.quantile or 1)
        rates.append((linear_rate(s, v_sup), general_rate(s, v_sup, options.alpha, d)))
    rows = rows.drop(columns=columns[1:])
    rows[["linear_rate", "general_rate"]] = rates
    text = (
        f"The upper bounds' rates, with s at δ = I^inf and α = {options.alpha:g}. Their constants "
        "are unknown, so they are no guarantees."
    )
    if "err" in rows:
        text += " Losses are 0–1, on the worst domain; err is the measured gap."
        findings.plates.append(rates_plate(rows.dropna(subset="err"), options.alpha))
    findings.parts.append(Part("rates", text, rows))
