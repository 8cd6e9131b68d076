"""The summary that a sweep prints when it ends: the conclusion, picks and each method's gain."""

from dataclasses import replace

from selection.criteria import RANDOM
from selection.criteria.builtin import PAPER_CRITERIA
from selection.evaluation import Evaluation
from selection.evaluation.comparison import comparisons
from selection.evaluation.recommendation import recommend
from selection.report.analysis import group_by_access
from selection.report.answer import Conclusion, advice_sentence, score_text
from selection.report.cautions import serious_cautions
from selection.report.grid import (
    Grid,
    count_with_noun,
    gain_cell,
    interval_cell,
    join_sentences,
    mean_cell,
)
from selection.report.layout import (
    COLUMNS_NOTE,
    ReportOptions,
    Section,
    accuracy_grid,
    headline_methods,
    section_of,
)
from selection.report.notes import protocol_differences, published_rows


def on_one_screen(evaluation: Evaluation, title: str, options: ReportOptions) -> Section:
    """Return a study's section, cut down to fit on one screen."""
    if not (evaluation.sites and evaluation.methods):
        return section_of(evaluation, title, replace(options, brief=True))
    best, metric, sites = recommend(evaluation), evaluation.metric, evaluation.sites
    conclusion = Conclusion()
    if best.score:
        score = score_text(best.score.mean, metric)
        ending = f": its {metric.in_a_sentence} on unseen domains averages {score}"
        conclusion = Conclusion(advice_sentence(best, ending))
    differs = published_rows(evaluation) and protocol_differences(evaluation)[0]
    protocol_note = "The published rows come from another protocol, and are not comparable."
    note = join_sentences(COLUMNS_NOTE, protocol_note if differs else "")
    paper_table = replace(accuracy_grid(evaluation, papers_only=True), note=note)
    shown = {*headline_methods(evaluation, (*PAPER_CRITERIA, RANDOM)), best.method.name}
    rows = [
        (
            each.method,
            [
                each.method.label,
                mean_cell(evaluation, each.mean, *sites),
                gain_cell(evaluation, each.difference, *sites),
                interval_cell(each.difference, metric),
            ],
        )
        for each in comparisons(evaluation)
        if each.method.name in shown
    ]
    gains = Grid.of_figures(
        f"Each method, chosen within each of {count_with_noun(len(evaluation.seeds), 'seed')}",
        ["Rule", metric.label, "vs Val", "95% interval"],
        *group_by_access(rows),
    )
    return Section(title, "", conclusion, [paper_table, gains], serious_cautions(evaluation))
