"""Restriction of an unfinished study to its complete rounds.

A round is one setting and seed on every target, so every target is left with the same pool.
"""

from dataclasses import dataclass, replace

from benchmark.store.candidates import CandidateTable
from benchmark.store.naming import round_id

_ROUND_COLUMNS = ["algorithm", "hparams", "averaging", "draw", "seed"]


@dataclass(frozen=True)
class Progress:
    """How many rounds of an unfinished study are complete."""

    n_whole: int  # complete rounds
    n_planned: int
    n_set_aside: int  # finished runs of the other rounds


def keep_complete_rounds(table: CandidateTable) -> tuple[CandidateTable, Progress | None]:
    """Return the table without its incomplete rounds, and the progress if there are any.

    A failed run counts as ended, so it does not make its round incomplete.
    """
    open_rounds = {
        absence.round
        for absence in table.missing_runs
        if absence.round and absence.state != "failed"
    }
    if not open_rounds:
        return table, None
    if table.rows.empty:
        return table, Progress(0, len(open_rounds), 0)
    rounds = [round_id(*row) for row in table.rows[_ROUND_COLUMNS].itertuples(index=False)]
    kept = table.rows[[each not in open_rounds for each in rounds]]
    n_whole = len({*rounds} - open_rounds)
    n_set_aside = len({*table.rows["run"]} - {*kept["run"]})
    return replace(table, rows=kept), Progress(n_whole, n_whole + len(open_rounds), n_set_aside)
