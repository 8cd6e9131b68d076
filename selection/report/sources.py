"""Where a report's candidate tables come from, and where `--save` puts them."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.common.console import cannot_write, say
from benchmark.common.errors import UserError
from benchmark.store.candidates import TABLE_NAME, CandidateTable, write_table
from benchmark.store.studies import find_tables
from selection.domainbed import read_sweep
from selection.report.merge import merge_tables

CHECKOUT_RESULTS = Path(__file__).resolve().parents[2] / "results"


def load_tables(places: Sequence[Path]) -> list[CandidateTable]:
    if not places:
        return _default_tables()
    return [table for place in places for table in _tables_in(place)]


def _tables_in(place: Path) -> list[CandidateTable]:
    if not place.exists():
        raise UserError(f"{place} does not exist. Give a sweep's folder or a {TABLE_NAME}.")
    if tables := _found_in(place):
        return tables
    raise UserError(
        f"{place} holds no sweep and no {TABLE_NAME}. Give the folder that a sweep wrote to "
        "(its `out`), a study's folder in it, or the output folder of a DomainBed sweep."
    )


def _found_in(place: Path) -> list[CandidateTable]:
    if place.is_file():
        return read_sweep(place) if place.suffix.lower() == ".jsonl" else find_tables(place)
    ours = find_tables(place)
    try:
        return [*ours, *read_sweep(place)]
    except UserError as error:
        # Many tools write a results.jsonl, and one of theirs must not cost our own report.
        if not ours:
            raise
        say(f"Warning: {error}")
        return ours


def _default_tables() -> list[CandidateTable]:
    for place in (Path("runs"), Path("results"), CHECKOUT_RESULTS):
        if place.is_dir() and (tables := _found_in(place)):
            say(f"Reading {place}/")
            return tables
    raise UserError(
        "Found nothing to report in runs/ or results/. "
        "Run a sweep (shiftbed sweep), or give a sweep's folder."
    )


def save_tables(tables: Sequence[CandidateTable], folder: Path) -> None:
    studies = merge_tables(tables)
    for name, table in studies.items():
        path = (folder if len(studies) == 1 else folder / name) / TABLE_NAME
        try:
            write_table(path, table)
        except OSError as error:
            raise cannot_write(path, error) from None
        say(f"Saved {path}")
