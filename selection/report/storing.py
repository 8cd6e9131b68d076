"""Saving a study: its candidate table, its feature counts, and the reports made from them.

*Feature counts* are a histogram of a study's features by V on the sources, V on all domains, and I.
The figure of the expansion function is drawn from them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmark.common.console import check_may_overwrite, say, write_error, write_file
from benchmark.common.errors import UserError
from benchmark.store.analysis import read_feature_counts, write_feature_counts
from benchmark.store.candidates import (
    TABLE_NAME,
    CandidateTable,
    read_table,
    write_table,
)
from benchmark.store.packing import PACKED_NAME, write_packed
from selection.evaluation import EvaluationSettings, with_all_scores
from selection.evaluation.merge import merge_tables
from selection.evaluation.narrowing import filter_tables
from selection.predictions.reading import packed_parts
from selection.report import SIGNATURE, render
from selection.report.figures.expansion import expansion_figure
from selection.report.sources import load_tables
from selection.theory.pooling import pooled_counts

# A study with more algorithms than this also gets a report by algorithm.
_ALGORITHMS_IN_THE_PAPER = 5


def save_tables(
    tables: Sequence[CandidateTable],
    folder: Path,
    settings: EvaluationSettings,
    predictions: bool = False,
) -> None:
    """Save each study's table under `folder`, with only the runs that the settings keep.

    With `predictions`, or if the folder has them already, all the candidates' predictions are
    *packed* into one file beside the table.
    """
    studies = filter_tables(
        merge_tables(tables), settings.algorithms, settings.exclude, settings.seeds
    )
    for name, table in studies.items():
        path = (folder if len(studies) == 1 else folder / name) / TABLE_NAME
        try:
            # Ensembles of up to `members` candidates are scored now, while the run folders are
            # here.
            table = with_all_scores(table, settings.members)
            if predictions or path.with_name(PACKED_NAME).exists():
                write_packed(path.parent, packed_parts(table.rows), table.study.label_type)
            write_table(path, table)
        except OSError as error:
            raise write_error(path, error) from None
        say(f"Saved {path}")


def save_counts(runs: Path, results: Path) -> Iterator[Path]:
    """Write feature counts beside each stored table, and yield the files' paths.

    The counts come from the study in `runs` that holds the most of the table's candidates.

    `runs` is a sweep's folder, and `results` is a stored table or a folder of them.
    """
    paths = (
        [results] if results.is_file() else _stored_table_paths(results, f"{runs} --save {results}")
    )
    folders = [each.path for each in load_tables([runs]) if each.path]
    is_any_stored = False
    for path in paths:
        table = read_table(path)
        counts_by_study = filter(
            None, (pooled_counts(replace(table, path=folder)) for folder in folders)
        )
        if feature_counts := max(counts_by_study, key=lambda each: each.n_candidates, default=None):
            is_any_stored = True
            yield write_feature_counts(path.parent, feature_counts)
        else:
            say(f"note: {runs} has no scores on a target for {table.study.name}.")
    if not is_any_stored:
        raise UserError(f"Nothing was stored. Give the sweep's folder behind {results}.")


def write_reports(results: Path) -> Iterator[Path]:
    """Write each stored study's tables and figures in its folder."""
    for path in _stored_table_paths(results, f"runs --save {results / 'NAME'}"):
        table = read_table(path)
        reports = {f"table.{format}": render([table], format) for format in ("md", "tex", "csv")}
        if not table.rows.empty and table.rows["algorithm"].nunique() > _ALGORITHMS_IN_THE_PAPER:
            reports["by-algorithm.md"] = render([table], "md", by="algorithm")
        for name, text in reports.items():
            # `SIGNATURE` matches shiftbed's own reports, and any other file is refused.
            check_may_overwrite(path.with_name(name), SIGNATURE)
            write_file(path.with_name(name), text)
            yield path.with_name(name)
        if feature_counts := read_feature_counts(table):
            from selection.report.formats.image import write_figure

            yield from write_figure(expansion_figure(feature_counts), path.parent)


def _stored_table_paths(results: Path, arguments: str) -> list[Path]:
    """Return the tables under `results`. `arguments` completes the hint if there are none."""
    if paths := sorted(results.rglob(TABLE_NAME)):
        return paths
    raise UserError(
        f"There is no {TABLE_NAME} under {results}. Store one with: shiftbed report {arguments}"
    )
