"""The theory's figures on a study's page, limited in size so that the page builds quickly."""

from collections.abc import Iterator

from benchmark.common.errors import UserError
from benchmark.store.analysis import snapshot_bytes, snapshot_folder
from benchmark.store.naming import NO_TARGET
from selection.criteria import OURS
from selection.evaluation import Evaluation
from selection.evaluation.comparison import pooled_rows
from selection.report.figures.expansion import expansion_plate
from selection.report.figures.explanation import explanation_plates
from selection.report.naming import full_domain_name
from selection.report.page.blocks import Block, Table, Text
from selection.theory import pooling
from selection.theory.explaining import explain_variation
from selection.theory.learnability import check_learnability
from selection.theory.models import load_model
from selection.theory.samples import feature_cloud

MOST_CANDIDATES_POOLED = 1000
LARGEST_SNAPSHOT = 100 * 2**20
_MOST_PAIRS = 10_000  # roughly, pairs of (domain, class) cells to compare
_COMMAND = "shiftbed theory sweep DIR --figures OUT"


def theory_blocks(evaluation: Evaluation) -> Iterator[Block]:
    """Yield the theory chapter. A figure that can't be drawn is replaced by a message."""
    if evaluation.pools and "v_mean" in evaluation.table.rows:
        for make in (_expansion, _one_model)[
            : 1 if not evaluation.table.study.label_type.has_classes else 2
        ]:
            try:
                yield from list(make(evaluation))
            except (UserError, OSError) as error:
                # One damaged file must not cost the reader the table.
                yield Text(f"A figure can't be drawn: {error}")


def _expansion(evaluation: Evaluation) -> Iterator[Block]:
    """Yield the figure of the expansion function, if the study has feature scores on a target."""
    table = evaluation.table
    if not evaluation.sites:
        return
    feature_counts = pooling.pooled_counts(table, MOST_CANDIDATES_POOLED) or pooling.stored_counts(
        table
    )
    if feature_counts is None:
        return
    if feature_counts.n_candidates != (total := len(pooling.candidates_with_target(table))):
        sizes = f"{feature_counts.n_candidates:,} candidates, and the table {total:,}"
        yield Text(f"The figure has {sizes}. To draw all that have scores:", _COMMAND)
    yield expansion_plate(feature_counts)


def _one_model(evaluation: Evaluation) -> Iterator[Block]:
    """Yield figures of one picked model's features, preferring the paper's criterion's pick."""
    table = evaluation.table
    rows = sorted(pooled_rows(evaluation), key=lambda row: row.method.name != OURS)
    with_snapshots = (
        (row.method, cell.target, pick, folder)
        for row in rows
        for cell in row.cells.values()
        if (pick := cell.pick)
        and getattr(pick, "n_features", None) != 0
        and (folder := snapshot_folder(table, pick.run, pick.candidate))
    )
    if (first := next(with_snapshots, None)) is None:
        return
    rule, target, pick, folder = first
    n_pairs = len(table.study.domains) ** 2 * len(table.study.classes)
    if snapshot_bytes(folder, pick.candidate) > LARGEST_SNAPSHOT or n_pairs > _MOST_PAIRS:
        command = f"{_COMMAND} --candidate {pick.run}/{pick.candidate}"
        yield Text("A model's features are too large for a quick page. To draw them:", command)
        return
    model, estimator = load_model(table, pick.run, pick.candidate), pooling.DEFAULT_ESTIMATOR
    delta = table.scoring.get("informative_threshold", 0.3)
    smallest = table.scoring.get("min_cell_size", 5)
    place = (
        ""
        if target == NO_TARGET
        else f" for the target {full_domain_name(evaluation.table.study, target)}"
    )
    text = f"The next figures show the features of one model, the pick of {rule.label}{place}."
    if model.unseen:
        cloud = feature_cloud(*model.samples, model.unseen, estimator, min_cell_size=smallest)
        text += f" {check_learnability(cloud, delta=delta)}"
    yield Text(f"{text} For another model:", f"{_COMMAND} --candidate RUN")
    plates = explanation_plates(explain_variation(model, delta, estimator, smallest))
    yield from plates
    yield from (Table(plate.grid, is_folded=True) for plate in plates if plate.grid)
