"""Several studies at a glance."""

from collections.abc import Sequence

from selection.criteria import BASELINE, OURS
from selection.report.across import side_by_side
from selection.report.analysis import mean_text
from selection.report.grid import BLANK, Grid, figure, interval
from selection.report.layout import across_section
from selection.report.notes import error_note
from selection.report.page.blocks import Block, Notes, Table
from selection.report.page.chapters import verdict_first
from selection.report.summary import Summary


def overview(summaries: Sequence[Summary]) -> Table:
    header = ["Study", "Use", "Score", "Ours vs Val", "95% interval", "Best algorithm", "Seeds"]
    terms = {
        "Use": "the rule for picking a model that the study advises",
        "Score": "what that gives on unseen domains, in percent, by the study's metric",
        "Val": "the pick by validation on the sources",
        "Ours vs Val": "what the paper's variation criterion gains on it, paired by seed",
        "Best algorithm": "the one with the best average, which may be within noise of the next",
    }
    rows = [_row(each) for each in summaries]
    return Table(
        Grid("At a glance", header, "llrrrlr", [rows], error_note(summaries[0].settings), terms)
    )


def _row(summary: Summary) -> list[str]:
    best, unfinished = summary.advised, summary.is_unfinished(*summary.targets)
    ours = next((x.difference for x in summary.comparisons if x.criterion.name == OURS), None)
    algorithms = {
        row.label: row.overall.mean
        for table in summary.by_algorithm([BASELINE])
        for row in table.rows
        if row.overall
    }
    return [
        summary.title,
        best.criterion.label if best and best.mean else BLANK,
        mean_text(summary.settings, best.mean if best else None, unfinished),
        figure(ours.mean if ours else None, "+z.2f", unfinished),
        interval(ours),
        max(algorithms, key=algorithms.__getitem__, default=BLANK),
        str(len(summary.seed_pools.seeds) or BLANK),
    ]


def across_datasets(summaries: Sequence[Summary]) -> list[Block]:
    blocks: list[Block] = []
    for studies in side_by_side(summaries):
        if len(studies) > 1 and (section := across_section(studies)).grids:
            blocks += [section.answer] if section.answer.paragraphs else []
            blocks += [
                Table(verdict_first(section.grids[0])),
                Notes(section.title, [section.caption]),
            ]
    return blocks
