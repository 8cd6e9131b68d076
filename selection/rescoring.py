"""Scoring a study's stored snapshots again, with no data set and no training.

To *score* a candidate is to measure its features' V and I. A *plan* is one sweep's stored list of
runs, with its scoring settings. A *scoring key* is the hash of those settings, under which scores
are stored.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from benchmark.common.console import progress_bar, say
from benchmark.common.errors import UserError
from benchmark.store.candidates import TABLE_NAME, runs_in, write_table
from benchmark.store.runs import RunFolder, RunIsBusyError
from benchmark.store.studies import StudyFolder, find_studies, latest_runs, scoring_key
from selection.evaluation import with_all_scores
from selection.scoring import ScoringSettings, score_candidate, unscored_candidates

SETTINGS = [field.name for field in fields(ScoringSettings)]  # the scoring settings' names


def studies_in(folder: Path) -> list[StudyFolder]:
    """Return the studies in a folder, or raise UserError if there are none."""
    if studies := find_studies(folder):
        return studies
    raise UserError(
        f"{folder} holds no sweep. Give the folder that a sweep wrote to (its `out`); "
        f"a stored {TABLE_NAME} has no snapshots."
    )


def scoring_settings_of(study: StudyFolder, changes: Mapping[str, Any]) -> ScoringSettings:
    """Return the study's latest scoring settings, with `changes` applied and checked."""
    stored = [plan.scoring for plan in study.plans()] or [{}]
    kept = {name: value for name, value in stored[-1].items() if name in SETTINGS}
    settings = ScoringSettings(**{**kept, **changes})
    settings.check()
    return settings


def rescore(study: StudyFolder, changes: Mapping[str, Any], threads: int | None = None) -> int:
    """Score a study with changed settings, and return how many candidates had to be scored.

    Reports switch to the new scores only once all are stored, and the old ones are kept.
    """
    plans = study.plans()
    if not plans:
        return 0
    settings = scoring_settings_of(study, changes)
    count = score_runs(unscored_runs(study, settings), settings, threads)
    for plan in plans:
        study.record(study.study(), replace(plan, scoring=settings.to_dict()))
    # This adds every metric that the stored predictions give, and the ensembles' results.
    table = with_all_scores(study.table())
    write_table(study.path / TABLE_NAME, table)
    if table.missing_runs:
        say(f"{len(table.missing_runs)} planned run(s) in {study.path} are not finished.")
    return count


def unscored_runs(study: StudyFolder, settings: ScoringSettings) -> dict[RunFolder, list[str]]:
    """Return, by run, the candidates that lack these scores and have the snapshots to get them.

    Raises UserError if changing the scoring would drop any run from the study's report.
    """
    plans = study.plans()
    key = scoring_key(settings.to_dict())
    # A run that was planned again for other data or code counts only in its latest version.
    folders = [study.run(planned.run) for planned in latest_runs(plans)]
    finished = {
        each: unscored_candidates(each, key) for each in folders if each.status()[0] == "done"
    }
    scorable = {
        each: names
        for each, names in finished.items()
        if all(each.has_snapshot(x, settings.layer) for x in names)
    }
    reported = runs_in(study.table()) if plans and plans[-1].scoring_key != key else set()
    if lost := sorted(reported - {folder.name for folder in scorable}):
        current_scoring = ", ".join(f"{name}={value}" for name, value in plans[-1].scoring.items())
        raise UserError(
            f"{len(lost)} of {len(reported)} runs in {study.path} can't be scored again, as their "
            f"snapshots are gone or were never kept (the first is {lost[0]}). Nothing has changed. "
            f"Keep the study's scoring ({current_scoring}), restore the snapshots, or sweep into "
            "a new folder (out=) with keep_snapshots=true."
        )
    return {folder: names for folder, names in scorable.items() if names}


def score_runs(
    work: Mapping[RunFolder, list[str]], settings: ScoringSettings, threads: int | None = None
) -> int:
    """Score the listed candidates of each run, store the scores, and return their number.

    `work` has the candidates' names, by their run's folder.
    """
    count = sum(map(len, work.values()))
    key = scoring_key(settings.to_dict())
    with progress_bar(count, "Scoring", "candidate") as progress:
        for folder, names in work.items():
            for name in names:
                _score(folder, name, settings, key, threads)
                progress.update()
    return count


def _score(
    folder: RunFolder, name: str, settings: ScoringSettings, key: str, threads: int | None
) -> None:
    try:
        with folder.claim():
            scores = score_candidate(folder.read_candidate(name, settings.layer), settings, threads)
            folder.write_scores(key, name, scores)
    except RunIsBusyError:
        raise UserError(
            f"Another process is working on {folder.path}. Try again when it has ended."
        ) from None
    except UserError as error:
        raise UserError(
            f"Can't score {folder.path}: {str(error).rstrip('.')}. The study keeps its scores."
        ) from None
