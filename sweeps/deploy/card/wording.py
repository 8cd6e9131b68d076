"""The words and tables of a model's card, as report blocks.

They are rendered for the terminal, and as the Markdown and HTML files that a deploy saves.

A card's `record` has the summaries that were stored at training, its `scorer` is the metric, and
its `site` is the evidence from the new site, if there is one. The *baseline* always predicts the
majority class or the median. A table's alignment, such as "lrr", has left or right for each column.
"""

import json
import math
from collections.abc import Sequence
from importlib.resources import files

import pandas as pd

from benchmark.common.errors import join_first_few
from selection.report.blocks import (
    Block,
    BulletList,
    Callout,
    Figure,
    Paragraph,
    Section,
    Table,
    Tone,
)
from selection.report.cells import BLANK
from selection.report.formats import markdown, text
from selection.report.phrases import count_with_noun, join_sentences
from sweeps.deploy.calibrators.base import DEFAULT_COVERAGE
from sweeps.deploy.card.assessment import DO_NOT_USE, FIT, WITH_CARE, Assessment
from sweeps.deploy.card.estimate import INTERVAL_LEVEL
from sweeps.deploy.card.figures import card_figures
from sweeps.deploy.columns.profiles import ColumnProfile

_MAX_ROWS = 15  # of one table or list
# Sampling noise alone stays under these.
_VARIATION_THRESHOLD = 0.45
_INFORMATIVENESS_THRESHOLD = 0.1
# Each verdict has a tone, by which it is coloured. FIT means fit for use.
_TONES: dict[str, Tone] = {FIT: "good", WITH_CARE: "doubtful", DO_NOT_USE: "bad"}


def card_section(
    card: Assessment, include_tables: bool = True, figures: Sequence[Figure] = (), command: str = ""
) -> Section:
    """Return the card as blocks. Without `include_tables`, it has only the table of sites."""
    sentences = [
        _describe_estimate(card),
        _describe_measured_score(card),
        _describe_adaptation(card),
    ]
    verdict = Callout(
        f"Verdict: {card.verdict}",
        reasons=card.reasons,
        details=[Paragraph(each) for each in sentences if each],
        tone=_TONES[card.verdict],
    )
    tables = [_site_table(card)]
    if include_tables:
        tables += [_class_table(card), _input_table(card), _unfamiliar_table(card)]
    warnings = [each for each in card.warnings if each not in card.reasons]
    # This is how often a prediction set or interval is meant to hold the true label.
    coverage = DEFAULT_COVERAGE if card.record.get("calibration") else None
    # "choice" has sentences on what the model is, and how it was chosen.
    notes = [
        *card.record.get("choice", ()),
        *card.calibrator.describe_coverage(coverage, precision=None),
    ]
    blocks: list[Block] = [
        verdict,
        _list_differences(card),
        *(table for table in tables if table.rows),
        *figures,
        BulletList(warnings, "Warnings"),
        BulletList(notes, "How it was made"),
    ]
    if command:
        blocks.append(Paragraph("Made by:", command))
    return Section(f"A model of {card.dataset}", blocks)


def _describe_estimate(card: Assessment) -> str:
    """Return sentences on the score that is expected at a new site, without using its labels."""
    if "sites" not in card.record:
        return ""
    metric_name = card.calibrator.describe_metric(card.scorer)
    where = (
        f"on the site's {count_with_noun(len(card.site.outputs), card.site.noun)}"
        if card.site
        else "at a new site"
    )
    if math.isnan(card.estimate):
        # `reasons_against` are the reasons for a verdict of DO_NOT_USE.
        until = " until that is fixed" if card.reasons_against else ""
        return f"No {metric_name} can be estimated {where}{until}."
    interval = "too few sites for an interval"
    if not math.isnan(card.low):
        low = card.format_score(card.low)
        high = card.format_score(card.high)
        interval = f"{INTERVAL_LEVEL:.0%} interval {low} to {high}"
    return join_sentences(
        f"Estimated {metric_name} {where}: {card.format_score(card.estimate)}",
        f"({interval}).",
        f"On held-out data, {card.baseline_name} gets {card.format_score(card.baseline)}.",
    )


def _describe_measured_score(card: Assessment) -> str:
    """Return a sentence on the score on the new site's own labels, if it has any."""
    measured = card.measured
    if not (card.site and measured):
        return ""
    opening = (
        f"On the {measured.size:,} labelled {card.site.noun}(s) of the site, which were not used "
        f"to choose the model, the {card.scorer.name_in_prose} is"
    )
    if math.isnan(measured.score):
        return f"{opening} undefined, as {card.scorer.why_undefined}."
    interval = (
        f"95% interval {card.format_score(measured.low)} to {card.format_score(measured.high)}"
    )
    return f"{opening} {card.format_score(measured.score)} ({interval})."


def _describe_adaptation(card: Assessment) -> str:
    if not (adaptation := card.record.get("adaptation")):
        return ""
    gain = adaptation["gain"]
    amount = f"{100 * gain:.1f} points" if card.scorer.is_fraction else card.format_score(gain)
    helped = f"improved the {card.scorer.name_in_prose} by {amount} at the held-out sites"
    if card.is_adapted:
        return f"It is adapted to the new site, by {adaptation['how']}, which {helped}."
    return (
        f"ADAPTING MAY HELP: it {helped}, and this model is not adapted. Adapting assumes that "
        f"{card.calibrator.adaptation_assumption}, and can do great harm otherwise. If you know "
        "that this holds, deploy again with --site and --adapt (in Python, adapt=True)."
    )


def _percent(value: float) -> str:
    return BLANK if math.isnan(value) else f"{value:.0%}"


def _note_on_omitted_rows(n_rows: int) -> str:
    """Return a sentence on the rows that the card leaves out; empty if there are none."""
    return f"card.json has the other {n_rows - _MAX_ROWS:,}." if n_rows > _MAX_ROWS else ""


def _truncated_table(
    title: str, header: list[str], alignment: str, rows: list[list[str]], note: str = ""
) -> Table:
    """Return a table of only the first rows."""
    note = join_sentences(note, _note_on_omitted_rows(len(rows)))
    return Table(title, header, alignment, [rows[:_MAX_ROWS]], note)


def _list_differences(card: Assessment) -> BulletList:
    """Return the list of the site's columns that differ from the training data."""
    findings = card.site.findings if card.site else []
    items = [
        f"{each.column} (importance {_percent(each.importance)}): It {each.problem}. {each.cause}."
        for each in findings[:_MAX_ROWS]
    ]
    if rest := _note_on_omitted_rows(len(findings)):
        items.append(rest)
    return BulletList(items, "What differs at this site")


def _site_table(card: Assessment) -> Table:
    sites = sorted(card.record.get("sites", []), key=lambda x: card.scorer.sign * x["score"])
    rows = []
    for site in sites:
        # These are the scores of the model, the baseline and a linear model.
        scores = (site["score"], site["guess"], site["linear"])
        cells = [BLANK if math.isnan(score) else card.format_score(score) for score in scores]
        rows.append([site["name"], f"{site['size']:,}", *cells])
    part = "site" if card.record.get("is_across_sites") else "part of the only site"
    header = ["Held out", "Samples", "This model", "Baseline", "Linear model"]
    note = "The worst is first. These scores were used to choose the model, so they are optimistic."
    return _truncated_table(
        f"{card.scorer.label} with each {part} left out", header, "lrrrr", rows, note
    )


def _class_table(card: Assessment) -> Table:
    classes = sorted(card.record.get("classes", []), key=lambda x: (x["size"] > 0, x["recall"]))
    rows = [
        [x["name"], f"{x['size']:,}", _percent(x["recall"]), _percent(x["precision"])]
        for x in classes
    ]
    note = (
        "Recall is the share of a class that was found. Precision is the share of its "
        "predictions that were right."
    )
    header = ["Class", "Samples", "Recall", "Precision"]
    return _truncated_table("By class, on held-out data", header, "lrrr", rows, note)


def _usual_values(column: ColumnProfile) -> str:
    """Return a column's usual range, or its first categories, as text."""
    # "places" has the start and end of the column's values within a row.
    width = column["places"][1] - column["places"][0]
    if column["kind"] == "category":
        return join_first_few(column["categories"], 4)
    if column["kind"] == "text" or "low" not in column:
        return column["kind"]
    if column["kind"] == "time":
        days = f"{column['low']:.6g} to {column['high']:.6g} days"
        dates = pd.to_datetime([column["low"], column["high"]], unit="D").strftime("%Y-%m-%d")
        return days if column["is_duration"] else " to ".join(dates)
    span = f"{column['low']:.4g} to {column['high']:.4g}"
    return f"{width:,} numbers, {span}" if width > 1 else span


def _variation_cells(column: ColumnProfile) -> list[str]:
    """Return a column's informativeness and variation, and what they say that it reveals."""
    if "variation" not in column:
        return [BLANK] * 3
    varies = column["variation"] > _VARIATION_THRESHOLD
    if column["informativeness"] > _INFORMATIVENESS_THRESHOLD:
        reveals = "label and site" if varies else "the label"
    else:
        reveals = "only the site" if varies else "little"
    return [f"{column['informativeness']:.2f}", f"{column['variation']:.2f}", reveals]


def _input_table(card: Assessment) -> Table:
    # "leaning" is the stored key for a column's permutation importance.
    columns = sorted(card.record.get("columns", []), key=lambda each: -each["leaning"])
    rows = [
        [x["name"], _usual_values(x), _percent(x["leaning"]), *_variation_cells(x)] for x in columns
    ]
    note = (
        "Importance is a column's share of the change in predictions when each is shuffled. "
        "Informativeness I is how well it tells labels apart at every site, and variation V how "
        "much it differs between sites within one label. Both run from 0 to 1."
    )
    header = ["Column", "Usually", "Importance", "I", "V", "It reveals"]
    return _truncated_table("The inputs that it expects", header, "llrrrl", rows, note)


def _unfamiliar_table(card: Assessment) -> Table:
    """Return the table of the site's inputs whose features are furthest from any class's mean."""
    rows = [[name] for name in (card.site.least_familiar if card.site else ())]
    return _truncated_table("The least familiar inputs", ["Furthest from every class"], "l", rows)


def as_text(card: Assessment, include_tables: bool = False) -> str:
    """Return the card for a terminal. Without `include_tables`, it has only the table of sites."""
    return text.render([card_section(card, include_tables)])


def as_markdown(card: Assessment, command: str) -> str:
    return markdown.render([card_section(card, command=command)], level=1)


def as_html(card: Assessment, command: str = "") -> str:
    from selection.report.formats import html  # It is imported here, as it loads matplotlib.

    template = files(__package__).joinpath("card.jinja").read_text("utf-8")
    section = card_section(card, figures=card_figures(card), command=command)
    return html.render_template(template, section=section, verdict=card.verdict)


def as_json(card: Assessment) -> str:
    return json.dumps(card.as_dict(), indent=1) + "\n"
