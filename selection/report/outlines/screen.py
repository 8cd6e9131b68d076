"""The summary that a sweep prints when it ends: the conclusion, picks and each method's gain."""

from dataclasses import replace

from selection.criteria import RANDOM
from selection.criteria.builtin import PAPER_CRITERIA
from selection.evaluation import Evaluation
from selection.evaluation.comparison import comparisons
from selection.evaluation.recommendation import recommend
from selection.report.analysis import group_by_access
from selection.report.blocks import BulletList, Section, Table
from selection.report.cautions import serious_cautions
from selection.report.cells import gain_cell, interval_cell, mean_cell
from selection.report.conclusion import Conclusion, advice_sentence, score_text
from selection.report.notes import protocol_differences, published_rows
from selection.report.options import ReportOptions, headline_methods
from selection.report.outlines.printed import study_section
from selection.report.phrases import count_with_noun, join_sentences
from selection.report.picks import COLUMNS_NOTE, accuracy_table


def screen_section(evaluation: Evaluation, title: str, options: ReportOptions) -> Section:
    """Return a study's section, cut down to fit on one screen."""
    if not (evaluation.sites and evaluation.methods):
        return study_section(evaluation, title, replace(options, brief=True))
    best = recommend(evaluation)
    metric = evaluation.metric
    sites = evaluation.sites
    conclusion = Conclusion()
    if best.score:
        score = score_text(best.score.mean, metric)
        ending = f": its {metric.in_a_sentence} on unseen domains averages {score}"
        conclusion = Conclusion(advice_sentence(best, ending))
    differs = published_rows(evaluation) and protocol_differences(evaluation)[0]
    protocol_note = "The published rows come from another protocol, and are not comparable."
    note = join_sentences(COLUMNS_NOTE, protocol_note if differs else "")
    paper_table = replace(accuracy_table(evaluation, papers_only=True), note=note)
    shown = headline_methods(evaluation, (*PAPER_CRITERIA, RANDOM))
    if not evaluation.settings.criteria:
        shown -= {method.name for method in evaluation.methods if method.is_minor_variant}
    shown.add(best.method.name)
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
    gains = Table.of_numbers(
        f"Each method, chosen within each of {count_with_noun(len(evaluation.seeds), 'seed')}",
        ["Rule", metric.label, "vs Val", "95% interval"],
        *group_by_access(rows),
    )
    notes = BulletList(serious_cautions(evaluation))
    return Section(title, [*conclusion.blocks(), paper_table, gains, notes])
