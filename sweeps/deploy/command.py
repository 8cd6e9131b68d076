"""`shiftbed deploy`, from files and settings to a folder.

What loads torch is imported late, since a table's usual blend needs none.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from algorithms.versions import source_digest
from benchmark.common.console import say, warn
from benchmark.common.errors import UserError
from benchmark.common.files import digest, inherit_privacy, is_private, user_path
from benchmark.common.machine import collect_less_often, usable_cores
from benchmark.config import TrainingProtocol
from benchmark.data.opening import open_dataset
from benchmark.estimators import build_estimator
from benchmark.inputs.tables.rows import Rows
from benchmark.store.naming import Trial, without_paths
from selection.metrics import find_metric
from sweeps.composing import compose_config, data_request, overrides_by_study, planned_device
from sweeps.deploy.card.wording import as_text
from sweeps.deploy.deployed_model import CARD_FILE, PREDICTIONS_FILE
from sweeps.deploy.fitting.trials import BlendSettings
from sweeps.deploy.inputs import site_reader_for
from sweeps.deploy.job import (
    CLASS_BALANCED_METRICS,
    DeployJob,
    Deployment,
    samples_for_blend,
    with_encoder_for_site,
)
from sweeps.deploy.model.folder import (
    changed_files,
    check_folder_is_free,
    read_description,
    write_folder,
)
from sweeps.deploy.model.prediction_csv import as_csv
from sweeps.deploy.model.saved_model import require_site_for_site_view
from sweeps.roles import source_names
from sweeps.schema import SweepConfig

if TYPE_CHECKING:
    from sweeps.planning import Sweep

# DINOv2 is far ahead on natural images; the convolutional network is for those where it is not.
BACKBONES = ("facebook/dinov2-small", "timm/resnet50.a1_in1k")
# A blend uses these settings, or else already does what they ask. Any other needs a network.
_BLEND_SETTINGS = {
    *("columns", "task", "encoding", "sources", "backbone", "algorithms", "grid", "hparams"),
    *("seeds", "metric", "plugins", "class_balanced", "budget", "workers", "threads", "device"),
    *("out", "cache_dir", "data_dir", "dry_run", "prepare_only"),
    *("thumbnails", "stratify", "skip_unreadable", "keep_snapshots", "keep_weights"),
}
# These say where and how fast a model is made, and change nothing in it.
_MACHINE_SETTINGS = {
    *("dataset", "data_dir", "out", "cache_dir", "weights", "launcher", "device", "workers"),
    *("threads", "jobs_per_gpu", "images_per_second", "dry_run", "prepare_only"),
}


@dataclass(frozen=True)
class DeployRequest:
    """Holds the arguments of `shiftbed deploy`."""

    dataset: str
    output: Path
    site: Path | None = None
    metric: str = "accuracy"
    onnx: bool = False
    settings: Sequence[str] = ()
    force: bool = False
    adapt: bool = False

    @property
    def given(self) -> set[str]:
        return {each.partition("=")[0].lstrip("+~").partition(".")[0] for each in self.settings}

    @property
    def command(self) -> str:
        site = ["--site", str(self.site)] if self.site else []
        site += ["--adapt"] if self.adapt else []
        words = [self.dataset, "MODEL_DIR", *site, "--metric", self.metric, *self.settings]
        return shlex.join(["shiftbed", "deploy", *words])


def deploy(request: DeployRequest, start: float) -> str:
    """Make and save a model, and return its card as text.

    The text is empty where the settings say not to train here and now. A time limit counts from
    `start`.
    """
    if request.adapt and not request.site:
        raise UserError("--adapt needs a site to adapt to. Add --site PATH.")
    if not (request.output / CARD_FILE).exists():
        check_folder_is_free(request.output)
    configs = _compose_configs(request)
    if is_blend := _is_for_a_blend(configs[0], request):
        _check_blend_settings(configs, request)
    configs = [_with_encoder(each, request) for each in configs]
    config = configs[0]
    sweeps = [] if is_blend else _plan_sweeps(configs, request)
    dataset = sweeps[0].dataset if sweeps else open_dataset(data_request(config))
    samples = (
        sweeps[0].feed.samples
        if sweeps
        else samples_for_blend(config.part(TrainingProtocol), dataset)
    )
    reader = site_reader_for(samples)
    if request.onnx:
        reader.check_onnx_possible()
    if config.view == "site":
        require_site_for_site_view(has_site=request.site is not None)
    site = reader.read_path(request.site, config.columns) if request.site else None
    cache_dir, named = data_request(config).cache_dir, source_names(config, dataset)
    sources = [at for at, name in enumerate(dataset.short_names) if name in named or not named]
    with inherit_privacy(request.site or request.output):  # The cache notes its files' names.
        metric = find_metric(config.metric, dataset.subgroups, dataset.label_type)
        about = (config.columns.label, sources, "" if request.force else "add --force")
        job = DeployJob.validate(
            dataset, samples, site, metric, *about, cache_dir, config.skip_unreadable
        )
        key = _deployment_hash(config, job, sweeps, request)
    if (request.output / CARD_FILE).exists():
        return _card_of_existing_model(request.output, key)

    if is_blend and config.dry_run:
        say(f"This would blend estimators on {len(dataset):,} rows. Nothing was written.")
        return ""
    if is_blend and config.prepare_only:
        assert isinstance(samples, Rows)
        with inherit_privacy(user_path(request.dataset)):
            samples.with_vectors(dataset, cache_dir, "cpu")
        say(f"The caches and weights are ready in {cache_dir}.")
        return ""
    if is_blend:
        collect_less_often()
        for warning in dataset.warnings:
            warn(warning)
        threads = config.workers or usable_cores()
        how = (config.class_balanced, start + config.budget_seconds, threads, config.seeds[0])
        recipe = BlendSettings(
            metric, _estimator_factories(config, job), sources, *how, start, request.adapt
        )
        is_on_cpu = config.device == "cpu" or (config.device == "auto" and not dataset.texts)
        with inherit_privacy(user_path(request.dataset)):
            deployment = job.deploy_blend(
                recipe, cache_dir, "cpu" if is_on_cpu else planned_device(config)
            )
    elif not (found := _deploy_by_sweeps(job, sweeps, request)):
        return ""
    else:
        deployment = found
    return _save(deployment, job, request, key)


def _compose_configs(request: DeployRequest) -> list[SweepConfig]:
    """Return a config for each study that the request asks for, such as one for each backbone."""
    studies, given = (
        overrides_by_study([f"dataset={request.dataset}", *request.settings]),
        request.given,
    )
    configs = [compose_config(each, for_images="deploy") for each in studies]
    if configs[0].preset == "deploy" and given.isdisjoint({"preset", "backbone"}):
        configs = [replace(config, backbone=name) for config in configs for name in BACKBONES]
    for config in configs:
        config.metric = config.metric if "metric" in given else request.metric
        config.class_balanced |= (
            config.metric in CLASS_BALANCED_METRICS and "class_balanced" not in given
        )
    return configs


def _is_for_a_blend(config: SweepConfig, request: DeployRequest) -> bool:
    """Return whether the data is a table, and the settings name no network and no preset."""
    if not config.tabular or "preset" in request.given:
        return False
    if not config.algorithms:
        return True
    from algorithms.registry import find_object, is_algorithm

    return not any(is_algorithm(find_object(name)) for name in config.algorithms)


def _check_blend_settings(configs: Sequence[SweepConfig], request: DeployRequest) -> None:
    """Refuse a setting that a blend would have to ignore."""
    remedy = "For a sweep of networks in place of the blend, add preset=table."
    if unused := sorted(request.given - _BLEND_SETTINGS):
        raise UserError(
            f"A table gets a blend of estimators, which has no use for {unused[0]}. Leave it out. "
            f"{remedy}"
        )
    if not configs[0].algorithms and (unowned := request.given & {"grid", "hparams"}):
        raise UserError(
            f"{min(unowned)} sets the hyperparameters of named estimators. Name them, as in "
            f"algorithms=[linear,forest]. {remedy}"
        )
    if len(configs) > 1:
        raise UserError(f"A table's blend takes one data set and one backbone. {remedy}")


def _with_encoder(config: SweepConfig, request: DeployRequest) -> SweepConfig:
    """Return the config with the encoder of a table's texts, where the new site has a say in it."""
    if not (config.tabular and request.site):
        return config
    read_site = methodcaller("read_path", request.site, config.columns)
    dataset = open_dataset(data_request(config))
    protocol = with_encoder_for_site(config.part(TrainingProtocol), dataset, read_site)
    return replace(config, backbone=protocol.backbone)


def _named_estimators(config: SweepConfig) -> list[tuple[Trial, Any]]:
    """Return each trial of the estimators that the settings name, with the object that it names."""
    if not config.algorithms:
        return []
    from sweeps.grid import trials_with_objects

    return trials_with_objects(config)


def _estimator_factories(config: SweepConfig, job: DeployJob) -> dict:
    """Return a function that builds each named estimator, for each cell of its grid."""
    learners = {}
    for trial, maker in _named_estimators(replace(config, seeds=config.seeds[:1])):
        settings = ", ".join(f"{key}={value}" for key, value in trial.hparams.items())
        name = trial.algorithm.rpartition(".")[2] + f" [{settings}]" * bool(settings)
        learners[name] = partial(build_estimator, maker, seed=trial.seed, settings=trial.hparams)
    job.check_estimators_can_be_saved(learners)
    return learners


def _plan_sweeps(configs: Sequence[SweepConfig], request: DeployRequest) -> list[Sweep]:
    """Plan a sweep for each backbone, which leaves out each site in turn, and then none."""
    from sweeps.planning import plan_sweep

    sweeps = [plan_sweep(config, request.command, is_for_deploying=True) for config in configs]
    if len({sweep.dataset.fingerprint for sweep in sweeps}) > 1:
        raise UserError("A model is made from one data set. Put all the labelled sites in one.")
    if sweeps[0].folder.path.resolve().is_relative_to(request.output.resolve()):
        raise UserError(
            f"The runs would go inside {request.output}. Set out= to a folder outside it."
        )
    return sweeps


def _deploy_by_sweeps(
    job: DeployJob, sweeps: Sequence[Sweep], request: DeployRequest
) -> Deployment | None:
    """Return a deployment of networks, or None if their runs are not to be trained here and now."""
    from sweeps.deploy.fitting.networks import fit_networks

    backbones = tuple(sweep.config.backbone for sweep in sweeps)
    are_rivals = backbones == BACKBONES and "backbone" not in request.given
    if not (found := fit_networks(sweeps, job.site, request.adapt, request.onnx, are_rivals)):
        return None
    fit_result, sweep = found
    job.record["warnings"] = sweep.study.warnings
    samples = sweep.feed.samples
    if isinstance(samples, Rows):
        samples = samples.with_vectors(sweep.dataset, sweep.context.request.cache_dir, "cpu")
    return job.calibrate(fit_result, samples)


def _save(deployment: Deployment, job: DeployJob, request: DeployRequest, key: str) -> str:
    """Write the model's folder with its cards and predictions, and return the card as text."""
    model, text = deployment.model, as_text(deployment.card)
    files = deployment.card.files(without_paths(request.command))
    if deployment.site and deployment.site_predictions:
        files[PREDICTIONS_FILE] = as_csv(
            deployment.site, model.kind.answers(deployment.site_predictions.outputs), with_ids=False
        )
    if request.onnx:
        from sweeps.deploy.model.onnx_export import ONNX, as_onnx

        files[ONNX] = as_onnx(model, job.samples.items)
    model.description["deployment"] = {"key": key, "card": text}
    private = [PREDICTIONS_FILE] if request.site and is_private(request.site) else []
    write_folder(request.output, model.description, model.weights, files, private)
    return text


def _deployment_hash(
    config: SweepConfig, job: DeployJob, sweeps: Sequence[Sweep], request: DeployRequest
) -> str:
    """Return a hash of the data, the site, the code and every setting that makes the model."""
    site, cache_dir = job.site, data_request(config).cache_dir
    at_site = site and [hashlib.sha256(site.hashes(cache_dir).tobytes()).hexdigest(), site.cells]
    made_of: list = [[sweep.study.name, run.folder.name] for sweep in sweeps for run in sweep.jobs]
    if not sweeps:
        codes = [source_digest(maker) for _, maker in _named_estimators(config)]
        made_of = [job.dataset.fingerprint, job.samples.preprocessing, codes]
    settings = {key: value for key, value in asdict(config).items() if key not in _MACHINE_SETTINGS}
    return digest([made_of, at_site, settings, request.onnx, request.adapt])


def _card_of_existing_model(output: Path, key: str) -> str:
    """Return the card of the model in `output`, or refuse if it is another model or damaged."""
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
