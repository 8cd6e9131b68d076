"""Finding and loading the candidate tables to report on."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.common.console import say, warn
from benchmark.common.errors import UserError
from benchmark.store.candidates import TABLE_NAME, CandidateTable
from benchmark.store.studies import find_tables
from selection.external.domainbed.tables import read_sweep

# This folder of the repository holds the stored tables of the project's own studies.
CHECKOUT_RESULTS = Path(__file__).resolve().parents[2] / "results"


def load_tables(places: Sequence[Path]) -> list[CandidateTable]:
    """Return the tables in these files or folders. With none given, look in the default ones."""
    if not places:
        return _default_tables()
    return [table for place in places for table in _tables_in(place)]


def _tables_in(place: Path) -> list[CandidateTable]:
    """Return the tables at a path, or raise UserError if there are none."""
    if not place.exists():
        raise UserError(f"{place} does not exist. Give a sweep's folder or a {TABLE_NAME}.")
    if tables := _found_in(place):
        return tables
    raise UserError(
        f"{place} holds no sweep and no {TABLE_NAME}. Give the folder that a sweep wrote to "
        "(its `out`), a study's folder in it, or the output folder of a DomainBed sweep."
    )


def _found_in(place: Path) -> list[CandidateTable]:
    """Return the tables at a path, both shiftbed's and DomainBed's.

    DomainBed is another benchmark, whose runs each write a results.jsonl. `read_sweep` reads those.
    """
    if place.is_file():
        return read_sweep(place) if place.suffix.lower() == ".jsonl" else find_tables(place)
    ours = find_tables(place)
    try:
        return [*ours, *read_sweep(place)]
    except UserError as error:
        # Many tools write a results.jsonl, and an unreadable one must not stop our own report.
        if not ours:
            raise
        warn(str(error))
        return ours


def _default_tables() -> list[CandidateTable]:
    """Return the tables of the first that has any: runs/, results/ or the checkout's results."""
    for place in (Path("runs"), Path("results"), CHECKOUT_RESULTS):
        if place.is_dir() and (tables := _found_in(place)):
            say(f"Reading {place}/")
            return tables
    raise UserError(
        "Found nothing to report in runs/ or results/. "
        "Run a sweep (shiftbed sweep), or give a sweep's folder."
    )
