"""Which of a sweep's candidates an export holds."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError, suggest
from benchmark.store.candidates import NO_TARGET
from benchmark.store.studies import StudyFolder, find_studies
from selection.criteria import BASELINE, Criterion
from selection.criteria.registry import find_way
from selection.predictions.ensembles import predictors_of
from selection.predictions.reading import Predictor
from selection.report import summarise
from selection.report.cautions import pick_warnings
from selection.report.options import Options
from selection.report.summary import Summary
from selection.statistics import over_seeds
from sweeps.targets import find_target, spellings


@dataclass(frozen=True)
class Chosen:
    members: list[Predictor]
    how: dict[str, Any]

    @property
    def provenance(self) -> dict[str, Any]:
        paths = dict.fromkeys(member.folder.path.parents[1] for member in self.members)
        studies = list(map(StudyFolder, paths))
        commands = dict.fromkeys(plan.command for study in studies for plan in study.plans())
        return {"study": asdict(studies[0].study()), "commands": [*commands], "selection": self.how}


def _studies(place: Path) -> list[StudyFolder]:
    if studies := find_studies(place):
        return studies
    raise UserError(
        f"{place} holds no sweep. Give the folder that a sweep wrote to (its `out`); "
        "a stored table has no weights."
    )


def _several(place: Path, studies: Sequence[StudyFolder], other_way: str = "") -> UserError:
    paths = "".join(f"\n  {study.path}" for study in studies)
    return UserError(
        f"{place} holds several studies. {other_way}Give one of these in its place:{paths}"
    )


def by_name(place: Path, run: str, step: int | None) -> Chosen:
    runs = {x: [each.run for plan in x.plans() for each in plan.runs] for x in _studies(place)}
    if len(studies := [study for study in runs if run in runs[study]]) > 1:
        raise _several(place, studies)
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
    return Chosen([Predictor(folder, by_step[step])], {"criterion": None})


def summary_of(place: Path, options: Options) -> Summary:
    studies = _studies(place)
    if len(studies) > 1 and not options.pool:
        raise _several(place, studies, "--pool chooses among those of one data set. ")
    summaries = summarise([study.table() for study in studies], options)
    if len(summaries) > 1:
        raise _several(place, studies, "They differ in their data, or in how they are scored. ")
    return summaries[0]


def by_criterion(summary: Summary, name: str, wanted_target: str | None) -> Chosen:
    """It warns of whatever makes the choice doubtful."""
    criterion, target = find_way(name), _target(summary, wanted_target)
    if target not in summary.pools:
        raise UserError(f"No run for the target {target} is done and scored. Finish the sweep.")
    pool, doubts = summary.pools[target], list(summary.table.study.warnings)
    if lacking := [column for column in criterion.columns if column not in summary.candidates]:
        raise UserError(f"These runs lack {lacking[0]}, which {name} reads. Use another criterion.")
    choice = pool.choose(criterion, summary.settings)
    if choice.position is None:
        cause = criterion.why_ineligible or "these runs lack what it reads"
        raise UserError(f"No candidate is eligible for {name}: {cause}. Use another criterion.")
    if criterion.access == "labels":
        doubts.append("The oracle sees the target, so its accuracy there flatters.")
    if missing := sum(absence.target == target for absence in summary.table.absences):
        doubts.append(f"The pool lacks {missing} planned run(s), so the pick may change.")
    if choice.n_tied and not criterion.combines:
        doubts.append(
            f"{choice.n_tied} other candidate(s) have the same score, so the step and the run's "
            "name decided."
        )
    for doubt in (*doubts, *pick_warnings(summary, [criterion], [target])):
        warnings.warn(doubt, stacklevel=1)
    members = (
        summary.judge.members(pool)
        if criterion.combines
        else pool.take(np.array([choice.position]))
    )
    how = {"criterion": name, "metric": summary.metric.name, "target": target, "r0": choice.r0}
    pool_facts = {"score": choice.score, "pool_size": len(pool), "missing_runs": missing}
    return Chosen(
        predictors_of(members), {**how, **pool_facts, "figures": _figures(summary, name, target)}
    )


def _figures(summary: Summary, name: str, target: str) -> dict[str, float]:
    """The metric in percent, by what it was measured on."""
    label, cell = summary.metric.label, summary.cell(target, find_way(name))
    found = {
        f"{label} on validation": cell.val_accuracy,
        f"{label} on {target}, unseen": cell.accuracy,
    }
    return {where: value for where, value in found.items() if value is not None}


def better_ways(summary: Summary, used: Criterion, is_adapted: bool) -> list[str]:
    """A sentence for each way that beats the one used on the held-out domains, beyond noise."""
    if is_adapted or not summary.has_targets:
        return []
    pools, found = summary.seed_pools, []
    own = pools.accuracies(used, summary.settings)
    for rival in summary.criteria:
        if rival.name == BASELINE or rival.combines:
            gain = over_seeds(pools.accuracies(rival, summary.settings) - own)
            if gain and gain.mean > 0 and gain.excludes_zero:
                flags = "ensemble --site PATH" if rival.access == "inputs" else rival.name
                found.append(
                    f"On this study's held-out domains, --criterion {flags} is {gain.mean:.2f} "
                    f"points better (95% interval {gain.low:.2f} to {gain.high:.2f})."
                )
    return found


def _target(summary: Summary, wanted: str | None) -> str:
    study = summary.table.study
    planned = {*summary.unfinished_targets, *summary.pools}
    targets = [each for each in (NO_TARGET, *study.short_names) if each in planned]
    if wanted is None:
        if len(targets) == 1 or NO_TARGET in targets:
            return targets[0]
        raise UserError(
            f"This sweep has a pool for each of the targets {', '.join(targets)}. Choose one with "
            "--target, or sweep with targets=[none] for a model that trains on all domains."
        )
    found = find_target(wanted, spellings(study.domains, study.short_names, targets))
    if found not in targets:
        raise UserError(f"No run has the target '{wanted}'. Choose from: {', '.join(targets)}.")
    return str(found)
