"""Which pictures a study's page has, within a bounded cost, and why any are missing."""

from dataclasses import dataclass, field

from benchmark.common.errors import UserError
from benchmark.store.analysis import run_folder, snapshot_bytes
from benchmark.store.candidates import NO_TARGET
from selection.criteria import OURS
from selection.report.figures.expansion import expansion_plate
from selection.report.figures.explanation import explanation_plates
from selection.report.figures.gains import criteria_plates
from selection.report.figures.plates import Plate
from selection.report.summary import Summary
from selection.theory import pooling
from selection.theory.explaining import explain
from selection.theory.learnability import check_learnability
from selection.theory.measuring import feature_cloud
from selection.theory.models import ModelFeatures, load_model

MOST_CANDIDATES_POOLED = 1000
LARGEST_SNAPSHOT = 100 * 2**20
_COMMAND = "shiftbed theory sweep DIR --figures OUT"


@dataclass(frozen=True)
class Chapter:
    title: str
    text: str
    plates: list[Plate] = field(default_factory=list)
    uses_target: bool = False
    command: str = ""  # follows the text


def chapters(summary: Summary) -> list[Chapter]:
    found = []
    if plates := criteria_plates(summary):
        found.append(Chapter("How the criteria choose", "", plates, summary.has_targets))
    if summary.pools and "v_mean" in summary.table.rows:
        for title, make in (("When generalising is possible", _pool), ("Why a model varies", _why)):
            try:
                found.append(make(title, summary))
            except (UserError, OSError) as error:
                # One damaged file must not cost the reader the table.
                found.append(Chapter(title, f"This can't be drawn: {error}"))
    return found


def _pool(title: str, summary: Summary) -> Chapter:
    if not summary.has_targets:
        return Chapter(
            title, "With no target, let each source play the unseen domain:", command=_COMMAND
        )
    table = summary.table
    counted = pooling.pooled_counts(table, MOST_CANDIDATES_POOLED) or pooling.stored_counts(table)
    if counted is None:
        return Chapter(title, "This needs each feature's scores. Report on the sweep's own folder.")
    total, text = len(pooling.with_target(table)), ""
    if counted.n_candidates != total:
        text = (
            f"The figure has {counted.n_candidates:,} candidates, and the table {total:,}. "
            "To draw all that have scores:"
        )
    return Chapter(title, text, [expansion_plate(counted)], True, _COMMAND)


def _why(title: str, summary: Summary) -> Chapter:
    table = summary.table
    rows = sorted(summary.measured, key=lambda row: row.criterion.name != OURS)
    picks = [(row, cell, cell.pick) for row in rows for cell in row.cells.values() if cell.pick]
    for row, cell, pick in picks:
        folder = run_folder(table, pick.run)
        if folder is None or not folder.has_snapshot(pick.candidate):
            continue
        if snapshot_bytes(folder, pick.candidate) > LARGEST_SNAPSHOT:
            command = f"{_COMMAND} --candidate {pick.run}/{pick.candidate}"
            return Chapter(
                title, "The snapshots are too large for a quick page. Use:", command=command
            )
        model = load_model(table, pick.run, pick.candidate)
        place = "" if cell.target == NO_TARGET else f" for target {cell.target}"
        return _explained(title, f"The pick of {row.criterion.label}{place}", model, summary)
    return Chapter(title, "This needs the snapshot of a picked candidate, and none is at hand.")


def _explained(title: str, role: str, model: ModelFeatures, summary: Summary) -> Chapter:
    delta = summary.table.scoring.get("informative_threshold", 0.3)
    smallest = summary.table.scoring.get("min_cell_size", 5)
    estimator = pooling.DEFAULT_ESTIMATOR
    text = f"{role}: {model.name}."
    if model.unseen:
        cloud = feature_cloud(*model.samples, model.unseen, estimator, min_cell_size=smallest)
        text += f" {check_learnability(cloud, delta=delta)}"
    text += " For another model:"
    plates = explanation_plates(explain(model, delta, estimator, smallest))
    return Chapter(title, text, plates, bool(model.unseen), f"{_COMMAND} --candidate RUN")
