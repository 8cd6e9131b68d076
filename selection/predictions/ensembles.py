"""The figures of each pool's ensemble, as it is and adapted. They are kept with the table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from benchmark.common.console import progress_bar
from benchmark.store.candidates import FOLDER_COLUMN, NO_TARGET, CandidateTable, Study
from benchmark.store.files import DamagedFileError
from benchmark.store.runs import Predictions
from benchmark.store.studies import StudyFolder
from selection.criteria import Pool
from selection.criteria.builtin import ADAPTED, ENSEMBLE, LACK_COLUMN
from selection.metrics import ACCURACY, Groups, Metric, find_metric, metrics_for, softmax
from selection.pools import Judge, pickable, pools_of
from selection.predictions.answers import Answers, known_mean
from selection.predictions.columns import under, with_columns
from selection.predictions.reading import NoPredictionsError, Predictor
from selection.unlabelled import estimated_accuracy, why_too_few


def completed(table: CandidateTable, most_members: int | None = None) -> CandidateTable:
    """With all that its predictions give, under every metric: fit to be kept without the runs."""
    table = with_columns(table)
    metrics = metrics_for(table.study.groups)
    found: dict[str, dict[str, Any]] = {}
    for count in {None, most_members}:
        found |= ensembles_of(table, metrics, count)
    kept = found if FOLDER_COLUMN in table.rows else table.ensembles
    return replace(table, ensembles=dict(sorted(kept.items())))


def ensembles_of(
    table: CandidateTable, metrics: Sequence[Metric], most_members: int | None
) -> dict[str, dict[str, Any]]:
    """Those of every pool: as the table has them, or else worked out where the runs are at hand."""
    found = {}
    # Metrics often agree on the members, whose files are then read once.
    wanted: dict[frozenset[Predictor], list[tuple[str, Metric]]] = defaultdict(list)
    for metric in metrics if LACK_COLUMN in table.rows else ():
        judge = Judge(under(table, metric), metric.name, most_members)
        for members in map(judge.members, _pools(judge.table)):
            if (key := judge.key(members)) in table.ensembles:
                found[key] = table.ensembles[key]
            elif predictors := predictors_of(members):
                wanted[frozenset(predictors)].append((key, metric))
    with progress_bar(len(wanted), "Combining", "ensemble") as progress:
        for shared, uses in wanted.items():
            ordered = sorted(shared, key=lambda each: (each.folder.name, each.name))
            try:
                ensemble = Ensemble(ordered, table.study)
                found |= {key: ensemble.figures(metric) for key, metric in uses}
            except (NoPredictionsError, DamagedFileError, FileNotFoundError):
                pass  # They were deleted after the table was stored; the report names the gap.
            progress.update()
    return found


def predictors_of(members: Pool) -> list[Predictor]:
    """Empty unless all their runs are at hand."""
    rows = members.sources
    is_at_hand = FOLDER_COLUMN in rows and rows[FOLDER_COLUMN].notna().all()
    return [Predictor.of(row) for row in rows.itertuples()] if is_at_hand else []


def _pools(table: CandidateTable) -> Iterator[Pool]:
    rows = pickable(table)
    for pool in pools_of(rows, rows["target"].unique().tolist()).values():
        yield pool
        yield from pool.split("seed").values()


class _Mean:
    """Of several models' probabilities on the same samples, in the memory of one."""

    def __init__(self) -> None:
        self.total: Any = 0.0
        self.count = 0

    def add(self, samples: Predictions, logits: np.ndarray) -> None:
        self.samples, self.total, self.count = samples, self.total + softmax(logits), self.count + 1

    @property
    def logits(self) -> np.ndarray:
        return np.log(self.total / self.count + 1e-300)

    def answers(self, groups: Groups) -> Answers:
        return Answers(self.total / self.count, self.samples, groups)


def on_validation(
    members: Sequence[Predictor], elsewhere: Iterable[np.ndarray] = ()
) -> list[tuple[_Mean, _Mean]]:
    """For each seed, its members' mean on validation, and the mean of their logits `elsewhere`.

    Seeds stay apart there, since each trained on the others' validation samples.
    """
    by_split: dict[bytes, tuple[_Mean, _Mean]] = defaultdict(lambda: (_Mean(), _Mean()))
    for member, logits in zip_longest(members, elsewhere):
        validation = replace(member).read("validation")
        own, other = by_split[validation.ids.tobytes()]
        own.add(validation, validation.logits)
        if logits is not None:
            other.add(validation, logits)
    return list(by_split.values())


def estimate_of(by_seed: Sequence[tuple[_Mean, _Mean]]) -> float:
    """Of the accuracy elsewhere, from what `on_validation` gives."""
    return known_mean(
        [estimated_accuracy(own.logits, own.samples.labels, other.logits) for own, other in by_seed]
    )


class Ensemble:
    def __init__(self, members: Sequence[Predictor], study: Study) -> None:
        self._study, folder = study, members[0].folder
        self._groups = StudyFolder(folder.path.parents[1]).read_groups()
        self._plain, self._adapted = _Mean(), _Mean()

        def on_target(member: Predictor) -> np.ndarray:
            member = replace(member)  # A copy, which takes any snapshot that it reads with it.
            target = member.read("target")
            self._plain.add(target, target.logits)
            self._adapted.add(target, member.adapted())
            return target.logits

        has_target = folder.read("config")["target"] != NO_TARGET
        self._by_seed = on_validation(members, map(on_target, members) if has_target else ())
        self._estimate = estimate_of(self._by_seed) if has_target else None

    def figures(self, metric: Metric) -> dict[str, Any]:
        """Fractions. Those under the names of the two ways are on the target's reported split."""
        validations = [each.answers(self._groups) for each, _ in self._by_seed]
        classes = self._study.classes
        commonest = int(np.bincount(validations[0].samples.labels).argmax())

        def on_sources(answers: Answers) -> float:
            return known_mean(list(answers.by_domain(metric).values()))

        def constant(answers: Answers) -> Answers:
            certain = np.zeros_like(answers.probabilities)
            certain[:, commonest] = 1
            return replace(answers, probabilities=certain)

        found: dict[str, Any] = {
            "val": known_mean(list(map(on_sources, validations))),
            "val_majority": on_sources(constant(validations[0])),
            "majority_class": classes[commonest],
        }
        if self._estimate is None:
            return found
        plain = self._plain.answers(self._groups)
        declined = why_too_few(*plain.probabilities.shape)
        ways = {
            ENSEMBLE: plain,
            ADAPTED: plain if declined else self._adapted.answers(self._groups),
        }
        for name, answers in {**ways, "majority": constant(plain)}.items():
            found[name] = answers.on_split(metric, self._study.reported_split)
        return {
            **found,
            "declined": declined,
            "unpredicted": {name: each.unpredicted(classes) for name, each in ways.items()},
            "accuracy": plain.score(find_metric(ACCURACY)),
            "estimate": self._estimate,
        }
