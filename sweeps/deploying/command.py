"""`shiftbed deploy`, from files and settings to a folder.

What loads torch is imported late, since a table's usual blend needs none.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from algorithms.versions import source_digest
from benchmark.common.console import say, warn
from benchmark.common.errors import UserError
from benchmark.common.files import as_private_as, digest, is_private, user_path
from benchmark.common.machine import collect_less_often, usable_cores
from benchmark.config import Protocol
from benchmark.data.opening import open_dataset
from benchmark.estimators.graphs import built
from benchmark.export.folder import changed_files, check_free, read_description
from benchmark.inputs.rows import Rows
from benchmark.store.naming import Trial, without_paths
from selection.metrics import find_metric
from selection.report.card import as_text
from sweeps.composing import compose_config, data_request, each_study, planned_device
from sweeps.deploying.deployed import CARD, PREDICTIONS
from sweeps.deploying.making import BY_CLASS, Deployment, Order, table_samples
from sweeps.deploying.trials import Recipe
from sweeps.roles import sources_of
from sweeps.schema import SweepConfig

if TYPE_CHECKING:
    from sweeps.planning import Sweep

# DINOv2 is far ahead on natural images; the convolutional network is for those where it is not.
BACKBONES = ("facebook/dinov2-small", "timm/resnet50.a1_in1k")
# Any other setting is about networks or their runs, and so asks for a sweep.
_OF_A_BLEND = {
    *("columns", "task", "encoding", "sources", "backbone", "algorithms", "grid", "hparams"),
    *("seeds", "metric", "plugins", "class_balanced", "budget", "workers", "threads", "device"),
    *("out", "cache_dir", "data_dir"),
}


@dataclass(frozen=True)
class Request:
    dataset: str
    output: Path
    site: Path | None = None
    metric: str = "accuracy"
    onnx: bool = False
    settings: Sequence[str] = ()
    force: bool = False

    @property
    def given(self) -> set[str]:
        return {each.partition("=")[0].lstrip("+~").partition(".")[0] for each in self.settings}

    @property
    def command(self) -> str:
        site = ["--site", str(self.site)] if self.site else []
        words = [self.dataset, "MODEL_DIR", *site, "--metric", self.metric, *self.settings]
        return shlex.join(["shiftbed", "deploy", *words])


def deploy(request: Request, start: float) -> str:
    """The card's text. It is empty where the settings say not to train here and now.

    A time limit counts from `start`.
    """
    if not (request.output / CARD).exists():
        check_free(request.output)
    config, *others = configs = _configs(request)
    is_blend = not others and _is_for_a_blend(config, request)
    sweeps = [] if is_blend else _planned(configs, request)
    dataset = sweeps[0].dataset if sweeps else open_dataset(data_request(config))
    samples = sweeps[0].samples if sweeps else table_samples(config.part(Protocol), dataset)
    if request.onnx:
        from benchmark.export.portable import check_portable

        check_portable(samples)
    if config.view == "site" and not request.site:
        raise UserError("view=site standardises numbers within a site. Add --site PATH.")
    site = samples.read(request.site, config.columns) if request.site else None
    cache_dir, named = data_request(config).cache_dir, sources_of(config, dataset)
    sources = [at for at, name in enumerate(dataset.short_names) if name in named or not named]
    with as_private_as(request.site or request.output):  # The cache notes its files' names.
        metric = find_metric(config.metric, dataset.subgroups, len(dataset.classes))
        about = (config.columns.label, sources, "" if request.force else "add --force")
        order = Order.checked(
            dataset, samples, site, metric, *about, cache_dir, config.skip_unreadable
        )
        key = _key(config, order, sweeps, request)
    if (request.output / CARD).exists():
        return _earlier_card(request.output, key)

    if is_blend:
        collect_less_often()
        for warning in dataset.warnings:
            warn(warning)
        threads = config.workers or usable_cores()
        how = (config.class_balanced, start + config.budget_seconds, threads, config.seeds[0])
        recipe = Recipe(metric, _learners(config, order), sources, *how, start)
        is_on_cpu = config.device == "cpu" or (config.device == "auto" and not dataset.texts)
        with as_private_as(user_path(request.dataset)):
            done = order.blended(recipe, cache_dir, "cpu" if is_on_cpu else planned_device(config))
    elif not (found := _by_sweeps(order, sweeps, request)):
        return ""
    else:
        done = found
    return _save(done, order, request, key)


def _configs(request: Request) -> list[SweepConfig]:
    studies, given = each_study([f"dataset={request.dataset}", *request.settings]), request.given
    configs = [compose_config(each, for_images="deploy") for each in studies]
    if configs[0].preset == "deploy" and given.isdisjoint({"preset", "backbone"}):
        configs = [replace(config, backbone=name) for config in configs for name in BACKBONES]
    for config in configs:
        config.metric = config.metric if "metric" in given else request.metric
        config.class_balanced |= config.metric in BY_CLASS and "class_balanced" not in given
    return configs


def _is_for_a_blend(config: SweepConfig, request: Request) -> bool:
    if not (config.tabular and request.given <= _OF_A_BLEND):
        return False
    if not config.algorithms:
        return request.given.isdisjoint({"grid", "hparams"})
    from algorithms.registry import find_object, is_algorithm

    return not any(is_algorithm(find_object(name)) for name in config.algorithms)


def _named(config: SweepConfig) -> list[tuple[Trial, Any]]:
    """Each trial of the estimators that the settings name, with what makes its estimator."""
    if not config.algorithms:
        return []
    from algorithms.registry import find_object
    from sweeps.grid import expand

    return [(trial, find_object(trial.algorithm)) for trial in expand(config)]


def _learners(config: SweepConfig, order: Order) -> dict:
    """Those that the settings name, with each cell of their grids."""
    learners = {}
    for trial, maker in _named(replace(config, seeds=config.seeds[:1])):
        settings = ", ".join(f"{key}={value}" for key, value in trial.hparams.items())
        name = trial.algorithm.rpartition(".")[2] + f" [{settings}]" * bool(settings)
        learners[name] = partial(built, maker, seed=trial.seed, settings=trial.hparams)
    order.check_learners(learners)
    return learners


def _planned(configs: Sequence[SweepConfig], request: Request) -> list[Sweep]:
    """For each backbone: each site left out in turn, and none."""
    from sweeps.planning import plan_sweep

    sweeps = [plan_sweep(config, request.command, is_for_deploying=True) for config in configs]
    if len({sweep.dataset.fingerprint for sweep in sweeps}) > 1:
        raise UserError("A model is made from one data set. Put all the labelled sites in one.")
    if sweeps[0].folder.path.resolve().is_relative_to(request.output.resolve()):
        raise UserError(
            f"The runs would go inside {request.output}. Set out= to a folder outside it."
        )
    return sweeps


def _by_sweeps(order: Order, sweeps: Sequence[Sweep], request: Request) -> Deployment | None:
    from sweeps.deploying.sweeping import swept  # Late, as a blend needs none of the launchers.

    backbones = tuple(sweep.config.backbone for sweep in sweeps)
    are_rivals = backbones == BACKBONES and "backbone" not in request.given
    if not (found := swept(sweeps, order.site, request.onnx, are_rivals)):
        return None
    made, sweep = found
    order.record["warnings"] = sweep.study.warnings
    samples = sweep.samples
    if isinstance(samples, Rows):
        samples = samples.ready(sweep.dataset, sweep.context.request.cache_dir, "cpu")
    return order.filled(made, samples)


def _save(done: Deployment, order: Order, request: Request, key: str) -> str:
    model, text = done.model, as_text(done.card)
    files = done.card.files(without_paths(request.command))
    if done.site and done.seen:
        files[PREDICTIONS] = model.as_csv(done.site, done.seen.outputs)
    if request.onnx:
        from benchmark.export.portable import ONNX, as_onnx

        files[ONNX] = as_onnx(model, order.samples.items)
    model.description["deployment"] = {"key": key, "card": text}
    model.save(request.output, files)
    if request.site and is_private(request.site):
        (request.output / PREDICTIONS).chmod(0o600)
    return text


def _key(config: SweepConfig, order: Order, sweeps: Sequence[Sweep], request: Request) -> str:
    site, cache_dir = order.site, data_request(config).cache_dir
    at_site = site and [
        list(site.ids()) if site.noun == "image" else [],
        hashlib.sha256(site.hashes(cache_dir).tobytes()).hexdigest(),
        site.cells,
        site.id_columns,
    ]
    made_of: list = [[sweep.study.name, job.folder.name] for sweep in sweeps for job in sweep.jobs]
    if not sweeps:
        settings = {x: asdict(config)[x] for x in ("sources", "seeds", "class_balanced", "budget")}
        codes = [[asdict(trial), source_digest(maker)] for trial, maker in _named(config)]
        made_of = [order.dataset.fingerprint, order.samples.protocol.backbone, settings, codes]
        made_of.append(order.samples.preprocessing)
    return digest([made_of, at_site, config.metric, config.members, request.onnx])


def _earlier_card(output: Path, key: str) -> str:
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
