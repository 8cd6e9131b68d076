"""A table of plain text, and how figures are written in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from selection.statistics import Estimate

BLANK = "-"
UNFINISHED_MARK = "*"


class Best(str):
    """A cell that leads its column, for the formats that can set it in bold."""


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    alignment: str  # l or r for each column
    groups: list[list[list[str]]]  # of rows; a rule parts one group from the next
    note: str = ""  # goes wherever the table goes
    terms: dict[str, str] = field(default_factory=dict)  # what its headings mean

    @classmethod
    def of_figures(
        cls, title: str, header: list[str], *groups: list[list[str]], note: str = ""
    ) -> "Grid":
        """Names at the left, and figures beside them. Empty groups are left out."""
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
        return replace(
            self,
            header=[self.header[at] for at in order],
            alignment="".join(self.alignment[at] for at in order),
            groups=[[[row[at] for at in order] for row in group] for group in self.groups],
        )


def figure(value: float | None, spec: str = ".2f", unfinished: bool = False) -> str:
    if value is None:
        return BLANK
    return format(value, spec) + (UNFINISHED_MARK if unfinished else "")


def interval(mean: Estimate | None, spec: str = "+z.2f") -> str:
    if mean is None or mean.low is None:
        return BLANK
    return f"{mean.low:{spec}} to {mean.high:{spec}}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
