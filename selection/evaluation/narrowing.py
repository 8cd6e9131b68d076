"""Filters that restrict a study to some of its runs, for every selection method alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from benchmark.common.errors import UserError, suggest
from benchmark.store.candidates import CandidateTable
from benchmark.store.naming import SOUP


def _filter_table(table: CandidateTable, keeps: Callable[[Any], bool]) -> CandidateTable:
    """Return the table with only the rows and absences for which `keeps` is true."""
    run_fields = table.rows.filter(["algorithm", "averaging", "seed"]).itertuples()
    rows = table.rows.loc[[keeps(row) for row in run_fields]]
    return replace(table, rows=rows, absences=list(filter(keeps, table.absences)))


def without_soups(table: CandidateTable) -> tuple[CandidateTable, pd.DataFrame]:
    """Return the table without its weight soups, and the soups' rows."""
    rest = _filter_table(table, lambda run: run.averaging != SOUP)
    return rest, _filter_table(table, lambda run: run.averaging == SOUP).rows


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
    runs = [x for table in tables.values() for x in table.pickable.itertuples()]
    known = {name for run in runs for name in _algorithm_spellings(run)}
    for name in (*algorithms, *exclude):
        if name.lower() not in known:
            hint = suggest(name, sorted({str(run.algorithm) for run in runs}))
            raise UserError(f"These runs have no algorithm '{name}'. {hint}")
    if absent := set(seeds) - (present := {run.seed for run in runs}):
        listed = ", ".join(map(str, sorted(present)))  # type: ignore[type-var]
        raise UserError(f"These runs have no seed {min(absent)}. Choose from: {listed}.")
    wanted, unwanted = ({name.lower() for name in each} for each in (algorithms, exclude))

    def keeps(run: Any) -> bool:
        is_named = (
            not wanted or bool(_algorithm_spellings(run) & wanted)
        ) and not _algorithm_spellings(run) & unwanted
        return (is_named or run.averaging == SOUP) and (not seeds or run.seed in (*seeds, None))

    if not any(map(keeps, runs)):
        raise UserError("No run is left. Name more with --algorithms, or fewer with --exclude.")
    return {name: _filter_table(table, keeps) for name, table in tables.items()}
