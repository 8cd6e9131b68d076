"""The suite's tables and figure, from its CSV files alone. Every interval counts data sets."""

from functools import partial

import numpy as np
import pandas as pd

from selection.report.figures.drawing import draw_plate
from selection.report.figures.plates import COLOURS, GREY, RED, Panel, Plate
from selection.report.formats.markdown import table
from selection.report.grid import BLANK, Grid
from selection.statistics import estimate, rank_correlation
from tests.bench.suite.sets import BLIND, DEPLOY, NUMBERS, TABLES, TEXTS

PLAIN = ["Linear", "Random forest", "Extra trees", "LightGBM"]
METHODS = [DEPLOY, BLIND, *PLAIN, "AutoGluon"]


def _cell(value, spec=".1f"):
    return BLANK if np.isnan(value) else format(value, spec)


def _interval(values):
    found = estimate(values)
    return (
        f"{found.mean:+.2f} ({found.low:+.2f} to {found.high:+.2f})"
        if found and found.low
        else BLANK
    )


def _means(sites, column, names):
    means = sites.pivot_table(column, "method", "dataset")
    return means.reindex(index=METHODS, columns=list(names))


def _section(title, text, header, rows):
    return f"## {title}\n\n{text}\n\n{table(Grid.of_figures('', header, rows))}\n"


def _tables(sites):
    scores, seconds = _means(sites, "score", TABLES), _means(sites, "seconds", TABLES)
    rows = [
        [
            method,
            *map(_cell, own),
            _cell(own.mean(), ".2f"),
            _interval(scores.loc[DEPLOY] - own),
            _cell(seconds.loc[method].mean()),
        ]
        for method, own in scores.dropna().iterrows()
    ]
    text = "Accuracy, as the mean over each table's sites. Seconds are for one site, on one core."
    header = ["Method", *TABLES, "Mean", "deploy's lead (95% interval)", "Seconds"]
    return _section("The seven tables", text, header, rows)


def _others(sites):
    scores = _means(sites, "score", [*TEXTS, *NUMBERS]).dropna(how="all")
    rows = [[method, *map(partial(_cell, spec=".2f"), own)] for method, own in scores.iterrows()]
    text = (
        f"Accuracy on {' and '.join(TEXTS)}, where the linear model reads TF-IDF. The mean "
        f"absolute error on {' and '.join(NUMBERS)}, where less is better."
    )
    return _section("Texts and numbers", text, ["Method", *scores], rows)


def _assurance(sites):
    own = sites[sites["method"] == DEPLOY].copy()
    own["error"] = (own["estimate"] - own["score"]).abs()
    own["holds"] = (100.0 * own["score"].between(own["low"], own["high"])).where(own["low"].notna())
    own["width"] = (own["high"] - own["low"]) / 2
    own["is_refused"] = own["verdict"] == "don't use"
    is_good = np.where(
        own["dataset"].isin(NUMBERS),
        own["score"] < 0.9 * own["guess"],
        own["score"] >= own["guess"] + 10,
    )

    def row(name, part):
        means = part.groupby("dataset")[["error", "holds", "width", "coverage"]].mean().mean()
        good = part[is_good[own.index.get_indexer(part.index)]]
        counts = (
            part["verdict"].value_counts().get(x, 0)
            for x in ("fit for use", "use with care", "don't use")
        )
        verdicts = ["/".join(map(str, counts)), f"{good['is_refused'].sum()} of {len(good)}"]
        return [name, f"{part['estimate'].count()} of {len(part)}", *map(_cell, means), *verdicts]

    groups = {name: [name] for name in TABLES} | {"The seven tables": TABLES}
    groups |= {name: [name] for name in TEXTS} | {"Those nine": [*TABLES, *TEXTS]}
    groups |= {name: [name] for name in ("PACS", *NUMBERS)}
    rows = [
        row(name, part) for name, x in groups.items() if len(part := own[own["dataset"].isin(x)])
    ]
    text = (
        "Each card is made without the site's labels, and then held against them. Errors and "
        "widths are in points, or in the label's unit. A row of several sets is the mean over "
        "sets. A good site is one where the model beats guessing by 10 points, or by a tenth of "
        "its error."
    )
    header = ["Set", "Sites with an estimate", "Its error", "90% intervals that hold, %"]
    header += [
        "Their half-width",
        "Rows in their 90% set, %",
        "Fit/care/don't",
        "Good sites refused",
    ]
    return _section("What the cards foretold", text, header, rows)


def _by_dataset(studies):
    return studies.groupby("dataset")[["gain", "spread", "rank"]].mean()


def _criterion(studies):
    rows = [
        [
            x.dataset,
            x.study,
            str(x.seeds),
            f"{x.val:.2f}",
            f"{x.gain:+.2f}",
            BLANK if np.isnan(x.low) else f"{x.low:+.2f} to {x.high:+.2f}",
            _cell(x.spread, ".2f"),
            _cell(x.rank, "+.2f"),
        ]
        for x in studies.itertuples()
    ]
    sets = _by_dataset(studies)
    gains, *signs = sets.to_numpy().T
    by_spread, by_rank = (rank_correlation(gains, each) for each in signs)
    text = (
        "Ours less Val, chosen within each seed. V's spread is its deviation over its mean in a "
        "pool. Its rank correlation is with the target's accuracy, and the paper expects it below "
        f"0.\n\nOver the {len(sets)} data sets, with each one's studies averaged, the gain is "
        f"{_interval(gains)}; over the tables alone, {_interval(sets['gain'].filter(TABLES))}. "
        f"Across data sets, Spearman's correlation of the gain is {by_spread:+.2f} with V's "
        f"spread, and {by_rank:+.2f} with V's rank correlation."
    )
    header = [
        "Set",
        "Study",
        "Seeds",
        "Val",
        "Gain",
        "95% interval over seeds",
        "V's spread",
        "V's rank",
    ]
    return _section("The paper's criterion against validation", text, header, rows)


def _draw_gains(gains, label, axes):
    whole = estimate(gains)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.plot(gains, range(len(gains)), "o", color=COLOURS[0])
    axes.plot([whole.low, whole.high], [len(gains)] * 2, color=RED)
    axes.plot(whole.mean, len(gains), "D", color=RED)
    axes.set_yticks(range(len(gains) + 1), [*gains.index, "Mean, 95%"])
    axes.set(xlabel=label, ylim=(len(gains) + 0.6, -0.6))


def _draw_ranks(sets, axes):
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.plot(sets["rank"], sets["gain"], "o", color=COLOURS[0])
    for name in {sets["gain"].idxmax(), sets["gain"].idxmin()}:
        axes.annotate(
            name, sets.loc[name, ["rank", "gain"]], (6, -3), textcoords="offset points", size=8
        )
    axes.margins(x=0.17)
    axes.set(xlabel="V's rank correlation with the target", ylabel="Ours less Val, points")


def as_markdown(folder):
    sites, studies = (pd.read_csv(folder / name) for name in ("sites.csv", "criterion.csv"))
    opening = "# The multi-site suite\n\n[How it was run](../README.md#the-suite).\n"
    figure = "![Gains on each data set, with their means](gains.png)\n"
    return "\n".join(
        [opening, figure, _tables(sites), _others(sites), _assurance(sites), _criterion(studies)]
    )


def write_summary(folder):
    if not all((folder / name).exists() for name in ("sites.csv", "criterion.csv")):
        return
    (folder / "table.md").write_text(as_markdown(folder), "utf-8")
    scores = _means(pd.read_csv(folder / "sites.csv"), "score", TABLES).dropna(axis=1, how="all")
    best, sets = (
        scores.loc[PLAIN].mean(axis=1).idxmax(),
        _by_dataset(pd.read_csv(folder / "criterion.csv")),
    )
    leads = scores.loc[DEPLOY] - scores.loc[best]
    panels = [
        Panel("deploy's lead", partial(_draw_gains, leads, f"points over {best}"), 3.4, 3, 1),
        Panel(
            "The paper's criterion",
            partial(_draw_gains, sets["gain"], "Ours less Val, points"),
            3.6,
            3,
            1.2,
        ),
        Panel("Where it helps", partial(_draw_ranks, sets), 3.6, 3),
    ]
    (folder / "gains.png").write_bytes(draw_plate(Plate("gains", "", "", panels), "png"))
