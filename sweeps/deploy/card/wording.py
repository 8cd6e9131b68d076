"""A model card in words: for the terminal, as Markdown, and as a page."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

import pandas as pd

from benchmark.common.console import one_line
from benchmark.common.errors import join_first_few
from selection.report.formats import markdown, text
from selection.report.grid import BLANK, Grid, count_with_noun, join_sentences
from sweeps.deploy.card.calibrators import USUAL_LEVEL
from sweeps.deploy.card.columns import ColumnProfile
from sweeps.deploy.card.figures import card_plates
from sweeps.deploy.card.record import CONFIDENCE
from sweeps.deploy.card.verdict import Assessment

_MOST_ROWS = 15
# Of variation and informativeness. Sampling noise alone gives less.
_VARIES, _INFORMS = 0.45, 0.1


@dataclass(frozen=True)
class CardText:
    """Holds a card's sentences and tables, before any format is chosen."""

    title: str
    verdict: str
    reasons: list[str]
    figures: list[str]
    grids: list[Grid]
    reference: list[Grid]  # which the terminal leaves out
    warnings: list[str]  # that are no reason for the verdict
    notes: list[str]


def word_card(card: Assessment) -> CardText:
    is_calibrated = bool(card.record.get("calibration"))
    return CardText(
        f"A model of {card.dataset}",
        f"Verdict: {card.verdict}",
        card.reasons,
        list(filter(None, [_estimate(card), _measured_score(card), _adaptation(card)])),
        list(filter(None, [_differences(card), _sites(card)])),
        list(filter(None, [_classes(card), _inputs(card), _unfamiliar(card)])),
        [each for each in card.warnings if each not in card.reasons],
        [
            *card.record.get("choice", ()),
            *card.kind.describe_coverage(USUAL_LEVEL if is_calibrated else None, None),
        ],
    )


def _estimate(card: Assessment) -> str:
    if "sites" not in card.record:
        return ""
    what = card.measure.in_a_sentence
    if card.measure.is_of_numbers and card.kind.label_type.names[0] != "label":
        what += f" in {card.kind.label_type.names[0]}"
    where = (
        f"on the site's {count_with_noun(len(card.site.outputs), card.site.noun)}"
        if card.site
        else "at a new site"
    )
    if math.isnan(card.estimate):
        return f"No {what} can be estimated {where}{' until that is mended' * bool(card.against)}."
    interval = f"{CONFIDENCE:.0%} interval {card.text(card.low)} to {card.text(card.high)}"
    return join_sentences(
        f"Estimated {what} {where}: {card.text(card.estimate)}",
        f"({'too few sites for an interval' if math.isnan(card.low) else interval}).",
        f"On held-out data, {card.guessing} gets {card.text(card.baseline)}.",
    )


def _measured_score(card: Assessment) -> str:
    if not (card.site and (own := card.measured)):
        return ""
    opening = (
        f"On the {own.size:,} labelled {card.site.noun}(s) of the site, which chose nothing, the "
        f"{card.measure.in_a_sentence} is"
    )
    if math.isnan(own.score):
        return f"{opening} undefined, as {card.measure.why_undefined}."
    interval = f"95% interval {card.text(own.low)} to {card.text(own.high)}"
    return f"{opening} {card.text(own.score)} ({interval})."


def _adaptation(card: Assessment) -> str:
    if not (adaptation := card.record.get("adaptation")):
        return ""
    gain = adaptation["gain"]
    amount = f"{100 * gain:.1f} points" if card.measure.is_fraction else card.text(gain)
    helped = f"improved the {card.measure.in_a_sentence} by {amount} at the held-out sites"
    if card.is_adapted:
        return f"It is adapted to the new site, by {adaptation['how']}, which {helped}."
    return (
        f"ADAPTING MAY HELP: it {helped}, and this model is not adapted. Adapting assumes that "
        f"{card.adaptation_assumes}, and can do great harm otherwise. If you know that this holds, "
        "deploy again with --site and --adapt (in Python, adapt=True)."
    )


def _share(value: float) -> str:
    return BLANK if math.isnan(value) else f"{value:.0%}"


def _first_rows(
    title: str, header: list[str], sides: str, rows: list, note: str = ""
) -> Grid | None:
    """Return a table of the first rows alone, or None if there are no rows."""
    rest = f"card.json has the other {len(rows) - _MOST_ROWS:,}." * (len(rows) > _MOST_ROWS)
    return (
        Grid(title, header, sides, [rows[:_MOST_ROWS]], join_sentences(note, rest))
        if rows
        else None
    )


def _differences(card: Assessment) -> Grid | None:
    rows = [
        [each.column, _share(each.leaning), f"It {each.problem}. {each.cause}."]
        for each in (card.site.findings if card.site else ())
    ]
    return _first_rows("What differs at this site", ["Column", "Leaning", "What"], "lrl", rows)


def _sites(card: Assessment) -> Grid | None:
    sites = sorted(card.record.get("sites", []), key=lambda x: card.measure.sign * x["score"])
    rows = [
        [each["name"], f"{each['size']:,}"]
        + [
            BLANK if math.isnan(x) else card.text(x)
            for x in (each["score"], each["guess"], each["linear"])
        ]
        for each in sites
    ]
    part = "site" if card.record.get("is_across_sites") else "part of the only site"
    header = ["Held out", "Samples", "This model", "Guessing", "Linear model"]
    note = "The worst first. These figures also chose the model, so they lean high."
    return _first_rows(
        f"{card.measure.label} with each {part} left out", header, "lrrrr", rows, note
    )


def _classes(card: Assessment) -> Grid | None:
    classes = sorted(card.record.get("classes", []), key=lambda x: (x["size"] > 0, x["recall"]))
    rows = [
        [x["name"], f"{x['size']:,}", _share(x["recall"]), _share(x["precision"])] for x in classes
    ]
    note = (
        "Recall is the share of a class that was found; precision, of its answers that were right."
    )
    header = ["Class", "Samples", "Recall", "Precision"]
    return _first_rows("By class, on held-out data", header, "lrrr", rows, note)


def _usual_values(column: ColumnProfile) -> str:
    """Return a column's usual range, or its first categories, as text."""
    width = column["places"][1] - column["places"][0]
    if column["kind"] == "category":
        return join_first_few(column["categories"], 4)
    if column["kind"] == "text" or "low" not in column:
        return column["kind"]
    if column["kind"] == "time":
        days = f"{column['low']:.6g} to {column['high']:.6g} days"
        dates = pd.to_datetime([column["low"], column["high"]], unit="D").strftime("%Y-%m-%d")
        return days if column["is_duration"] else " to ".join(dates)
    return f"{f'{width:,} numbers, ' * (width > 1)}{column['low']:.4g} to {column['high']:.4g}"


def _variation_cells(column: ColumnProfile) -> Iterator[str]:
    """Yield a column's informativeness and variation, and what they say that it tells."""
    if "variation" not in column:
        yield from [BLANK] * 3
        return
    varies, informs = column["variation"] > _VARIES, column["informativeness"] > _INFORMS
    yield from (f"{column['informativeness']:.2f}", f"{column['variation']:.2f}")
    yield (("little", "only the site"), ("the label", "label and site"))[informs][varies]


def _inputs(card: Assessment) -> Grid | None:
    columns = sorted(card.record.get("columns", []), key=lambda each: -each["leaning"])
    rows = [
        [x["name"], _usual_values(x), _share(x["leaning"]), *_variation_cells(x)] for x in columns
    ]
    note = (
        "Leaning is a column's share in moving the answers when it is shuffled. Informativeness I "
        "is how well it tells labels apart at every site, and variation V how much it differs "
        "between sites within one label. Both run from 0 to 1."
    )
    header = ["Column", "Usually", "Leaning", "I", "V", "It tells"]
    return _first_rows("The inputs that it expects", header, "llrrrl", rows, note)


def _unfamiliar(card: Assessment) -> Grid | None:
    rows = [[name] for name in (card.site.least_familiar if card.site else ())]
    return _first_rows("The least familiar inputs", ["Furthest from every class"], "l", rows)


def as_text(card: Assessment, is_whole: bool = False) -> str:
    """Return the card for a terminal. The reference tables are shown only if `is_whole`."""
    said = word_card(card)

    def listed(items: list[str]) -> str:
        return "\n".join(text.wrap(f"- {item}", "  ") for item in items)

    def shown(grid: Grid) -> str:
        if grid.header[-1] == "What":  # Sentences don't fit a terminal's table.
            return f"{grid.title}\n{listed([f'{x} (leaning {y}): {z}' for x, y, z in grid.rows])}"
        return text.titled(grid)

    blocks = [
        f"{text.wrap(said.title)}\n{said.verdict}\n{listed(said.reasons)}",
        *map(text.wrap, said.figures),
        *map(shown, [*said.grids, *said.reference] if is_whole else said.grids),
        listed([*(f"Warning: {each}" for each in said.warnings), *said.notes]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_markdown(card: Assessment, command: str) -> str:
    said, escape = word_card(card), markdown.escape

    def listed(title: str, items: list[str]) -> list[str]:
        return [title, "\n".join(f"- {escape(item)}" for item in items)] if items else []

    blocks = [
        f"# {escape(said.title)}",
        *listed(f"**{said.verdict}**", said.reasons),
        *map(escape, said.figures),
        *(
            block
            for grid in (*said.grids, *said.reference)
            for block in (f"## {escape(grid.title)}", markdown.table(grid), escape(grid.note))
        ),
        *listed("## Warnings", said.warnings),
        *listed("## How it was made", said.notes),
        f"Made by:\n\n    {one_line(command)}" if command else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_html(card: Assessment, command: str = "") -> str:
    from selection.report.figures.drawing import draw_plate
    from selection.report.templates import templates

    plates = [(each, draw_plate(each, "svg", 6.4)) for each in card_plates(card)]
    page = templates().from_string(files(__package__).joinpath("card.jinja").read_text("utf-8"))
    return page.render(said=word_card(card), verdict=card.verdict, plates=plates, command=command)


def as_json(card: Assessment) -> str:
    return json.dumps(card.as_dict(), indent=1) + "\n"
