"""`shiftbed export`: choose a sweep's candidate, and write it as a model of its own."""

import argparse
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmark.common.errors import UserError, suggest
from benchmark.common.files import user_path
from sweeps.targets import find_target, spellings

if TYPE_CHECKING:
    from benchmark.store.candidates import CandidateTable
    from benchmark.store.studies import StudyFolder

# The run's name, the candidate's, and how it was chosen.
Pick = tuple[str, str, dict[str, Any]]


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Choose a candidate of a sweep, and write it as a folder that predicts by "
        "itself: shiftbed predict OUTPUT IMAGES."
    )
    add = parser.add_argument
    add(
        "runs",
        type=user_path,
        metavar="RUNS_DIR",
        help="a sweep's `out`, or one study's folder in it",
    )
    add("output", type=user_path, metavar="OUTPUT", help="a new or empty folder")
    add("--target", help="whose pool to choose from (default: none, else the only one)")
    add("--criterion", metavar="NAME", help="as in the report (default: variation)")
    add(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers criteria of your own; may be repeated",
    )
    add("--r0", type=float, metavar="X", help="the weight of variation (default: estimated)")
    add("--run", metavar="NAME", help="export this run, without choosing")
    add("--step", type=int, metavar="N", help="that run's candidate (default: its last)")
    add(
        "--weights",
        type=user_path,
        metavar="FILE",
        help="for a probe that was swept with weights=FILE",
    )
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from benchmark.export.folder import check_free, read_description

    if options.run and (options.target or options.criterion or options.r0 is not None):
        raise UserError("--run names the model itself. Leave out --target, --criterion and --r0.")
    if options.step is not None and not options.run:
        raise UserError("--step picks among one run's candidates. Add --run NAME.")
    check_free(options.output)
    study = _find_study(options.runs, options.run)
    run, candidate, how = _named(study, options) if options.run else _chosen(study.table(), options)

    from benchmark.export.writing import export_candidate

    commands = list(dict.fromkeys(plan.command for plan in study.plans()))
    provenance = {"study": asdict(study.study()), "commands": commands, "selection": how}
    export_candidate(study.run(run), candidate, options.output, provenance, options.weights)
    print(_summary(read_description(options.output), options.output))


def _find_study(place: Path, run: str | None) -> "StudyFolder":
    from benchmark.store.studies import find_studies

    studies = find_studies(place)
    if not studies:
        raise UserError(
            f"{place} holds no sweep. Give the folder that a sweep wrote to (its `out`); "
            "a stored table has no weights."
        )
    if run:
        runs = {study: [x.run for plan in study.plans() for x in plan.runs] for study in studies}
        studies = [study for study in studies if run in runs[study]]
        if not studies:
            hint = suggest(run, (name for names in runs.values() for name in names))
            hint = hint if hint.startswith("Did") else "shiftbed report names the picks."
            raise UserError(f"{place} has no run '{run}'. {hint}")
    if len(studies) > 1:
        paths = "".join(f"\n  {study.path}" for study in studies)
        raise UserError(f"{place} holds several studies. Give one of these in its place:{paths}")
    return studies[0]


def _named(study: "StudyFolder", options: argparse.Namespace) -> Pick:
    folder = study.run(options.run)
    state, reason = folder.status()
    if state != "done":
        cause = f"{state} ({reason})" if reason else state
        raise UserError(f"The run {options.run} is not done, but {cause}. Finish the sweep first.")
    by_step = {each["step"]: each["name"] for each in folder.read("metrics")["candidates"]}
    step = max(by_step) if options.step is None else options.step
    if step not in by_step:
        steps = ", ".join(map(str, by_step))
        raise UserError(f"That run has no candidate at step {step}. Choose from: {steps}.")
    return options.run, by_step[step], {"criterion": None}


def _chosen(table: "CandidateTable", options: argparse.Namespace) -> Pick:
    from selection.criteria import OURS, Settings, choose, find_criterion, load_plugin
    from selection.criteria.builtin import ORACLE
    from selection.pools import candidates_of

    for plugin in options.plugin:
        load_plugin(plugin)
    name, rows = options.criterion or OURS, candidates_of(table)
    criterion = find_criterion(name)
    target = _target(table, options.target)
    pool = rows if rows.empty else rows[rows["target"] == target]
    if pool.empty:
        raise UserError(f"No run for the target {target} is done and scored. Finish the sweep.")
    choice = choose(pool, name, Settings(r0=options.r0))
    if choice.position is None:
        cause = criterion.why_ineligible or "these runs lack what it reads"
        raise UserError(f"No candidate is eligible for {name}: {cause}. Use another criterion.")
    if name == ORACLE:
        warnings.warn("The oracle sees the target, so its accuracy there flatters.", stacklevel=1)
    if missing := sum(absence.target == target for absence in table.absences):
        warnings.warn(
            f"The pool lacks {missing} planned run(s), so the pick may change.", stacklevel=1
        )
    if choice.n_tied:
        warnings.warn(
            f"{choice.n_tied} other candidate(s) have the same score, so the step and the run's "
            "name decided.",
            stacklevel=1,
        )
    for warning in table.study.warnings:
        warnings.warn(warning, stacklevel=1)
    row = pool.iloc[choice.position]
    how = {"criterion": name, "target": target, "r0": choice.r0, "score": choice.score}
    return row["run"], row["candidate"], {**how, "pool_size": len(pool), "missing_runs": missing}


def _target(table: "CandidateTable", wanted: str | None) -> str:
    from benchmark.store.candidates import NO_TARGET

    rows, study = table.rows, table.study
    planned = {absence.target for absence in table.absences}
    planned.update([] if rows.empty else rows.loc[rows["held_out"] == "", "target"])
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


def _summary(description: dict[str, Any], output: Path) -> str:
    provenance, config = description["provenance"], description["config"]
    how = provenance["selection"]
    lines = [f"Exported {provenance['run']}, step {provenance['step']}, to {output}"]
    if how["criterion"]:
        weight = "" if how["r0"] is None else f", with r0 = {how['r0']:.4g}"
        lines.append(f"Chosen by {how['criterion']} among {how['pool_size']} candidates{weight}")
    for domain, figures in description["recorded"].items():
        is_unseen = domain in (config["target"], config["held_out"])
        key, part = ("acc", "the whole unseen domain") if is_unseen else ("val_acc", "validation")
        lines.append(f"  {domain}: {figures[key]:.2%} on {part}")
    return "\n".join(lines)
