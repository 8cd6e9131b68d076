"""Restriction of an unfinished study to its complete rounds.

A round is one setting and seed on every target, so every target is left with the same pool.
"""

from dataclasses import dataclass, replace

from benchmark.store.candidates import CandidateTable
from benchmark.store.naming import round_id

# These identify a round. `averaging` is how a run averages its weights, and `draw` is the index of
# its hyperparameters in a random search.
_ROUND_COLUMNS = ["algorithm", "hparams", "averaging", "draw", "seed"]


@dataclass(frozen=True)
class Progress:
    """How many rounds of an unfinished study are complete."""

    n_whole: int  # complete rounds
    n_planned: int  # all rounds
    n_set_aside: int  # finished runs of the other rounds


def keep_complete_rounds(table: CandidateTable) -> tuple[CandidateTable, Progress | None]:
    """Return the table without its incomplete rounds, and the progress if there are any.

    A failed run counts as ended, so it does not make its round incomplete.
    """
    # A missing run is a planned one that lacks candidates. Its `round` is that round's id.
    incomplete = {
        missing_run.round
        for missing_run in table.missing_runs
        if missing_run.round and missing_run.state != "failed"
    }
    if not incomplete:
        return table, None
    if table.rows.empty:
        return table, Progress(0, len(incomplete), 0)
    row_rounds = [round_id(*row) for row in table.rows[_ROUND_COLUMNS].itertuples(index=False)]
    kept = table.rows[[each not in incomplete for each in row_rounds]]
    n_whole = len({*row_rounds} - incomplete)
    n_set_aside = len({*table.rows["run"]} - {*kept["run"]})
    return replace(table, rows=kept), Progress(n_whole, n_whole + len(incomplete), n_set_aside)
