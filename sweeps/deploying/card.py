"""The model card: a few plain sentences on what was chosen, and how good it is likely to be."""

import math
from collections.abc import Sequence

import numpy as np

from benchmark.common.console import one_line
from benchmark.data.dataset import group_codes
from benchmark.data.site import Site
from selection.criteria import BASELINE
from selection.criteria.builtin import ADAPTED, ENSEMBLE
from selection.report.formats.markdown import escape
from selection.statistics import bootstrap_interval
from sweeps.deploying.recipes import Recipe, Step
from sweeps.exporting import SiteVisit

CARD, PREDICTIONS = "MODEL_CARD.md", "predictions.csv"
_WAYS = {BASELINE: "a single model", ENSEMBLE: "an ensemble", ADAPTED: "an adapted ensemble"}


def paragraphs(
    recipe: Recipe,
    n_members: int,
    site: Site | None,
    found: SiteVisit | None,
    doubts: Sequence[str],
) -> list[str]:
    said = [_choice(recipe, n_members, found), _held_out(recipe)]
    if site and found:
        said += [_estimate(recipe, site, found), _measured(recipe, site, found)]
    return [one_line(each) for each in (*said, *(f"Warning: {x}" for x in doubts)) if each]


def as_markdown(card: Sequence[str], dataset: str, command: str) -> str:
    made = f"Made by:\n\n    {one_line(command)}"
    return "\n\n".join([f"# A model of {escape(dataset)}", *map(escape, card), made]) + "\n"


def _choice(recipe: Recipe, n_members: int, found: SiteVisit | None) -> str:
    study, label = recipe.summary.table.study, recipe.summary.metric.in_a_sentence
    what = f"an ensemble of {n_members}" if recipe.way.combines else "the single best by validation"
    is_adapted = recipe.adapts and found is not None and not found.declined
    sources = study.protocol.get("sources", study.short_names)
    sites = (study.domains[study.short_names.index(each)] for each in sources)
    sentences = [
        f"The model is {what}, on {study.backbone}, trained on {', '.join(sites)}"
        f"{' and adapted to the new site, without its labels' * is_adapted}."
    ]
    if len(recipe.by_backbone) > 1:
        means = ", ".join(f"{mean:.1f} with {name}" for name, mean in recipe.by_backbone.items())
        sentences.append(f"With each labelled site left out in turn, the mean {label} was {means}.")
    return " ".join([*sentences, *map(_step, recipe.steps)])


def _step(step: Step) -> str:
    way, against, gain = _WAYS[step.way.name].capitalize(), _WAYS[step.against.name], step.gain
    if gain is None:
        return f"{way} could not be compared with {against}."
    interval = "" if gain.low is None else f" (95% interval {gain.low:+z.1f} to {gain.high:+z.1f})"
    is_loss = gain.excludes_zero and not step.is_taken
    verdict = (
        "a gain beyond noise" if step.is_taken else "a loss" if is_loss else "which may be noise"
    )
    return f"{way} differed from {against} by {gain.mean:+z.1f} points{interval}, {verdict}."


def _held_out(recipe: Recipe) -> str:
    summary, metric = recipe.summary, recipe.summary.metric.in_a_sentence
    names = dict(zip(summary.table.study.short_names, summary.table.study.domains, strict=True))
    cells = {names[each]: summary.cell(each, recipe.way).accuracy for each in recipe.held_out}
    figures = ", ".join(
        f"{'undefined' if value is None else f'{value:.1f}%'} on {name}"
        for name, value in cells.items()
    )
    return (
        f"On a site that it had not trained on, the same recipe's {metric} was {figures}. These "
        "figures also chose the recipe, so they lean high."
    )


def _errors(recipe: Recipe) -> list[float]:
    """The estimate less the true accuracy, in points, on each held-out site."""
    summary, errors = recipe.summary, []
    for target in recipe.held_out:
        if recipe.way.combines:
            stored = summary.ensembles.get(target, {})
            estimated, true = (stored.get(name, math.nan) for name in ("estimate", "accuracy"))
        else:
            best = summary.judge.members(summary.pools[target]).hidden
            estimated, true = (
                next(iter(best[f"target_{x}"]), math.nan) for x in ("estimate", "accuracy")
            )
        errors.append(100 * (estimated - true))
    return [error for error in errors if math.isfinite(error)]


def _estimate(recipe: Recipe, site: Site, found: SiteVisit) -> str:
    before = ", before adapting" * ("adapted" in found.export.description)
    said = (
        f"From its {len(found.features):,} unlabelled {site.noun}s, the accuracy at {site.name} is "
        f"estimated at {found.estimate:.1%}{before}."
    )
    if errors := _errors(recipe):
        said += (
            f" On the held-out sites, such an estimate was off by {min(errors):+z.1f} to "
            f"{max(errors):+z.1f} points, where plus is too high."
        )
    return f"{said} The predictions are in {PREDICTIONS}."


def _measured(recipe: Recipe, site: Site, found: SiteVisit) -> str:
    """The one use of the site's labels."""
    metric, classes = recipe.summary.metric, recipe.summary.table.study.classes
    names = np.array(site.column("label"))
    rows = np.flatnonzero((names != "") & np.isfinite(found.probabilities).all(1))
    if not len(rows):
        return ""
    probabilities, labels = found.probabilities[rows], np.array([*map(classes.index, names[rows])])
    groups = {
        column: group_codes(site.column(column))[rows]
        for column in recipe.summary.table.study.groups
    }

    def score(drawn: np.ndarray) -> float:
        among = {column: codes[drawn] for column, codes in groups.items()}
        return metric.of(probabilities[drawn], labels[drawn], among)

    opening = (
        f"On the {len(rows):,} labelled {site.noun}(s) of {site.name}, which chose nothing, the "
        f"{metric.in_a_sentence} is"
    )
    if math.isnan(value := score(np.arange(len(rows)))):
        return f"{opening} undefined, as {metric.why_undefined}."
    low, high = bootstrap_interval(score, len(rows))
    return f"{opening} {value:.1%} (95% interval {low:.1%} to {high:.1%})."
