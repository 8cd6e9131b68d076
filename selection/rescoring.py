"""Scoring a study's stored snapshots again, with no data set and no training."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from benchmark.common.console import progress_bar, say
from benchmark.common.errors import UserError
from benchmark.store.candidates import TABLE_NAME, write_table
from benchmark.store.runs import RunFolder, RunIsBusyError
from benchmark.store.studies import StudyFolder, find_studies, latest_runs
from selection.predictions.ensembles import completed
from selection.scoring import ScoringSettings, score_candidate, unscored

SETTINGS = [field.name for field in fields(ScoringSettings)]


def studies_in(folder: Path) -> list[StudyFolder]:
    if studies := find_studies(folder):
        return studies
    raise UserError(
        f"{folder} holds no sweep. Give the folder that a sweep wrote to (its `out`); "
        f"a stored {TABLE_NAME} has no snapshots."
    )


def rescore(study: StudyFolder, changes: Mapping[str, Any], threads: int | None = None) -> int:
    """Score a study with some of its settings changed. Returns how many candidates needed it.

    Reports switch to the new scores only once all are stored, and the old ones are kept.
    """
    plans = study.plans()
    if not plans:
        return 0
    kept = {name: value for name, value in plans[-1].scoring.items() if name in SETTINGS}
    settings = ScoringSettings(**{**kept, **changes})
    settings.check()
    plans = [replace(plan, scoring=settings.to_dict()) for plan in plans]
    key = plans[-1].scoring_key

    folders = [study.run(planned.run) for planned in latest_runs(plans)]
    finished = [folder for folder in folders if folder.status()[0] == "done"]
    work = [(folder, name) for folder in finished for name in unscored(folder, key)]
    if bare := sorted({folder.name for folder, name in work if not folder.has_snapshot(name)}):
        raise UserError(
            f"{len(bare)} of {len(finished)} runs in {study.path} lack a snapshot (the first is "
            f"{bare[0]}), so the study keeps its scores. Restore the snapshots, or delete those "
            "runs' folders and sweep again with keep_snapshots=true."
        )
    with progress_bar(len(work), "Scoring", "candidate") as progress:
        for folder, name in work:
            _score(folder, name, settings, key, threads)
            progress.update()

    for plan in plans:
        study.record(study.study(), plan)
    write_table(study.path / TABLE_NAME, completed(study.table()))
    if len(finished) < len(folders):
        say(f"{len(folders) - len(finished)} planned run(s) in {study.path} are not finished.")
    return len(work)


def _score(
    folder: RunFolder, name: str, settings: ScoringSettings, key: str, threads: int | None
) -> None:
    try:
        with folder.claimed():
            scores = score_candidate(folder.read_candidate(name), settings, threads)
            folder.write_scores(key, name, scores)
    except RunIsBusyError:
        raise UserError(
            f"Another process is working on {folder.path}. Try again when it has ended."
        ) from None
    except UserError as error:
        raise UserError(
            f"Can't score {folder.path}: {str(error).rstrip('.')}. The study keeps its scores."
        ) from None
