"""An unfinished study, cut back to its whole rounds, so that every target has the same pool."""

from dataclasses import dataclass, replace

from benchmark.store.candidates import CandidateTable
from benchmark.store.naming import round_of

_OF_A_ROUND = ["algorithm", "hparams", "averaging", "draw", "seed"]


@dataclass(frozen=True)
class Progress:
    n_whole: int  # rounds
    n_planned: int
    n_set_aside: int  # finished runs of the other rounds


def whole_rounds(table: CandidateTable) -> tuple[CandidateTable, Progress | None]:
    """A run that failed is over, and holds no round back."""
    open_rounds = {x.round for x in table.absences if x.round and x.state != "failed"}
    if not open_rounds:
        return table, None
    if table.rows.empty:
        return table, Progress(0, len(open_rounds), 0)
    rounds = [round_of(*row) for row in table.rows[_OF_A_ROUND].itertuples(index=False)]
    kept = table.rows[[each not in open_rounds for each in rounds]]
    n_whole, n_set_aside = len({*rounds} - open_rounds), len({*table.rows["run"]} - {*kept["run"]})
    return replace(table, rows=kept), Progress(n_whole, n_whole + len(open_rounds), n_set_aside)
