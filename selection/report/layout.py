"""Summaries as grids of plain text, which each format for human readers escapes and draws."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from selection.criteria import BASELINE, CRITERIA, OURS
from selection.criteria.builtin import PAPER_CRITERIA
from selection.report import analysis, rankings
from selection.report.across import across, side_by_side
from selection.report.answer import Answer
from selection.report.glossary import Glossary
from selection.report.grid import BLANK, Grid, figure
from selection.report.naming import settings_text, variant
from selection.report.notes import caption, cautions, published_note, remarks, searched_text
from selection.report.summary import Cell, MeasuredRow, Summary


@dataclass(frozen=True)
class Section:
    """In the order of reading."""

    title: str
    caption: str
    answer: Answer
    grids: list[Grid]
    notes: list[str]


def lay_out(summaries: Sequence[Summary]) -> list[Section]:
    if not any(each.settings.summary for each in summaries):
        return [section_of(each) for each in summaries]
    left_out = [section_of(each) for each in summaries if not each.has_targets]
    return [*map(across_section, side_by_side(summaries)), *left_out]


def section_of(summary: Summary) -> Section:
    options, answer = summary.settings, Answer()
    grids: list[Grid] = []
    if summary.criteria and not summary.has_targets:
        grids = [pick_grid(summary, summary.measured)]
    elif summary.criteria and options.by:
        tables = summary.by_algorithm(summary.headline(rankings.MAIN_CRITERIA))
        answer = rankings.best_algorithm(tables)
        grids = [rankings.algorithm_grid(summary, table) for table in tables]
    elif summary.criteria:
        answer, grids = summary.answer, [accuracy_grid(summary)]
        if not options.brief:
            shown = summary.headline(PAPER_CRITERIA)
            grids += [analysis.comparison_grid(summary), *analysis.forecast_grids(summary)]
            grids += [analysis.seed_grid(summary, shown), analysis.spread_grid(summary)]
            grids.append(pick_grid(summary, _headline_rows(summary)))
    grids += analysis.recipe_grids(summary)
    if options.curves:
        grids += analysis.curve_grids(summary)
    glossary = Glossary(summary)
    notes = cautions(summary) + ([] if options.brief else remarks(summary))
    grids = [glossary.explain(grid) for grid in grids]
    return Section(summary.title, caption(summary), answer, grids, notes)


def across_section(studies: Sequence[Summary]) -> Section:
    shown = {name for each in studies for name in each.headline(rankings.MAIN_CRITERIA)}
    tables, names = across(studies, shown), [each.table.study.dataset for each in studies]

    def attributed(texts: list[list[str]]) -> list[str]:
        """Each once, after the data sets that it is about, unless that is all of them."""
        about = defaultdict(list)
        for name, own in zip(names, texts, strict=True):
            for text in own:
                about[text].append(name)
        return [x if its == names else f"{', '.join(its)}: {x}" for x, its in about.items()]

    return Section(
        studies[0].title if len(studies) == 1 else ", ".join(names),
        " ".join(attributed([[caption(each)] for each in studies])),
        rankings.best_algorithm(tables),
        [
            rankings.across_grid(studies, table)
            for table in (tables[:1] if studies[0].settings.brief else tables)
        ],
        attributed([cautions(each) for each in studies]),
    )


def _headline_rows(summary: Summary) -> list[MeasuredRow]:
    shown = summary.headline(PAPER_CRITERIA)
    if summary.advised:
        shown.add(summary.advised.criterion.name)
    return [row for row in summary.measured if row.criterion.name in shown]


def accuracy_grid(summary: Summary) -> Grid:
    targets, rows = summary.targets, _headline_rows(summary)
    papers = [row for row in rows if row.criterion.name in (BASELINE, OURS)]
    others = [(row.criterion, _accuracy_row(summary, row)) for row in rows if row not in papers]
    blind, *seeing = analysis.by_access(others)
    if majority := summary.majority:
        mean = fmean(majority.values()) if len(majority) == len(targets) else None
        blind.append(
            ["Majority class", *map(figure, map(majority.get, targets)), figure(mean), BLANK]
        )
    published_rows = [
        [
            f"{CRITERIA[row.criterion].label} (published)",
            *(figure(row.accuracies[target]) for target in targets),
            figure(row.average),
            figure(row.gain, "+.2f"),
        ]
        for row in summary.published
    ]
    notes = [
        "Each column is a target, the domain left out of training (the paper's Env).",
        "One pick has no error bar, so its gain can differ even in sign from the answer, "
        "which picks within each seed." * (len(summary.seed_pools.seeds) > 1),
        published_note(summary),
    ]
    return Grid.of_figures(
        "The paper's table: one pick for each target, across all seeds",
        ["Rule", *targets, "avg", "acc inc"],
        [_accuracy_row(summary, row) for row in papers],
        blind,
        *seeing,
        published_rows,
        note=" ".join(filter(None, notes)),
    )


def _accuracy_row(summary: Summary, row: MeasuredRow) -> list[str]:
    targets = summary.targets
    accuracies = {target: cell.accuracy for target, cell in row.cells.items()}
    return [
        row.criterion.label,
        *(figure(accuracies.get(each), unfinished=summary.is_unfinished(each)) for each in targets),
        figure(row.average, unfinished=summary.is_unfinished(*targets)),
        figure(row.gain, "+z.2f", summary.is_unfinished(*targets)),
    ]


def pick_grid(summary: Summary, rows: list[MeasuredRow]) -> Grid:
    header = ["Target", "Rule", "On target", "On validation", "V", "r0", "Seed", "Step"]
    lines = [
        (row.criterion, [target, row.criterion.label, *_pick(summary, row.cells[target])])
        for target in summary.pools
        for row in rows
    ]
    title = "Each rule's pick, across all seeds"
    groups = [group for group in analysis.by_access(lines) if group]
    grid = Grid(
        title,
        [*header, "Algorithm", "Settings", "Run"],
        "llrrrrrrlll",
        groups,
        terms=_fixed_settings(summary, rows),
    )
    return grid if summary.has_targets else grid.with_columns([0, 1, *range(3, len(grid.header))])


def _fixed_settings(summary: Summary, rows: list[MeasuredRow]) -> dict[str, str]:
    picks = {x.pick.algorithm: x.pick for row in rows for x in row.cells.values() if x.pick}
    fixed = {
        name: {
            key: x for key, x in pick.hparams.items() if key not in summary.searched_hparams[name]
        }
        for name, pick in sorted(picks.items())
    }
    labels = summary.algorithm_labels
    return {f"All runs of {labels[x]}": settings_text(each) for x, each in fixed.items() if each}


def _pick(summary: Summary, cell: Cell) -> list[str]:
    unfinished = summary.is_unfinished(cell.target)
    figures = [figure(each, unfinished=unfinished) for each in (cell.accuracy, cell.val_accuracy)]
    if (pick := cell.pick) is None:
        runs = "none eligible" if cell.n_ineligible else "any"
        return [
            *figures,
            *[BLANK] * 4,
            *[""] * 2,
            f"the best {cell.n_members}" if cell.n_members else runs,
        ]
    hparams = searched_text(summary, pick.algorithm, pick.hparams)
    return [
        *figures,
        figure(pick.variation, ".4f"),
        figure(cell.r0, ".4g"),
        str(pick.seed),
        str(pick.step),
        variant(summary.algorithm_labels[pick.algorithm], pick.averaging),
        ", ".join(filter(None, [pick.backbone and f"on {pick.backbone}", hparams])),
        pick.run + rankings.UNDERFIT_MARK * (pick.run in summary.underfit.index),
    ]
