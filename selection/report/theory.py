"""The theory's reports: on sweeps, on one model's file, and on the Gaussian problem.

*Findings* are the text and tables of one analysis. *err* is the generalisation gap: the worst
domain's loss over all domains, less that over the sources. A *rate* is the size of one of the
paper's upper bounds on err, without its unknown constant.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.store.analysis import FeatureCounts
from benchmark.store.candidates import CandidateTable
from selection.evaluation import EvaluationSettings, evaluate
from selection.evaluation.merge import merge_tables
from selection.external.feature_files import ArrayNames, quote_first_few, read_samples
from selection.report.blocks import Block, Figure, Paragraph, Section, Table
from selection.report.cells import number_cell
from selection.report.figures.expansion import (
    DEFAULT_QUANTILE,
    expansion_figure,
    gaussian_figure,
    rates_figure,
)
from selection.report.figures.explanation import explanation_figures
from selection.report.figures.gains import criteria_figures
from selection.report.formats import text
from selection.theory.analysis import VACUOUS, AnalysisSettings, Findings, FindingsSection, analyse
from selection.theory.cloud import count_features
from selection.theory.experiment import run_experiment
from selection.theory.models import ModelFeatures, load_models, named_candidates, sampled_candidates
from selection.theory.pooling import candidates_with_target, feature_pool
from selection.theory.samples import Observations

FiguresByFindings = dict[Findings, list[Figure]]


def analyse_sweeps(
    tables: Sequence[CandidateTable],
    wanted: Sequence[str],
    n_sampled: int,
    settings: AnalysisSettings,
) -> FiguresByFindings:
    """Analyse the snapshots of the `wanted` candidates, or else of a sample from each study."""
    for each in wanted:
        if not any(named_candidates(table, [each]) for table in tables):
            raise UserError(f"There is no candidate '{each}'. shiftbed report names the picks.")
    results = {}
    for name, table in merge_tables(tables).items():
        chosen = named_candidates(table, wanted) if wanted else sampled_candidates(table, n_sampled)
        if wanted and not chosen:
            continue
        uses_target = not settings.sources_only and not candidates_with_target(table).empty
        # This pool is not of candidates, but of all their features' V and I.
        pool = feature_pool(table, settings.estimator) if uses_target else None
        if pool and n_sampled and not chosen:
            say(f"note: {name} has no snapshots, which noise floors, V^sup and the rates need.")
        study_settings = replace(
            settings, min_cell_size=table.scoring.get("min_cell_size", settings.min_cell_size)
        )
        findings = analyse(
            name, load_models(table, chosen, uses_target), pool, study_settings, uses_target
        )
        results[findings] = _figures(findings, settings)
        # `explains` is set if the user asked for figures.
        if settings.explains and not settings.sources_only:
            results[findings] += criteria_figures(*evaluate([table], EvaluationSettings()))
    shown = {
        findings: figures for findings, figures in results.items() if findings.parts or figures
    }
    if not shown:
        raise UserError(
            "There is nothing to analyse: it takes the folder of a sweep, with the features' "
            "scores on a target or with snapshots."
        )
    for findings in results:
        if not findings.parts:
            say(f"note: {findings.title} has nothing to analyse.")
    return shown


def analyse_file(
    path: Path, names: ArrayNames, unseen_names: Sequence[str], settings: AnalysisSettings
) -> FiguresByFindings:
    """Analyse one model's features, read from a file.

    `names` says which arrays hold the features, labels and domains. `unseen_names` are the domains
    that are not sources.
    """
    try:
        contents = read_samples(path, names)
        samples = Observations.of(contents.features, contents.labels, contents.domains)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    for note in contents.notes:
        say(f"note: {note}")
    domain_by_text = {str(name): name for name in samples.domain_names}
    if unknown := [name for name in unseen_names if name not in domain_by_text]:
        raise UserError(
            f"{path} has no domain {quote_first_few(unknown)}. Choose from "
            f"{quote_first_few(list(domain_by_text))}."
        )
    unseen = [domain_by_text[name] for name in dict.fromkeys(unseen_names)]
    if settings.sources_only:
        samples = samples.without(unseen)
        unseen = []
    model = ModelFeatures(path.name, samples, unseen, contents.feature_names)
    findings = analyse(path.name, [model], None, settings, bool(unseen))
    if not findings.parts:
        raise UserError(f"{path} has too few domains and samples to analyse.")
    return {findings: _figures(findings, settings)}


def analyse_gaussian_problem(cell_size: int, k: float, seed: int) -> FiguresByFindings:
    """Run the Gaussian problem, and compare its estimates with their closed forms.

    The problem has an invariant feature and a feature η that drifts, `k` times as far in the unseen
    domains as in the sources.
    """
    experiment = run_experiment(cell_size, k, seed)
    fit = {
        "slope": experiment.slope,
        "r_squared": experiment.r_squared,
        "lower_bound": experiment.lower_bound,
    }
    parts = {
        "estimates": FindingsSection(
            "The drifting feature η: each estimate and its closed form.", experiment.rows
        ),
        "errors": FindingsSection("The largest errors.", pd.DataFrame([experiment.errors])),
        "gap": FindingsSection(
            "A line through the origin, fitted to measured err against s(V). The lower bound is "
            "the least exact err / s(V).",
            pd.DataFrame([fit]),
        ),
        "learnable": FindingsSection(
            f"The learnable problem, with s(x) = {k:g}·x. {experiment.learnable}"
        ),
        "unlearnable": FindingsSection(
            f"With η reversed in the unseen domain, err is {experiment.unlearnable_err:.3f}. "
            f"{experiment.unlearnable}"
        ),
    }
    title = f"The Gaussian problem: k = {k:g}, {cell_size:,} samples a cell"
    return {Findings(title, False, parts): [gaussian_figure(experiment)]}


def _figures(findings: Findings, settings: AnalysisSettings) -> list[Figure]:
    """Return the figures that the findings have data for."""
    figures = explanation_figures(findings.explanation) if findings.explanation else []
    if pool := findings.pool:
        # A cloud has a point for each feature: its V on the sources, its V on all domains, and I.
        counts = count_features(pool.cloud)
        quantile = settings.quantile or DEFAULT_QUANTILE
        feature_counts = FeatureCounts(
            counts, findings.title, settings.estimator, pool.n_candidates
        )
        figures.append(
            expansion_figure(feature_counts, quantile, sources_only=not findings.uses_target)
        )
    if (rates := findings.parts.get("rates")) and "err" in rates.rows:
        # "linear_rate" is the rate for a linear head. It is `VACUOUS` if the bound says nothing.
        bounded = rates.rows[rates.rows["linear_rate"] != VACUOUS].dropna(subset="err")
        if not bounded.empty:
            figures.append(rates_figure(bounded, settings.alpha))
    return figures


def as_text(findings: Iterable[Findings]) -> str:
    return text.render([_section(each) for each in findings])


def _section(findings: Findings) -> Section:
    blocks: list[Block] = []
    for part in findings.parts.values():
        blocks.append(Paragraph(part.text))
        if not part.rows.empty:
            rows = [list(map(_cell, row)) for row in part.rows.itertuples(index=False)]
            blocks.append(Table.of_numbers("", list(part.rows.columns), rows))
    warning = "Analysis: this reads the target, so don't choose a model by it."
    return Section(findings.title, blocks, warnings=[warning] if findings.uses_target else [])


def _cell(value: object) -> str:
    if value is None or isinstance(value, float):
        return number_cell(value, ".4f")
    return str(value)


def as_json(findings: Iterable[Findings]) -> str:
    content = [
        {
            "title": each.title,
            "uses_target": each.uses_target,
            **{
                key: {"text": part.text, "rows": json.loads(part.rows.to_json(orient="records"))}
                for key, part in each.parts.items()
            },
        }
        for each in findings
    ]
    return json.dumps(content, indent=1) + "\n"
