"""One function for each subcommand."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmark.common.console import say, write_stdout
from benchmark.common.errors import UserError
from benchmark.store.analysis import V_STEPS, read_feature_counts, study_name, write_feature_counts
from benchmark.store.candidates import TABLE_NAME, CandidateTable, read_table
from selection.criteria import Settings
from selection.figures.rates import gaussian_plate
from selection.report.merge import merge_tables
from selection.report.page.gallery import criteria_plates
from selection.report.sources import load_tables
from selection.report.summary import summarise
from selection.theory import pooling
from selection.theory.cli.analysis import Options, Pool, analyse
from selection.theory.cli.findings import Findings, Part, as_json, as_text
from selection.theory.cloud import rounded_cloud
from selection.theory.experiment import run_experiment
from selection.theory.models import Model, has_snapshot, load_model
from selection.theory.samples import Samples


def sweep(given: Namespace) -> None:
    tables = load_tables(given.places)
    studies = merge_tables(tables)
    chosen = {name: _examined(table, given) for name, table in studies.items()}
    for wanted in given.candidate or []:
        if not any(_named(table, wanted) for table in studies.values()):
            raise UserError(f"There is no candidate '{wanted}'. shiftbed report names the picks.")
    findings = [
        _study(name, table, chosen[name], given)
        for name, table in studies.items()
        if chosen[name] or not given.candidate
    ]
    if not any(each.parts or each.plates for each in findings):
        raise UserError(
            "There is nothing to analyse: it takes the folder of a sweep, with the features' "
            "scores on a target or with snapshots."
        )
    for each in findings:
        if not each.parts:
            say(f"note: {each.title} has nothing to analyse.")
    _deliver([each for each in findings if each.parts or each.plates], given)


def _named(table: CandidateTable, wanted: str) -> list[tuple[str, str]]:
    run, _, candidate = wanted.partition("/")
    if (rows := pooling.pickable(table)).empty:
        return []
    rows = rows[(rows["run"] == run) & ((rows["candidate"] == candidate) | (not candidate))]
    return [(run, name) for name in rows.sort_values("step")["candidate"].tail(1)]


def _examined(table: CandidateTable, given: Namespace) -> list[tuple[str, str]]:
    if given.candidate:
        return [pair for wanted in given.candidate for pair in _named(table, wanted)]
    if (rows := pooling.pickable(table)).empty or not given.sample:
        return []
    pairs = zip(rows["run"], rows["candidate"], strict=True)
    kept = pooling.sample_of(rows[[has_snapshot(table, *pair) for pair in pairs]], given.sample)
    return list(zip(kept["run"], kept["candidate"], strict=True))


def _study(
    name: str, table: CandidateTable, chosen: list[tuple[str, str]], given: Namespace
) -> Findings:
    uses_target = not given.sources_only and not pooling.with_target(table).empty
    pool = _pool(table, given.estimator) if uses_target else None
    if pool and given.sample and not chosen:
        say(f"note: {name} has no snapshots, which noise floors, V^sup and the rates need.")

    def models() -> Iterator[Model]:
        for at, (run, candidate) in enumerate(chosen, 1):
            if (model := load_model(table, run, candidate, with_target=uses_target)) is None:
                raise UserError(
                    f"The snapshot of {run}/{candidate} is gone. Choose another candidate, or "
                    "delete the run's folder and sweep again with keep_snapshots=true."
                )
            say(f"Examining {model.name} ({at} of {len(chosen)})")
            yield model

    options = _options(given, table.scoring.get("min_cell_size", 5))
    findings = analyse(name, models(), pool, options, uses_target)
    if given.figures and not given.sources_only:
        findings.plates += criteria_plates(summarise(name, table, Settings()))
    return findings


def _pool(table: CandidateTable, estimator: str) -> Pool | None:
    if found := pooling.pooled_features(table, estimator):
        cloud, origins = found
        return Pool(cloud, origins, int((origins["feature"] == 0).sum()))
    counted = read_feature_counts(table)
    if counted is None or counted.estimator != estimator:
        return None
    say(f"note: using the scores stored beside the table, with V rounded to {1 / V_STEPS:g}.")
    cloud = rounded_cloud(counted)
    return Pool(cloud, pd.DataFrame(index=range(len(cloud))), counted.n_candidates)


def file(given: Namespace) -> None:
    from selection.score.reading import read_samples
    from selection.score.samples import Names, listed

    try:
        read = read_samples(given.file, Names(given.features, given.labels, given.domains))
        samples = Samples.of(read.features, read.labels, read.domains)
    except UserError as error:
        raise UserError(f"{given.file}: {error}") from None
    for note in read.notes:
        say(f"note: {note}")
    by_text = {str(name): name for name in samples.domain_names}
    if unknown := [name for name in given.unseen if name not in by_text]:
        raise UserError(
            f"{given.file} has no domain {listed(unknown)}. Choose from {listed(list(by_text))}."
        )
    unseen = [by_text[name] for name in dict.fromkeys(given.unseen)]
    if given.sources_only:
        samples, unseen = samples.without(unseen), []
    model = Model(given.file.name, samples, unseen, read.feature_names)
    options = _options(given, given.min_cell_size)
    findings = analyse(given.file.name, [model], None, options, bool(unseen))
    if not findings.parts:
        raise UserError(f"{given.file} has too few domains and samples to analyse.")
    _deliver([findings], given)


def gaussian(given: Namespace) -> None:
    found = run_experiment(given.cell_size, given.k, given.seed)
    fit = {"slope": found.slope, "r_squared": found.r_squared, "lower_bound": found.lower_bound}
    parts = [
        Part("estimates", "The drifting feature η: each estimate and its closed form.", found.rows),
        Part("errors", "The largest errors.", pd.DataFrame([found.errors])),
        Part(
            "gap",
            "A line through the origin, fitted to measured err against s(V). The lower bound is "
            "the least exact err / s(V).",
            pd.DataFrame([fit]),
        ),
        Part(
            "learnable",
            f"The learnable problem, with s(x) = {given.k:g}·x. {found.learnable}",
        ),
        Part(
            "unlearnable",
            f"With η reversed in the unseen domain, err is {found.unlearnable_err:.3f}. "
            f"{found.unlearnable}",
        ),
    ]
    title = f"The Gaussian problem: k = {given.k:g}, {given.cell_size:,} samples a cell"
    _deliver([Findings(title, False, parts, [gaussian_plate(found)])], given)


def store(given: Namespace) -> None:
    results: Path = given.results
    paths = [results] if results.is_file() else sorted(results.rglob(TABLE_NAME))
    if not paths:
        raise UserError(
            f"There is no {TABLE_NAME} under {results}. "
            f"Store one with: shiftbed report {given.runs} --save {results}"
        )
    sweeps, n_written = load_tables([given.runs]), 0
    for path in paths:
        table = read_table(path)
        if counted := pooling.counts_among(table, [each.path for each in sweeps if each.path]):
            write_stdout(f"{write_feature_counts(path.parent, counted)}\n")
            n_written += 1
        else:
            say(f"note: {given.runs} has no scores on a target for {study_name(table)}.")
    if not n_written:
        raise UserError(f"Nothing was stored. Give the sweep's folder behind {results}.")


def _options(given: Namespace, min_cell_size: int) -> Options:
    analysis = (given.delta, given.slope, given.quantile, given.alpha, given.estimator)
    return Options(*analysis, min_cell_size, draws=given.figures is not None)


def _deliver(findings: list[Findings], given: Namespace) -> None:
    write_stdout(as_json(findings) if given.json else as_text(findings))
    if given.figures is None:
        return
    from selection.figures.drawing import write_plate

    for each in findings:
        folder = given.figures if len(findings) == 1 else given.figures / each.title
        for plate in each.plates:
            say("Wrote " + ", ".join(map(str, write_plate(plate, folder))))
