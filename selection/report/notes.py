"""The sentences of a report: its caption, and what a reader must know beside the figures."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from benchmark.store.candidates import NO_TARGET, UNFINISHED, Absence
from selection.criteria import OURS
from selection.criteria.builtin import LEAVE_ONE_OUT, ORACLE, PAPER_CRITERIA
from selection.criteria.registry import find_way
from selection.published import CITATION
from selection.report.cautions import fit_warnings, prediction_notes
from selection.report.grid import UNFINISHED_MARK, counted
from selection.report.naming import place, settings_text
from selection.report.options import Options
from selection.report.summary import Summary

_SPLITS = {"whole": "the whole target domain", "train": "the target domain's 80% split"}
_MOST_RUNS_NAMED = 10
_LONGEST_REASON = 200


def caption(summary: Summary) -> str:
    return " ".join([description(summary), *data_warnings(summary)])


def data_warnings(summary: Summary) -> list[str]:
    return [f"Warning: {warning.rstrip('.')}." for warning in summary.table.study.warnings]


def description(summary: Summary) -> str:
    study = summary.table.study
    weights = f" ({study.weights} weights)" if study.weights else ""
    sentences = [
        f"Preset {study.preset}, backbone {study.backbone}{weights}, {study.search} search, "
        f"{_pool_sizes(summary)}."
    ]
    if summary.has_targets:
        sentences.append(f"{summary.metric.label} in percent on {_SPLITS[study.reported_split]}.")
    if study.protocol:
        sentences.append(f"Changed from the preset: {settings_text(study.protocol)}.")
    return " ".join(sentences)


def cautions(summary: Summary) -> list[str]:
    return [
        *fit_warnings(summary),
        *prediction_notes(summary),
        *_probe(summary),
        *_gaps(summary),
        *_not_allowed(summary),
        *_ineligible(summary),
        *_ties(summary),
        *_absences(summary),
    ]


def remarks(summary: Summary) -> list[str]:
    return [*_method(summary), *_provenance(summary)]


def searched_text(summary: Summary, algorithm: str, hparams: Mapping[str, Any]) -> str:
    """The settings that tell its runs apart."""
    searched = summary.searched_hparams[algorithm]
    return settings_text({key: value for key, value in hparams.items() if key in searched})


def error_note(settings: Options) -> str:
    if settings.error == "domainbed":
        return (
            "After a mean comes DomainBed's figure: the population deviation over seeds, divided "
            "by the root of n."
        )
    return "After a mean comes the standard error over seeds."


def why_not_allowed(name: str) -> str:
    """What a table needs before it allows this criterion."""
    criterion = find_way(name)
    if criterion.combines:
        return "it needs predictions, which a shiftbed sweep stores, and is not given by algorithm"
    if name == LEAVE_ONE_OUT:
        return "it needs a sweep that also holds out each pair of domains"
    if criterion.variation_column:
        return (
            f"it needs the column {criterion.variation_column}, which "
            "`shiftbed rescore` makes from a shiftbed sweep's snapshots"
        )
    if name == ORACLE or not criterion.columns:
        return "it needs runs that have a target"
    return f"it needs the columns {', '.join(criterion.columns)}"


def _tally(names: Iterable[str]) -> str:
    return ", ".join(f"{name}: {n:,}" for name, n in sorted(Counter(names).items()))


def _pool_sizes(summary: Summary) -> str:
    if not (sizes := summary.pool_sizes):
        return "no candidates yet"
    if list(sizes) == summary.targets and len(distinct := set(sizes.values())) == 1:
        return f"{counted(distinct.pop(), 'candidate')} for each target"
    return ", ".join(f"{counted(n, 'candidate')} for {place(each)}" for each, n in sizes.items())


def _probe(summary: Summary) -> list[str]:
    study = summary.table.study
    if not summary.has_targets or "embeddings" not in study.inputs:
        return []
    return [
        "This is a probe on frozen features: it can neither confirm nor refute the fine-tuning "
        f"result of {CITATION}."
    ]


def published_note(summary: Summary) -> str:
    if not summary.published or not summary.has_targets:
        return ""
    source = f"The published rows are from {CITATION}, who fine-tune a ResNet-50."
    if not summary.protocol_differences:
        return f"{source} This study follows their protocol."
    return (
        f"{source} The protocols differ, so the figures are not comparable. "
        f"This study has: {'; '.join(summary.protocol_differences)}."
    )


def _gaps(summary: Summary) -> list[str]:
    targets, found = summary.targets, []
    empty = [target for target in targets if target not in summary.pool_sizes]
    if 0 < len(empty) < len(targets):
        found.append(f"No candidates for {', '.join(empty)}, so there is no average.")
    if summary.unfinished_targets & set(summary.pool_sizes):
        found.append(f"A {UNFINISHED_MARK} marks a figure whose pool lacks planned runs.")
    if NO_TARGET in summary.pool_sizes:
        found.append(
            f"Target '{NO_TARGET}': trained on all domains, so there is no target accuracy. "
            "`shiftbed export RUNS_DIR OUTPUT` saves the pick as a model."
        )
    if summary.n_repeated_runs:
        found.append(
            f"The pools hold {counted(summary.n_repeated_runs, 'run')} with another run's "
            "settings and seed, perhaps from another version of the code."
        )
    return found


def _not_allowed(summary: Summary) -> list[str]:
    allowed = {criterion.name for criterion in summary.criteria}
    return [
        f"Left out: {name}, as {why_not_allowed(name)}."
        for name in summary.settings.criteria
        if name not in allowed and summary.pools
    ]


def _method(summary: Summary) -> list[str]:
    if not summary.has_targets:
        return []
    if summary.settings.by:
        hint = "--criteria shows the table of any other criterion; CSV and JSON have all."
        return [hint] * (not summary.settings.criteria)
    found = [
        "An interval covers the noise between seeds, on these targets of this data set, for one "
        "rule at a time."
    ]
    found += [
        "V alone has a Spearman correlation with target accuracy of "
        f"{each.variation_correlation:+z.2f}, averaged over pools; {each.criterion.label} "
        "counts on a negative one."
        for each in summary.comparisons
        if each.criterion.name == OURS and each.variation_correlation is not None
    ]
    with_interval = [
        each for each in summary.comparisons if each.difference and each.difference.low is not None
    ]
    if tied := [each.criterion.label for each in with_interval if each.is_mostly_tied]:
        found.append(
            "Where over two thirds of the pools tie, an interval tends to be too narrow: "
            f"{', '.join(tied)}."
        )
    if summary.seed_pools.are_uneven:
        found.append("The seeds' pools differ in size, so their spread is not from chance alone.")
    if left_out := summary.seed_pools.incomplete_seeds:
        found.append(
            "Seeds that lack a target take no part in the comparison's averages: "
            f"{', '.join(map(str, left_out))}."
        )
    return found


def _ineligible(summary: Summary) -> list[str]:
    alone = [
        target
        for target, pool in summary.pools.items()
        if "v_mean" in pool and np.isnan(pool["v_mean"].astype(float)).all()
    ]
    blank = ", ".join(map(place, alone))
    found = [f"Variation needs two sources, so its rows are blank for {blank}."] * bool(alone)
    for row in summary.measured:
        counts = [
            f"{cell.n_ineligible:,} of {summary.pool_sizes[target]:,} for {place(target)}"
            for target, cell in row.cells.items()
            if cell.n_ineligible and not (row.criterion.variation_column and target in alone)
        ]
        if counts and row.criterion.why_ineligible:
            found.append(
                f"Not eligible for {row.criterion.label}, as {row.criterion.why_ineligible}: "
                f"{', '.join(counts)}."
            )
    return found


def _ties(summary: Summary) -> list[str]:
    ties = [
        f"{cell.n_tied + 1:,} under {row.criterion.label} for {place(target)}"
        for row in summary.measured
        for target, cell in row.cells.items()
        if cell.n_tied and row.criterion.name in PAPER_CRITERIA and not summary.settings.by
    ]
    rule = "Some candidates share the best score, so the step and the run's name decided"
    return [f"{rule}: {'; '.join(ties)}."] if ties else []


def _absences(summary: Summary) -> list[str]:
    labels, found = summary.algorithm_labels, []
    absences = [replace(x, algorithm=labels[x.algorithm]) for x in summary.table.absences]
    for state in sorted({absence.state for absence in absences}):
        group = [absence for absence in absences if absence.state == state]
        heading = "Unfinished" if state == UNFINISHED else f"Missing ({state})"
        if len(group) <= _MOST_RUNS_NAMED:
            found += [f"{heading}: {_absent_run(absence)}" for absence in group]
            continue
        found.append(
            f"{heading}: {counted(len({absence.run for absence in group}), 'run')} "
            f"(by target, {_tally(place(absence.target) for absence in group)}; "
            f"by algorithm, {_tally(absence.algorithm for absence in group)}). "
            f"The JSON report lists them all. The first is {_absent_run(group[0])}"
        )
    return found


def _absent_run(absence: Absence) -> str:
    reason = " ".join(absence.reason.split()).rstrip(".")
    if len(reason) > _LONGEST_REASON:
        reason = f"{reason[:_LONGEST_REASON]} [...]"
    described = f"{absence.run} ({absence.algorithm}, {place(absence.target)})"
    return f"{described}: {reason}." if reason else f"{described}."


def _provenance(summary: Summary) -> list[str]:
    # Commands hold one machine's paths, so only the JSON report has them.
    table = summary.table
    facts = {
        "Study": summary.name,
        "Scoring": settings_text(table.scoring),
        "Weights": ", ".join(filter(None, table.provenance.get("weights", []))),
        "Hardware": "; ".join(filter(None, table.provenance.get("hardware", []))),
    }
    return [" ".join(f"{label}: {fact}." for label, fact in facts.items() if fact)]
