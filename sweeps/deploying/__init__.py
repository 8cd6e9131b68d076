"""From labelled sites and an unlabelled one to a model, its predictions and its card."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.common.files import as_private_as, digest, is_private
from benchmark.export.answers import as_csv
from benchmark.export.folder import changed_files, check_free, read_description
from benchmark.export.portable import ONNX, as_onnx
from benchmark.inputs.samples import Samples
from benchmark.store.naming import NO_TARGET, without_paths
from selection.evaluation import EvaluationSettings, evaluate
from selection.evaluation.recommendation import Recommendation, best_of, recommend
from sweeps.composing import compose_config, each_study
from sweeps.deploying.card import CARD, PREDICTIONS, as_markdown, paragraphs
from sweeps.deploying.checks import check_site, read_site, site_warnings
from sweeps.exporting import apply_to_site, by_method
from sweeps.planning import Sweep, plan_sweep
from sweeps.running import run_sweeps
from sweeps.timing import forecast, in_words

# DINOv2 is far ahead on natural images; the convolutional network is for those where it is not.
BACKBONES = ("facebook/dinov2-small", "timm/resnet50.a1_in1k")
_BY_CLASS = ("balanced_accuracy", "f1", "f1_present")


@dataclass(frozen=True)
class Request:
    dataset: str
    output: Path
    site: Path | None
    metric: str
    onnx: bool
    settings: Sequence[str]


def deploy(request: Request) -> list[str]:
    """The card's paragraphs. There are none where the settings say not to train here and now."""
    sweeps = _plan(request)
    first, extras = sweeps[0], {}
    site = read_site(request.site, first) if request.site else None
    with as_private_as(request.site or request.output):  # The cache notes its files' names.
        doubts = check_site(site, first) if site else []
        key = _key(sweeps, site, request.onnx)
    if (request.output / CARD).exists():
        return _earlier_card(request.output, key)

    if not _run(sweeps, site):
        return []

    each_backbone = _recommend(sweeps, may_adapt=site is not None)
    best = best_of(each_backbone)

    chosen = by_method(best.evaluation, best.method, NO_TARGET)
    weights = Path(first.context.protocol.weights) if first.samples.needs_weights_file else None
    model = replace(chosen.model(weights, request.onnx), device=first.context.execution.device)
    found = apply_to_site(model, chosen, site, best.method.adapts) if site else None
    if site and found:
        model, doubts = found.model, [*doubts, *site_warnings(found, chosen, best)]
        extras[PREDICTIONS] = as_csv(site, found.probabilities, model.classes, every=True)
    if request.onnx:
        extras[ONNX] = as_onnx(model, first.samples.items)

    card = paragraphs(best, each_backbone, site, found, doubts)
    extras[CARD] = as_markdown(card, first.study.dataset, without_paths(first.plan.command))
    model.description["deployment"] = {"key": key, "card": card}
    model.save(request.output, extras)
    if request.site and is_private(request.site):
        (request.output / PREDICTIONS).chmod(0o600)
    return card


def _plan(request: Request) -> list[Sweep]:
    """For each backbone: each site left out in turn, and none."""
    if not (request.output / CARD).exists():
        check_free(request.output)
    given = {setting.partition("=")[0].lstrip("+") for setting in request.settings}
    studies = each_study([f"dataset={request.dataset}", *request.settings])
    configs = [compose_config(each, for_images="deploy") for each in studies]
    if configs[0].preset == "deploy" and given.isdisjoint({"preset", "backbone"}):
        configs = [replace(config, backbone=name) for config in configs for name in BACKBONES]
    for config in configs:
        config.metric = config.metric if "metric" in given else request.metric
        config.class_balanced |= request.metric in _BY_CLASS and "class_balanced" not in given
    site = ["--site", str(request.site)] if request.site else []
    words = [request.dataset, "MODEL_DIR", *site, "--metric", request.metric, *request.settings]
    command = shlex.join(["shiftbed", "deploy", *words])
    sweeps = [plan_sweep(config, command, is_for_deploying=True) for config in configs]
    if len({sweep.dataset.fingerprint for sweep in sweeps}) > 1:
        raise UserError("A model is made from one data set. Put all the labelled sites in one.")
    if sweeps[0].folder.path.resolve().is_relative_to(request.output.resolve()):
        raise UserError(
            f"The runs would go inside {request.output}. Set out= to a folder outside it."
        )
    return sweeps


def _run(sweeps: Sequence[Sweep], site: Samples | None) -> bool:
    """Whether the runs are done. On a cluster, the command returns and is repeated later."""
    config = sweeps[0].config
    if is_local := config.launcher.name == "local":
        _announce(sweeps, len(site or ()))
    run_sweeps(sweeps, show=lambda table: None)
    finished = (job.is_finished(each.context.scoring_key) for each in sweeps for job in each.jobs)
    return not (config.dry_run or config.prepare_only) and (is_local or all(finished))


def _announce(sweeps: Sequence[Sweep], n_predicted: int) -> None:
    training = predicting = 0.0
    for sweep in sweeps:
        jobs = [job for job in sweep.jobs if not job.is_trained(sweep.context.scoring_key)]
        if foretold := forecast(sweep, jobs, will_predict=n_predicted > 0):
            training += foretold.seconds(jobs)
            predicting = max(predicting, n_predicted * foretold.per_prediction)
    total = min(training, sweeps[0].config.budget_seconds) + predicting
    say(
        f"{sum(len(sweep.jobs) for sweep in sweeps)} runs on "
        f"{' and '.join(sweep.study.backbone for sweep in sweeps)}. Expect {in_words(total)}, "
        "beside any download. If it is stopped, the same command goes on."
    )


def _recommend(sweeps: Sequence[Sweep], may_adapt: bool) -> list[Recommendation]:
    settings = EvaluationSettings(metric=sweeps[0].config.metric, members=sweeps[0].config.members)
    evaluations = evaluate([each.folder.table([each.plan]) for each in sweeps], settings)
    if not (usable := [each for each in evaluations if each.sites and NO_TARGET in each.pools]):
        raise UserError("Too many runs failed to choose a model. `shiftbed status` says why.")
    return [recommend(each, may_adapt) for each in usable]


def _key(sweeps: Sequence[Sweep], site: Samples | None, onnx: bool) -> str:
    config, cache_dir = sweeps[0].config, sweeps[0].context.request.cache_dir
    at_site = site and [
        list(site.ids()),
        site.hashes(cache_dir).tolist(),
        site.cells,
        site.id_columns,
    ]
    runs = [[sweep.study.name, job.folder.name] for sweep in sweeps for job in sweep.jobs]
    return digest([runs, at_site, config.metric, config.members, onnx])


def _earlier_card(output: Path, key: str) -> list[str]:
    remedy = "Remove it, or name a new folder: finished runs are used again."
    try:
        description = read_description(output)
    except UserError:
        raise UserError(f"{output} holds a model that is cut off or damaged. {remedy}") from None
    if (earlier := description.get("deployment", {})).get("key") != key:
        raise UserError(
            f"{output} already holds a model made from other data or settings. {remedy}"
        )
    if changed := changed_files(output, description):
        raise UserError(f"{output} holds this model, but {changed[0]} is gone or changed. {remedy}")
    say(f"{output} already holds this very model.")
    return earlier["card"]
