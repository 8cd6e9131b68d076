"""The theory's figures on a study's page, limited in size so that the page builds quickly."""

from collections.abc import Iterator
from dataclasses import replace

from benchmark.common.errors import UserError
from benchmark.store.analysis import snapshot_bytes, snapshot_folder
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import RunFolder
from selection.criteria import OURS
from selection.evaluation import Evaluation
from selection.evaluation.comparison import pooled_rows
from selection.evaluation.outcomes import Outcome
from selection.report.blocks import Block, Paragraph
from selection.report.figures.expansion import expansion_figure
from selection.report.figures.explanation import explanation_figures
from selection.report.naming import full_domain_name
from selection.theory import pooling
from selection.theory.explaining import explain_variation
from selection.theory.learnability import check_learnability
from selection.theory.models import load_model
from selection.theory.samples import feature_cloud

# The figure of the expansion function counts the features of at most this many candidates.
MAX_CANDIDATES_POOLED = 1000
MAX_SNAPSHOT_BYTES = 100 * 2**20
_MAX_PAIRS = 10_000  # roughly, pairs of (domain, class) cells to compare
_COMMAND = "shiftbed theory sweep DIR --figures OUT"


def theory_blocks(evaluation: Evaluation) -> list[Block]:
    """Return the theory chapter. A figure that can't be drawn is replaced by a message."""
    # "v_mean" is a candidate's mean V. A table without it has no scores of features.
    if not evaluation.pools or "v_mean" not in evaluation.table.rows:
        return []
    parts = [_expansion_blocks(evaluation)]
    if evaluation.table.study.label_type.has_classes:
        parts.append(_one_model_blocks(evaluation))
    blocks: list[Block] = []
    for part in parts:
        try:
            blocks += list(part)
        except (UserError, OSError) as error:
            # One damaged file must not cost the reader the table.
            blocks.append(Paragraph(f"A figure can't be drawn: {error}"))
    return blocks


def _expansion_blocks(evaluation: Evaluation) -> Iterator[Block]:
    """Yield the figure of the expansion function, if the study has feature scores on a target."""
    table = evaluation.table
    if not evaluation.sites:  # These are the targets that have candidates.
        return
    # This is a histogram of features by V and I: from the runs, or else as stored beside the table.
    feature_counts = pooling.pooled_counts(table, MAX_CANDIDATES_POOLED)
    feature_counts = feature_counts or pooling.stored_counts(table)
    if feature_counts is None:
        return
    total = len(pooling.candidates_with_target(table))
    if feature_counts.n_candidates != total:
        sizes = f"{feature_counts.n_candidates:,} candidates, and the table {total:,}"
        yield Paragraph(f"The figure has {sizes}. To draw all that have scores:", _COMMAND)
    yield expansion_figure(feature_counts)


def _one_model_blocks(evaluation: Evaluation) -> Iterator[Block]:
    """Yield figures of one picked model's features, preferring the paper's criterion's pick."""
    table = evaluation.table
    example = _first_pick_with_snapshot(evaluation)
    if example is None:
        return
    outcome, folder = example
    pick = outcome.pick
    n_pairs = len(table.study.domains) ** 2 * len(table.study.classes)
    if snapshot_bytes(folder, pick.candidate) > MAX_SNAPSHOT_BYTES or n_pairs > _MAX_PAIRS:
        command = f"{_COMMAND} --candidate {pick.run}/{pick.candidate}"
        yield Paragraph("A model's features are too large for a quick page. To draw them:", command)
        return
    model = load_model(table, pick.run, pick.candidate)
    estimator = pooling.DEFAULT_ESTIMATOR
    delta = table.scoring.get("informative_threshold", 0.3)  # the least I of an informative feature
    min_cell_size = table.scoring.get("min_cell_size", 5)  # Smaller cells are skipped.
    for_target = (
        ""
        if outcome.target == NO_TARGET
        else f" for the target {full_domain_name(evaluation.table.study, outcome.target)}"
    )
    rule = outcome.method.label
    text = f"The next figures show the features of one model, the pick of {rule}{for_target}."
    if model.unseen:  # These are its domains that are not sources.
        # A cloud has each feature's V on the sources, its V on all domains, and its I.
        cloud = feature_cloud(*model.samples, model.unseen, estimator, min_cell_size=min_cell_size)
        text += f" {check_learnability(cloud, delta=delta)}"
    yield Paragraph(f"{text} For another model:", f"{_COMMAND} --candidate RUN")
    figures = explanation_figures(explain_variation(model, delta, estimator, min_cell_size))
    yield from figures
    # A folded table shows only its title until the reader opens it.
    yield from (replace(figure.table, is_folded=True) for figure in figures if figure.table)


def _first_pick_with_snapshot(evaluation: Evaluation) -> tuple[Outcome, RunFolder] | None:
    """Return the first outcome whose pick has stored features, and the folder that holds them."""
    # A row holds one method's outcome for each target, when it picks from all seeds together.
    for row in sorted(pooled_rows(evaluation), key=lambda row: row.method.name != OURS):
        for outcome in row.cells.values():
            pick = outcome.pick
            # A scikit-learn model has no features, and its `n_features` is 0.
            if pick is None or getattr(pick, "n_features", None) == 0:
                continue
            if folder := snapshot_folder(evaluation.table, pick.run, pick.candidate):
                return outcome, folder
    return None
