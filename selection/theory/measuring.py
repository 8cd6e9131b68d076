"""From samples to a cloud of features."""

from typing import Any

from benchmark.common.errors import UserError
from selection.theory.cloud import FeatureCloud
from selection.theory.samples import Observations
from selection.variation import measure, noise_floor, variation_with_unseen


def feature_cloud(
    features: Any,
    labels: Any,
    domains: Any,
    unseen: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
) -> FeatureCloud:
    """Each feature's V(E_avail), V(E_all) and I, with the noise floors of both V.

    `unseen` lists the values of `domains` that are not sources. The rest is as for `measure`.
    """
    everything = Observations.of(features, labels, domains)
    sources = everything.without(unseen)
    if len(sources.labels) == len(everything.labels):
        raise UserError("Name an unseen domain, or use source_only_clouds.")
    options: dict[str, Any] = {"estimator": estimator, "min_cell_size": min_cell_size}
    measured = measure(*sources, **options)
    return FeatureCloud(
        v_avail=measured.variation,
        v_all=variation_with_unseen(*everything, unseen, **options),
        informativeness=measured.informativeness,
        noise_avail=noise_floor(*sources, **options),
        noise_all=noise_floor(*everything, **options),
    )


def source_only_clouds(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
) -> dict[Any, FeatureCloud]:
    """For each source, the cloud in which it plays the unseen domain. No target is needed."""
    samples = Observations.of(features, labels, domains)
    names = samples.domain_names
    if len(names) < 3:
        raise UserError(
            "Leaving one source out needs at least three, as variation compares two; "
            f"found {names}."
        )
    return {
        name: feature_cloud(*samples, [name], estimator, min_cell_size=min_cell_size)
        for name in names
    }
