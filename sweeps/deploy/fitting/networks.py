"""Fitting a model by sweeps of networks: for images, or for a table if the settings ask."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from algorithms.estimators import ESTIMATORS
from benchmark.common.console import format_duration, say
from benchmark.common.errors import UserError, join_first_few
from benchmark.data.dataset import Dataset
from benchmark.estimators import build_estimator
from benchmark.inputs.embeddings import EmbeddingFeed
from benchmark.inputs.feed import LoadedInputs
from benchmark.inputs.samples import Samples
from benchmark.store.naming import NO_TARGET
from selection.evaluation import Evaluation, EvaluationSettings, evaluate
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import Recommendation, best_recommendation, recommend
from selection.predictions.ensembles import (
    outputs_by_validation_split,
    stored_members,
    weighted_mean,
)
from selection.predictions.reading import StoredCandidate
from selection.report.cautions import describe_cautions
from selection.report.conclusion import describe_expected_gain, describe_method, score_text
from selection.report.naming import full_domain_name
from selection.report.phrases import join_sentences
from selection.statistics import estimate_over_sites
from sweeps.deploy.calibration import NO_GAIN_FROM_ADAPTING, FitResult
from sweeps.deploy.card.familiarity import FeatureMeans, site_distance, summarise_features
from sweeps.deploy.card.record import HeldOutPredictions, TrainingRecord
from sweeps.deploy.deployed_model import SitePredictions
from sweeps.deploy.exporting import (
    ChosenCandidates,
    adapt_to_site,
    choose_by_method,
    standardise_within_site,
)
from sweeps.deploy.fitting.backbone_comparison import choose_backbone
from sweeps.deploy.fitting.folds import held_out_predictions, sample_sites_evenly
from sweeps.deploy.fitting.members import TrainingSubset, fitting_threads
from sweeps.deploy.inputs.exporters import exporter_for
from sweeps.planning import Sweep
from sweeps.running import run_sweeps
from sweeps.timing import estimate_sweep_time

_ROWS_FOR_LINEAR = 10_000


def fit_networks(
    sweeps: Sequence[Sweep], site: Samples | None, adapt: bool, for_onnx: bool, are_rivals: bool
) -> tuple[FitResult, Sweep] | None:
    """Run the sweeps, and return the recommended model with the sweep that it comes from.

    Return None where the settings say not to train here and now. If the sweeps `are_rivals`, which
    differ only in their backbones, one may be dropped before it runs.
    """
    sweeps, how_chosen = _keep_better_backbone(sweeps) if are_rivals else (sweeps, "")
    if not _run(sweeps, site):
        return None
    each_backbone = _recommend(sweeps, may_adapt=adapt)
    best = best_recommendation(list(each_backbone))
    sweep, chosen = each_backbone[best], choose_by_method(best.evaluation, best.method, NO_TARGET)
    protocol, dataset = sweep.context.protocol, sweep.dataset
    weights = Path(protocol.weights) if exporter_for(protocol).needs_weights_file else None
    plain = replace(chosen.model(weights, for_onnx), device=sweep.context.execution.device)
    site = site and site.with_preprocessing_of(plain.samples)
    plain = model = standardise_within_site(plain, site)
    choice, site_predictions = _describe_choice(best, list(each_backbone), how_chosen), None
    cautions = describe_cautions(
        (x for x in best.cautions if x.kind == "missing runs"), best.evaluation.metric
    )
    record: TrainingRecord = {"warnings": cautions, **_adaptation_gain(best.evaluation)}
    if site and best.method.adapts:
        found = adapt_to_site(plain, chosen, site)
        model, site_predictions = found.model, SitePredictions(found.outputs, found.features)
        if found.declined:
            cautions.append(f"It is not adapted to the new site, as its {found.declined}.")
            record.pop("adaptation", None)
    elif adapt:
        cautions.append(NO_GAIN_FROM_ADAPTING)
    sources = protocol.source_indices(dataset.short_names, ())
    if not protocol.tabular:
        record |= _summarise_features(best, chosen)
    held = _collect_held_out_predictions(
        best, chosen, sweep, is_adapted="adapted" in model.description
    )
    rows = sample_sites_evenly(dataset, sources, np.inf)
    return FitResult(
        model, held, rows, choice, plain.predictor.outputs_of_vectors, record, site_predictions
    ), sweep


def _keep_better_backbone(sweeps: Sequence[Sweep]) -> tuple[Sequence[Sweep], str]:
    """Return the sweep of the better backbone alone, and a sentence on how it was chosen.

    A cluster sweeps both, since nothing should be embedded on its login node.
    """
    config = sweeps[0].config
    if config.launcher.name != "local" or not isinstance(sweeps[0].feed, EmbeddingFeed):
        return sweeps, ""
    if config.dry_run:
        say("Only one of these sweeps will run: that of the better backbone on a sample.")
        return sweeps, ""
    winner, how = choose_backbone(*sweeps)
    say(how)
    return [winner], how


def _adaptation_gain(evaluation: Evaluation) -> TrainingRecord:
    """Return what adapting gained at the held-out sites, or nothing if it gave no sure gain."""
    plain, adapted = (recommend(evaluation, may_adapt).method for may_adapt in (False, True))
    if not (adapted.adapts and (gain := estimate_over_sites(evaluation.gains(adapted, plain)))):
        return {}
    how = "moving its classes' centres to the site's"
    return {"adaptation": {"gain": gain.mean / evaluation.metric.scale, "how": how}}


def _run(sweeps: Sequence[Sweep], site: Samples | None) -> bool:
    """Run the sweeps, and return whether they are done. On a cluster they are only submitted."""
    config = sweeps[0].config
    if is_local := config.launcher.name == "local":
        _announce(sweeps, len(site or ()))
    run_sweeps(sweeps, show=None)
    finished = (job.is_finished(each.context.scoring_key) for each in sweeps for job in each.jobs)
    return not (config.dry_run or config.prepare_only) and (is_local or all(finished))


def _announce(sweeps: Sequence[Sweep], n_predicted: int) -> None:
    """Print the number of runs, and the estimated time."""
    training = predicting = 0.0
    for sweep in sweeps:
        jobs = [job for job in sweep.jobs if not job.is_trained(sweep.context.scoring_key)]
        if time_estimate := estimate_sweep_time(sweep, jobs, will_predict=n_predicted > 0):
            training += time_estimate.seconds(jobs)
            predicting = max(predicting, n_predicted * time_estimate.seconds_per_prediction)
    total = min(training, sweeps[0].config.budget_seconds) + predicting
    say(
        f"{sum(len(sweep.jobs) for sweep in sweeps)} runs on "
        f"{' and '.join(sweep.study.backbone for sweep in sweeps)}. Expect "
        f"{format_duration(total)}, "
        "not counting downloads. If it is stopped, run the same command to resume."
    )


def _recommend(sweeps: Sequence[Sweep], may_adapt: bool) -> dict[Recommendation, Sweep]:
    """Return the recommendation of each sweep that has enough finished runs."""
    config, found = sweeps[0].config, {}
    settings = EvaluationSettings(
        metric=config.metric, members=config.members, is_for_deploying=True
    )
    for sweep in sweeps:
        (evaluation,) = evaluate([sweep.folder.table([sweep.plan])], settings)
        is_alone = all(job.config.target == NO_TARGET for job in sweep.jobs)
        if NO_TARGET in evaluation.pools and (evaluation.sites or is_alone):
            found[recommend(evaluation, may_adapt)] = sweep
    if not found:
        raise UserError("Too many runs failed to choose a model. `shiftbed status` says why.")
    return found


def _describe_choice(
    best: Recommendation, each_backbone: Sequence[Recommendation], how_chosen: str
) -> list[str]:
    """Return the card's sentences on what the model is, and why it was chosen."""
    study, metric = best.evaluation.table.study, best.evaluation.metric
    count = best.evaluation.outcome(best.method, NO_TARGET).n_members
    sites = (
        full_domain_name(study, each) for each in study.protocol.get("sources", study.short_names)
    )
    means = [
        f"{score_text(each.score.mean, metric)} with {each.evaluation.table.study.backbone}"
        for each in each_backbone
        if each.score
    ]
    said = join_sentences(
        "The model is "
        f"{describe_method(best.method)}{f', with {count} members' if count > 1 else ''}, "
        f"on {study.backbone}, trained on {join_first_few(sites, 10)}.",
        f"On held-out sites, the mean was {', '.join(means)}." if len(means) > 1 else "",
        describe_expected_gain(best),
        how_chosen,
    )
    return [said]


def _collect_held_out_predictions(
    best: Recommendation, chosen: ChosenCandidates, sweep: Sweep, is_adapted: bool
) -> list[HeldOutPredictions]:
    """Return each labelled site's outputs from the chosen method's runs that left it out."""
    dataset, protocol, found = sweep.dataset, sweep.context.protocol, []
    if not chosen.stand_ins:  # The only site's validation split stands in.
        answers = outputs_by_validation_split(chosen.members, dataset.label_type)[0][0]
        rest = np.setdiff1d(dataset.rows_of(answers.samples.domains[0]), answers.samples.ids)
        found.append(("validation", answers.samples.ids, rest, answers.outputs))
    for site, members in zip(best.evaluation.sites, chosen.stand_ins, strict=True):
        logits = (x.adapted_logits() if is_adapted else x.read("target").logits for x in members)
        rest = sample_sites_evenly(
            dataset, protocol.source_indices(dataset.short_names, [site]), _ROWS_FOR_LINEAR
        )
        rows, name = next(iter(members)).read("target").ids, full_domain_name(sweep.study, site)
        found.append(
            (name, rows, rest, weighted_mean(logits, members.values(), dataset.label_type))
        )
    inputs = sweep.feed.load("cpu") if sweep.feed.is_vector else None
    with fitting_threads(1):
        return [
            held_out_predictions(
                dataset,
                name,
                tested,
                dataset.label_type.clip_outputs(outputs),
                _linear_baseline(dataset, inputs, tested, train),
            )
            for name, tested, train, outputs in found
        ]


def _linear_baseline(
    dataset: Dataset, inputs: LoadedInputs | None, tested: np.ndarray, train: np.ndarray
) -> np.ndarray | None:
    """Return the outputs of a linear model on what the networks read, or None if that is pixels."""
    if inputs is None:
        return None
    inputs.fit(train)
    subset, make = TrainingSubset(dataset, train), partial(build_estimator, ESTIMATORS["linear"])
    estimator = subset.fit("linear", make, inputs.batch(train).numpy(), slice(None))
    return subset.outputs(estimator, inputs.batch(tested).numpy())


def _summarise_features(best: Recommendation, chosen: ChosenCandidates) -> TrainingRecord:
    """Return the record's mean features, or nothing without snapshots or for an estimator."""

    def of(model: StoredCandidate) -> tuple[FeatureMeans, np.ndarray | None] | None:
        if not model.folder.has_snapshot(model.name):
            return None
        candidate = model.folder.read_candidate(model.name)
        own, target = candidate.sources, candidate.target
        known = summarise_features(own.features, own.labels, own.domains)
        return (known, target.features if target else None) if own.features.size else None

    if not (first := of(next(iter(chosen.members)))):
        return {}
    picks = (best.evaluation.outcome(VAL, site).members for site in best.evaluation.sites)
    others = (of(each) for members in picks for each in stored_members(members))
    distances = [site_distance(x[0], x[1]) for x in others if x and x[1] is not None]
    return {"features": first[0] | {"furthest": max(distances, default=np.nan)}}
