"""A table of plain text, and how figures are written in it."""

from dataclasses import dataclass

BLANK = "-"
UNFINISHED_MARK = "*"


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    alignment: str  # l or r for each column
    groups: list[list[list[str]]]  # of rows; a rule parts one group from the next

    @classmethod
    def of_figures(cls, title: str, header: list[str], *groups: list[list[str]]) -> "Grid":
        """Names at the left, and figures beside them. Empty groups are left out."""
        return cls(title, header, "l" + "r" * (len(header) - 1), [each for each in groups if each])

    @property
    def rows(self) -> list[list[str]]:
        return [row for group in self.groups for row in group]


def figure(value: float | None, spec: str = ".2f", unfinished: bool = False) -> str:
    if value is None:
        return BLANK
    return format(value, spec) + (UNFINISHED_MARK if unfinished else "")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
