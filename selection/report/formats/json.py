"""JSON: everything that a report knows, unrounded, with null for an unknown figure."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from selection.published import CITATION
from selection.report.across import across, side_by_side
from selection.report.layout import section_of
from selection.report.summary import Summary

_VERSION = 1


def write(summaries: Sequence[Summary]) -> str:
    report = {"format_version": _VERSION, "studies": [_study(each) for each in summaries]}
    if any(each.settings.summary for each in summaries):
        report["summary"] = [
            {"studies": [each.name for each in studies], **_about(table)}
            for studies in side_by_side(summaries)
            for table in across(studies)
        ]
    return json.dumps(report, indent=1) + "\n"


def _about(figures: Any) -> dict[str, Any]:
    """A dataclass of figures, with its criterion by name."""
    criterion = figures.criterion
    return {**asdict(replace(figures, criterion=criterion.name)), "access": criterion.access}


def _study(summary: Summary) -> dict[str, Any]:
    table, section, answer = summary.table, section_of(summary), summary.answer
    return {
        "name": summary.name,
        "study": asdict(table.study),
        "caption": section.caption,
        "title": section.title,
        "settings": asdict(summary.settings),
        "pool_sizes": summary.pool_sizes,
        "measured": [
            {"criterion": row.criterion.name, "label": row.criterion.label, **_about(row)}
            for row in summary.measured
        ],
        "answer": f"{answer.advice} {answer.outcome}".strip(),
        "finding": f"{answer.evidence} {answer.with_inputs}".strip(),
        "comparisons": [{**_about(each), "verdict": each.verdict} for each in summary.comparisons],
        "majority": summary.majority,
        "estimates": [asdict(each) for each in summary.forecasts],
        "r0_curves": [_about(curve) for curve in summary.r0_curves],
        "pool_size_curves": [_about(curve) for curve in summary.pool_size_curves],
        "spreads": {target: asdict(each) for target, each in summary.spreads.items()},
        "by_algorithm": [_about(each) for each in summary.by_algorithm()],
        "recipe": [asdict(row) for row in summary.recipe],
        "published_by_algorithm": [asdict(each) for each in summary.published_figures],
        "published": [{"citation": CITATION, **asdict(row)} for row in summary.published],
        "protocol_differences": summary.protocol_differences,
        "absences": [asdict(absence) for absence in table.absences],
        "underfit_runs": summary.underfit.index.tolist(),
        "notes": [
            *section.notes,
            *dict.fromkeys(x for grid in section.grids for x in grid.footnotes),
        ],
        "scoring": table.scoring,
        "provenance": table.provenance,
    }
