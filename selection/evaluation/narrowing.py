"""A part of a study's runs, which every method then has alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from benchmark.common.errors import UserError, suggest
from benchmark.store.candidates import CandidateTable
from benchmark.store.naming import SOUP


def _where(table: CandidateTable, keeps: Callable[[Any], bool]) -> CandidateTable:
    """`keeps` is given a row or an absence."""
    about = table.rows.filter(["algorithm", "averaging", "seed"]).itertuples()
    rows = table.rows.loc[[keeps(row) for row in about]]
    return replace(table, rows=rows, absences=list(filter(keeps, table.absences)))


def without_soups(table: CandidateTable) -> tuple[CandidateTable, pd.DataFrame]:
    """The rest, and the soups' rows."""
    rest = _where(table, lambda run: run.averaging != SOUP)
    return rest, _where(table, lambda run: run.averaging == SOUP).rows


def _names(run: Any) -> set[str]:
    """With its module or without, and with its averaging or without."""
    names = {run.algorithm, re.split("[.:]", run.algorithm)[-1]}
    return {x.lower() for name in names for x in (name, f"{name}+{run.averaging}")}


def narrowed(
    tables: dict[str, CandidateTable],
    algorithms: Sequence[str],
    exclude: Sequence[str],
    seeds: Sequence[int],
) -> dict[str, CandidateTable]:
    if not (algorithms or exclude or seeds):
        return tables
    runs = [x for table in tables.values() for x in table.pickable.itertuples()]
    known = {name for run in runs for name in _names(run)}
    for name in (*algorithms, *exclude):
        if name.lower() not in known:
            hint = suggest(name, sorted({str(run.algorithm) for run in runs}))
            raise UserError(f"These runs have no algorithm '{name}'. {hint}")
    if absent := set(seeds) - (present := {run.seed for run in runs}):
        listed = ", ".join(map(str, sorted(present)))  # type: ignore[type-var]
        raise UserError(f"These runs have no seed {min(absent)}. Choose from: {listed}.")
    wanted, unwanted = ({name.lower() for name in each} for each in (algorithms, exclude))

    def keeps(run: Any) -> bool:
        is_named = (not wanted or bool(_names(run) & wanted)) and not _names(run) & unwanted
        return (is_named or run.averaging == SOUP) and (not seeds or run.seed in (*seeds, None))

    if not any(map(keeps, runs)):
        raise UserError("No run is left. Name more with --algorithms, or fewer with --exclude.")
    return {name: _where(table, keeps) for name, table in tables.items()}
