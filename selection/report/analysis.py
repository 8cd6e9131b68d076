"""The grids that rest on a choice within each seed."""

from collections.abc import Collection, Iterable
from typing import get_args

from selection.comparison import Comparison, Curve
from selection.criteria.base import Access, Criterion
from selection.published import COLORED_TARGET
from selection.report.grid import BLANK, UNFINISHED_MARK, Grid, figure, interval
from selection.report.naming import settings_text
from selection.report.notes import error_note
from selection.report.options import Options
from selection.report.summary import Summary, average
from selection.statistics import Estimate, Spread


def comparison_grid(summary: Summary) -> Grid:
    targets = summary.seed_pools.targets
    header = ["Rule", "Within seeds", "vs Val", "95% interval", "n", "W/T/L", "Pooled"]
    rows = [
        (comparison.criterion, _comparison_row(summary, comparison, average(pooled.cells, targets)))
        for comparison, pooled in zip(summary.comparisons, summary.measured, strict=True)
    ]
    return Grid.of_figures(
        f"Every rule, chosen within each seed and averaged over {', '.join(targets)}",
        [*header, "Regret", "Rank"],
        *by_access(rows),
        note=error_note(summary.settings),
    )


def by_access(rows: list[tuple[Criterion, list[str]]]) -> list[list[list[str]]]:
    """A group of rows for each level of access to the target, so that none is read as another."""
    return [[row for each, row in rows if each.access == level] for level in get_args(Access)]


def forecast_grids(summary: Summary) -> list[Grid]:
    targets = summary.seed_pools.targets
    groups = [
        [
            [
                f"{each.label}, estimated",
                *(figure(each.estimated.get(x)) for x in targets),
                figure(each.mean_error),
            ],
            [f"{each.label}, true", *(figure(each.true.get(x)) for x in targets), BLANK],
        ]
        for each in summary.forecasts
    ]
    title = "Accuracy as estimated from the target's unlabelled inputs, within seeds"
    return [Grid.of_figures(title, ["Rule", *targets, "mean error"], *groups)] if groups else []


def _comparison_row(summary: Summary, each: Comparison, pooled: float | None) -> list[str]:
    unfinished, difference = summary.is_unfinished(*summary.seed_pools.targets), each.difference
    return [
        each.criterion.label,
        _mean(summary, each.mean, summary.seed_pools.targets),
        figure(difference.mean if difference else None, "+z.2f", unfinished),
        interval(difference),
        str(each.mean.n if each.mean else 0),
        f"{each.wins}/{each.ties}/{each.losses}" if difference else BLANK,
        figure(pooled, unfinished=unfinished),
        figure(each.regret, "z.2f"),
        figure(each.rank_correlation, "+z.2f"),
    ]


def seed_grid(summary: Summary, shown: Collection[str]) -> Grid:
    targets = summary.seed_pools.targets
    rows = [
        (
            each.criterion,
            [
                each.criterion.label,
                *(_mean(summary, each.by_target.get(target), [target]) for target in targets),
                seed_counts(each.by_target.get(target) for target in targets),
            ],
        )
        for each in summary.comparisons
        if each.criterion.name in shown
    ]
    return Grid.of_figures(
        "Each target, chosen within each seed",
        ["Rule", *targets, "n"],
        *by_access(rows),
        note=error_note(summary.settings),
    )


def spread_grid(summary: Summary) -> Grid:
    def columns(spread: Spread | None) -> list[str]:
        if spread is None:
            return [BLANK] * 4
        figures = (spread.least, spread.median, spread.greatest, spread.deviation)
        return [figure(each) for each in figures]

    rows = [
        [target, str(each.n_runs), *columns(each.target_accuracy), *columns(each.val_accuracy)]
        for target, each in summary.spreads.items()
    ]
    sides = ["Target min", "median", "max", "sd", "Val min", "median", "max", "sd"]
    note = "On the target and on validation. Where the candidates are alike, no choice matters."
    return Grid.of_figures(
        "The spread of accuracy in each pool", ["Target", "Runs", *sides], rows, note=note
    )


def curve_grids(summary: Summary) -> list[Grid]:
    by_r0 = _curve_grid("Points gained on Val, within seeds, by r0", summary.r0_curves, True)
    by_size = _curve_grid(
        "Expected accuracy, within seeds, by the number of runs in a pool",
        summary.pool_size_curves,
        False,
    )
    return [grid for grid in (by_r0, by_size) if grid.rows]


def _curve_grid(title: str, curves: list[Curve], as_gain: bool) -> Grid:
    curves = [curve for curve in curves if curve.points]
    xs = sorted({point.x for curve in curves for point in curve.points})
    rows = []
    for curve in curves:
        shown = {point.x: point.difference if as_gain else point.mean for point in curve.points}
        means = (each.mean if (each := shown.get(x)) else None for x in xs)
        spec = "+z.2f" if as_gain else ".2f"
        rows.append([curve.criterion.label, *(figure(mean, spec) for mean in means)])
    return Grid.of_figures(title, ["Rule", *(f"{x:g}" for x in xs)], rows)


def recipe_grids(summary: Summary) -> list[Grid]:
    published = [
        [
            f"{each.algorithm} (published)",
            f"{each.accuracy:g}",
            BLANK,
            f"{each.citation}; {each.remark}",
        ]
        for each in summary.published_figures
        if each.target == COLORED_TARGET
    ]
    if not published or COLORED_TARGET not in summary.pools:
        return []
    ours = []
    for row in summary.recipe:
        # Several full-batch settings of one algorithm are told apart by what differs.
        siblings = [each.hparams for each in summary.recipe if each.algorithm == row.algorithm]
        differing = {
            key: value
            for key, value in row.hparams.items()
            if any(other.get(key) != value for other in siblings)
        }
        how = f"measured: full batches, last step {settings_text(differing)}".rstrip()
        accuracy = _mean(summary, row.accuracy, [COLORED_TARGET])
        ours.append([row.algorithm, accuracy, str(row.accuracy.n), how])
    header = ["Algorithm", COLORED_TARGET, "n", "Source"]
    groups = [group for group in (ours, published) if group]
    return [Grid("ERM and IRM beside the published figures", header, "lrrl", groups)]


def mean_text(settings: Options, mean: Estimate | float | None, unfinished: bool) -> str:
    if mean is None:
        return BLANK
    figures = [mean.mean, settings.error_of(mean)] if isinstance(mean, Estimate) else [mean]
    # DomainBed's figures are printed as it prints them, so that they can be compared by eye.
    spec = ".1f" if settings.error == "domainbed" else ".2f"
    text = " ± ".join(format(each, spec) for each in figures if each is not None)
    return text + UNFINISHED_MARK * unfinished


def _mean(summary: Summary, mean: Estimate | None, targets: Iterable[str]) -> str:
    return mean_text(summary.settings, mean, summary.is_unfinished(*targets))


def seed_counts(cells: Iterable[Estimate | None]) -> str:
    """One number where the cells agree, and else each cell's."""
    counts = [cell.n if cell else 0 for cell in cells]
    known = set(counts) - {0}
    return str(max(counts)) if len(known) <= 1 else "/".join(map(str, counts))
