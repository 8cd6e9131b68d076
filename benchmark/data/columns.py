"""Which of a file's columns, or arrays, play our parts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmark.common.errors import UserError
from benchmark.data.names import bare, some

PARTS = ("path", "label", "domain", "group")


@dataclass
class ColumnNames:
    """The settings `columns.*`. Case, spaces and punctuation make no difference."""

    path: str = "path"
    label: str = "label"
    domain: str = "domain"
    group: str = "group"
    ignore: list[str] = field(default_factory=list)

    def part_of(self, name: str) -> str | None:
        """One of PARTS, or `ignore`."""
        if bare(name) in map(bare, self.ignore):
            return "ignore"
        return next((part for part in PARTS if bare(getattr(self, part)) == bare(name)), None)

    def lacking(self, parts: Sequence[str], header: Sequence[str]) -> list[str]:
        return [part for part in parts if part not in map(self.part_of, header)]

    def check(self, parts: Sequence[str], header: Sequence[str]) -> None:
        """These parts must be there, once, and so must any column that the user named."""
        named = [part for part in PARTS if getattr(self, part) != part and "domain" in parts]
        shown = " ".join(some(filter(None, header), 8).split())[:200]
        if lacking := self.lacking(list(dict.fromkeys([*parts, *named])), header):
            raise UserError(
                f"It has no column called {' or '.join(getattr(self, x) for x in lacking)}; the "
                f"line most like a header holds: {shown}. Name yours, as in "
                f"columns.{lacking[0]}=NAME, and see that the header is in the first 100 lines."
            )
        found = list(map(self.part_of, header))
        if twice := [part for part in PARTS if found.count(part) > 1]:
            raise UserError(
                f"It has two columns called '{getattr(self, twice[0])}'. Rename or remove one."
            )
        if "domain" in parts and (absent := {*map(bare, self.ignore)} - {*map(bare, header)}):
            raise UserError(f"columns.ignore names {some(sorted(absent))}, but it has: {shown}.")
