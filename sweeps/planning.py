"""A config and a data set, turned into a study and its frozen list of jobs."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from algorithms import AlgorithmError
from algorithms.registry import find_algorithm, source_digest
from benchmark.backbones import weights_key
from benchmark.common.errors import UserError, suggest
from benchmark.common.files import digest, user_path
from benchmark.common.machine import default_cache_dir, usable_cores
from benchmark.config import Execution, Protocol, RunConfig
from benchmark.data.dataset import Dataset
from benchmark.data.opening import DataRequest, open_dataset
from benchmark.data.split import split_domains
from benchmark.inputs import kind_of
from benchmark.store.candidates import NO_TARGET, Study
from benchmark.store.studies import Plan, PlannedRun, StudyFolder
from benchmark.training.needs import check_needs
from selection.metrics import find_metric
from sweeps.composing import changes_from_preset, compose_config, each_study, planned_device
from sweeps.grid import expand
from sweeps.jobs import Job, Setting
from sweeps.schema import SweepConfig
from sweeps.targets import find_target, spellings

_FEW_VALIDATION_SAMPLES = 50


@dataclass(frozen=True)
class Sweep:
    config: SweepConfig
    dataset: Dataset
    study: Study
    folder: StudyFolder
    plan: Plan
    jobs: list[Job]
    setting: Setting

    def record(self) -> None:
        if self.dataset.subgroups:
            self.folder.write_groups(self.dataset.subgroups)
        self.folder.record(self.study, self.plan)


def plan_sweeps(overrides: Sequence[str], config_dir: Path | None = None) -> list[Sweep]:
    """One for each study that a command asks for."""
    options = ["--config-dir", str(config_dir)] if config_dir else []
    command = shlex.join(["shiftbed", "sweep", *options, *overrides])
    configs = [compose_config(each, config_dir) for each in each_study(overrides)]
    return [plan_sweep(each, changes_from_preset(each, config_dir), command) for each in configs]


def plan_sweep(config: SweepConfig, changes: dict[str, Any], command: str) -> Sweep:
    """`changes` are the protocol's settings that differ from the preset's. Writes no run."""
    try:
        trials = expand(config)
    except AlgorithmError as error:
        raise UserError(str(error)) from None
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
    )
    dataset = open_dataset(request)
    if protocol.tabular != (dataset.values is not None):
        has, remedy = ("images", "probe") if protocol.tabular else ("a table", "table")
        raise UserError(
            f"{dataset.name} holds {has}, which the preset {config.preset} is not for. Set "
            f"preset={remedy}, or leave it out."
        )
    held_out_sets = _held_out_sets(config, dataset)
    _check_sources(config, dataset, held_out_sets)
    check_needs((trial.algorithm for trial in trials), protocol, dataset, cache_dir)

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
        inputs=kind_of(protocol).name,
        groups={column: digest(codes.tolist()) for column, codes in groups.items()},
        warnings=[*dataset.warnings, *_thin_validation(config, dataset)],
    )
    folder = StudyFolder.of(study, _absolute(config.out))
    digests = {name: source_digest(find_algorithm(name)) for name in {x.algorithm for x in trials}}
    jobs: dict[str, Job] = {}
    planned = {}
    # Seed by seed, so that a sweep cut short has whole seeds to show.
    for trial in sorted(trials, key=lambda trial: config.seeds.index(trial.seed)):
        source = digests[trial.algorithm]
        for target, held_out in held_out_sets:
            own = {**vars(trial), "target": target, "held_out": held_out}
            run = RunConfig(**own, protocol=protocol, weights_key=weights, source_digest=source)
            name = run.name(dataset.fingerprint)
            jobs[name] = Job(run, folder.run(name))
            planned[name] = PlannedRun(**own, run=name, slot=run.slot())
    if not jobs:
        raise UserError("This sweep has no runs: no block of its grid takes these seeds.")
    plan = Plan(list(planned.values()), config.scoring.to_dict(), command)
    setting = Setting(
        request, dataset.fingerprint, protocol, execution, config.scoring, plan.scoring_key
    )
    return Sweep(config, dataset, study, folder, plan, list(jobs.values()), setting)


def _absolute(path: str) -> Path:
    return user_path(path).absolute()


def _settled_protocol(config: SweepConfig, device: str) -> Protocol:
    protocol = config.part(Protocol)
    if protocol.weights not in ("pretrained", "random"):
        protocol.weights = str(_absolute(protocol.weights))
    if protocol.precision == "auto":
        has_bf16 = device.startswith("cuda") and (
            config.launcher.name == "slurm"
            or torch.cuda.is_bf16_supported(including_emulation=False)
        )
        protocol.precision = "bf16" if has_bf16 else "fp32"
    return protocol


def _short_name(wanted: str, dataset: Dataset) -> str:
    names = spellings(dataset.domains, dataset.short_names, (*dataset.short_names, NO_TARGET))
    found = find_target(wanted, names)
    if found is None:
        hint = suggest(wanted, names)
        if any("," in name for name in dataset.domains):
            hint += " Put a name that has a comma in double quotes."
        raise UserError(f"{dataset.name} has no domain '{wanted}'. {hint}")
    return found


def _held_out_sets(config: SweepConfig, dataset: Dataset) -> list[tuple[str, str]]:
    """(target, second held-out domain or ""). One run serves a pair in both roles."""
    names = dataset.short_names
    if NO_TARGET in names:
        raise UserError(f"No domain may be called '{NO_TARGET}', which means no target. Rename it.")
    targets = dict.fromkeys(_short_name(each, dataset) for each in config.targets or names)
    held_out_sets = [(target, "") for target in targets]
    if config.leave_one_out:
        held_out_sets += [
            (first, second)
            for index, first in enumerate(names)
            for second in names[index + 1 :]
            if first in targets or second in targets
        ]
    return held_out_sets


def _thin_validation(config: SweepConfig, dataset: Dataset) -> list[str]:
    splits = split_domains(dataset, config.seeds[0], config.stratify)
    size, name = min(zip((len(split.validation) for split in splits), dataset.domains, strict=True))
    if size >= _FEW_VALIDATION_SAMPLES:
        return []
    return [f"Validation is coarse: the split of '{name}' has only {size} {dataset.noun}(s)."]


def _check_sources(
    config: SweepConfig, dataset: Dataset, held_out_sets: list[tuple[str, str]]
) -> None:
    """Refuse now what every job would refuse after training."""
    smallest = config.scoring.min_cell_size
    for seed in config.seeds:
        usable = {}
        splits = split_domains(dataset, seed, config.stratify)
        for name, short, split in zip(dataset.domains, dataset.short_names, splits, strict=True):
            if not (len(split.train) and len(split.validation)):
                raise UserError(
                    f"The domain '{name}' has too few samples or groups to split into training "
                    "and validation. Add some, or remove the domain."
                )
            counts = np.bincount(dataset.labels[split.train], minlength=len(dataset.classes))
            usable[short] = counts >= smallest
        for unseen in held_out_sets:
            sources = [cells for name, cells in usable.items() if name not in unseen]
            without = " and ".join(name for name in unseen if name in usable)
            if not sources:
                remedy = "leave_one_out=false" if unseen[1] else "targets=[none] to train on all"
                raise UserError(
                    f"{dataset.name} has nothing to train on without {without}. Add a domain, or "
                    f"set {remedy}."
                )
            if len(sources) > 1 and np.sum(sources, axis=0).max() < 2:
                raise UserError(
                    f"No class has {smallest} training samples in each of two source domains"
                    f"{' without ' + without if without else ''}, so variation can't be measured. "
                    "Add images, or lower scoring.min_cell_size."
                )
