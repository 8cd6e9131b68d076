"""An ensemble's figures, as it is and adapted, from its members' predictions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from benchmark.common.console import progress_bar
from benchmark.common.files import digest
from benchmark.common.labels import constant_answer
from benchmark.store.candidates import FOLDER_COLUMN, CandidateTable, Study
from benchmark.store.files import DamagedFileError
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import Predictions
from benchmark.store.studies import StudyFolder
from selection.methods import ADAPTED, ENSEMBLE, Members
from selection.metrics import ACCURACY, METRICS, Groups, Metric, outputs_from
from selection.predictions.reading import Answers, NoPredictionsError, StoredCandidate
from selection.statistics import known_mean
from selection.unlabelled import ADAPTATION_VERSION, estimated_accuracy, why_too_few

Weighted = dict[StoredCandidate, float]


def ensemble_key(members: Members, metric: Metric, study: Study) -> str:
    """Under which a table keeps the figures. The loss tells a run from another training of it."""
    columns = [members.pool[name].tolist() for name in ("run", "candidate", "val_loss")]
    if len(set(members.weights)) > 1:
        columns.append(members.weights.round(9).tolist())
    groups = study.groups.get(metric.name.partition(":")[2])
    return digest([metric.name, groups, ADAPTATION_VERSION, sorted(zip(*columns, strict=True))])


def stored_members(members: Members) -> Weighted:
    """Empty unless all their runs are at hand."""
    rows = members.pool.sources
    if FOLDER_COLUMN not in rows or rows[FOLDER_COLUMN].isna().any():
        return {}
    return dict(zip(map(StoredCandidate.of, rows.itertuples()), members.weights, strict=True))


def ensemble_figures(
    table: CandidateTable, wanted: Iterable[tuple[Members, Metric]]
) -> dict[str, dict[str, Any]]:
    """By key: as the table has them, or else worked out where the runs are at hand."""
    found = {}
    # Metrics often agree on the members, whose files are then read once.
    to_read: dict[tuple[frozenset, str], dict[str, Metric]] = defaultdict(dict)
    for members, metric in wanted:
        if (key := ensemble_key(members, metric, table.study)) in table.ensembles:
            found[key] = table.ensembles[key]
        elif len(members.pool) and (weighted := stored_members(members)):
            to_read[frozenset(weighted.items()), members.pool.first_value("target")][key] = metric
    with progress_bar(len(to_read), "Combining", "ensemble") as progress:
        for (pairs, target), metrics in to_read.items():
            weighted = dict(sorted(pairs, key=lambda pair: (pair[0].folder.name, pair[0].name)))
            # Files may have been deleted since the table was stored; the report names the gap.
            with suppress(NoPredictionsError, DamagedFileError, FileNotFoundError):
                answers = EnsembleAnswers(weighted, table.study, target)
                found |= {key: answers.figures(metric) for key, metric in metrics.items()}
            progress.update()
    return found


class Mixture:
    """The weighted mean of models' probabilities on the same samples, in the memory of one."""

    samples: Predictions

    def __init__(self) -> None:
        self._total: Any = 0.0
        self._weight = 0.0

    def add(self, logits: np.ndarray, weight: float) -> None:
        self._total, self._weight = (
            self._total + weight * outputs_from(logits),
            self._weight + weight,
        )

    @property
    def outputs(self) -> np.ndarray:
        return self._total / self._weight

    @property
    def logits(self) -> np.ndarray:
        return np.log(self.outputs + 1e-300)


def mixed(logits: Iterable[np.ndarray], weights: Iterable[float]) -> np.ndarray:
    mixture = Mixture()
    for each in zip(logits, weights, strict=True):
        mixture.add(*each)
    return mixture.outputs


def on_validation(
    members: Weighted, elsewhere: Iterable[np.ndarray] = ()
) -> list[tuple[Mixture, Mixture]]:
    """For each split, its members' mean on validation, and the mean of their logits `elsewhere`.

    Seeds stay apart there, since each trained on the others' validation samples.
    """
    by_split: dict[bytes, tuple[Mixture, Mixture]] = defaultdict(lambda: (Mixture(), Mixture()))
    for member, logits in zip_longest(members, elsewhere):
        validation = replace(member).read("validation")
        own, other = by_split[validation.ids.tobytes()]
        own.samples = validation
        own.add(validation.logits, members[member])
        if logits is not None:
            other.add(logits, members[member])
    return list(by_split.values())


def estimate_of(by_split: Sequence[tuple[Mixture, Mixture]]) -> float:
    """Of the accuracy elsewhere, from what `on_validation` gives."""
    return known_mean(
        estimated_accuracy(own.logits, own.samples.labels, other.logits) for own, other in by_split
    )


class EnsembleAnswers:
    def __init__(self, members: Weighted, study: Study, target: str) -> None:
        self._study, folder = study, next(iter(members)).folder
        self._groups: Groups = StudyFolder(folder.path.parents[1]).read_groups()
        self._plain, self._adapted = Mixture(), Mixture()

        def on_target(member: StoredCandidate) -> np.ndarray:
            copy = replace(member)  # It takes any snapshot that it reads with it.
            found = self._plain.samples = self._adapted.samples = copy.read("target")
            self._plain.add(found.logits, members[member])
            self._adapted.add(copy.adapted(), members[member])
            return found.logits

        has_target = target != NO_TARGET
        self._by_split = on_validation(members, map(on_target, members) if has_target else ())
        self._estimate = np.nan if has_target else None
        if has_target and not study.is_regression:
            self._estimate = estimate_of(self._by_split)

    def _answers(self, mixture: Mixture) -> Answers:
        return Answers(mixture.outputs, mixture.samples, self._groups)

    def figures(self, metric: Metric) -> dict[str, Any]:
        """`ensemble`, `adapted` and `majority` are on the target's reported split."""
        validations = [self._answers(each) for each, _ in self._by_split]
        classes = self._study.classes
        guess = constant_answer(validations[0].samples.labels, len(classes))
        if not self._study.is_regression:  # It is certain, since a user's metric may read doubt.
            guess = np.eye(len(classes))[guess.argmax()]

        def constant(answers: Answers) -> Answers:
            return replace(answers, probabilities=np.tile(guess, (len(answers.probabilities), 1)))

        found: dict[str, Any] = {
            "val": known_mean(each.on_sources(metric) for each in validations),
            "val_majority": constant(validations[0]).on_sources(metric),
            "majority_class": f"{guess[0]:.4g}"
            if self._study.is_regression
            else classes[guess.argmax()],
        }
        if self._estimate is None:
            return found
        plain = self._answers(self._plain)
        declined = "" if self._study.is_regression else why_too_few(*plain.probabilities.shape)
        both = {ENSEMBLE: plain, ADAPTED: plain if declined else self._answers(self._adapted)}
        for name, answers in {**both, "majority": constant(plain)}.items():
            found[name] = answers.on_split(metric, self._study.reported_split)
        return {
            **found,
            "declined": declined,
            "unpredicted": {name: each.unpredicted(classes) for name, each in both.items()},
            "accuracy": np.nan if self._study.is_regression else plain.score(METRICS[ACCURACY]),
            "estimate": self._estimate,
        }
