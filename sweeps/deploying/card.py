"""The model card: a few plain sentences on what was chosen, and how good it is likely to be."""

import math
from collections.abc import Sequence

import numpy as np

from benchmark.common.console import one_line
from benchmark.data.dataset import group_codes
from benchmark.inputs.samples import Samples
from benchmark.store.naming import NO_TARGET
from selection.evaluation.comparison import by_site, estimates_and_truths
from selection.evaluation.recommendation import Recommendation
from selection.metrics import ACCURACY
from selection.report.answer import at_a_new_site, described, on_held_out_sites, score_text
from selection.report.cautions import worded
from selection.report.formats.markdown import escape
from selection.report.grid import sentences
from selection.report.naming import spelt_out
from selection.statistics import bootstrap_interval, known_mean
from sweeps.exporting import AtSite

CARD, PREDICTIONS = "MODEL_CARD.md", "predictions.csv"


def paragraphs(
    best: Recommendation,
    each_backbone: Sequence[Recommendation],
    site: Samples | None,
    found: AtSite | None,
    doubts: Sequence[str],
) -> list[str]:
    evaluation = best.evaluation
    said = [_choice(best, each_backbone), _held_out(best)]
    if site and found:
        said += [_estimate(best, site, found), _measured(best, site, found)]
    cautions = worded((each for each in best.cautions if each.kind != "tie"), evaluation.metric)
    warnings = (f"Warning: {x}" for x in (*evaluation.table.study.warnings, *cautions, *doubts))
    return [one_line(each) for each in (*said, *warnings) if each]


def as_markdown(card: Sequence[str], dataset: str, command: str) -> bytes:
    made = f"Made by:\n\n    {one_line(command)}\n"
    text = "\n\n".join([f"# A model of {escape(dataset)}", *map(escape, card), made])
    return text.encode("utf-8", "backslashreplace")


def _choice(best: Recommendation, each_backbone: Sequence[Recommendation]) -> str:
    study, metric = best.evaluation.table.study, best.evaluation.metric
    count = best.evaluation.outcome(best.method, NO_TARGET).n_members
    sites = (spelt_out(study, each) for each in study.protocol.get("sources", study.short_names))
    means = [
        f"{score_text(each.score.mean, metric)} with {each.evaluation.table.study.backbone}"
        for each in each_backbone
        if each.score
    ]
    return sentences(
        f"The model is {described(best.method)}{f', with {count} members' if count > 1 else ''}, "
        f"on {study.backbone}, trained on {', '.join(sites)}.",
        f"On held-out sites, the mean was {', '.join(means)}." if len(means) > 1 else "",
    )


def _held_out(best: Recommendation) -> str:
    evaluation = best.evaluation
    scores = by_site(evaluation, evaluation.scores(best.method))
    figures = ", ".join(
        f"{score_text(scores[x].mean, evaluation.metric) if x in scores else 'undefined'} "
        f"on {spelt_out(evaluation.table.study, x)}"
        for x in evaluation.sites
    )
    return sentences(
        on_held_out_sites(best),
        f"With each site left out in turn, it was {figures}. These figures also chose the model, "
        "so they lean high.",
        at_a_new_site(best),
    )


def _estimate(best: Recommendation, site: Samples, found: AtSite) -> str:
    before = ", before adapting" if "adapted" in found.model.description else ""
    said = (
        f"From its {len(found.features):,} unlabelled {site.noun}s, the accuracy at the new site "
        f"is estimated at {found.estimate:.1%}{before}."
    )
    misses = np.subtract(*estimates_and_truths(best.evaluation, best.method))
    if errors := list(filter(math.isfinite, map(known_mean, misses.T))):
        said += (
            f" On the held-out sites, such an estimate was off by {min(errors):+z.1f} to "
            f"{max(errors):+z.1f} points, where plus is too high."
        )
    return f"{said} The predictions are in {PREDICTIONS}."


def _measured(best: Recommendation, site: Samples, found: AtSite) -> str:
    """The one use of the site's labels."""
    metric, classes = best.evaluation.metric, best.evaluation.table.study.classes
    names = np.array(site.column("label"))
    rows = np.flatnonzero((names != "") & np.isfinite(found.probabilities).all(1))
    if not len(rows):
        return ""
    probabilities, labels = found.probabilities[rows], np.array([*map(classes.index, names[rows])])
    groups = {
        column: group_codes(site.column(column))[rows]
        for column in best.evaluation.table.study.groups
    }

    def score(drawn: np.ndarray) -> float:
        among = {column: codes[drawn] for column, codes in groups.items()}
        return metric.of(probabilities[drawn], labels[drawn], among)

    opening = (
        f"On the {len(rows):,} labelled {site.noun}(s) of the new site, which chose nothing, the "
        f"{metric.in_a_sentence} is"
    )
    if math.isnan(value := score(np.arange(len(rows)))):
        return f"{opening} undefined, as {metric.why_undefined}."
    low, high = bootstrap_interval(score, len(rows), None if metric.name == ACCURACY else labels)
    return f"{opening} {value:.1%} (95% interval {low:.1%} to {high:.1%})."
