"""What a page is made of. The template draws each by its class's name."""

from dataclasses import dataclass

from selection.report.answer import Answer
from selection.report.figures.plates import Plate
from selection.report.grid import Grid


@dataclass(frozen=True)
class Table:
    grid: Grid
    filters: tuple[str, ...] = ()  # the columns whose values the reader can choose among
    first_rows: int | None = None  # More wait for a button.
    is_folded: bool = False

    def choices(self, column: str) -> list[str]:
        at = self.grid.header.index(column)
        cells = dict.fromkeys(row[at] for row in self.grid.rows)
        parts = (x for cell in cells for x in (cell.split(", ") if column == LISTED else [cell]))
        return sorted(set(parts) - {""}, key=lambda x: (not x.isdigit() or len(x), x.casefold()))


# The column whose cells list several values.
LISTED = "Picked by"


@dataclass(frozen=True)
class Text:
    text: str
    command: str = ""  # follows the text


@dataclass(frozen=True)
class Notes:
    title: str
    items: list[str]


@dataclass(frozen=True)
class Exhibit:
    label: str
    answer: str
    remark: str
    image: bytes | None


@dataclass(frozen=True)
class Exhibits:
    title: str
    remark: str
    items: list[Exhibit]


Block = Answer | Notes | Plate | Exhibits | Table | Text


@dataclass(frozen=True)
class Chapter:
    title: str
    blocks: list[Block]
    caution: str = ""
