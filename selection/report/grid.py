"""`Grid`, a table of text cells that every format can render, and the formatting of its numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from selection.evaluation import Evaluation
from selection.metrics import Metric
from selection.statistics import Estimate

BLANK = "-"
UNFINISHED_MARK = "*"
UNDERFIT_MARK = " (underfit)"


class NumberCell(str):
    """A cell's text, together with the unrounded numbers that it shows.

    Each key of `numbers` is the word that CSV adds to the column's heading, such as "error".
    """

    numbers: dict[str, float | None]
    is_best: bool = False  # in its column, for the formats that can set it in bold

    def __new__(cls, text: str, numbers: dict[str, float | None]) -> "NumberCell":
        cell = super().__new__(cls, text)
        cell.numbers = numbers
        return cell


def is_best(cell: str) -> bool:
    return isinstance(cell, NumberCell) and cell.is_best


@dataclass(frozen=True)
class Grid:
    """A table of text cells with its title and footnotes, independent of the output format."""

    title: str
    header: list[str]
    alignment: str  # l or r for each column
    groups: list[list[list[str]]]  # groups of rows, separated by horizontal lines
    note: str = ""  # shown with the table in every format
    terms: dict[str, str] = field(default_factory=dict)  # what its headings mean

    @classmethod
    def of_figures(
        cls, title: str, header: list[str], *groups: list[list[str]], note: str = ""
    ) -> "Grid":
        """Build a table with left-aligned names and right-aligned numbers, without empty groups."""
        alignment = "l" + "r" * (len(header) - 1)
        return cls(title, header, alignment, [each for each in groups if each], note)

    @property
    def rows(self) -> list[list[str]]:
        return [row for group in self.groups for row in group]

    @property
    def footnotes(self) -> list[str]:
        terms = " ".join(f"{term}: {meaning}." for term, meaning in self.terms.items())
        return [each for each in (self.note, terms) if each]

    def with_columns(self, order: Sequence[int]) -> "Grid":
        """Return the table with only the columns at these indices, in this order."""
        return replace(
            self,
            header=[self.header[index] for index in order],
            alignment="".join(self.alignment[index] for index in order),
            groups=[[[row[index] for index in order] for row in group] for group in self.groups],
        )


def number_cell(value: float | None, spec: str = ".2f", mark: str = "") -> NumberCell:
    """Return a cell that shows a formatted number, or a dash for None and NaN."""
    if value is None or math.isnan(value):
        return NumberCell(BLANK, {})
    return NumberCell(format(value, spec) + mark, {"": value})


def format_spec(metric: Metric, of_percent: int = 2) -> str:
    """Return the format spec for a metric: `of_percent` decimals for a percentage, else four."""
    return f".{of_percent if metric.is_fraction else 4}f"


def _mark(evaluation: Evaluation, targets: Sequence[str]) -> str:
    return UNFINISHED_MARK if evaluation.n_missing(*targets) else ""


def gain_cell(evaluation: Evaluation, gain: Estimate | float | None, *targets: str) -> NumberCell:
    """Return a cell for a signed gain, marked if these targets lack planned runs."""
    mean = gain.mean if isinstance(gain, Estimate) else gain
    return number_cell(mean, f"+z{format_spec(evaluation.metric)}", _mark(evaluation, targets))


def score_cell(evaluation: Evaluation, score: float | None, *targets: str) -> NumberCell:
    """Return a cell for a score, marked if these targets lack planned runs."""
    return number_cell(score, f"z{format_spec(evaluation.metric)}", _mark(evaluation, targets))


def mean_cell(evaluation: Evaluation, mean: Estimate | float | None, *targets: str) -> NumberCell:
    """Return a cell for a mean, followed by "± error" if it has one."""
    settings, mark = evaluation.settings, _mark(evaluation, targets)
    # DomainBed's figures are printed as it prints them, so that they can be compared by eye.
    spec = format_spec(evaluation.metric, 1 if settings.error == "domainbed" else 2)
    if not isinstance(mean, Estimate) or (error := settings.error_of(mean)) is None:
        return number_cell(mean.mean if isinstance(mean, Estimate) else mean, spec, mark)
    return NumberCell(f"{mean.mean:{spec}} ± {error:{spec}}{mark}", {"": mean.mean, "error": error})


def interval_cell(gain: Estimate | None, metric: Metric) -> NumberCell:
    """Return a cell for a gain's 95% interval, or a dash if it has none."""
    if gain is None or gain.low is None:
        return number_cell(None)
    spec = f"+z{format_spec(metric)}"
    return NumberCell(
        f"{gain.low:{spec}} to {gain.high:{spec}}", {"low": gain.low, "high": gain.high}
    )


def count_with_noun(n: int, noun: str) -> str:
    """Return a count with its noun, such as "1 run" or "1,200 runs"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def join_sentences(*texts: str | None) -> str:
    """Join the texts that are not empty with spaces."""
    return " ".join(filter(None, texts))
