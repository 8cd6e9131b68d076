"""The cards in `datasets/`: what is known of each public data set."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import shiftbed_datasets
import yaml


@dataclass(frozen=True)
class DomainCard:
    name: str
    short: str
    counts: list[int] = field(default_factory=list)  # for each class, where known
    total: int | None = None
    parameter: float = 0.0  # what a builder varies between domains


@dataclass(frozen=True)
class Card:
    name: str
    citation: str
    classes: list[str]
    domains: list[DomainCard]
    folders: list[str] = field(default_factory=list)
    builder: str | None = None  # for a set that is made in memory
    preset: str | None = None  # the preset that suits it, if not the machine's default


@cache
def all_cards() -> dict[str, Card]:
    cards = {}
    for folder in shiftbed_datasets.__path__:
        for path in sorted(Path(folder).glob("*.yaml")):
            content = yaml.safe_load(path.read_text(encoding="utf-8"))
            content["domains"] = [DomainCard(**domain) for domain in content["domains"]]
            cards[content["name"]] = Card(**content)
    return cards


def find_card(name: str) -> Card | None:
    return {known.lower(): card for known, card in all_cards().items()}.get(name.lower())
