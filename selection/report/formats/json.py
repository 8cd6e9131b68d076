"""JSON: everything that a report knows, unrounded, with null for an unknown figure."""

import json
import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from itertools import chain
from typing import Any

from selection.evaluation import Evaluation, comparison
from selection.evaluation.algorithms import (
    across_datasets,
    by_algorithm,
    recipe_rows,
    underfit_runs,
)
from selection.evaluation.outcomes import VAL, Outcome
from selection.evaluation.reasons import analyse_picks, threshold_curve
from selection.evaluation.recommendation import cautions_of, recommend
from selection.published import CITATION
from selection.report import notes
from selection.report.blocks import BulletList
from selection.report.conclusion import conclude
from selection.report.naming import group_across_datasets, titles_of
from selection.report.options import ReportOptions
from selection.report.outlines.printed import study_section
from selection.report.phrases import join_sentences

_VERSION = 1
_PICK_FIELDS = ("run", "candidate", "step", "algorithm", "averaging", "draw", "seed")


def render(evaluations: Sequence[Evaluation], options: ReportOptions) -> str:
    titles = titles_of(evaluations)
    studies = [
        _to_json_value(_study(each, titles[each.name], options), each) for each in evaluations
    ]
    report = {"format_version": _VERSION, "studies": studies}
    if options.summary:
        report["summary"] = [
            {"studies": [each.name for each in group], **_to_json_value(table, group[0])}
            for group in group_across_datasets(evaluations)
            for table in across_datasets(group)
        ]
    return json.dumps(report, indent=1) + "\n"


def _to_json_value(value: Any, evaluation: Evaluation) -> Any:
    """Convert a value to dicts, lists and scalars. A method becomes its name, and NaN None."""
    if is_dataclass(value):
        attributes = {each.name: getattr(value, each.name) for each in fields(value) if each.repr}
        method = attributes.pop("method", None)
        naming = {"criterion": method.name, "access": evaluation.access(method)} if method else {}
        value = naming | attributes
    if isinstance(value, dict):
        return {key: _to_json_value(each, evaluation) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(each, evaluation) for each in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _cell(evaluation: Evaluation, cell: Outcome) -> dict[str, Any]:
    """Return the JSON object for one method's outcome on one target."""
    choice = cell.members.choice
    cell_cautions = cautions_of(evaluation, [cell.method], [cell.target])
    pick = cell.pick and {
        **{name: getattr(cell.pick, name) for name in _PICK_FIELDS},
        "hparams": json.loads(cell.pick.hparams),
        "val_accuracy": cell.on_validation,
        "variation": getattr(cell.pick, cell.method.variation_column or "", None),
        "backbone": getattr(cell.pick, "backbone", ""),
    }
    return {
        "target": cell.target,
        "accuracy": cell.score,
        "val_accuracy": cell.on_validation,
        "pick": pick,
        "r0": choice.r0,
        "n_ineligible": 0 if cell.n_members else choice.n_ineligible,
        "n_tied": choice.n_tied if pick else 0,
        "n_members": cell.n_members,
        "is_idle": any(each.kind == "trivial" for each in cell_cautions),
        "unpredicted": cell.unpredicted_classes,
    }


def _study(evaluation: Evaluation, title: str, options: ReportOptions) -> dict[str, Any]:
    """Return all that is reported about one study, before conversion to JSON values."""
    table = evaluation.table
    section = study_section(evaluation, title, options)
    conclusion = conclude(evaluation)
    best = recommend(evaluation)
    return {
        "name": evaluation.name,
        "study": table.study,
        "caption": section.caption_with_warnings,
        "title": title,
        "settings": options,
        "pool_sizes": {target: len(pool) for target, pool in evaluation.pools.items()},
        "measured": [
            {
                "criterion": row.method.name,
                "label": row.method.label,
                "access": evaluation.access(row.method),
                "cells": {target: _cell(evaluation, cell) for target, cell in row.cells.items()},
                "average": row.average,
                "gain": row.gain,
            }
            for row in comparison.pooled_rows(evaluation)
        ],
        "recommendation": {"criterion": best.method.name, "score": best.score, "gain": best.gain},
        "answer": join_sentences(conclusion.advice, conclusion.outcome),
        "finding": join_sentences(conclusion.evidence, conclusion.with_inputs),
        "comparisons": [
            {**_to_json_value(each, evaluation), "verdict": each.verdict}
            for each in comparison.comparisons(evaluation, options.baseline_method or VAL)
        ],
        "majority": {x: y for x in evaluation.sites if math.isfinite(y := evaluation.majority(x))},
        "estimates": comparison.accuracy_estimates(evaluation),
        "r0_curves": comparison.r0_curves(evaluation),
        "pool_size_curves": comparison.pool_size_curves(evaluation),
        "threshold_curves": threshold_curve(evaluation),
        "reasons": analyse_picks(evaluation),
        "spreads": comparison.pool_spreads(evaluation),
        "by_algorithm": by_algorithm(evaluation),
        "recipe": recipe_rows(evaluation),
        "published_by_algorithm": notes.published_figures(evaluation),
        "published": [
            {"citation": CITATION, **_to_json_value(x, evaluation)}
            for x in notes.published_rows(evaluation)
        ],
        "protocol_differences": [*chain(*notes.protocol_differences(evaluation))],
        "progress": evaluation.progress,
        "absences": table.missing_runs,
        "underfit_runs": underfit_runs(table).index.tolist(),
        "notes": [
            *(x for each in section.blocks if isinstance(each, BulletList) for x in each.items),
            *dict.fromkeys(x for table in section.tables for x in table.footnotes),
        ],
        "scoring": table.scoring,
        "provenance": table.provenance,
    }
