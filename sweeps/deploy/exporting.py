"""Choosing a sweep's candidates, making a model of them, and adapting it to a site."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError, suggest
from benchmark.inputs.samples import Samples
from benchmark.store.naming import NO_TARGET, without_paths
from benchmark.store.studies import StudyFolder, find_studies
from selection.evaluation import Evaluation, EvaluationSettings, evaluate
from selection.methods import Method
from selection.predictions.ensembles import (
    WeightedCandidates,
    stored_members,
)
from selection.predictions.reading import StoredCandidate
from selection.unlabelled import (
    ADAPTATION_VERSION,
    OWN_SHARE,
    adapted_head,
    adapted_logits,
    why_too_few,
)
from sweeps.deploy.held_out import weighted_mean
from sweeps.deploy.model.from_runs import build_model_from_runs
from sweeps.deploy.model.saved_model import Model
from sweeps.deploy.model.stored import in_fp32
from sweeps.deploy.site_summary import with_site_summary
from sweeps.roles import find_target, short_names_by_spelling


@dataclass(frozen=True)
class ChosenCandidates:
    """Holds the candidates that make a model, with their weights and how they were chosen."""

    members: WeightedCandidates
    how: dict[str, Any]
    summary: str  # a phrase that says what the model is

    def model(self, weights_file: Path | None = None, for_onnx: bool = False) -> Model:
        """Return them as a model, which with `for_onnx` is in fp32 like the ONNX file."""
        studies = [*map(StudyFolder, {x.folder.path.parents[1]: x for x in self.members})]
        commands = dict.fromkeys(
            without_paths(x.command) for study in studies for x in study.plans()
        )
        about = {
            # The warnings of an earlier format name files.
            "study": asdict(replace(studies[0].study(), warnings=[])),
            "commands": [*commands],
            "selection": self.how,
        }
        candidates = [(each.folder, each.name, share) for each, share in self.members.items()]
        model = build_model_from_runs(candidates, about, weights_file)
        return in_fp32(model) if for_onnx else model


@dataclass(frozen=True)
class AdaptationResult:
    """Holds a model that was to be adapted, and its outputs, with NaN for an unreadable input."""

    model: Model  # adapted, unless that was declined
    outputs: np.ndarray
    features: np.ndarray  # the first member's
    declined: str  # why it was not adapted


def adapt_to_site(model: Model, chosen: ChosenCandidates, site: Samples) -> AdaptationResult:
    """Adapt the model to a site's inputs and predict them, in one pass. It reads no label."""
    (places, views), members = model.network_predictor.features_and_logits(site), chosen.members
    answers = [logits for _, logits in views]
    declined = "label is a number, which has no classes to move"
    if model.label_type.has_classes:
        declined = why_too_few(len(places), len(model.classes))
    if not declined:
        heads = [adapted_head(*view) if view[0].size else None for view in views]
        answers = [adapted_logits(*x, *y) if y else x[1] for x, y in zip(views, heads, strict=True)]
        about = {"n_inputs": len(places), "version": ADAPTATION_VERSION}
        model = model.with_adapted_heads(heads, {**about, "own_share": OWN_SHARE})
        model = with_site_summary(model, site, views[0][0])
    outputs, features = (np.full((len(site), x.shape[1]), np.nan) for x in views[0][::-1])
    member_outputs = map(model.label_type.outputs_from_logits, answers)
    outputs[places] = weighted_mean(member_outputs, members.values(), model.label_type)
    features[places] = views[0][0]
    return AdaptationResult(model, outputs, features, declined)


def standardise_within_site(model: Model, site: Samples | None) -> Model:
    """Return the model with its view=site members, if it has any, fitted to the site."""
    fitted = model.with_site_statistics(site)
    return with_site_summary(fitted, site) if site and fitted is not model else model


def _find_studies_or_refuse(place: Path) -> list[StudyFolder]:
    if studies := find_studies(place):
        return studies
    raise UserError(
        f"{place} holds no sweep. Give the folder that a sweep wrote to (its `out`); "
        "a stored table has no weights."
    )


def _several_studies_error(
    place: Path, studies: Sequence[StudyFolder], other_way: str = ""
) -> UserError:
    paths = "".join(f"\n  {study.path}" for study in studies)
    return UserError(
        f"{place} holds several studies. {other_way}Give one of these in its place:{paths}"
    )


def choose_by_run_name(place: Path, run: str, step: int | None) -> ChosenCandidates:
    """Return a finished run's candidate at this step, or by default its last."""
    runs = {
        x: [each.run for plan in x.plans() for each in plan.runs]
        for x in _find_studies_or_refuse(place)
    }
    if len(studies := [study for study in runs if run in runs[study]]) > 1:
        raise _several_studies_error(place, studies)
    if not studies:
        hint = suggest(run, (name for names in runs.values() for name in names))
        hint = hint if hint.startswith("Did") else "shiftbed report names the picks."
        raise UserError(f"{place} has no run '{run}'. {hint}")
    folder = studies[0].run(run)
    state, reason = folder.status()
    if state != "done":
        cause = f"{state} ({reason})" if reason else state
        raise UserError(f"The run {run} is not done, but {cause}. Finish the sweep first.")
    by_step = {each["step"]: each["name"] for each in folder.read("metrics")["candidates"]}
    if (step := max(by_step) if step is None else step) not in by_step:
        steps = ", ".join(map(str, by_step))
        raise UserError(f"That run has no candidate at step {step}. Choose from: {steps}.")
    members: WeightedCandidates = {StoredCandidate(folder, by_step[step]): 1}
    return ChosenCandidates(members, {"criterion": None}, f"{run}, step {step}")


def evaluate_one_study(place: Path, settings: EvaluationSettings) -> Evaluation:
    """Return the evaluation of the study in a folder, or refuse if it holds several."""
    studies = _find_studies_or_refuse(place)
    if len(studies) > 1 and not settings.pool:
        raise _several_studies_error(place, studies, "--pool chooses among those of one data set. ")
    evaluation, *others = evaluate([study.table() for study in studies], settings)
    if others:
        raise _several_studies_error(
            place, studies, "They differ in their data, or in how they are scored. "
        )
    return evaluation


def choose_by_method(evaluation: Evaluation, method: Method, target: str) -> ChosenCandidates:
    """Return the candidates that a selection method takes from a target's pool."""
    name, pool, metric = method.name, evaluation.pools[target], evaluation.metric
    if not evaluation.has_inputs_for(method, target):
        raise UserError(f"These runs don't allow '{name}': {method.requirement}.")
    outcome = evaluation.outcome(method, target)
    if not len(outcome.members.pool):
        cause = method.why_ineligible or "these runs lack what it reads"
        raise UserError(f"No candidate is eligible for {name}: {cause}. Use another criterion.")
    figures = {"validation": outcome.on_validation, f"{target}, unseen": outcome.score}
    how = {
        "criterion": name,
        "metric": metric.name,
        "target": target,
        "r0": outcome.members.choice.r0,
        "score": outcome.members.choice.score,
        "pool_size": len(pool),
        "missing_runs": evaluation.n_missing(target),
        "figures": {f"{metric.label} on {x}": y for x, y in figures.items() if np.isfinite(y)},
    }
    summary = method.describe_model(outcome.members)
    return ChosenCandidates(stored_members(outcome.members), how, summary)


def resolve_target(evaluation: Evaluation, wanted: str | None) -> str:
    """Return the short name of the wanted target, or by default of the only sensible one."""
    study = evaluation.table.study
    targets = [
        x
        for x in (NO_TARGET, *study.short_names)
        if x in evaluation.pools or evaluation.n_missing(x)
    ]
    if wanted is None and len(targets) > 1 and NO_TARGET not in targets:
        raise UserError(
            f"This sweep has a pool for each of the targets {', '.join(targets)}. Choose one with "
            "--target, or sweep with targets=[none] for a model that trains on all domains."
        )
    found = find_target(
        wanted or targets[0], short_names_by_spelling(study.domains, study.short_names, targets)
    )
    if found not in targets:
        raise UserError(f"No run has the target '{wanted}'. Choose from: {', '.join(targets)}.")
    if found not in evaluation.pools:
        raise UserError(f"No run for the target {found} is done and scored. Finish the sweep.")
    return found
