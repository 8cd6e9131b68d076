"""The sentences of a report: its caption, and what a reader must know beside the figures."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from benchmark.store.candidates import NO_TARGET, UNFINISHED, Absence
from selection.criteria import OURS
from selection.criteria.builtin import LEAVE_ONE_OUT, ORACLE, PAPER_CRITERIA
from selection.criteria.registry import find_way
from selection.published import AVERAGE, CITATION
from selection.report.cautions import place, prediction_notes
from selection.report.grid import UNFINISHED_MARK, counted
from selection.report.summary import Summary

_SPLITS = {"whole": "the whole target domain", "train": "the target domain's 80% split"}
_MOST_RUNS_NAMED = 10
_LONGEST_REASON = 200


def caption(summary: Summary) -> str:
    study = summary.table.study
    weights = f" ({study.weights} weights)" if study.weights else ""
    sentences = [
        f"Preset {study.preset}, backbone {study.backbone}{weights}, {study.search} search, "
        f"{_pool_sizes(summary.pool_sizes)}."
    ]
    if summary.has_targets:
        sentences.append(f"{summary.metric.label} in percent on {_SPLITS[study.reported_split]}.")
    if study.protocol:
        sentences.append(f"Changed from the preset: {settings_text(study.protocol)}.")
    sentences += [f"Warning: {warning.rstrip('.')}." for warning in study.warnings]
    return " ".join(sentences)


def notes(summary: Summary) -> list[str]:
    cautions = [
        *prediction_notes(summary),
        *_probe(summary),
        *(_published_by_algorithm(summary) if summary.settings.by else _published(summary)),
        *_gaps(summary),
        *_not_allowed(summary),
        *_ineligible(summary),
        *_ties(summary),
        *_absences(summary.table.absences),
    ]
    if summary.settings.brief:
        return cautions
    return [*cautions, *_method(summary), *_legend(summary), *_provenance(summary)]


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in sorted(settings.items())
    )


def algorithm_text(summary: Summary, name: str, averaging: str, hparams: Mapping[str, Any]) -> str:
    """With the settings that tell its runs apart."""
    searched = {key: hparams[key] for key in summary.searched_hparams[name] if key in hparams}
    averaged = "" if averaging == "none" else f" + {averaging}"
    return f"{name}{averaged} {settings_text(searched)}".rstrip()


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


def _pool_sizes(sizes: dict[str, int]) -> str:
    if not sizes:
        return "no candidates yet"
    if NO_TARGET not in sizes and len(distinct := set(sizes.values())) == 1:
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


def _published_by_algorithm(summary: Summary) -> list[str]:
    citations = dict.fromkeys(
        figure.citation
        for figure in summary.published_figures
        if figure.target == AVERAGE and summary.settings.asks_for(figure.criterion)
    )
    if not citations or not summary.has_targets:
        return []
    return [
        f"The published averages are from {' and '.join(citations)}, under DomainBed's full "
        "protocol. They compare only with a sweep of that protocol."
    ]


def _published(summary: Summary) -> list[str]:
    if not summary.published or not summary.has_targets:
        return []
    source = f"The published rows are from {CITATION}, who fine-tune a ResNet-50."
    if not summary.protocol_differences:
        return [f"{source} This study follows their protocol."]
    return [
        f"{source} The protocols differ, so the figures are not comparable. "
        f"This study has: {'; '.join(summary.protocol_differences)}."
    ]


def _gaps(summary: Summary) -> list[str]:
    targets, found = summary.table.study.short_names, []
    empty = [target for target in targets if target not in summary.pool_sizes]
    if 0 < len(empty) < len(targets):
        found.append(f"No candidates for {', '.join(empty)}, so there is no average.")
    if summary.unfinished_targets & set(summary.pool_sizes):
        found.append(f"A {UNFINISHED_MARK} marks a figure whose pool lacks planned runs.")
    if NO_TARGET in summary.pool_sizes:
        found.append(
            f"Env '{NO_TARGET}': trained on all domains, so there is no target accuracy. "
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
    error = (
        "DomainBed's figure: the population deviation over seeds, divided by the root of n"
        if summary.settings.error == "domainbed"
        else "the standard error over seeds"
    )
    found = [f"After a mean comes {error}."]
    if summary.settings.by:
        if not summary.settings.criteria:
            found.append(
                "--criteria shows the table of any other criterion; CSV and JSON have all."
            )
        return found
    found.append(
        "An interval covers the noise between seeds, on these targets of this data set, for one "
        "criterion at a time. W/T/L counts the (seed, target) pools in which a criterion beats, "
        "ties with or loses to Val. Regret is the distance to a pool's best candidate. Rank is "
        "Spearman's correlation of the score with target accuracy, averaged over pools."
    )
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
        name
        for name in summary.pools
        if name != NO_TARGET and len(summary.table.study.domains) == 2
    ]
    found = [f"Variation needs two sources, so its rows are blank for {', '.join(alone)}."] * bool(
        alone
    )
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


def _absences(absences: list[Absence]) -> list[str]:
    found = []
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


def _legend(summary: Summary) -> list[str]:
    if not summary.measured:
        return []
    study, criteria = summary.table.study, [row.criterion for row in summary.measured]
    found = [" ".join(f"{criterion.label}: {criterion.meaning}." for criterion in criteria)]
    if any(criterion.variation_column for criterion in criteria):
        r0 = summary.settings.r0
        found.append("r0 is estimated for each pool." if r0 is None else f"r0 is set to {r0:g}.")
    names = zip(study.short_names, study.domains, strict=True)
    if spelt_out := [f"{short} = {domain}" for short, domain in names if short != domain]:
        found.append(f"Domains: {', '.join(spelt_out)}.")
    return found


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
