"""Calibrating a fitted model, and giving it the record from which its cards are made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from benchmark.data.dataset import Dataset
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.rows import Rows, places_by_name
from benchmark.inputs.tables.texts import pretraining_languages, training_languages
from selection.metrics import Metric
from sweeps.deploy.card.calibrators import calibrator_for
from sweeps.deploy.card.columns import (
    ColumnProfile,
    add_variation,
    permutation_importances,
    profile_columns,
)
from sweeps.deploy.card.record import TrainingRecord, summarise_held_out
from sweeps.deploy.deployed_model import DeployedModel, SitePredictions
from sweeps.deploy.held_out import Candidate, HeldOutPredictions
from sweeps.deploy.model.saved_model import Model
from sweeps.deploy.site_summary import with_site_summary

_ROWS_TO_SHUFFLE = 500
NO_GAIN_FROM_ADAPTING = "It is not adapted to the new site: no held-out sites showed a sure gain."


@dataclass(frozen=True)
class FitResult:
    """Holds a fitted model with its held-out predictions, whether a blend or a sweep made it."""

    model: Model
    held_out: HeldOutPredictions
    candidate: Candidate  # This key of `held_out` stands for the model.
    training_rows: np.ndarray
    description: list[str]  # These sentences tell the card's reader what the model is.
    predict_unadapted: Callable[[np.ndarray], np.ndarray]  # It maps a table's vectors to outputs.
    record: TrainingRecord = field(default_factory=TrainingRecord)  # the fitter's further entries
    site_predictions: SitePredictions | None = None  # if fitting has already predicted the new site


def measure_adaptation_gain(
    held_out: HeldOutPredictions, adapted: Candidate, unadapted: Candidate, how: str
) -> TrainingRecord:
    """Return the record's entry on what adapting gained, or nothing if it gained nothing."""
    gain = held_out.mean_gain(adapted, unadapted)
    return {"adaptation": {"gain": gain, "how": how}} if gain > 0 else {}


def profile_training_columns(
    dataset: Dataset, samples: Samples, sources: Sequence[int]
) -> list[ColumnProfile]:
    """Return what each of a table's columns is like at the labelled sites. Images have none."""
    if not isinstance(samples, Rows):
        return []
    columns = samples.preprocessing["columns"]
    profiles = profile_columns(columns, samples.items, dataset.domain_ids, sources)
    languages = training_languages(dataset, sources)
    for profile in (each for each in profiles if each["kind"] == "text"):
        profile["languages"] = languages[profile["name"]]
        profile["readable_languages"] = pretraining_languages(samples.protocol.backbone)
    return profiles


def calibrate_model(
    fit_result: FitResult,
    dataset: Dataset,
    samples: Samples,
    site: Samples | None,
    metric: Metric,
    before_fitting: TrainingRecord,
) -> DeployedModel:
    """Return the model, calibrated on its held-out predictions and with its training record.

    `before_fitting` has the record's `label`, `columns` and `warnings`.
    """
    truth, sites = (
        dataset.y_true[fit_result.training_rows],
        dataset.domain_ids[fit_result.training_rows],
    )
    model = fit_result.model
    record = summarise_held_out(fit_result.held_out, fit_result.candidate, truth, model.is_adapted)
    if isinstance(samples, Rows):
        rows = np.random.default_rng(0).permutation(fit_result.training_rows)
        places = list(places_by_name(samples.vector_columns).values())
        with threadpool_limits(1):  # Many small batches, on which threads only wait.
            shares = permutation_importances(
                fit_result.predict_unadapted, samples.vectors(rows[:_ROWS_TO_SHUFFLE]), places
            )
        for profile, share in zip(before_fitting["columns"], shares, strict=True):
            profile["leaning"] = share
        labels = dataset.label_type.strata(dataset.y_true, truth)
        add_variation(before_fitting["columns"], samples.items, labels, dataset.domain_ids, rows)
        if site and model.is_adapted:
            model = with_site_summary(model, site, importances=shares)
    record |= before_fitting | fit_result.record
    record["warnings"] = [*before_fitting["warnings"], *fit_result.record.get("warnings", ())]
    record["choice"], record["is_across_sites"] = fit_result.description, bool(np.ptp(sites))
    record["groups"] = [x for x in dataset.subgroups if metric.name.endswith(f":{x}")]
    calibration = calibrator_for(dataset.label_type, record["calibration"]).model_settings
    description = {**model.description, **calibration, "record": record}
    return DeployedModel(description, model.weights, model.device)
