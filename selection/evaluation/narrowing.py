"""Filters that restrict a study to some of its runs, for every selection method alike.

A *derived* run is a soup: it averages other runs' weights, and is not trained. A run's `averaging`
names how it averages weights, such as "swad" or "none". A table's `missing_runs` were planned but
did not finish, and its `selectable_rows` are those that a criterion may pick.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from benchmark.common.errors import UserError, suggest
from benchmark.store.candidates import CandidateTable
from selection.methods import is_derived


def _filter_table(table: CandidateTable, is_kept: Callable[[Any], bool]) -> CandidateTable:
    """Return the table with only the rows and missing runs for which `is_kept` is true."""
    run_fields = table.rows.filter(["algorithm", "averaging", "seed"]).itertuples()
    rows = table.rows.loc[[is_kept(row) for row in run_fields]]
    return replace(table, rows=rows, missing_runs=list(filter(is_kept, table.missing_runs)))


def split_off_derived(table: CandidateTable) -> tuple[CandidateTable, CandidateTable]:
    """Return a table of the trained runs, and one of the models derived from their weights."""
    return _filter_table(table, lambda run: not is_derived(run)), _filter_table(table, is_derived)


def _algorithm_spellings(run: Any) -> set[str]:
    """Return the run's algorithm name in lower case, with and without module and averaging."""
    names = {run.algorithm, re.split("[.:]", run.algorithm)[-1]}
    return {spelling.lower() for name in names for spelling in (name, f"{name}+{run.averaging}")}


def filter_tables(
    tables: dict[str, CandidateTable],
    algorithms: Sequence[str],
    exclude: Sequence[str],
    seeds: Sequence[int],
) -> dict[str, CandidateTable]:
    """Return the tables with only the runs that match the algorithms, exclusions and seeds.

    Raise UserError for an unknown algorithm or seed, or if no run is left.
    """
    if not (algorithms or exclude or seeds):
        return tables
    runs = [x for table in tables.values() for x in table.selectable_rows.itertuples()]
    known = {name for run in runs for name in _algorithm_spellings(run)}
    for name in (*algorithms, *exclude):
        if name.lower() not in known:
            hint = suggest(name, sorted({str(run.algorithm) for run in runs}))
            raise UserError(f"These runs have no algorithm '{name}'. {hint}")
    present = {run.seed for run in runs}
    if absent := set(seeds) - present:
        listed = ", ".join(map(str, sorted(present)))  # type: ignore[type-var]
        raise UserError(f"These runs have no seed {min(absent)}. Choose from: {listed}.")
    wanted = {name.lower() for name in algorithms}
    unwanted = {name.lower() for name in exclude}

    def is_kept(run: Any) -> bool:
        if seeds and run.seed not in (*seeds, None):
            return False
        if is_derived(run):  # It is dropped later if it has lost a member.
            return True
        spellings = _algorithm_spellings(run)
        if spellings & unwanted:
            return False
        return not wanted or bool(spellings & wanted)

    if not any(map(is_kept, runs)):
        raise UserError("No run is left. Name more with --algorithms, or fewer with --exclude.")
    return {name: _filter_table(table, is_kept) for name, table in tables.items()}
