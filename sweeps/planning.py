"""A config and a data set, turned into a study and its frozen list of jobs."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from algorithms.registry import find_object, source_digest
from benchmark.backbones import SMALL_NETWORKS, weights_key
from benchmark.common.errors import UserError
from benchmark.common.files import digest, user_path
from benchmark.common.machine import default_cache_dir, usable_cores
from benchmark.config import Execution, Protocol, RunConfig
from benchmark.data.dataset import Dataset
from benchmark.data.opening import DataRequest, open_dataset
from benchmark.inputs import samples_of
from benchmark.inputs.samples import Samples
from benchmark.store.candidates import Study
from benchmark.store.studies import Plan, PlannedRun, StudyFolder
from benchmark.training import find_learner
from benchmark.training.progress import require_tensorboard
from selection.metrics import find_metric
from sweeps.composing import changes_from_preset, compose_config, each_study, planned_device
from sweeps.grid import expand
from sweeps.jobs import Job, JobContext
from sweeps.precision import AUTOMATIC, settled_embedding_precision, settled_precision
from sweeps.roles import check_splits, sources_of, unseen_sets
from sweeps.schema import SweepConfig


@dataclass(frozen=True)
class Sweep:
    config: SweepConfig
    dataset: Dataset
    samples: Samples
    study: Study
    folder: StudyFolder
    plan: Plan
    jobs: list[Job]
    context: JobContext

    def record(self) -> None:
        if self.dataset.subgroups:
            self.folder.write_groups(self.dataset.subgroups)
        self.folder.record(self.study, self.plan)


def plan_sweeps(overrides: Sequence[str], config_dir: Path | None = None) -> list[Sweep]:
    """One for each study that a command asks for."""
    options = ["--config-dir", str(config_dir)] if config_dir else []
    command = shlex.join(["shiftbed", "sweep", *options, *overrides])
    configs = [compose_config(each, config_dir) for each in each_study(overrides)]
    return [plan_sweep(each, command, config_dir) for each in configs]


def plan_sweep(
    config: SweepConfig,
    command: str,
    config_dir: Path | None = None,
    is_for_deploying: bool = False,
) -> Sweep:
    """It writes no run."""
    if not (trials := expand(config)):
        raise UserError("This sweep has no runs: no block of its grid takes these seeds.")
    if config.tensorboard:
        require_tensorboard()
    execution = replace(config.part(Execution), device=planned_device(config))
    if config.launcher.name == "local":
        execution.threads = min(execution.threads, usable_cores())
    protocol = _settled_protocol(config, execution.device)
    weights = weights_key(protocol.weights)
    cache_dir = _absolute(config.cache_dir) if config.cache_dir else default_cache_dir().absolute()
    request = DataRequest(
        config.dataset,
        _absolute(config.data_dir),
        cache_dir,
        config.skip_unreadable,
        config.columns,
        tuple(protocol.pixel_range),
    )
    dataset = open_dataset(request)
    samples = samples_of(protocol).of(dataset)
    protocol.sources = sources_of(config, dataset)
    changes = changes_from_preset(config, config_dir) | {"sources": protocol.sources}
    if not protocol.sources:
        del changes["sources"]
    held_out_sets = unseen_sets(config, protocol.sources, dataset, is_for_deploying)
    doubts = check_splits(protocol, config.scoring.min_cell_size, dataset, trials, held_out_sets)
    for name, trial in {trial.algorithm: trial for trial in trials}.items():
        find_learner(name).check(trial, samples, dataset, cache_dir)

    groups = dataset.subgroups
    find_metric(config.metric, groups)
    study = Study(
        dataset=dataset.name,
        preset=config.preset,
        backbone=protocol.backbone,
        domains=list(dataset.domains),
        short_names=list(dataset.short_names),
        classes=list(dataset.classes),
        fingerprint=dataset.fingerprint,
        weights=weights,
        search=config.search,
        reported_split=config.reported_split,
        protocol=changes,
        protocol_key=digest(protocol.identity(weights)),
        inputs=samples.kind,
        settings=protocol.identity(weights),
        groups={column: digest(codes.tolist()) for column, codes in groups.items()},
        warnings=[*dataset.warnings, *doubts],
    )
    folder = StudyFolder.of(study, _absolute(config.out))
    digests = {name: source_digest(find_object(name)) for name in {x.algorithm for x in trials}}
    jobs: dict[str, Job] = {}
    planned = {}
    for trial in trials:
        source = digests[trial.algorithm]
        for target, held_out in held_out_sets:
            own = {**vars(trial), "target": target, "held_out": held_out}
            run = RunConfig(**own, protocol=protocol, weights_key=weights, source_digest=source)
            name = run.name(dataset.fingerprint)
            jobs[name] = Job(run, folder.run(name))
            planned[name] = PlannedRun(**own, run=name, slot=run.slot())
    plan = Plan(list(planned.values()), config.scoring.to_dict(), command)
    context = JobContext(
        request,
        dataset.fingerprint,
        protocol,
        execution,
        config.scoring,
        plan.scoring_key,
        is_precision_automatic=config.precision in AUTOMATIC,
    )
    return Sweep(config, dataset, samples, study, folder, plan, list(jobs.values()), context)


def _absolute(path: str) -> Path:
    return user_path(path).absolute()


def _settled_protocol(config: SweepConfig, device: str) -> Protocol:
    protocol = config.part(Protocol)
    if protocol.weights == "pretrained" and protocol.backbone in SMALL_NETWORKS:
        protocol.weights = "random"  # They have no others.
    if protocol.weights not in ("pretrained", "random"):
        protocol.weights = str(_absolute(protocol.weights))
    protocol.precision = settled_precision(config, device)
    protocol.embedding_precision = settled_embedding_precision(config, protocol.precision)
    return protocol
