"""A table of plain text, and how figures are written in it."""

from dataclasses import dataclass

from selection.report.notes import UNFINISHED_MARK

BLANK = "-"


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    alignment: str  # l or r for each column
    groups: list[list[list[str]]]  # of rows; a rule parts one group from the next

    @property
    def rows(self) -> list[list[str]]:
        return [row for group in self.groups for row in group]


def figure(value: float | None, spec: str = ".2f", unfinished: bool = False) -> str:
    if value is None:
        return BLANK
    return format(value, spec) + (UNFINISHED_MARK if unfinished else "")
