"""Figures of where a model's features vary: densities, and distances by class and domain pair."""

from functools import partial
from typing import Any

import numpy as np

from selection.report.blocks import Axes, ColourBar, Figure, Panel, Style, Table
from selection.report.cells import number_cell
from selection.report.figures.style import draw_cells, label_width, line_style, shorten
from selection.theory.explaining import Densities, Explanation

# These are matplotlib's dash patterns, one for each unseen domain.
_UNSEEN_DASHES = ((0, (1, 1)), (0, (4, 1, 1, 1)), (0, (5, 2)))
_MAX_DOMAINS = 12
_MAX_CLASSES = 15
_MAX_PAIRS = 6


def explanation_figures(explanation: Explanation) -> list[Figure]:
    """Return the figure of densities and the heat map for one model.

    The explanation's `most` and `least` are the features that vary most and least, among those with
    I ≥ `delta`. Its `distances` are [classes, pairs of sources], averaged over features.
    """
    return [_density_figure(explanation), _heat_map_figure(explanation)]


def _density_figure(explanation: Explanation) -> Figure:
    """Return the densities of the most and the least varying feature, by class and domain."""
    domains = explanation.domains
    unseen = explanation.unseen
    delta = explanation.delta
    sources = [name for name in domains if name not in unseen]
    styles = {name: line_style(index) for index, name in enumerate(sources[:_MAX_DOMAINS])}
    for name, dashes in zip(unseen, _UNSEEN_DASHES, strict=False):
        styles[name] = {"color": "black", "linestyle": dashes}
    chosen = {"Most varying": explanation.most, "Least varying": explanation.least}
    left_margin = label_width(
        [shorten(label) for each in chosen.values() for label in each.by_class]
    )
    panels = [
        Panel(
            f"{title}: feature {shorten(each.feature, 12)}\n"
            f"V = {each.variation:.2f}, I = {each.informativeness:.2f}",
            partial(_draw_densities, each, styles),
            width=2.2 + left_margin,
            height=1.5 + 0.33 * len(each.by_class),
            left=left_margin,
        )
        for title, each in chosen.items()
    ]
    among = f"the features with I ≥ {delta:g}"
    if not explanation.any_informative:
        among = f"the most informative features (none has I ≥ {delta:g})"
    caption = (
        f"Of {among}, the two that vary most and least across the sources. A row shows one "
        "class's density in each domain, on a square-root scale, and the classes that vary most "
        "come first. Where the curves of a row coincide, the feature is invariant. V is its "
        "variation between the sources, and I how well it tells the classes apart, from 0 to 1."
    )
    n_classes_drawn = min(len(each.by_class) for each in chosen.values())
    if n_classes_drawn < len(explanation.classes):
        caption += f" {n_classes_drawn} of the {len(explanation.classes)} classes are drawn."
    if len(domains) > len(styles):
        caption += f" {len(styles)} of the {len(domains)} domains are drawn."
    legend = [
        (f"{shorten(name)} (unseen)" if name in unseen else shorten(name), style)
        for name, style in styles.items()
    ]
    return Figure("densities", "Two features, class by class", caption, panels, legend)


def _draw_densities(densities: Densities, styles: dict[Any, Style], axes: Axes) -> None:
    """Draw one row of density curves for each class, with one curve for each domain."""
    row_bottoms = -np.arange(len(densities.by_class))
    for row_bottom, by_domain in zip(row_bottoms, densities.by_class.values(), strict=True):
        drawn = {domain: curve for domain, curve in by_domain.items() if domain in styles}
        tallest = max((curve.max() for curve in drawn.values()), default=0) or 1
        for domain, curve in drawn.items():
            # Without the root, the spike of a ReLU's zeros would flatten all else.
            heights = 0.85 * np.sqrt(curve / tallest)
            axes.plot(densities.grid, row_bottom + heights, linewidth=1.1, **styles[domain])
    axes.set_yticks(row_bottoms + 0.3, [shorten(label) for label in densities.by_class])
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set(
        xlabel="the feature's value", xlim=densities.grid[[0, -1]], ylim=(row_bottoms[-1] - 0.1, 1)
    )


def _heat_map_figure(explanation: Explanation) -> Figure:
    """Return a heat map of the distance between pairs of source domains, for each class."""
    zero_filled = np.nan_to_num(explanation.distances)
    rows = np.argsort(-zero_filled.max(axis=1), kind="stable")[:_MAX_CLASSES]
    columns = np.sort(np.argsort(-zero_filled.max(axis=0), kind="stable")[:_MAX_PAIRS])
    classes = [shorten(explanation.classes[row]) for row in rows]
    pairs = [[shorten(name, 14) for name in explanation.domain_pairs[index]] for index in columns]
    widest_label_inches = label_width([name for pair in pairs for name in pair])
    are_labels_horizontal = (widest_label_inches - 0.2) * len(pairs) < 2.4
    colour_bar = ColourBar("total variation, mean over features", 0, zero_filled.max() or 1)

    def draw(axes: Axes) -> None:
        shown = explanation.distances[np.ix_(rows, columns)]
        draw_cells(axes, shown, colour_bar.low, colour_bar.high)
        for (row, column), value in np.ndenumerate(shown):
            colour = "white" if value < 0.6 * colour_bar.high else "black"
            text = "-" if np.isnan(value) else f"{value:.2f}"
            axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
        axes.set_yticks(range(len(rows)), classes)
        axes.set_xticks(range(len(pairs)), ["\n".join(pair) for pair in pairs])
        axes.tick_params(length=0)
        axes.tick_params("x", labelrotation=0 if are_labels_horizontal else 90)
        axes.set_frame_on(False)

    left_margin = label_width(classes)
    bottom_margin = 0.45 if are_labels_horizontal else widest_label_inches
    height = 0.35 + bottom_margin + max(0.22 * len(rows), 0.8)
    panel = Panel(
        "Distance between two sources", draw, left_margin + 2.6, height, left_margin, bottom_margin
    )
    caption = (
        "How far apart the features of two sources are on each class, from 0 (alike) to 1 (no "
        "overlap). A dash marks a class that one of them lacks."
    )
    if zero_filled.shape != (len(rows), len(columns)):
        caption += (
            f" Shown are the {len(rows)} of {len(zero_filled)} classes and the {len(columns)} of "
            f"{zero_filled.shape[1]} pairs that differ most."
        )
    return Figure(
        "classes",
        "Which classes and domains differ",
        caption,
        [panel],
        [],
        colour_bar,
        _distance_table(explanation),
    )


def _distance_table(explanation: Explanation) -> Table:
    header = ["Class", *(f"{one} / {other}" for one, other in explanation.domain_pairs)]
    rows = [
        [str(label), *(number_cell(value, ".3f") for value in distances)]
        for label, distances in zip(explanation.classes, explanation.distances, strict=True)
    ]
    return Table.of_numbers("The distances between sources, by class", header, rows)
