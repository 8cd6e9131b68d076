"""Building one candidate table for each study from DomainBed's records.

DomainBed is the benchmark of Gulrajani and Lopez-Paz (2021). A *record* is one checkpoint's line in
its results file. `test_envs` are the indices of a run's unseen domains. `in_acc` and `out_acc` are
each domain's accuracy on its 80% and its 20% split. `hparams_seed` numbers a random search's *draw*
of hyperparameters, and `trial_seed` is what shiftbed calls the seed.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.common.errors import UserError, join_first_few
from benchmark.common.files import digest, slug
from benchmark.store.candidates import UNFINISHED, CandidateTable, MissingRun, Study, candidate_rows
from benchmark.store.naming import Trial
from selection.external.domainbed.records import (
    RESULTS_NAME,
    CheckpointRecord,
    read_records,
    study_of,
)

_DEFAULT_STEPS = 5001
_ARGS_THAT_IDENTIFY_A_RUN = (
    "dataset",
    "algorithm",
    "test_envs",
    "trial_seed",
    "hparams_seed",
    "seed",
    "steps",
)
_RUN_LOG_NAMES = {"out.txt", "err.txt"}
_RUN_FOLDER_NAME = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class _Run:
    name: str
    study: Study
    records: list[CheckpointRecord]  # one for each step, in order
    is_finished: bool


def read_sweep(root: Path) -> list[CandidateTable]:
    """Return a table for each study in a DomainBed folder or results file, if there are any.

    As in DomainBed, an unfinished run counts as far as it got. The study's warnings name what
    was left out.
    """
    files, left_out = _find_results(root)
    if not files:
        return []
    runs: dict[str, _Run] = {}
    for path in files:
        file_runs, faults = _runs_in(path)
        left_out += [f"{path.relative_to(root.parent)}: {fault}" for fault in faults]
        for run in file_runs:
            # A run may have been copied, perhaps before its end.
            if run.name not in runs or len(run.records) > len(runs[run.name].records):
                runs[run.name] = run
    if not runs:
        raise UserError(
            f"{root} holds no usable DomainBed record: {join_first_few(left_out, separator='; ')}. "
            "Give the folder that DomainBed's sweep wrote to, once a run has reached a checkpoint."
        )
    by_study = defaultdict(list)
    for name in sorted(runs):
        by_study[digest(asdict(runs[name].study))].append(runs[name])
    tables = [_table(group, left_out, root) for group in by_study.values()]
    return sorted(tables, key=lambda table: (table.study.dataset, table.study.backbone))


def _find_results(root: Path) -> tuple[list[Path], list[str]]:
    """Return the results files under `root`, and a note for each run folder that lacks one."""
    if root.is_file():
        return [root], []
    paths = []
    left_out = []
    for folder, subfolders, files in os.walk(root):
        # Skip shiftbed's own studies. Each has thousands of files, and no DomainBed run.
        below = [] if "study.json" in files else subfolders
        subfolders[:] = sorted(name for name in below if not name.startswith("."))
        # A sweep is often put together from links to runs, which the walk does not enter.
        linked = [Path(folder, name, RESULTS_NAME) for name in subfolders]
        paths += [path for path in linked if path.parent.is_symlink() and path.is_file()]
        if RESULTS_NAME in files:
            paths.append(Path(folder, RESULTS_NAME))
        elif _RUN_LOG_NAMES.intersection(files) or _RUN_FOLDER_NAME.fullmatch(Path(folder).name):
            left_out.append(f"{Path(folder).relative_to(root.parent)}: it has no {RESULTS_NAME}")
    return paths, left_out


def _runs_in(path: Path) -> tuple[list[_Run], list[str]]:
    """Return the runs in one results file, and a description of each problem in it."""
    try:
        records, faults = read_records(path)
    except OSError as error:
        return [], [f"it can't be read ({error.strerror})"]
    if not records and not faults:
        return [], ["it is empty"]
    by_run: dict[str, dict[int, CheckpointRecord]] = defaultdict(dict)
    for record in records:
        # DomainBed appends, so a restarted run repeats steps, and a folder may hold several runs.
        settings = [record.args.get(name) for name in _ARGS_THAT_IDENTIFY_A_RUN]
        by_run[digest([settings, record.hparams, vars(study_of(record))], 8)][record.step] = record
    if repeated := len(records) - sum(map(len, by_run.values())):
        faults.append(f"{repeated} line(s) have a step that a later line repeats")

    folder = path.absolute().parent
    runs = []
    for key, by_step in by_run.items():
        ordered = [by_step[step] for step in sorted(by_step)]
        last = ordered[-1]
        if len(last.test_envs) == len(last.in_acc):
            faults.append("a run holds out every domain")
            continue
        # DomainBed's own folder names are hashes of the settings. Others may recur.
        is_unique = len(by_run) == 1 and _RUN_FOLDER_NAME.fullmatch(folder.name)
        name = folder.name if is_unique else f"{slug(folder.name)}-{key}"
        runs.append(_Run(name, study_of(last), ordered, _is_finished(last, folder)))
    return runs, faults


def _is_finished(last: CheckpointRecord, folder: Path) -> bool:
    """Return whether a run reached its last step.

    The number of steps is preferred to the `done` file, which is often not copied, and may sit
    beside a truncated copy of the records.
    """
    if isinstance(steps := last.args.get("steps"), int):
        return last.step + 1 >= steps
    return (folder / "done").exists() or last.step + 1 >= _DEFAULT_STEPS


def _table(runs: list[_Run], left_out: list[str], root: Path) -> CandidateTable:
    warnings = (
        [f"Left out of DomainBed's sweep: {join_first_few(left_out, separator='; ')}"]
        if left_out
        else []
    )
    missing_runs = [
        MissingRun(
            run.name,
            run.records[0].args["algorithm"],
            target,
            UNFINISHED,
            f"it stops at step {run.records[-1].step}, and counts as far as that",
        )
        for run in runs
        if not run.is_finished
        for trial in _trials(run)
        # `roles` are (target, held-out domain) pairs. Of two unseen domains, each is the target
        # once.
        for target, _ in trial.roles
    ]
    return CandidateTable(
        replace(runs[0].study, warnings=warnings),
        pd.DataFrame([row for run in runs for row in _rows(run)]),
        missing_runs,
        provenance={"left_out": left_out} if left_out else {},
        path=root,
    )


def _trials(run: _Run) -> list[Trial]:
    """Return a run's trial or, if it has over two unseen domains, one with each as the target."""
    first = run.records[0]
    unseen = [run.study.short_names[env] for env in first.test_envs]
    return [
        Trial(
            algorithm=first.args["algorithm"],
            hparams=first.hparams,
            draw=first.args["hparams_seed"],
            seed=first.args["trial_seed"],
            **dict(zip(("target", "held_out"), target_and_held_out, strict=False)),
        )
        for target_and_held_out in ([[each] for each in unseen] if len(unseen) > 2 else [unseen])
    ]


def _rows(run: _Run) -> Iterator[dict[str, Any]]:
    """Yield the candidate table's rows for a run."""

    def candidate(trial: Trial, record: CheckpointRecord) -> dict[str, Any]:
        # A study may restrict its sources. A domain's short name is its key in tables.
        kept_domains = [*run.study.protocol.get("sources", run.study.short_names), trial.target]
        accuracies = zip(run.study.short_names, record.in_acc, record.out_acc, strict=True)
        domains = {
            name: {"train_acc": train, "val_acc": val}
            for name, train, val in accuracies
            if name in kept_domains
        }
        return {"name": f"step{record.step}", "step": record.step, "domains": domains, "scores": {}}

    for trial in _trials(run):
        yield from candidate_rows(run.name, trial, [candidate(trial, x) for x in run.records])
